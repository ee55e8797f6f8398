"""A frontier by Cooper, which trains one policy for each start and budget, beside socc's single solve."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import product, starmap
from statistics import fmean
from typing import NamedTuple

import torch
from cooper.cmp import CMPState, ConstrainedMinimizationProblem
from cooper.constraints.constraint import Constraint
from cooper.constraints.constraint_state import ConstraintState
from cooper.formulations.formulations import AugmentedLagrangian
from cooper.multipliers.multipliers import DenseMultiplier
from cooper.optim.constrained_optimizers.simultaneous_optimizer import SimultaneousOptimizer
from cooper.penalty_coefficients.penalty_coefficients import DensePenaltyCoefficient
from cooper.utils.annotations import ConstraintType

from benchmarks.judge import Judge, Score
from benchmarks.speed.bench import Bench, Curves, Point, Result
from benchmarks.speed.plain import BATCH, WIDTH, Policy, annealing, ranked, rollout, starting_box
from benchmarks.tables import Row, number

RATES, DUAL_RATES, PENALTIES = (3e-3, 1e-2, 3e-2), (0.03, 0.15), (0.0, 3.0)
ROUNDS = ((2.0, 12), (7.0, 4), (30.0, 2))  # seconds a point, and the tunings that are still in the search


class Tuning(NamedTuple):
    rate: float
    dual_rate: float
    penalty: float
    """Of the augmented Lagrangian; 0 gives the plain one."""

    def __str__(self) -> str:
        return f"rates {self.rate:g} and {self.dual_rate:g}, penalty {self.penalty:g}"


class Budgeted(ConstrainedMinimizationProblem):
    """Reward and cost are divided by the true spans, so that a multiplier of 1 is a good first guess."""

    def __init__(self, judge: Judge, policy: Policy, point: Point, penalty: float) -> None:
        super().__init__()
        self.judge, self.policy, self.budget = judge, policy, point[1]
        self.starts, one = policy.low.new_tensor(point[0]).repeat(BATCH, 1), policy.low.new_ones(1)
        kind, multiplier = ConstraintType.INEQUALITY, DenseMultiplier(init=one.clone(), device=one.device)
        self.limit = (
            Constraint(kind, AugmentedLagrangian, multiplier, DensePenaltyCoefficient(penalty * one))
            if penalty
            else Constraint(kind, multiplier=multiplier)
        )

    def compute_cmp_state(self) -> CMPState:
        reward, cost, _ = rollout(self.judge.problem, self.policy, self.starts)
        excess = ConstraintState(violation=(cost - self.budget)[None] / self.judge.cost_span)
        return CMPState(loss=-reward / self.judge.reward_span, observed_constraints={self.limit: excess})


def train(bench: Bench, judge: Judge, point: Point, tuning: Tuning, seconds: float) -> Score:
    policy = Policy(judge.problem, starting_box(judge.problem), bench.device)
    task = Budgeted(judge, policy, point, tuning.penalty)
    primal = torch.optim.Adam(policy.parameters(), tuning.rate, fused=True)
    dual = torch.optim.SGD(task.dual_parameters(), tuning.dual_rate, maximize=True)
    optimizer = SimultaneousOptimizer(task, primal_optimizers=primal, dual_optimizers=dual)
    for _ in annealing(bench, [primal, dual], seconds):
        optimizer.roll()
    return judge.score(policy.at, *point)


def by_cooper(bench: Bench, name: str) -> Iterator[tuple[float, Tuning, list[Score]]]:
    """Each round's seconds a point, its best tuning and that tuning's scores."""
    judge, tunings = bench.judge(name), list(starmap(Tuning, product(RATES, DUAL_RATES, PENALTIES)))
    for seconds, kept in ((0.05, 2), (0.1, 1)) if bench.tiny else ROUNDS:
        scores = {
            tuning: [train(bench, judge, point, tuning, seconds) for point in bench.compared(name)]
            for tuning in tunings[:kept]
        }
        errors = {tuning: ranked(mean_error(found)) for tuning, found in scores.items()}
        tunings = sorted(errors, key=errors.__getitem__)
        yield seconds, tunings[0], scores[tunings[0]]


def by_socc(bench: Bench, name: str, effort: str) -> tuple[float, list[Score]]:
    (solution, seconds), compared = bench.solved(name, effort), bench.compared(name)
    points = compared if bench.tiny else bench.frontier(name)
    plans, planning = bench.timed(lambda: [solution.plan(*point) for point in points])
    judge = bench.judge(name)
    return seconds + planning, [judge.score(plans[points.index(point)].act, *point) for point in compared]


def mean_error(scores: Sequence[Score]) -> float:
    return fmean(score.error for score in scores)


def row(name: str, method: str, seconds: float, scores: Sequence[Score]) -> Row:
    return {
        "problem": name,
        "method": method,
        "frontier, s": seconds,
        "gap, %": fmean(score.gap for score in scores),
        "overspend, %": fmean(score.overspend for score in scores),
        "their sum, %": mean_error(scores),
        "worst sum, %": max(score.error for score in scores),
        "judge's noise, %": max(score.noise for score in scores),
    }


def sooner(seconds: float, error: float, curve: Sequence[tuple[float, float]]) -> str:
    """Cooper's time to reach an error, over socc's: known only to lie between two rounds."""
    ratios = [number(time / seconds) for time, _ in curve]
    reached = next((i for i, (_, peer_error) in enumerate(curve) if peer_error <= error), None)
    if reached is None:
        return f"over {ratios[-1]}"
    return f"{ratios[reached - 1]} to {ratios[reached]}" if reached else f"under {ratios[0]}"


def measure(bench: Bench) -> Result:
    rows: list[Row] = []
    ratios: list[Row] = []
    curves: Curves = {}
    for name in ("regulator", "fund"):
        count = len(bench.frontier(name))
        curve = curves[name] = {"Cooper": [], "socc": []}
        for each, tuning, scores in by_cooper(bench, name):
            rows.append(row(name, f"Cooper, {count} x {each:g} s, {tuning}", count * each, scores))
            curve["Cooper"].append((count * each, mean_error(scores)))
        for effort in ("quick", "standard"):
            seconds, found = by_socc(bench, name, effort)
            rows.append(row(name, f"socc, {effort}", seconds, found))
            curve["socc"].append((seconds, mean_error(found)))
            ratio = sooner(seconds, mean_error(found), curve["Cooper"])
            ratios.append(
                {
                    "problem": name,
                    "effort": effort,
                    "solve alone, s": bench.solved(name, effort)[1],
                    "times sooner than Cooper, at equal error": ratio,
                }
            )
    caption = (
        "socc's time is one solve and all 20 plans. Cooper was run at only "
        f"{len(scores)} of the 20 points, and its time is 20 times that of one point. Its search is not "
        f"counted: {ROUNDS[0][1]} choices of primal rate (Adam), dual rate (ascent) and augmented-Lagrangian "
        f"penalty, of which the best {ROUNDS[1][1]} and then {ROUNDS[2][1]} go on to the longer times. Each "
        f"row is the best at its time. It trains two layers of {WIDTH} from new weights, on {BATCH} paths a "
        "step, with rates that fall to 0, and is told the true spans. "
        "Errors are means over those same points, in percent of the frontier's spans."
    )
    title = "A frontier of 10 budgets at 2 starts, beside Cooper"
    return {"title": title, "caption": caption, "tables": [rows, ratios], "curves": curves}
