"""Risk limits in the words that users use. Pass one as a Problem's `cost`.

Each watches an outcome of the final state, such as wealth: by default the first state.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import NoReturn

from torch import Tensor

from socc_models.errors import ProblemError


def first_state(x: Tensor) -> Tensor:
    return x[:, 0]


def refuse_several(*limits: object) -> NoReturn:
    names = " and ".join(f"'{limit}'" for limit in limits)
    raise ProblemError(f"a problem takes one limit, got {names}; solve for each on its own")


@dataclass(frozen=True)
class Limit:
    """What the limits share: the outcome they watch, and that they are never summed."""

    outcome: Callable[[Tensor], Tensor] = field(default=first_state, kw_only=True)

    def __post_init__(self) -> None:
        for name, number in vars(self).items():
            if name != "outcome" and not (isinstance(number, Real) and math.isfinite(number)):
                raise ProblemError(f"a limit's {name} must be a finite number, got {number!r}")

    def __add__(self, other: object) -> NoReturn:
        refuse_several(self, other)


@dataclass(frozen=True)
class ExpectedShortfall(Limit):
    """E[(floor - outcome)+] <= budget."""

    floor: float

    def __call__(self, x: Tensor) -> Tensor:
        return (self.floor - self.outcome(x)).relu()

    def __str__(self) -> str:
        return f"expected shortfall below {self.floor:g}"


@dataclass(frozen=True)
class ShortfallProbability(Limit):
    """P[outcome < floor] <= budget."""

    floor: float

    def __call__(self, x: Tensor) -> Tensor:
        return (self.outcome(x) < self.floor).to(x.dtype)

    def __str__(self) -> str:
        return f"probability of ending below {self.floor:g}"


@dataclass(frozen=True)
class MeanSquaredMiss(Limit):
    """E[(outcome - target)^2] <= budget."""

    target: float

    def __call__(self, x: Tensor) -> Tensor:
        return (self.outcome(x) - self.target).square()

    def __str__(self) -> str:
        return f"mean squared miss of {self.target:g}"


@dataclass(frozen=True)
class CVaR(Limit):
    """The mean loss, reference - outcome, over the worst 1 - level of paths <= budget.

    By Rockafellar and Uryasev that mean is the least over thresholds z of
    E[z + (loss - z)+ / (1 - level)]. The solver chooses z at the start and carries it as a state.
    """

    level: float
    reference: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.level < 1:
            raise ProblemError(f"a CVaR level must lie between 0 and 1, such as 0.95; got {self.level:g}")

    def loss(self, x: Tensor) -> Tensor:
        return self.reference - self.outcome(x)

    def bound(self, loss: Tensor, threshold: Tensor) -> Tensor:
        return threshold + (loss - threshold).relu() / (1 - self.level)

    def __str__(self) -> str:
        return f"{100 * self.level:g} % CVaR of the loss from {self.reference:g}"
