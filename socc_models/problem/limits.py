"""Risk limits in the words that users use. Pass one as a Problem's `cost`, or several as its `limits`.

Each watches an outcome of the final state, such as wealth: by default the first state.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import NoReturn, Protocol

import torch
from torch import Tensor

from socc_models.errors import ProblemError

Terminal = Callable[[Tensor], Tensor]
Running = Callable[[Tensor, Tensor, Tensor], Tensor]


class Constraint(Protocol):
    """What a solver needs of a limit: the least, over some thresholds z, of E[G(figure(X_T), z) + sum g dt].

    A policy chooses z at the start, and carries it as further states that never move.
    """

    @property
    def thresholds(self) -> int:
        """Their number, a."""

    @property
    def running(self) -> Running | None:
        """g, (n,)."""

    def figure(self, x: Tensor) -> Tensor:
        """The user's function of the final state, (n,)."""

    def bound(self, figures: Tensor, z: Tensor) -> Tensor:
        """G, (...), from figures (...) and thresholds (..., a)."""

    def margin(self, figures: Tensor, z: Tensor) -> Tensor:
        """How far the figures (...) lie on the safe side of each threshold, (..., a)."""

    def tight(self, figures: Tensor) -> Tensor:
        """The thresholds (..., 1, a) that give the least mean of G over a sample (..., n)."""

    def threshold_range(self, at_start: Tensor, at_end: Tensor) -> Tensor:
        """(2,): where thresholds are worth seeking, from the figures (n,) at both ends of some paths."""


@dataclass(frozen=True)
class Expectation:
    """E[terminal(X_T) + sum running(t, X, u) dt] <= budget. Either term may be left out."""

    terminal: Terminal | None = None
    running: Running | None = None
    thresholds = 0

    def __post_init__(self) -> None:
        terms = [term for term in (self.terminal, self.running) if term is not None]
        if not terms or not all(map(callable, terms)):
            raise ProblemError(
                f"an Expectation takes a function terminal(x), running(t, x, u), or both; got {terms!r:.80}"
            )

    def __str__(self) -> str:
        return "expected cost"

    def figure(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x)) if self.terminal is None else self.terminal(x)

    def bound(self, figures: Tensor, z: Tensor) -> Tensor:
        return figures

    def margin(self, figures: Tensor, z: Tensor) -> Tensor:
        return z

    def tight(self, figures: Tensor) -> Tensor:
        return figures[..., :1, None][..., :0]

    def threshold_range(self, at_start: Tensor, at_end: Tensor) -> Tensor:
        return at_end.new_zeros(2)


def first_state(x: Tensor) -> Tensor:
    return x[:, 0]


def refuse_several(*limits: object) -> NoReturn:
    names = " and ".join(f"'{limit}'" for limit in limits)
    raise ProblemError(f"cost takes one limit, got {names}; name each in limits={{name: limit, ...}}")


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
    thresholds, running = 1, None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.level < 1:
            raise ProblemError(f"a CVaR level must lie between 0 and 1, such as 0.95; got {self.level:g}")

    def loss(self, x: Tensor) -> Tensor:
        return self.reference - self.outcome(x)

    figure = loss

    def bound(self, figures: Tensor, z: Tensor) -> Tensor:
        return z[..., 0] + (figures - z[..., 0]).relu() / (1 - self.level)

    def margin(self, figures: Tensor, z: Tensor) -> Tensor:
        return z - figures[..., None]

    def tight(self, figures: Tensor) -> Tensor:
        """The sample's value at risk."""
        rank = min(int(self.level * figures.shape[-1]) + 1, figures.shape[-1])
        return figures.detach().kthvalue(rank, keepdim=True).values[..., None]

    def threshold_range(self, at_start: Tensor, at_end: Tensor) -> Tensor:
        """From the best start's median loss to well past the worst start's value at risk."""
        # A fund keeps all of its lead at the start, and a state that reverts to a mean little of it.
        lead = at_start - at_start.mean()
        kept = (lead * (at_end - at_end.mean())).sum() / lead.square().sum()
        lead = lead * kept.nan_to_num(0, 0, 0) * (lead.std() > 1e-5 * at_start.abs().mean())
        levels = at_end.new_tensor([min(self.level, 0.5), 0.5, max(self.level, 0.6)])
        lowest, median, at_risk = (at_end - lead).quantile(levels)
        return torch.stack([lead.min() + lowest, lead.max() + at_risk + 0.3 * (at_risk - median)])

    def __str__(self) -> str:
        return f"{100 * self.level:g} % CVaR of the loss from {self.reference:g}"
