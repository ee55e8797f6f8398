"""The sets that starts and controls lie in."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.problem.control_sets import (
    BoxControls,
    ChoiceControls,
    ControlSet,
    ProductControls,
    SimplexControls,
)
from socc_models.problem.polytope import PolytopeControls
from socc_models.problem.tables import Table, as_floats, as_table

MOST_ROWS, MOST_CONSTRAINED, MOST_OPTIONS = 64, 256, 256
CPU = torch.device("cpu")


@dataclass(frozen=True, init=False)
class Box:
    """All points with low <= x <= high in each coordinate. A side may have zero width."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def __init__(self, low: Iterable[float] | float, high: Iterable[float] | float) -> None:
        for name, side in zip(("low", "high"), _sides("Box", low, high), strict=True):
            object.__setattr__(self, name, side)

    @property
    def size(self) -> int:
        return len(self.low)

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        """n uniform points, in float64 on the generator's device."""
        low, high = torch.tensor([self.low, self.high], dtype=torch.float64, device=generator.device)
        shares = torch.rand(n, self.size, generator=generator, dtype=low.dtype, device=low.device)
        return torch.addcmul(low, shares, high - low)

    def on(self, device: torch.device) -> ControlSet:
        return BoxControls(*torch.tensor([self.low, self.high], dtype=torch.float32, device=device))


@dataclass(frozen=True)
class Simplex:
    """`size` weights >= 0 that sum to 1."""

    size: int

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or self.size < 1:
            raise ProblemError(f"a Simplex needs a whole number of weights >= 1, got {self.size!r}")

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        """n uniform points, in float64 on the generator's device."""
        gaps = torch.empty(n, self.size, dtype=torch.float64, device=generator.device)
        gaps.exponential_(generator=generator)
        return gaps / gaps.sum(1, keepdim=True)

    def on(self, device: torch.device) -> ControlSet:
        return SimplexControls(self.size, device)


@dataclass(frozen=True, init=False)
class Polytope:
    """All u with low <= u <= high, rows @ u <= bounds and, if `total` is given, sum(u) = total.

    Long only, at most 40 % in each of three assets, and at most half in the first two together:

    >>> Polytope([0] * 3, [0.4] * 3, rows=[[1, 1, 0]], bounds=[0.5]).size
    3
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    rows: tuple[tuple[float, ...], ...] | None
    bounds: tuple[float, ...] | None
    total: float | None

    def __init__(
        self,
        low: Iterable[float] | float,
        high: Iterable[float] | float,
        rows: Table | None = None,
        bounds: Iterable[float] | float | None = None,
        total: float | None = None,
    ) -> None:
        if (rows is None) != (bounds is None):
            raise ProblemError("a Polytope takes rows and bounds together, as in rows @ u <= bounds")
        sides = _sides("Polytope", low, high)
        checked = (None, None) if bounds is None else _rules(rows, bounds, len(sides[0]))
        whole = None if total is None else as_floats("a Polytope's total", [total])[0]
        for name, value in zip(self.__dataclass_fields__, (*sides, *checked, whole), strict=True):
            object.__setattr__(self, name, value)
        if self.size > MOST_CONSTRAINED:
            raise ProblemError(f"a Polytope has {self.size} controls; socc takes at most {MOST_CONSTRAINED}")
        self.on(CPU)  # refuses an empty one

    @property
    def size(self) -> int:
        return len(self.low)

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        """n points, inside and on the faces, in float64 on the generator's device."""
        controls, around = self.on(generator.device), Box(self.low, self.high).sample(2 * n, generator)
        one, other = controls.project(around).chunk(2)
        return one.lerp(other, 0.3)

    def on(self, device: torch.device) -> ControlSet:
        return PolytopeControls(self.low, self.high, self.rows or (), self.bounds or (), self.total, device)


@dataclass(frozen=True, init=False)
class Choice:
    """One row of `options`, (r, k): on or off, a mode, or a whole number of lots."""

    options: tuple[tuple[float, ...], ...]

    def __init__(self, options: Table) -> None:
        table = as_table("a Choice's options", options, ("options", "controls"))
        if len(table) > MOST_OPTIONS:
            raise ProblemError(
                f"a Choice has {len(table):,} options; socc takes at most {MOST_OPTIONS}. Use a Box for a "
                "fine scale, or a list of several Choices for choices that are made apart"
            )
        object.__setattr__(self, "options", tuple(dict.fromkeys(map(tuple, table.tolist()))))

    @property
    def size(self) -> int:
        return len(self.options[0])

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        """n options, in float64 on the generator's device."""
        table = torch.tensor(self.options, dtype=torch.float64, device=generator.device)
        return table[torch.randint(len(table), (n,), generator=generator, device=table.device)]

    def on(self, device: torch.device) -> ControlSet:
        return ChoiceControls(torch.tensor(self.options, dtype=torch.float32, device=device))


@dataclass(frozen=True)
class Product:
    """Several sets side by side. A Problem makes one from a list of sets."""

    parts: tuple[Controls, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        return torch.cat([part.sample(n, generator) for part in self.parts], 1)

    def on(self, device: torch.device) -> ControlSet:
        return ProductControls([part.on(device) for part in self.parts])


Controls = Box | Simplex | Polytope | Choice | Product


def as_controls(given: Controls | Sequence[Controls]) -> Controls:
    if isinstance(given, Controls):
        return given
    if isinstance(given, list | tuple) and given and all(isinstance(part, Controls) for part in given):
        return Product(tuple(given)) if len(given) > 1 else given[0]
    raise ProblemError(
        f"controls must be a Box, a Simplex, a Polytope, a Choice or a list of these, got {given!r:.80}"
    )


def _sides(
    kind: str, low: Iterable[float] | float, high: Iterable[float] | float
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    lows, highs = as_floats(f"a {kind}'s low", low), as_floats(f"a {kind}'s high", high)
    if len(lows) != len(highs):
        raise ProblemError(f"a {kind} has {len(lows)} lows but {len(highs)} highs")
    for side, (bottom, top) in enumerate(zip(lows, highs, strict=True)):
        if bottom > top:
            raise ProblemError(f"side {side} of a {kind} has low {bottom:g} above high {top:g}")
    return lows, highs


def _rules(
    rows: Table, bounds: Iterable[float] | float, size: int
) -> tuple[tuple[tuple[float, ...], ...], tuple[float, ...]]:
    table = as_table("a Polytope's rows", rows, ("rows", "controls"))
    ceilings = as_floats("a Polytope's bounds", bounds)
    if table.shape != (len(ceilings), size):
        raise ProblemError(
            f"a Polytope's rows have shape {tuple(table.shape)}; expected ({len(ceilings)}, {size}), "
            "a row for each bound and a column for each control"
        )
    if len(table) > MOST_ROWS:
        raise ProblemError(f"a Polytope has {len(table)} rows; socc takes at most {MOST_ROWS}")
    return tuple(map(tuple, table.tolist())), ceilings
