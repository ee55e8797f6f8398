"""A frontier by Cooper, which trains one policy for each start and budget, beside socc's single solve."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from statistics import fmean

import torch
from cooper.cmp import CMPState, ConstrainedMinimizationProblem
from cooper.constraints.constraint import Constraint
from cooper.constraints.constraint_state import ConstraintState
from cooper.multipliers.multipliers import DenseMultiplier
from cooper.optim.constrained_optimizers.simultaneous_optimizer import SimultaneousOptimizer
from cooper.utils.annotations import ConstraintType

from benchmarks.judge import Judge, Score
from benchmarks.speed.bench import Bench, Curves, Point, Result
from benchmarks.speed.plain import BATCH, RATES, WIDTH, Policy, annealing, ranked, rollout, starting_box
from benchmarks.tables import Row, number

DUAL_RATES = (0.005, 0.03, 0.15)
CHECKPOINTS = (2.0, 7.0, 30.0)  # seconds a point
SEARCH = 4.0  # seconds for each pair of rates


class Budgeted(ConstrainedMinimizationProblem):
    """Reward and cost are divided by the true spans, so that a multiplier of 1 is a good first guess."""

    def __init__(self, judge: Judge, policy: Policy, point: Point, device: torch.device) -> None:
        super().__init__()
        self.judge, self.policy, self.budget = judge, policy, point[1]
        self.starts = torch.tensor(point[0], device=device).repeat(BATCH, 1)
        multiplier = DenseMultiplier(init=torch.ones(1), device=device)
        self.limit = Constraint(ConstraintType.INEQUALITY, multiplier=multiplier)

    def compute_cmp_state(self) -> CMPState:
        reward, cost, _ = rollout(self.judge.problem, self.policy, self.starts)
        excess = ConstraintState(violation=(cost - self.budget)[None] / self.judge.cost_span)
        return CMPState(loss=-reward / self.judge.reward_span, observed_constraints={self.limit: excess})


def train(
    bench: Bench, judge: Judge, point: Point, rates: tuple[float, float], checkpoints: Sequence[float]
) -> Iterator[Score]:
    """The rates decay to 0 by each checkpoint and then restart, so that every one is a finished policy."""
    policy = Policy(judge.problem, starting_box(judge.problem), bench.device)
    task = Budgeted(judge, policy, point, bench.device)
    primal = torch.optim.Adam(policy.parameters(), rates[0], fused=True)
    dual = torch.optim.SGD(task.dual_parameters(), rates[1], maximize=True)
    optimizer = SimultaneousOptimizer(task, primal_optimizers=primal, dual_optimizers=dual)
    for last, checkpoint in pairwise([0, *checkpoints]):
        for _ in annealing(bench, [primal, dual], checkpoint - last):
            optimizer.roll()
        yield judge.score(policy.at, *point)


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
    """Cooper's time to reach an error, over socc's: known only to lie between two checkpoints."""
    ratios = [number(time / seconds) for time, _ in curve]
    reached = next((i for i, (_, peer_error) in enumerate(curve) if peer_error <= error), None)
    if reached is None:
        return f"over {ratios[-1]}"
    return f"{ratios[reached - 1]} to {ratios[reached]}" if reached else f"under {ratios[0]}"


def search(bench: Bench, name: str, seconds: float) -> tuple[float, float]:
    trial = partial(train, bench, bench.judge(name), bench.compared(name)[0], checkpoints=[seconds])
    return min(product(RATES, DUAL_RATES), key=lambda rates: ranked(next(trial(rates)).error))


def measure(bench: Bench) -> Result:
    checkpoints, trial = ((0.05, 0.1), 0.05) if bench.tiny else (CHECKPOINTS, SEARCH)
    rows: list[Row] = []
    ratios: list[Row] = []
    curves: Curves = {}
    for name in ("regulator", "fund"):
        rates, count = search(bench, name, trial), len(bench.frontier(name))
        runs = [
            list(train(bench, bench.judge(name), point, rates, checkpoints)) for point in bench.compared(name)
        ]
        curve = curves[name] = {"Cooper": [], "socc": []}
        for each, scores in zip(checkpoints, zip(*runs, strict=True), strict=True):
            method = f"Cooper, {count} x {each:g} s, rates {rates[0]:g} and {rates[1]:g}"
            rows.append(row(name, method, count * each, scores))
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
        f"{len(runs)} of the 20 points, and its time is 20 times that of one point, without its search over "
        f"{len(RATES)} primal (Adam) and {len(DUAL_RATES)} dual (ascent) rates of {trial:g} s each. "
        f"It trains two layers of {WIDTH} on {BATCH} paths a step, and is told the true spans. "
        "Each point starts from new weights; its rates fall to 0 at each time shown, and then restart. "
        "Errors are means over those same points, in percent of the frontier's spans."
    )
    title = "A frontier of 10 budgets at 2 starts, beside Cooper"
    return {"title": title, "caption": caption, "tables": [rows, ratios], "curves": curves}
