"""A policy's paths date by date: fans of all of them, and the first few in full for export."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from socc_models.dynamics.estimate import Array, as_array
from socc_models.dynamics.rollout import earned, rollout
from socc_models.evaluation.trial import Trial
from socc_models.solution.plan import FixedPolicy

QUANTILES = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
MEDIAN = QUANTILES.index(0.5)
MOST_PATHS, MOST_EXPORTED = 2048, 256
MOST_NUMBERS = 2**21  # in the export


@dataclass(frozen=True)
class Fans:
    times: Array
    """(N + 1,)"""
    states: Array
    """(N + 1, QUANTILES, d)"""
    controls: Array
    """(N, QUANTILES, k)"""
    remaining: Array
    """(N + 1, QUANTILES)"""
    mean_controls: Array
    """(N, k)"""


def trace(trial: Trial, policy: FixedPolicy) -> tuple[Fans, dict[str, Array]]:
    """The fans, and export columns with a row for each path and date."""
    system, names = trial.system, column_names(trial)
    n, d, k = min(trial.fraction(8), MOST_PATHS), system.visible, system.controls.size
    kept = min(n, MOST_EXPORTED, max(MOST_NUMBERS // ((system.steps + 1) * len(names)), 1))
    starts = trial.starts(policy, n)
    levels, so_far = starts.new_tensor(QUANTILES), starts.new_zeros(n, system.columns)
    quantiles, rows, mean_controls = [], [], []

    def note(date: Tensor, x: Tensor, u: Tensor) -> None:
        table = torch.cat([x[:, :d], u, policy.budget_left(date, x), so_far], 1)
        quantiles.append(table[:, : -system.columns].quantile(levels, dim=0))
        rows.append(table[:kept].clone())

    for step in rollout(system, policy.control, starts, trial.draws("trace")):
        note(step.date, step.x, step.u)
        mean_controls.append(step.u.mean(0))
        so_far += earned(system, step)
    note(step.date + 1, step.after, torch.full_like(step.u, torch.nan))

    times, fan = np.linspace(0, system.problem.horizon, system.steps + 1), as_array(torch.stack(quantiles))
    fans = Fans(
        times,
        fan[..., :d],
        fan[:-1, :, d : d + k],
        fan[..., d + k + trial.lead],
        as_array(torch.stack(mean_controls)),
    )
    index: list[NDArray[Any]] = [np.arange(kept).repeat(len(times)), np.tile(times, kept)]
    columns = as_array(torch.stack(rows, 1).flatten(0, 1).T.contiguous())
    return fans, dict(zip(names, [*index, *columns], strict=True))


def column_names(trial: Trial) -> list[str]:
    """The problem's own names. One that is already taken gets its kind added."""
    whose = [f": {name}" for name in trial.system.limit_names] if trial.system.limits > 1 else [""]
    last = [
        *(f"remaining_budget{it}" for it in whose),
        "reward_so_far",
        *(f"cost_so_far{it}" for it in whose),
    ]
    names = ["path", "time"]
    for kind, given in (("state", trial.solution.state_names), ("control", trial.solution.control_names)):
        for name in given:
            while name in names or name in last:
                name = f"{name} ({kind})"
            names.append(name)
    return names + last
