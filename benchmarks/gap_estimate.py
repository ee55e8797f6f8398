"""Evaluation's estimate of the optimality gap, beside the true gap, from undertrained solves to good ones.

python -m benchmarks.gap_estimate [--seed 0] [--device auto]
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.references import riccati, solve_on_grid, stretched_grid
from socc_models import Estimate, Problem, ShortfallProbability, Solution, solve
from socc_models.catalogue import fund, regulator
from socc_models.catalogue.regulator import Regulator
from socc_models.evaluation import Evaluation, evaluate
from socc_models.evaluation.numerals import percent
from socc_models.settings import stage_settings

Optimum = Callable[[list[float], float], tuple[float, float]]
"""(start, multiplier) -> the reward and cost at which reward - multiplier * cost is greatest"""

TRAININGS: dict[str, tuple[str, dict[str, object]]] = {
    "10 iterations": ("quick", {"iterations": 10}),
    "30 iterations": ("quick", {"iterations": 30}),
    "100 iterations": ("quick", {"iterations": 100}),
    "quick": ("quick", {}),
    "standard": ("standard", {}),
}
PATHS = 8192


def by_riccati(model: Regulator, start: list[float], multiplier: float) -> tuple[float, float]:
    reward, cost = riccati(model, start, multiplier)
    return reward.item(), cost.item()


def by_grid(problem: Problem, floor: float, start: list[float], multiplier: float) -> tuple[float, float]:
    states = stretched_grid(0.01, 8, floor, 0.03, 401)
    grid = solve_on_grid(problem, states, [max(multiplier, 1e-6)], controls=181)
    reward, cost = (
        float(np.interp(start[0], grid.states, table[0, :, 1])) for table in (grid.reward, grid.cost)
    )
    return reward, cost


def cases() -> dict[str, tuple[Problem, Optimum]]:
    chance = fund(limit=ShortfallProbability(0.95), budget=0.15)
    return {
        "regulator": (regulator(), partial(by_riccati, Regulator.checked())),
        "regulator, 20 states": (
            regulator(dimension=20),
            partial(by_riccati, Regulator.checked(dimension=20)),
        ),
        "fund": (fund(), partial(by_grid, fund(), 1.1)),
        "fund, probability limit": (chance, partial(by_grid, chance, 0.95)),
    }


def true_gap(solution: Solution, found: Evaluation, optimum: Optimum) -> Estimate:
    """The optimal objective less the policy's, at its alpha and in the estimate's units."""
    policy = solution.policy(found.key)
    weights = np.array([1 - policy.alpha, -policy.alpha]) / found.span
    best = float(weights @ optimum(found.start, float(solution.scales.prices(policy.weights))))
    starts = solution.scales.span.new_tensor(found.start).repeat(PATHS, 1)
    outcomes = policy.outcomes(starts, solution.draws("test").seeded(0, "true gap"))[:, 0]
    return Estimate.of(best - outcomes @ outcomes.new_tensor(weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    seed, device = (arguments := parser.parse_args()).seed, arguments.device
    print("| problem | training | true gap | estimate | flagged as undertrained |\n|---|---|---|---|---|")
    for name, (problem, optimum) in cases().items():
        for training, (effort, overrides) in TRAININGS.items():
            solution = solve(problem, seed=seed, effort=effort, device=device, settings=overrides)
            found = evaluate(solution, stage_settings(seed=seed)["evaluation"])
            gaps = (
                f"{percent(gap.mean)} ± {percent(gap.stderr)}"
                for gap in (true_gap(solution, found, optimum), found.gap)
            )
            flagged = "yes" if found.summary()["undertrained"] else "no"
            print(f"| {' | '.join([name, training, *gaps, flagged])} |", flush=True)


if __name__ == "__main__":
    main()
