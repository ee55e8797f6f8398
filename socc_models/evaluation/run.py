"""The evaluation stage, from the choice of a plan to the last check."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.system import COST, REWARD
from socc_models.errors import InfeasibleBudget, TrainingError
from socc_models.evaluation.agreement import at_start, over_starts
from socc_models.evaluation.constant import compare_with_constant, least_constant_cost
from socc_models.evaluation.findings import Distribution, PlanFigures
from socc_models.evaluation.frontier import (
    MIDDLE,
    FrontierPoint,
    frontier_columns,
    middle_budget,
    simulate_frontier,
    value_curve,
)
from socc_models.evaluation.gap import estimate_gap
from socc_models.evaluation.martingale import check_martingale
from socc_models.evaluation.outcomes import Figures, Outcomes, simulate, under_scenario
from socc_models.evaluation.residuals import pde_residuals
from socc_models.evaluation.result import Evaluation
from socc_models.evaluation.slices import policy_map, viable_domain
from socc_models.evaluation.trace import trace
from socc_models.evaluation.trial import FEWEST_PATHS, Array, Trial, as_array
from socc_models.evaluation.verdict import breaks_limit
from socc_models.problem.limits import Limit
from socc_models.settings import USUAL_PATHS, EvaluationSettings, Progress, Settings
from socc_models.solution.calibration import NEGLIGIBLE, ROUNDING, SURE
from socc_models.solution.plan import FixedPolicy, Plan
from socc_models.solution.queries import MOST_PATHS
from socc_models.solution.solution import Solution

WORK = {"frontier": 12, "plan": 40, "paths": 10, "constant": 20, "starts": 8, "checks": 10}  # rough shares
MOST_QUANTILES = 8192
REJECTION = 4  # standard errors; a sound plan's plain risk is so far above its budget once in 30,000 runs
MOST_RAISES = 6  # of a budget that nobody asked for


@torch.no_grad()
def evaluate(solution: Solution, settings: Settings, progress: Progress | None = None) -> Evaluation:
    """Plan for the settings' start and budget, and try the plan and the networks on test paths."""
    chosen = EvaluationSettings(**settings)
    problem, trial, finished = solution.problem, Trial(solution, chosen), reporter(progress)
    points = simulate_frontier(trial)
    finished("frontier")
    asked = problem.budget if chosen.budget is None else chosen.budget
    found = middle_plan(trial, points) if asked is None else find_plan(trial, float(asked))
    plan, rejected_risk = found if isinstance(found, Plan) else None, None
    policy = plan or trial.policy(1.0)
    runs = {"policy": play(trial, policy)}
    if plan and breaks_limit(risk := Estimate.of(runs["policy"].risk), plan.budget, REJECTION):
        plan, rejected_risk, policy = None, risk, trial.policy(1.0)
        runs["policy"] = play(trial, policy)
    least = least_budget(trial, points[0].cost, found)
    finished("plan")

    fans, paths = trace(trial, policy)
    scenarios = {name: Figures.of(under_scenario(trial, policy, name)) for name in problem.scenarios}
    finished("paths")
    constant = None
    if plan:
        guess = trial.system.controls.project(trial.x.new_tensor(fans.mean_controls.mean(0)))
        with suppress(TrainingError):  # some systems blow up unless the control reacts
            constant, held = compare_with_constant(trial, plan, runs["policy"], guess)
            runs |= {"constant": held} if constant.meets_limit else {}
    finished("constant")
    averaged = over_starts(trial, points[MIDDLE].alpha)
    finished("starts")
    gap, gap_method = estimate_gap(trial, policy)

    evaluation = Evaluation(
        limit=str(problem.cost) if isinstance(problem.cost, Limit) else "expected cost",
        state_names=solution.state_names,
        control_names=solution.control_names,
        start=trial.start,
        budget=found.budget,
        test_paths=trial.paths,
        least_budget=least,
        plan=PlanFigures.of(plan) if plan else None,
        rejected_risk=rejected_risk,
        key=policy.key,
        first_control=policy.act(0.0, trial.x)[0].tolist(),
        span=as_pair(trial.scales.span),
        scatter=as_pair(runs["policy"].totals.std(0)),
        frontier=frontier_columns(trial, points),
        value_curve=value_curve(trial, points),
        at_start=at_start(trial, points),
        over_starts=averaged,
        residuals=pde_residuals(trial, policy),
        martingale=check_martingale(trial, policy),
        gap=gap,
        gap_method=gap_method,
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


def find_plan(trial: Trial, budget: float) -> Plan | InfeasibleBudget:
    paths = trial.solution.networks["control"].plan_paths * trial.paths // USUAL_PATHS
    try:
        return trial.solution.plan(trial.start, budget, paths=min(max(paths, 3 * FEWEST_PATHS), MOST_PATHS))
    except InfeasibleBudget as refusal:
        return refusal


def middle_plan(trial: Trial, points: list[FrontierPoint]) -> Plan | InfeasibleBudget:
    """Where the frontier is no longer than the noise in its cost, the budget rises until a plan meets it."""
    largest = trial.solution.problem.max_budget
    largest = math.inf if largest is None else largest
    found = find_plan(trial, middle_budget(trial, points))
    for raised in range(MOST_RAISES):
        if isinstance(found, Plan) or found.budget >= largest:
            break
        room = max(found.least_budget - found.budget, NEGLIGIBLE * float(trial.scales.span[COST]))
        found = find_plan(trial, min(found.least_budget + 2**raised * room, largest))
    return found


def least_budget(trial: Trial, least_cost: Estimate, found: Plan | InfeasibleBudget) -> float:
    """The least of the least-cost policy's cost and the constant controls'.

    After a refusal the user will ask for this figure next, so it then carries a plan's margin.
    """
    constant = Estimate(math.inf, 0.0)
    with suppress(TrainingError):  # some systems blow up unless the control reacts
        constant = least_constant_cost(trial)
    if isinstance(found, Plan):
        return min(least_cost.mean, constant.mean, found.cost.mean)
    return min(found.least_budget, constant.bound(SURE) + ROUNDING * abs(constant.mean))


def play(trial: Trial, policy: FixedPolicy) -> Outcomes:
    return simulate(trial, policy.control, trial.starts(policy, trial.paths))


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
