"""Constant controls as baselines: the least risky one, and the best within the limit beside the plan."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.rollout import rollout, totals
from socc_models.dynamics.system import COSTS, REWARD
from socc_models.evaluation.outcomes import PATHS_AT_ONCE, Outcomes, simulate
from socc_models.evaluation.trial import Trial
from socc_models.solution.calibration import ROUNDING
from socc_models.solution.measurement import Design
from socc_models.solution.plan import Plan, PlanKey
from socc_models.solution.planning import tight_thresholds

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
    """The lead's cost, on test paths, of the least risky constant control found from the start."""
    search, n, networks = trial.constant_search(), trial.fraction(8), trial.solution.networks
    known = networks["control"].constants, networks["boundary_control"].least_cost_constant
    climbed = search.along_frontier(trial.cheapest[None], n)
    tried = torch.cat([climbed, *(u[u[:, 0].isfinite()] for u in known if u is not None)])
    u = tried[search.hold(tried, n)[..., trial.column].mean(1).nan_to_num(math.inf, math.inf).argmin()]
    key = PlanKey.of(trial.cheapest, tight_thresholds(trial.meter, u), u)
    found = trial.meter.measure(key, Design(n, n), f"evaluation {trial.seed}: least constant", "test")
    return list(found.costs)[trial.lead]


def figures_of(plan: Plan) -> list[Estimate]:
    return [plan.reward, *plan.costs.values()]


def search_constants(trial: Trial, plan: Plan, guess: Tensor) -> tuple[Tensor, bool]:
    """The best control found within the budget and True, or else the least risky one and False."""
    if plan.key.constant is not None:
        return guess.new_tensor(plan.key.constant), True
    system, search, n = trial.system, trial.constant_search(), min(trial.paths, PATHS_AT_ONCE)
    played = totals(system, rollout(system, plan.control, trial.starts(plan, n), search.common_paths(n)))
    deviations = played - played.new_tensor([figure.mean for figure in figures_of(plan)])
    budgets = played.new_tensor(list(plan.budgets.values()))

    def score(controls: Tensor) -> Tensor:
        return with_control_variate(search.hold(controls, n), deviations)[0].mean(1)

    u = search.within_budget(guess[None], plan.weights, budgets, score)[1]
    return u, bool((score(u[None])[0, COSTS] <= budgets + ROUNDING * budgets.abs()).all())


def compare_with_constant(
    trial: Trial, plan: Plan, played: Outcomes, guess: Tensor
) -> tuple[ConstantComparison, Outcomes]:
    """`played` holds the plan's test paths, and `guess` is a control to search from."""
    known, errors = played.totals.new_tensor([astuple(figure) for figure in figures_of(plan)]).T
    u, meets_limit = search_constants(trial, plan, guess)
    held = simulate(trial, lambda date, x: u.repeat(len(x), 1), trial.starts(plan, trial.paths))
    figures = torch.cat([held.totals[:, REWARD, None], held.risks], 1)
    theirs, slopes = with_control_variate(figures, played.totals - known)

    def estimate(values: Tensor, leverage: Tensor, mix: Tensor) -> Estimate:
        """`leverage` is how much of the error in the plan's own means the values inherit."""
        found = Estimate.of(values @ mix)
        return Estimate(found.mean, math.hypot(found.stderr, float((mix * leverage * errors).norm())))

    gentle = plan.weights * (STEEPEST_ALPHA / plan.weights.sum().clamp(min=STEEPEST_ALPHA))
    prices = known.new_tensor(list(plan.shadow_prices.values())).minimum(trial.scales.prices(gentle))
    pair, at_equal_risk = (
        torch.ones_like(known).diag()[[REWARD, trial.column]],
        torch.cat([known[:1] ** 0, -prices]),
    )
    own = (estimate(theirs, slopes, mix) for mix in pair)
    paired = (estimate(known - theirs, 1 - slopes, mix) for mix in (*pair, at_equal_risk))
    return ConstantComparison(u.tolist(), meets_limit, *own, *paired), held


def with_control_variate(values: Tensor, deviations: Tensor) -> tuple[Tensor, Tensor]:
    """Values (..., n, 1 + K) less their regression on the plan's deviations, and that regression's slopes.

    The plan's means are known far better than plain simulation gives them. So its deviations from them, on
    the same paths, are a control variate.
    """
    centred = deviations - deviations.mean(0)
    # The clamp bounds the harm where the plan's outcome is all but certain, and deviates only by rounding.
    slopes = ((values * centred).mean(-2) / centred.square().mean(0)).nan_to_num(0, 0, 0).clamp(-2, 2)
    return values - slopes[..., None, :] * deviations, slopes
