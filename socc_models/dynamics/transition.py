"""X' = transition(t, X, u, z), for any law of z."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from socc_models.dynamics.draws import Draws, Shocks
from socc_models.dynamics.functions import REAL, Functions, draw_starts
from socc_models.dynamics.latin_hypercube import BLOCKS, draw_rows
from socc_models.dynamics.quadrature import has_main_direction, normal_nodes
from socc_models.dynamics.shocks import NormalShocks, ScenarioShocks, TableShocks
from socc_models.dynamics.strata import stratify
from socc_models.problem.noise import Empirical, Noise, Normal, Sampled, Scenarios
from socc_models.problem.statement import check_size

PROBES, PROBED_STEPS = 16, 32  # points at which the rows' moves are compared, and steps taken to find them


class Transition:
    function_names: tuple[str, ...] = ("transition",)

    def __init__(self, call: Functions, law: Noise) -> None:
        self.call, self.law, self.remembers = call, law, isinstance(law, Scenarios)
        self.noises = self.numbers = self.some_noise(2).shape[1]
        check_size("noises", self.noises)

    def some_noise(self, n: int) -> Tensor:
        law, generator = self.law, torch.Generator("cpu").manual_seed(0)
        if isinstance(law, Normal):
            rows = torch.randn(n, law.size, generator=generator, device="cpu")
        elif isinstance(law, Sampled):
            rows = draw_rows(law, n, None, seed=0)
        else:
            table = law.rows if isinstance(law, Empirical) else law.paths.flatten(0, 1)
            rows = table[torch.randint(len(table), (n,), generator=generator, device="cpu")]
        return rows.to(self.call.device, REAL)

    def shocks(self, paths: Tensor) -> Shocks:
        law = self.law
        if isinstance(law, Normal | Scenarios):
            return ScenarioShocks(paths) if self.remembers else NormalShocks(paths)
        if isinstance(law, Empirical):  # the law itself, which no sample of it could improve on
            table, weights, redraw = law.rows.to(paths)[None], law.weights, None
        else:
            rows = paths.flatten(0, 1)
            table = rows[: len(rows) - len(rows) % BLOCKS].unflatten(0, (-1, BLOCKS)).transpose(0, 1)
            weights, redraw = None, lambda n, seed: draw_rows(law, n, self.noises, seed)
        shares = (torch.ones(table.shape[1]) if weights is None else weights).to(paths.device, torch.float64)
        order, edges = stratify(table, shares := shares / shares.sum(), self._moves())
        table = table.take_along_dim(order[..., None], 1)
        return TableShocks(table, None if weights is None else shares[order[0]], edges, redraw)

    @torch.no_grad()
    def _moves(self) -> Callable[[Tensor], Tensor]:
        """Where rows of noise lead, (n, PROBES, d), from points that random controls reach."""
        problem, generator = self.call.problem, torch.Generator("cpu").manual_seed(0)
        x = draw_starts(problem, PROBES, seed=0).to(self.call.device, REAL)
        u, steps = problem.control_set.sample(PROBES, generator).to(x), min(problem.steps, PROBED_STEPS)
        date = torch.linspace(0, steps - 1, PROBES).round().to(x)
        for index, noise in enumerate(self.some_noise(steps * PROBES).split(PROBES)):
            after = self.step(date.clamp(max=index), x, u, noise)
            x = after.where(((date > index) & after.isfinite().all(1))[:, None], x)
        return torch.no_grad()(
            lambda rows: self._ends(date, x, u, rows[:, None].expand(-1, PROBES, -1)).nan_to_num(0, 0, 0)
        )

    def noise(self, draws: Draws, n: int, antithetic: bool, wildness: Tensor | None) -> Iterator[Tensor]:
        return draws.shocks.along(draws, n, antithetic, wildness)

    def step(self, date: Tensor, x: Tensor, u: Tensor, noise: Tensor) -> Tensor:
        return self.call("transition", self.call.clock(date), x, u, noise)

    def _ends(self, date: Tensor, x: Tensor, u: Tensor, noise: Tensor) -> Tensor:
        """The next states (q, n, d) under noise (q, n, m)."""
        q = len(noise)
        after = self.step(date.repeat(q), x.repeat(q, 1), u.repeat(q, 1), noise.flatten(0, 1))
        return after.reshape(q, len(x), -1)

    def nodes(
        self,
        date: Tensor,
        x: Tensor,
        u: Tensor,
        draws: Draws,
        strata: int,
        ruler: Tensor | None,
        own: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        if isinstance(draws.shocks, TableShocks):
            noise, weights = draws.shocks.nodes(draws, len(x), strata)
        elif self.remembers:
            # Another path's row would not have followed from this path's past.
            noise, weights = (
                (draws.increments(len(x)) if own is None else own)[None],
                torch.ones_like(date)[None],
            )
        else:
            main = None if ruler is None or self.noises == 1 else self._main_direction(date, x, u, ruler)
            half, weights = normal_nodes(len(x), self.noises, main, draws, strata)
            noise = torch.cat([half, -half])
        return self._ends(date, x, u, noise), weights

    @torch.enable_grad()
    def _main_direction(self, date: Tensor, x: Tensor, u: Tensor, ruler: Tensor) -> Tensor:
        """(n, m): the direction of normal noise that moves the states most, or else zero."""
        calm = x.new_zeros(len(x), self.noises, requires_grad=True)
        moved = (self.step(date, x.detach(), u.detach(), calm) / ruler).sum()
        if not moved.requires_grad:
            return calm.detach()
        (slope,) = torch.autograd.grad(moved, calm, allow_unused=True, materialize_grads=True)
        slope = slope.nan_to_num(0, 0, 0)
        return normalize(slope / slope.abs().amax(1, keepdim=True).clamp(min=1e-30), dim=1)

    def is_lopsided(self, date: Tensor, x: Tensor, u: Tensor, ruler: Tensor) -> bool:
        if not isinstance(self.law, Normal):
            return False
        axes = torch.ones_like(x[0, :1]).expand(self.noises).diag()[:, None].expand(-1, len(x), -1)
        sigma = (self._ends(date, x, u, axes) - self._ends(date, x, u, -axes)).movedim(0, -1)
        return has_main_direction(sigma / ruler[:, None])
