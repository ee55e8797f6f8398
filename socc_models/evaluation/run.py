"""The evaluation stage, from the choice of a plan to the last check."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from itertools import accumulate

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Array, Estimate, Estimates, as_array
from socc_models.dynamics.system import REWARD
from socc_models.errors import TrainingError
from socc_models.evaluation.agreement import at_start, over_starts
from socc_models.evaluation.constant import compare_with_constant
from socc_models.evaluation.findings import Distribution, PlanFigures
from socc_models.evaluation.frontier import (
    MIDDLE,
    simulate_frontier,
    value_curve,
)
from socc_models.evaluation.gap import estimate_gap
from socc_models.evaluation.mandate import choose_plan, limit_figures, turned_down
from socc_models.evaluation.martingale import check_martingale
from socc_models.evaluation.outcomes import Figures, Outcomes, simulate, under_scenario
from socc_models.evaluation.residuals import pde_residuals
from socc_models.evaluation.result import Evaluation
from socc_models.evaluation.slices import policy_map, viable_domain
from socc_models.evaluation.trace import trace
from socc_models.evaluation.trial import Trial
from socc_models.evaluation.verdict import breaks_limit
from socc_models.problem.limits import Limit
from socc_models.settings import EvaluationSettings, Progress, Settings
from socc_models.solution.plan import FixedPolicy, Plan
from socc_models.solution.solution import Solution

WORK = {"frontier": 12, "plan": 40, "paths": 10, "constant": 20, "starts": 8, "checks": 10}  # rough shares
MOST_QUANTILES = 8192
REJECTION = 4  # standard errors; a sound plan's plain risk is so far above its budget once in 30,000 runs


@torch.no_grad()
def evaluate(solution: Solution, settings: Settings, progress: Progress | None = None) -> Evaluation:
    """Plan for the settings' start and budget, and try the plan and the networks on test paths."""
    chosen = EvaluationSettings(**settings)
    problem, trial, finished = solution.problem, Trial(solution, chosen), reporter(progress)
    several = trial.system.limits > 1
    points = [] if several else simulate_frontier(trial)  # with several, the plan sets the other prices
    finished("frontier")
    found = choose_plan(trial, chosen.budget, points)
    plan = found if isinstance(found, Plan) else None
    weights = plan.weights if plan else trial.scales.ladders([0.5])[-1]
    lead = (
        int(weights.argmax())
        if isinstance(found, Plan)
        else trial.system.limit_names.index(found.conflict[0])
    )
    rejected_risk, runs = None, {"policy": play(trial, plan)} if plan else {}
    if plan and (broken := first_broken(plan, runs["policy"])):
        found = turned_down(trial, plan, *broken) if trial.system.limits > 1 else found
        plan, (lead, rejected_risk) = None, broken
    trials = [trial.led_by(limit, weights) for limit in range(trial.system.limits)]
    frontiers = [points or simulate_frontier(each) for each in trials]
    limits = trial.system.named(
        limit_figures(each, own, found, stands=plan is not None)
        for each, own in zip(trials, frontiers, strict=True)
    )
    trial, points = trials[lead], frontiers[lead]
    policy = plan or trial.policy(trial.cheapest)
    runs = runs if plan else {"policy": play(trial, policy)}
    finished("plan")

    fans, paths = trace(trial, policy)
    scenarios = {name: Figures.of(trial, under_scenario(trial, policy, name)) for name in problem.scenarios}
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
        limits=limits,
        lead=trial.name,
        named=problem.limits is not None,
        state_names=solution.state_names,
        control_names=solution.control_names,
        start=trial.start,
        test_paths=trial.paths,
        plan=PlanFigures.of(plan, trial.name) if plan else None,
        rejected_risk=rejected_risk,
        key=policy.key,
        first_control=policy.act(0.0, trial.x)[0].tolist(),
        span=as_pair(trial, trial.scales.span),
        scatter=as_pair(trial, runs["policy"].totals.std(0)),
        value_curve=value_curve(trial, limits[trial.name].frontier),
        at_start=at_start(trial, points),
        over_starts=averaged,
        residuals={} if trial.system.dynamics.remembers else pde_residuals(trial, policy),
        martingale=check_martingale(trial, policy) if trial.system.is_diffusion else None,
        gap=gap,
        gap_method=gap_method,
        simulated=Figures.of(trial, runs["policy"]),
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


def first_broken(plan: Plan, played: Outcomes) -> tuple[int, Estimate] | None:
    """The first limit that plain simulation puts far above its budget, and its risk."""
    each = enumerate(zip(Estimates.of(played.risks), plan.budgets.values(), strict=True))
    return next(
        ((limit, risk) for limit, (risk, budget) in each if breaks_limit(risk, budget, REJECTION)), None
    )


def play(trial: Trial, policy: FixedPolicy) -> Outcomes:
    return simulate(trial, policy.control, trial.starts(policy, trial.paths))


def distribution(trial: Trial, run: Outcomes) -> Distribution:
    def quantiles(values: Tensor) -> Array:
        stride = -(-len(values) // MOST_QUANTILES)
        return as_array(values.flatten().sort().values[stride // 2 :: stride])

    limit = trial.solution.problem.stated_limits[trial.name]
    outcome = quantiles(limit.outcome(run.final)) if isinstance(limit, Limit) else None
    return Distribution(quantiles(run.totals[:, REWARD]), quantiles(run.totals[:, trial.column]), outcome)


def as_pair(trial: Trial, values: Tensor) -> tuple[float, float]:
    return float(values[REWARD]), float(values[trial.column])


def reporter(progress: Progress | None) -> Callable[[str], None]:
    """Tells `progress` that a part is finished. An evaluation has no loss, so that is 0."""
    done = dict(zip(WORK, accumulate(WORK.values()), strict=True))
    return lambda part: progress(done[part], sum(WORK.values()), 0.0) if progress else None
