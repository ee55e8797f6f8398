"""Why bother: the best constant control within the same limit, beside the plan on the same test paths."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.system import REWARD
from socc_models.evaluation.constant_search import MOST_NUMBERS, hold, numbers_per_step, search
from socc_models.evaluation.outcomes import PATHS_AT_ONCE, Outcomes, simulate
from socc_models.evaluation.trial import Trial
from socc_models.solution.plan import Estimate, Plan

STEEPEST_ALPHA = 0.95  # nearer the boundary a shadow price holds over too short a stretch to compare with


@dataclass(frozen=True)
class Constant:
    control: list[float]
    meets_limit: bool
    """On the calibration paths. If none that was tried does, this is the least risky."""
    reward: Estimate
    risk: Estimate
    extra_reward: Estimate
    """The plan's less the constant's, on the same paths."""
    extra_risk: Estimate
    advantage: Estimate
    """The extra reward at equal risk: what remains after paying the shadow price for the extra risk."""


def best_constant(trial: Trial, plan: Plan, played: Outcomes, guess: Tensor) -> tuple[Constant, Outcomes]:
    """`played` holds the plan's test paths, and `guess` is a control to search from."""
    known = played.totals.new_tensor([plan.reward.mean, plan.cost.mean])
    n = min(trial.paths, PATHS_AT_ONCE)
    control_variate = simulate(trial, plan.control, trial.starts(plan, n), "calibration").totals - known
    at_once = min(max(MOST_NUMBERS // (n * numbers_per_step(trial, guess)), 1), 4)

    def score(controls: Tensor) -> Tensor:
        held = [
            hold(trial, few, n, trial.draws("outcomes", "calibration")) for few in controls.split(at_once)
        ]
        return adjusted(torch.cat(held), control_variate)[0].mean(1)

    u, meets_limit = search(trial, guess, plan.alpha, plan.budget, score)
    held = simulate(trial, lambda date, x: u.repeat(len(x), 1), trial.starts(plan, trial.paths))
    theirs, slopes = adjusted(torch.stack([held.totals[:, REWARD], held.risk], 1), played.totals - known)
    errors = known.new_tensor([plan.reward.stderr, plan.cost.stderr])

    def estimate(values: Tensor, leverage: Tensor, weights: tuple[float, float]) -> Estimate:
        """`leverage` is how much of the error in the plan's own means the values inherit."""
        mix = known.new_tensor(weights)
        found = Estimate.of(values @ mix)
        return Estimate(found.mean, math.hypot(found.stderr, float((mix * leverage * errors).norm())))

    price = min(plan.shadow_price, trial.scales.multiplier(STEEPEST_ALPHA))
    own = (estimate(theirs, slopes, weights) for weights in ((1, 0), (0, 1)))
    paired = (estimate(known - theirs, 1 - slopes, weights) for weights in ((1, 0), (0, 1), (1, -price)))
    return Constant(u.tolist(), meets_limit, *own, *paired), held


def adjusted(values: Tensor, control_variate: Tensor) -> tuple[Tensor, Tensor]:
    """Values (..., n, 2) less their regression on the plan's control_variate on the same paths, and its slopes.

    The plan's means are known far better than plain simulation gives them, so its control_variate is a control variate.
    """
    centred = control_variate - control_variate.mean(0)
    # The clamp bounds the harm where the plan's outcome is all but certain, and its control_variate is rounding error.
    slopes = ((values * centred).mean(-2) / centred.square().mean(0)).nan_to_num(0, 0, 0).clamp(-2, 2)
    return values - slopes[..., None, :] * control_variate, slopes
