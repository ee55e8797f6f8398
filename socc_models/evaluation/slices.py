"""The viable domain and the policy along one state, with the others on their median path."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from socc_models.dynamics.estimate import Array, as_array
from socc_models.evaluation.trace import MEDIAN, Fans
from socc_models.evaluation.trial import Trial
from socc_models.solution.plan import FixedPolicy

POINTS, MOST_DATES = 64, 48


@dataclass(frozen=True)
class Slice:
    state: int
    grid: Array
    """(POINTS,)"""
    times: Array
    values: Array
    """(times, POINTS, columns); NaN where training paths did not go."""


def viable_domain(trial: Trial, fans: Fans) -> Slice:
    """w at the first, middle and last dates. A constraint's thresholds are chosen for the first alone."""
    steps = 0 if trial.system.thresholds else trial.system.steps
    return cut(
        trial,
        fans,
        lambda t, x: trial.least_budgets(t, x)[:, trial.lead, None],
        sorted({0, steps // 2, steps}),
    )


def policy_map(trial: Trial, fans: Fans, policy: FixedPolicy) -> Slice:
    steps = trial.system.steps
    dates = np.linspace(0, steps - 1, min(steps, MOST_DATES)).round().astype(int).tolist()
    return cut(trial, fans, policy.act, dates)


def cut(trial: Trial, fans: Fans, ask: Callable[[float, Array], Tensor], dates: list[int]) -> Slice:
    """Along the state that moves the answer most, over the range of the starts and of the paths."""
    lowest, highest = as_array(trial.system.start_range)
    # Halfway between the two outermost quantiles: past the fans that are drawn, but short of the far tails.
    low = np.minimum(lowest, fans.states[:, :2].mean(1).min(0))
    high = np.maximum(highest, fans.states[:, -2:].mean(1).max(0))
    middle = trial.system.steps // 2
    one_each, centre = np.eye(len(low), dtype=bool), fans.states[middle, MEDIAN]
    below, above = (as_array(ask(fans.times[middle], np.where(one_each, end, centre))) for end in (low, high))
    state = int(np.abs(above - below).sum(1).argmax())
    grid, values = np.linspace(low[state], high[state], POINTS), []
    half_cell = (grid[1] - grid[0]) / 2
    for date in dates:
        x = np.where(one_each[state], grid[:, None], fans.states[date, MEDIAN])
        bottom, top = as_array(trial.solution.covered_range(fans.times[date]))[:, state]
        covered = (grid >= bottom - half_cell) & (grid <= top + half_cell)
        values.append(np.where(covered[:, None], as_array(ask(fans.times[date], x)), np.nan))
    return Slice(state, grid, fans.times[dates], np.stack(values))
