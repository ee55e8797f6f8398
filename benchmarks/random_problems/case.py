"""A drawn problem, with what the oracle may know about it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from socc_models import CVaR, ExpectedShortfall, MeanSquaredMiss, Problem, ShortfallProbability

Policy = Callable[[int, Tensor], Tensor]
"""(date in steps, states (n, d)) -> controls (n, k)"""

SHORTFALL, PROBABILITY, MISS, CVAR = KINDS = ("shortfall", "probability", "squared miss", "CVaR")


def first(x: Tensor) -> Tensor:
    return x[:, 0]


def zero(x: Tensor) -> Tensor:
    return x.new_zeros(len(x))


@dataclass(frozen=True)
class Risk:
    """A limit on an outcome. `mark` is its floor, target or reference, and `spread` the outcome's scale."""

    kind: str
    mark: float
    spread: float
    outcome: Callable[[Tensor], Tensor] = first
    level: float = 0.95

    def limit(self, *, built_in: bool = False) -> Any:
        """The limit as socc takes it. A built-in model supplies the outcome itself."""
        watching: dict[str, Any] = {} if built_in else {"outcome": self.outcome}
        if self.kind == CVAR:
            return CVaR(self.level, reference=self.mark, **watching)
        kinds = {SHORTFALL: ExpectedShortfall, PROBABILITY: ShortfallProbability, MISS: MeanSquaredMiss}
        return kinds[self.kind](self.mark, **watching)

    def __str__(self) -> str:
        return f"CVaR {self.level:g}" if self.kind == CVAR else self.kind


@dataclass(frozen=True)
class Case:
    problem: Problem
    start: list[float]
    description: str
    risk: Risk | None = None
    """None where the limit is on a running cost."""
    rules: Callable[[], list[Policy]] = list
    """Policies that are known to be good for this family."""
    timetable: Callable[[float], Policy] | None = None
    """The best fixed timetable within a budget."""
    coarse: Problem | None = None
    """The same problem on fewer dates, on which networks train faster."""
    family: str = ""
    two_limits: bool = False
    """Whether socc must also keep to the effort that the oracle's policy spends."""
    scenarios: int = 0
    """If not 0, socc is shown only so many paths of the noise."""
