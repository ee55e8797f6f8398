"""The plan that an evaluation tries: for the budgets that were asked for, or else for middling ones."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from socc_models.dynamics.estimate import Array, Estimate, Estimates
from socc_models.dynamics.system import COSTS
from socc_models.errors import InfeasibleBudget, TrainingError
from socc_models.evaluation.constant import least_constant_cost
from socc_models.evaluation.findings import LimitFigures
from socc_models.evaluation.frontier import FrontierPoint, frontier_columns, middle_budget
from socc_models.evaluation.trial import FEWEST_PATHS, Trial
from socc_models.problem.limits import Limit
from socc_models.problem.statement import Budgets
from socc_models.settings import USUAL_PATHS
from socc_models.solution.calibration import NEGLIGIBLE, ROUNDING, SURE
from socc_models.solution.plan import Plan
from socc_models.solution.planning import TooFewScenarios
from socc_models.solution.queries import MOST_PATHS, stated

MOST_RAISES = 6  # of a budget that nobody asked for

Found = Plan | InfeasibleBudget


def choose_plan(trial: Trial, asked: Budgets | None, frontier: list[FrontierPoint]) -> Found:
    """A budget that nobody gave is a middling one, which rises until a plan meets it."""
    problem, largest = trial.solution.problem, np.array(trial.solution.problem.largest_budgets)
    given, own = (np.array(problem.each_limit("the budget", p), float) for p in (asked, problem.budget))
    budgets = np.where(np.isnan(given), own, given)
    if not (free := np.isnan(budgets)).any():
        return find_plan(trial, budgets)
    budgets = np.where(free, np.minimum(middle_budgets(trial, frontier), largest), budgets)
    try:
        found = find_plan(trial, budgets)
    except TooFewScenarios as refusal:
        found = find_plan(trial, budgets := np.where(free, np.minimum(refusal.enough, largest), budgets))
    for raised in range(MOST_RAISES):
        if isinstance(found, Plan):
            break
        least = np.array(problem.by_limit("", found.least_budget), float)
        if not (short := free & (least > budgets) & (budgets < largest)).any():
            break
        room = np.maximum(least - budgets, NEGLIGIBLE * trial.meter.spans)
        found = find_plan(
            trial, budgets := np.where(short, np.minimum(least + 2**raised * room, largest), budgets)
        )
    return found


def middle_budgets(trial: Trial, frontier: list[FrontierPoint]) -> Array:
    """With several limits, what the policy spends that weighs them alike, and the reward as much as all."""
    if trial.system.limits == 1:
        return np.array([middle_budget(trial, frontier)])
    point = FrontierPoint.at(trial, trial.scales.ladders([0.5])[-1], trial.fraction(8))
    return Estimates.of(point.outcomes[:, COSTS]).bound(SURE)


def find_plan(trial: Trial, budgets: Array) -> Found:
    paths = trial.solution.networks["control"].plan_paths * trial.asked_paths // USUAL_PATHS
    paths = min(max(paths, 3 * FEWEST_PATHS), MOST_PATHS)
    try:
        return trial.solution.plan(trial.start, stated(trial.system, budgets), paths=paths)
    except InfeasibleBudget as refusal:
        return refusal


def turned_down(trial: Trial, plan: Plan, limit: int, risk: Estimate) -> InfeasibleBudget:
    """The budgets that a plan did meet together, where plain simulation put one risk above its own."""
    name = trial.system.limit_names[limit]
    return InfeasibleBudget(plan.budgets, plan.budgets | {name: risk.bound(SURE)}, [name])


def limit_figures(trial: Trial, points: list[FrontierPoint], found: Found, stands: bool) -> LimitFigures:
    """Of the trial's lead. A plan `stands` unless plain simulation has turned it down."""
    problem, name = trial.solution.problem, trial.name
    limit, frontier = problem.stated_limits[name], frontier_columns(trial, points)
    words = str(limit) if isinstance(limit, Limit) else f"expected {name}"
    if isinstance(found, Plan):
        least = min(points[0].figure(trial.column).mean, least_constant(trial).mean, found.costs[name].mean)
        price, binds = found.shadow_prices[name], found.binds[name]
        return LimitFigures(
            words, found.budgets[name], least, found.costs[name] if stands else None, price, binds, frontier
        )
    budget, least = (
        float(problem.each_limit("", p)[trial.lead] or 0) for p in (found.budget, found.least_budget)
    )
    if trial.system.limits == 1:  # the user will ask for this figure next, so it carries a plan's margin
        constant = least_constant(trial)
        least = min(least, constant.bound(SURE) + ROUNDING * abs(constant.mean))
    return LimitFigures(words, budget, least, None, 0.0, name in found.conflict, frontier)


def least_constant(trial: Trial) -> Estimate:
    with suppress(TrainingError):  # some systems blow up unless the control reacts
        return least_constant_cost(trial)
    return Estimate(math.inf, 0.0)
