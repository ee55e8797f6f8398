"""The solver's errors against grid solutions, in percent of the frontier's spans.

Each is the worst over two starts and three budgets. "halfway" is a root mean square over the states that a
plan reaches at the middle date, and "noise" is the judge's standard error in the cost. "gap" counts unspent
budget as spent, and "gap as spent" does not.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from benchmarks.judge import Judge, Start, rms
from benchmarks.problems import CASES
from benchmarks.references import cvar_on_grid, solve_on_grid, stretched_grid
from benchmarks.tables import heading, line
from socc_models import CVaR, InfeasibleBudget, Problem, Solution, solve
from socc_models.catalogue import fund
from socc_models.settings import EFFORTS

Solves = Callable[[Problem], Iterator[tuple[str, Solution, float]]]
"""A problem -> each effort, its solution and the seconds that it took"""

SHARES = (0.1, 0.4, 0.85)
COLUMNS = ("gap", "gap as spent", "overspend", "noise", "w", "w halfway", "V", "V halfway")
TINY = {"iterations": 10, "scouting": 5}


def errors(judge: Judge, solution: Solution, start: Start, budget: float) -> list[float]:
    """In the order of COLUMNS."""
    plan, middle = solution.plan(start, budget), judge.problem.steps // 2
    score, t = judge.score(plan.act, start, budget), middle * judge.problem.dt
    states = score.halfway[:256]
    left = plan.remaining(t, states)
    points = zip(states.tolist(), solution.value(t, states, left).tolist(), left.tolist(), strict=True)
    return [
        score.gap,
        score.gap_as_spent,
        score.overspend,
        score.noise,
        judge.boundary_error(solution.boundary, [start]),
        judge.boundary_error(solution.boundary, states, middle),
        abs(judge.distance(start, float(solution.value(0.0, start, budget)), budget)),
        rms([judge.distance(*point, middle) for point in points]),
    ]


def report_case(name: str, solves: Solves, tiny: bool) -> None:
    judge = CASES[name]().judge(tiny)
    points = [(start, budget) for start in judge.starts for budget in judge.budgets(start, SHARES)]
    for effort, solution, seconds in solves(judge.problem):
        try:
            worst = np.max([errors(judge, solution, *point) for point in points[-1 if tiny else 0 :]], 0)
            print(line([name, effort, *(f"{figure:.4f}" for figure in worst), seconds]), flush=True)
        except InfeasibleBudget as refusal:
            print(line([name, effort, f"refused a feasible budget: {refusal}"]), flush=True)


def report_cvar(solves: Solves, tiny: bool) -> None:
    """The plan's own reward against the grid's, and its CVaR as the plain mean of the worst paths."""
    limit, start, budget = CVaR(0.9, reference=1.0), 1.0, 0.2
    problem = fund(limit=limit, steps=3 if tiny else 12, budget=budget)
    states, thresholds = stretched_grid(0.01, 8, 0.85, 0.1, 41 if tiny else 201), np.linspace(0.11, 0.19, 9)
    (best,), (threshold,) = cvar_on_grid(
        problem, states, start, [budget], thresholds, np.geomspace(0.03, 1, 25)
    )
    rewards = solve_on_grid(replace(problem, cost=fund().cost), states, [1.0]).frontier(start)[1]
    span = rewards[-1] - start  # the least CVaR is had in cash, which earns nothing
    columns = [
        "problem",
        "effort",
        "reward short",
        "CVaR",
        "limit",
        "threshold",
        "grid's threshold",
        "seconds",
    ]
    print(f"\n{heading(columns)}")
    for effort, solution, seconds in solves(problem):
        plan = solution.plan([start], budget)
        losses = limit.loss(plan.simulate(4000 if tiny else 200_000).states[:, -1]).double().cpu().numpy()
        edge = np.quantile(losses, limit.level)
        bounds = edge + (losses - edge).clip(min=0) / (1 - limit.level)
        short = f"{100 * (best - plan.reward.mean) / span:.3f} ± {100 * plan.reward.stderr / span:.3f}"
        risk = f"{bounds.mean():.4f} ± {bounds.std() / len(bounds) ** 0.5:.4f}"
        assert plan.threshold is not None
        print(line(["cvar", effort, short, risk, budget, plan.threshold, threshold, seconds]), flush=True)


def main() -> None:
    known = [*CASES, "cvar"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)}; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", choices=[*EFFORTS, "all"], default="standard")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--tiny", action="store_true", help="only check that the benchmark runs")
    options = parser.parse_args()
    names = options.names or known
    if unknown := set(names) - set(known):
        parser.error(f"there is no problem {', '.join(sorted(unknown))}; choose from {', '.join(known)}")

    def solves(problem: Problem) -> Iterator[tuple[str, Solution, float]]:
        for effort in EFFORTS if options.effort == "all" else [options.effort]:
            began, settings = time.perf_counter(), TINY if options.tiny else None
            solution = solve(
                problem, seed=options.seed, effort=effort, device=options.device, settings=settings
            )
            yield effort, solution, time.perf_counter() - began

    if on_grid := [name for name in names if name in CASES]:
        print(heading(["problem", "effort", *COLUMNS, "seconds"]))
        for name in on_grid:
            report_case(name, solves, options.tiny)
    if "cvar" in names:
        report_cvar(solves, options.tiny)


if __name__ == "__main__":
    main()
