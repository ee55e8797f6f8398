"""The laws of the noise z that a `transition` takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral

import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.problem.tables import Table, as_floats, as_table

Sampler = Callable[[int, torch.Generator], Tensor]
SUM_TOLERANCE = 1e-3  # weights that were rounded to a few digits still count as summing to 1


@dataclass(frozen=True)
class Normal:
    """`size` independent standard normals at each step."""

    size: int

    def __post_init__(self) -> None:
        if not isinstance(self.size, Integral) or self.size < 1:
            raise ProblemError(f"Normal needs a whole number of noises >= 1, got {self.size!r}")


@dataclass(frozen=True)
class Sampled:
    """`draw(n, generator)` gives n independent draws, (n, m). Each step has a new one."""

    draw: Sampler

    def __post_init__(self) -> None:
        if not callable(self.draw):
            raise ProblemError(
                f"Sampled takes a function (n, generator), got {type(self.draw).__name__}; "
                "for a table of draws use Empirical"
            )


@dataclass(frozen=True, init=False, eq=False)
class Empirical:
    """At each step one of the `rows`, (r, m), such as a month of past returns, whatever came before."""

    rows: Tensor
    weights: Tensor | None
    """(r,): each row's probability; equal if None."""

    def __init__(self, rows: Table, weights: Table | None = None) -> None:
        object.__setattr__(self, "rows", as_table("Empirical's rows", rows, ("rows", "noises")))
        object.__setattr__(self, "weights", None if weights is None else self._checked(weights))

    def _checked(self, given: Table) -> Tensor:
        weights = self.rows.new_tensor(as_floats("Empirical's weights", given))
        if len(weights) != len(self.rows):
            raise ProblemError(f"Empirical has {len(self.rows)} rows but {len(weights)} weights")
        if weights.min() < 0:
            raise ProblemError(f"Empirical's weights must be >= 0, got {float(weights.min()):g}")
        if abs(float(weights.sum()) - 1) > SUM_TOLERANCE:
            raise ProblemError(
                f"Empirical's weights sum to {float(weights.sum()):.6g}, not 1; divide them by their sum"
            )
        return weights


@dataclass(frozen=True, init=False, eq=False)
class Scenarios:
    """`paths[j, i]` at step i along one path j of an (r, N, m) table, which keeps its dependence in time.

    The policy sees only the state, so the transition must put into it whatever may be seen. Training,
    calibration and testing each get paths of their own, which should be independent of one another.
    """

    paths: Tensor

    def __init__(self, paths: Table) -> None:
        object.__setattr__(self, "paths", as_table("Scenarios' paths", paths, ("paths", "steps", "noises")))


Noise = Normal | Sampled | Empirical | Scenarios
