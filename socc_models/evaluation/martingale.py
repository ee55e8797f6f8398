"""Pham's budget process, dP = -g dt + a . dW, integrated along paths.

In continuous time and with exact networks, P stays above w and ends on G. Over N steps a . dW can follow
only the linear part of each move, so some miss remains however well the networks are trained.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.rollout import in_chunks, rollout
from socc_models.evaluation.trial import Trial
from socc_models.solution.plan import FixedPolicy

NOTICEABLE = 0.01  # in spans


@dataclass(frozen=True)
class Martingale:
    """In the cost's units."""

    end_miss: Estimate
    """The mean of P - G at the horizon."""
    end_spread: float
    """Its standard deviation."""
    deepest_dip: Estimate
    """The mean over paths of the most by which P falls below w."""
    dipping_share: float
    """The share of paths on which that is noticeable."""
    explained: float | None
    """The share of the cost's variance that a . dW accounts for; None if the cost hardly varies."""


def check_martingale(trial: Trial, policy: FixedPolicy) -> Martingale:
    system, answers, draws = trial.system, trial.solution.answers, trial.draws("martingale")

    def integrate(x: Tensor) -> Tensor:
        date, alpha = x.new_zeros(len(x)), policy.alphas(x)
        budget = (policy.budget_left(date, x).double() - policy.unspent)[:, trial.lead]
        spent, dip = torch.zeros_like(budget), torch.zeros_like(budget)
        for step in rollout(system, policy.control, x, draws):
            a = answers.integrand(step.date, step.x, step.u, alpha)[:, trial.lead].nan_to_num(0, 0, 0)
            cost = system.running(step.date, step.x, step.u)[:, trial.column]
            budget, spent = budget - cost + (a * step.noise).sum(1), spent + cost
            dip = dip.maximum(answers.least_budgets(step.date + 1, step.after)[:, trial.lead] - budget)
        final = system.terminal(step.after)[:, trial.column]
        return torch.stack([budget - final, dip, spent + final], 1)

    miss, dip, cost = in_chunks(integrate, trial.starts(policy, trial.fraction(8))).unbind(1)
    noticeable = NOTICEABLE * float(trial.scales.span[trial.column])
    return Martingale(
        end_miss=Estimate.of(miss),
        end_spread=float(miss.std()),
        deepest_dip=Estimate.of(dip),
        dipping_share=float((dip > noticeable).double().mean()),
        explained=float(1 - miss.var() / cost.var()) if cost.std() > noticeable else None,
    )
