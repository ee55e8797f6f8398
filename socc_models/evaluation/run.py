"""The evaluation stage, from the choice of a plan to the last check."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate

import torch
from torch import Tensor

from socc_models.dynamics.system import COST, REWARD
from socc_models.errors import InfeasibleBudget, TrainingError
from socc_models.evaluation.agreement import at_start, over_starts
from socc_models.evaluation.constant import best_constant
from socc_models.evaluation.frontier import (
    MIDDLE,
    frontier_columns,
    middle_budget,
    simulate_frontier,
    value_curve,
)
from socc_models.evaluation.gap import estimate_gap
from socc_models.evaluation.martingale import check_martingale
from socc_models.evaluation.outcomes import Figures, Outcomes, simulate, under_scenario
from socc_models.evaluation.residuals import pde_residuals
from socc_models.evaluation.result import Distribution, Evaluation, PlanFigures
from socc_models.evaluation.slices import policy_map, viable_domain
from socc_models.evaluation.trace import trace
from socc_models.evaluation.trial import FEWEST_PATHS, Array, Trial, as_array
from socc_models.evaluation.verdict import overspends
from socc_models.problem.limits import Limit
from socc_models.settings import USUAL_PATHS, Settings
from socc_models.solution.plan import Estimate, Plan
from socc_models.solution.solution import Solution
from socc_models.training.actor_critic import Progress

WORK = {"frontier": 12, "plan": 40, "paths": 10, "constant": 20, "starts": 8, "checks": 10}  # rough shares
MOST_QUANTILES = 8192


@torch.no_grad()
def evaluate(solution: Solution, settings: Settings, progress: Progress | None = None) -> Evaluation:
    """Plan for the settings' start and budget, and try the plan and the networks on test paths."""
    problem, trial, finished = solution.problem, Trial(solution, settings), reporter(progress)
    rungs = simulate_frontier(trial)
    finished("frontier")
    choices = settings["budget"], problem.budget, middle_budget(trial, rungs)
    budget = float(next(choice for choice in choices if choice is not None))
    plan, overspent, least_budget = checked_plan(trial, budget, rungs[0].cost.mean)
    policy = plan or trial.policy(1.0)
    finished("plan")

    fans, paths = trace(trial, policy)
    runs = {"policy": simulate(trial, policy.control, trial.starts(policy, trial.paths))}
    scenarios = {name: Figures.of(under_scenario(trial, policy, name)) for name in problem.scenarios}
    finished("paths")
    constant = None
    if plan:
        guess = trial.system.controls.project(trial.x.new_tensor(fans.mean_controls.mean(0)))
        with suppress(TrainingError):  # some systems blow up unless the control reacts
            constant, held = best_constant(trial, plan, runs["policy"], guess)
            runs |= {"constant": held} if constant.meets_limit else {}
    finished("constant")
    averaged = over_starts(trial, rungs[MIDDLE].alpha)
    finished("starts")

    evaluation = Evaluation(
        limit=str(problem.cost) if isinstance(problem.cost, Limit) else "expected cost",
        state_names=solution.state_names,
        control_names=solution.control_names,
        start=trial.start,
        budget=budget,
        test_paths=trial.paths,
        least_budget=least_budget,
        plan=PlanFigures.of(plan) if plan else None,
        overspent=overspent,
        key=policy.key,
        first_control=policy.act(0.0, trial.x)[0].tolist(),
        span=as_pair(trial.scales.span),
        scatter=as_pair(runs["policy"].totals.std(0)),
        frontier=frontier_columns(trial, rungs),
        value_curve=value_curve(trial, rungs),
        at_start=at_start(trial, rungs),
        over_starts=averaged,
        residuals=pde_residuals(trial, policy),
        martingale=check_martingale(trial, policy),
        gap=estimate_gap(trial, policy),
        simulated=Figures.of(runs["policy"]),
        scenarios=scenarios,
        constant=constant,
        distributions={name: distribution(trial, run) for name, run in runs.items()},
        fans=fans,
        paths=paths,
        domain=viable_domain(trial, fans),
        policy_map=policy_map(trial, fans, policy),
    )
    finished("checks")
    return evaluation


def checked_plan(trial: Trial, budget: float, least: float) -> tuple[Plan | None, Estimate | None, float]:
    """(the plan if it keeps within the budget on test paths too, else its cost there, the least budget)"""
    paths = trial.solution.networks["control"].plan_paths * trial.paths // USUAL_PATHS
    try:
        plan = trial.solution.plan(trial.start, budget, paths=max(paths, 3 * FEWEST_PATHS))
    except InfeasibleBudget as refusal:
        return None, None, refusal.least_budget
    least = min(least, plan.cost.mean)
    if overspends(plan.cost, budget, float(trial.scales.span[COST])):
        return None, plan.cost, least
    return plan, None, least


def distribution(trial: Trial, run: Outcomes) -> Distribution:
    def quantiles(values: Tensor) -> Array:
        stride = -(-len(values) // MOST_QUANTILES)
        return as_array(values.flatten().sort().values[stride // 2 :: stride])

    limit = trial.solution.problem.cost
    outcome = quantiles(limit.outcome(run.final)) if isinstance(limit, Limit) else None
    return Distribution(quantiles(run.totals[:, REWARD]), quantiles(run.totals[:, COST]), outcome)


def as_pair(values: Tensor) -> tuple[float, float]:
    return float(values[REWARD]), float(values[COST])


def reporter(progress: Progress | None) -> Callable[[str], None]:
    """Tells `progress` that a part is finished. An evaluation has no loss, so that is 0."""
    done = dict(zip(WORK, accumulate(WORK.values()), strict=True))
    return lambda part: progress(done[part], sum(WORK.values()), 0.0) if progress else None
