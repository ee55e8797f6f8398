"""Choosing a plan's thresholds by simulation.

Once a CVaR's threshold is fixed, alpha has little hold on its cost, so a poor threshold cannot be made good
afterwards. The critic's own choice can cost a few percent of the span, most of all with several limits.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from socc_models.dynamics.system import COSTS, REWARD
from socc_models.solution.answers import NEAR
from socc_models.solution.measurement import Meter
from socc_models.solution.plan import PlanKey

STRIDES = (0.02, 0.01)  # of a threshold's range
MOST_MOVES, CORRECTIONS = 4, 2  # at each stride; and of the critic's error, at each place


class Tried(NamedTuple):
    x: Tensor
    """The full start, (1, d)."""
    alpha: Tensor
    error: Tensor
    """The simulated costs less the critic's."""
    reward: float
    """At the budgets."""


def search_thresholds(meter: Meter, x: Tensor, budgets: Tensor) -> tuple[Tensor, Tensor]:
    """From the critic's full start to a better one, with its alpha. Each threshold moves while that pays."""
    answers, system, date = meter.answers, meter.answers.system, x.new_zeros(1)
    design, spans = meter.first_design, answers.scales.span[COSTS]

    def attempt(x: Tensor, error: Tensor) -> Tried:
        for _ in range(CORRECTIONS):
            alpha = answers.alpha(date, x, budgets - error)
            key = PlanKey.of(alpha[0], x[0, system.visible :])
            means = meter.run(key, design.pilot_paths, design.adjusted, "pilot").best.mean(0)
            error = means[COSTS] - answers.cost_to_go(date, x, alpha)
        # Prices hold only nearby, so room counts for less than it promises, and an overspend for more.
        left = (budgets - means[COSTS]).clamp(max=NEAR * spans)
        worth = answers.scales.prices(alpha * (1 - NEAR)) * (left - left.abs() / 4)
        return Tried(x, alpha, error, float(means[REWARD] + worth.sum()))

    best = attempt(x, torch.zeros_like(budgets))
    moves = torch.nn.functional.pad(answers.scales.threshold_range.diff(dim=0)[0].diag(), (system.visible, 0))
    for stride in STRIDES:
        for move, limit in zip(stride * moves, system.owners, strict=True):
            if best.alpha[0, limit] < answers.scales.floor[limit] + NEAR:
                continue  # a slack limit's threshold earns nothing
            for side in (1, -1):
                before = best
                for _ in range(MOST_MOVES):
                    if (tried := attempt(best.x + side * move, best.error)).reward <= best.reward:
                        break
                    best = tried
                if best is not before:
                    break
    return best.x, best.alpha
