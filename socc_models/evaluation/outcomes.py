"""Plain simulation, with no critic and no smoothing: in the model, and under the problem's scenarios."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.law import Law
from socc_models.dynamics.rollout import Act, earned, in_chunks, rollout
from socc_models.dynamics.stress import Stress
from socc_models.dynamics.system import COST, REWARD
from socc_models.evaluation.trial import Trial
from socc_models.solution.plan import FixedPolicy

PATHS_AT_ONCE = 4096


@dataclass(frozen=True)
class Outcomes:
    """What each path came to."""

    totals: Tensor
    """(n, 2), reward and cost. The cost is taken at the thresholds that the paths carried."""
    risk: Tensor
    """(n,), whose mean is the limit's own figure. It is the cost at the sample's best thresholds."""
    final: Tensor
    """(n, d)"""


@dataclass(frozen=True)
class Figures:
    reward: Estimate
    risk: Estimate

    @staticmethod
    def of(outcomes: Outcomes) -> Figures:
        return Figures(Estimate.of(outcomes.totals[:, REWARD]), Estimate.of(outcomes.risk))


def simulate(trial: Trial, act: Act, x: Tensor, law: Law | None = None) -> Outcomes:
    """Every call with as many starts meets the same test paths, so that two controls can be paired."""
    system, draws = trial.system, trial.draws("outcomes")

    def run(rows: Tensor) -> Tensor:
        sums = rows.new_zeros(len(rows), 2, dtype=torch.float64)
        for step in rollout(system, act, rows, draws, law=law):
            sums += earned(system, step)
        return torch.cat([sums, step.after], 1)

    sums, final = in_chunks(run, x, size=PATHS_AT_ONCE).tensor_split([2], 1)
    final = final.to(x)
    excess = system.final("cost", final).double() - system.final("cost", system.tightened(final))
    return Outcomes(sums, sums[:, COST] - excess, system.shown(final))


def under_scenario(trial: Trial, policy: FixedPolicy, name: str) -> Outcomes:
    law = Stress(trial.system.call, name, trial.draws("scenario").generator)
    return simulate(trial, policy.control, trial.starts(policy, trial.paths), law)
