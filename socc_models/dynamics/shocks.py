"""The three ways in which stored noise makes paths. Only normals may ever be mirrored or stretched."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws, Shocks

EXTREME_OF = 4  # rows, of which a wild step takes the one furthest in its path's direction
HELD_OUT = 0.2  # of the training scenarios, which only judge


class NormalShocks(Shocks):
    """Stored normals, re-paired at random and of either sign."""

    def __init__(self, paths: Tensor) -> None:
        rows = paths.flatten(0, 1)
        self.table = torch.cat([rows, -rows])
        self.stored, self.spread = len(self.table), self.table.square().mean(0).sqrt()

    def rows(self, draws: Draws, n: int) -> Tensor:
        if draws.fresh:
            return self.spread * draws.normal(n, len(self.spread))
        return self.table.index_select(0, draws.integers(len(self.table), n))

    def along(self, draws: Draws, n: int, antithetic: bool, wildness: Tensor | None) -> Iterator[Tensor]:
        while True:
            rows = self.rows(draws, (n + 1) // 2 if antithetic else n)
            rows = torch.stack([rows, -rows], 1).flatten(0, 1)[:n] if antithetic else rows
            yield rows if wildness is None else wildness * rows

    def opposite(self, rows: Tensor) -> Tensor:
        return -rows

    def calm(self, date: int) -> Tensor:
        return torch.zeros_like(self.spread)


class TableShocks(Shocks):
    """Independent rows of a table (blocks, r, m), sorted by stratum, with probabilities (r,) or equal ones.

    `edges`, (blocks, strata + 1), is the probability below each stratum. `redraw(n, seed)` draws from the
    law, if the table only stands in for one.
    """

    def __init__(
        self,
        table: Tensor,
        weights: Tensor | None,
        edges: Tensor,
        redraw: Callable[[int, int], Tensor] | None = None,
    ) -> None:
        self.blocks, self.size, _ = table.shape
        self.table, self.weights, self.edges, self.redraw = table.flatten(0, 1), weights, edges, redraw
        self.below = None if weights is None else weights.cumsum(0)
        if redraw:
            self.stored = len(self.table)

    def at(self, shares: Tensor) -> Tensor:
        """The rows (..., n, m) that have these shares (..., n) of their block's probability below them."""
        place = (
            (shares * self.size).long()
            if self.below is None
            else torch.searchsorted(self.below, shares.contiguous())
        )
        return self.table[place.clamp(max=self.size - 1) + self.size * self._block(shares.shape[-1])]

    def _block(self, n: int) -> Tensor:
        return torch.arange(n, device=self.table.device) % self.blocks

    def _shares(self, draws: Draws, *shape: int) -> Tensor:
        return torch.rand(shape, generator=draws.generator, dtype=torch.float64, device=draws.device)

    def rows(self, draws: Draws, n: int) -> Tensor:
        if draws.fresh and self.redraw:
            return self.redraw(n, int(draws.integers(2**62, 1))).to(self.table)
        return self.at(self._shares(draws, n))

    def along(self, draws: Draws, n: int, antithetic: bool, wildness: Tensor | None) -> Iterator[Tensor]:
        usual = (self.rows(draws, n) for _ in count())
        if wildness is None:
            return usual
        return wilder(usual, lambda date: self.rows(draws, EXTREME_OF * n), wildness, draws)

    def calm(self, date: int) -> Tensor:
        middle = (self.edges[0, :-1] + self.edges[0, 1:]) / 2
        return self.at(middle[self.edges[0].diff().argmax()][None])[0]

    def nodes(self, draws: Draws, n: int, slices: int) -> tuple[Tensor, Tensor]:
        """Rows (q, n, m) and weights (q, n): one at random from each of so many slices of each stratum."""
        strata = self.edges.shape[1] - 1
        if self.blocks == 1 and self.size <= strata * slices:  # the expectation itself is no more work
            weights = (
                self.table.new_full((self.size,), 1 / self.size) if self.weights is None else self.weights
            )
            return self.table[:, None].expand(-1, n, -1), weights.to(self.table)[:, None].expand(-1, n)
        edges, half = self.edges[self._block(n)].T, self._shares(draws, (strata * slices + 1) // 2, n)
        # Strata run from one tail to the other, so mirrored places cancel much of each other's error.
        within = torch.cat([half, 1 - half[: strata * slices // 2].flip(0)]).view(strata, slices, n)
        places = torch.arange(slices, device=within.device)[:, None] + within
        widths = (edges.diff(dim=0)[:, None] / slices).expand_as(places)
        return self.at((edges[:-1, None] + widths * places).flatten(0, 1)), widths.flatten(0, 1).to(
            self.table
        )


class ScenarioShocks(Shocks):
    """Whole paths (r, N, m). A stream takes them in turn, so none comes twice before all have come."""

    def __init__(self, table: Tensor) -> None:
        self.table, self.paths, self.blocks = table, len(table), len(table)

    def rows(self, draws: Draws, n: int) -> Tensor:
        rows = self.table.flatten(0, 1)
        return rows[draws.integers(len(rows), n)]

    def along(self, draws: Draws, n: int, antithetic: bool, wildness: Tensor | None) -> Iterator[Tensor]:
        count = len(self.table)
        taken = (torch.arange(n, device=draws.device) + draws.cursor % count) % count
        draws.cursor += n
        usual = (rows[taken] for rows in self.table.unbind(1))
        if wildness is None:
            return usual
        return wilder(
            usual, lambda date: self.table[draws.integers(count, EXTREME_OF * n), date], wildness, draws
        )

    def calm(self, date: int) -> Tensor:
        return self.table[:, date].mean(0)

    def part(self, held_out: bool) -> Shocks:
        judging, training = self.table.tensor_split([round(HELD_OUT * len(self.table))])
        return ScenarioShocks(judging if held_out else training)


def wilder(
    usual: Iterator[Tensor], others: Callable[[int], Tensor], wildness: Tensor, draws: Draws
) -> Iterator[Tensor]:
    """Only a share 1 / wildness of the usual rows stay. The rest are real rows too, but lean one way."""
    for date, rows in enumerate(usual):
        if not date:
            direction = draws.normal(*rows.shape)
        tried = others(date).view(EXTREME_OF, *rows.shape)
        spread = tried.flatten(0, 1).std(0).clamp(min=1e-30)
        furthest = ((tried - tried[0]) / spread * direction).sum(2).argmax(0)
        extreme = tried.take_along_dim(furthest[None, :, None], 0)[0]
        yield rows.where(draws.uniform(len(rows), 1) * wildness < 1, extreme)
