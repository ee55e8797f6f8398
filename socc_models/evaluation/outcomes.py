"""Plain simulation, with no critic and no smoothing: in the model, and under the problem's scenarios."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate, Estimates
from socc_models.dynamics.law import Law
from socc_models.dynamics.rollout import Act, earned, in_chunks, rollout
from socc_models.dynamics.stress import Stress
from socc_models.dynamics.system import COSTS, REWARD
from socc_models.evaluation.trial import Trial
from socc_models.solution.plan import FixedPolicy

PATHS_AT_ONCE = 4096


@dataclass(frozen=True)
class Outcomes:
    """What each path came to."""

    totals: Tensor
    """(n, 1 + K), reward and costs. These are taken at the thresholds that the paths carried."""
    risks: Tensor
    """(n, K), whose means are the limits' own figures: the costs at the sample's best thresholds."""
    final: Tensor
    """(n, d)"""


@dataclass(frozen=True)
class Figures:
    reward: Estimate
    risk: Estimate
    """The lead's."""
    risks: list[Estimate]
    """Each limit's."""

    @staticmethod
    def of(trial: Trial, outcomes: Outcomes) -> Figures:
        risks = list(Estimates.of(outcomes.risks))
        return Figures(Estimate.of(outcomes.totals[:, REWARD]), risks[trial.lead], risks)


def simulate(trial: Trial, act: Act, x: Tensor, law: Law | None = None) -> Outcomes:
    """Every call with as many starts meets the same test paths, so that two controls can be paired."""
    system, draws = trial.system, trial.draws("outcomes")

    def run(rows: Tensor) -> Tensor:
        sums = rows.new_zeros(len(rows), system.columns, dtype=torch.float64)
        for step in rollout(system, act, rows, draws, law=law):
            sums += earned(system, step)
        return torch.cat([sums, step.after], 1)

    sums, final = in_chunks(run, x, size=PATHS_AT_ONCE).tensor_split([system.columns], 1)
    final = final.to(x)
    excess = system.terminal(final).double() - system.terminal(system.tightened(final))
    return Outcomes(sums, (sums - excess)[:, COSTS], system.shown(final))


def under_scenario(trial: Trial, policy: FixedPolicy, name: str) -> Outcomes:
    law = Stress(trial.system.call, name, trial.draws("scenario").generator)
    return simulate(trial, policy.control, trial.starts(policy, trial.paths), law)
