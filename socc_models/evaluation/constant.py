"""Constant controls as baselines: the least risky one, and the best within the limit beside the plan."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.rollout import rollout, totals
from socc_models.dynamics.system import COST, REWARD
from socc_models.evaluation.outcomes import PATHS_AT_ONCE, Outcomes, simulate
from socc_models.evaluation.trial import Trial
from socc_models.solution.calibration import ROUNDING
from socc_models.solution.measurement import Design
from socc_models.solution.plan import Plan, PlanKey
from socc_models.solution.planning import tight_threshold

STEEPEST_ALPHA = 0.95  # nearer the boundary a shadow price holds over too short a stretch to compare with


@dataclass(frozen=True)
class ConstantComparison:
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


def least_constant_cost(trial: Trial) -> Estimate:
    """The cost, on test paths, of the least risky constant control found from the start."""
    search, n, networks = trial.constant_search(), trial.fraction(8), trial.solution.networks
    known = networks["control"].constants, networks["boundary_control"].least_cost_constant
    climbed = search.along_frontier(trial.x.new_ones(1), n)
    tried = torch.cat([climbed, *(u.view(-1, climbed.shape[1]) for u in known if u is not None)])
    u = tried[search.hold(tried, n)[..., COST].mean(1).nan_to_num(math.inf, math.inf).argmin()]
    key = PlanKey(1.0, tight_threshold(trial.meter, u), constant=u.tolist())
    return trial.meter.measure(key, Design(n, n), f"evaluation {trial.seed}: least constant", "test").cost


def search_constants(trial: Trial, plan: Plan, guess: Tensor) -> tuple[Tensor, bool]:
    """The best control found within the budget and True, or else the least risky one and False."""
    if plan.key.constant is not None:
        return guess.new_tensor(plan.key.constant), True
    system, search, n = trial.system, trial.constant_search(), min(trial.paths, PATHS_AT_ONCE)
    played = totals(system, rollout(system, plan.control, trial.starts(plan, n), search.common_paths(n)))
    deviations = played - played.new_tensor([plan.reward.mean, plan.cost.mean])

    def score(controls: Tensor) -> Tensor:
        return with_control_variate(search.hold(controls, n), deviations)[0].mean(1)

    u = search.within_budget(guess[None], plan.alpha, plan.budget, score)[1]
    return u, bool(score(u[None])[0, COST] <= plan.budget + ROUNDING * abs(plan.budget))


def compare_with_constant(
    trial: Trial, plan: Plan, played: Outcomes, guess: Tensor
) -> tuple[ConstantComparison, Outcomes]:
    """`played` holds the plan's test paths, and `guess` is a control to search from."""
    known = played.totals.new_tensor([plan.reward.mean, plan.cost.mean])
    u, meets_limit = search_constants(trial, plan, guess)
    held = simulate(trial, lambda date, x: u.repeat(len(x), 1), trial.starts(plan, trial.paths))
    figures = torch.stack([held.totals[:, REWARD], held.risk], 1)
    theirs, slopes = with_control_variate(figures, played.totals - known)
    errors = known.new_tensor([plan.reward.stderr, plan.cost.stderr])

    def estimate(values: Tensor, leverage: Tensor, weights: tuple[float, float]) -> Estimate:
        """`leverage` is how much of the error in the plan's own means the values inherit."""
        mix = known.new_tensor(weights)
        found = Estimate.of(values @ mix)
        return Estimate(found.mean, math.hypot(found.stderr, float((mix * leverage * errors).norm())))

    price = min(plan.shadow_price, trial.scales.multiplier(STEEPEST_ALPHA))
    own = (estimate(theirs, slopes, weights) for weights in ((1, 0), (0, 1)))
    paired = (estimate(known - theirs, 1 - slopes, weights) for weights in ((1, 0), (0, 1), (1, -price)))
    return ConstantComparison(u.tolist(), meets_limit, *own, *paired), held


def with_control_variate(values: Tensor, deviations: Tensor) -> tuple[Tensor, Tensor]:
    """Values (..., n, 2) less their regression on the plan's deviations (n, 2), and the regression's slopes.

    The plan's means are known far better than plain simulation gives them. So its deviations from them, on
    the same paths, are a control variate.
    """
    centred = deviations - deviations.mean(0)
    # The clamp bounds the harm where the plan's outcome is all but certain, and deviates only by rounding.
    slopes = ((values * centred).mean(-2) / centred.square().mean(0)).nan_to_num(0, 0, 0).clamp(-2, 2)
    return values - slopes[..., None, :] * deviations, slopes
