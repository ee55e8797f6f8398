"""All that a backtest needs of a model. A model that can be backtested has one class that fills `Desk`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Protocol

from torch import Tensor

from socc_models.backtest.timetable import Period
from socc_models.problem_file import Resolved

Policy = Callable[[float, Tensor], Tensor]
"""(t, x) -> u, (n, k), as a plan's `act`."""


def holding(control: Sequence[float]) -> Policy:
    return lambda t, x: x.new_tensor(control).repeat(len(x), 1)


@dataclass(frozen=True)
class Leg:
    """What one strategy did in one period. States and controls are the problem's own."""

    states: Tensor
    """(steps, d): what the policy was shown."""
    controls: Tensor
    """(steps, k)"""
    final: Tensor
    """(d,)"""
    outcome: float
    """What the model's limits watch, at the end."""
    values: dict[date, float]
    """What the strategy is worth on each date, carried on from the leg before."""
    traded: float
    books: Tensor
    """What the desk hands on to the next leg."""


class Desk(Protocol):
    periods: Sequence[Period]
    control_names: Sequence[str]
    benchmarks: Mapping[str, Sequence[float]]
    """Constant controls by name, to stand beside the plan and the best constant."""
    warnings: Sequence[str]

    def problem(self, period: Period) -> Resolved:
        """The period's mandate, from data before its start alone."""

    def play(self, period: Period, policy: Policy, start: Sequence[float], before: Leg | None) -> Leg:
        """Follow a policy along what really happened. `start` is the state that the plan was made for."""

    def figures(self, legs: Sequence[Leg]) -> dict[str, float]:
        """A strategy's performance over all the periods."""
