"""The least capital that covers a put with a given probability: the solver's, beside the grid's.

python -m benchmarks.hedge [--effort standard] [--seed 0] [--device auto] [--grid-only]
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterable

import numpy as np
import torch

from benchmarks.references import continuous_least_capital, hedge_on_grid
from socc_models import Solution, solve
from socc_models.catalogue.hedge import Hedge

PROBABILITIES = (0.8, 0.9, 0.95)
APPROACH = ((16, 10.0), (32, 20.0), (128, 40.0), (512, 80.0))  # steps, leverage
PATHS = 100_000


def least_capital(solution: Solution, model: Hedge, probability: float) -> float:
    """The least x with w(0, x) <= 1 - probability, or NaN if that is outside the capital solved for."""
    capital = np.linspace(model.capital[0], model.capital[1], 2000)
    states = np.log(np.stack([capital, np.full_like(capital, model.spot)], 1))
    enough = solution.boundary(0.0, states).cpu().numpy() <= 1 - probability
    return float(capital[enough.argmax()]) if enough.any() and not enough[0] else math.nan


def covered(solution: Solution, model: Hedge, capital: float) -> float:
    """The share of fresh paths on which the least-cost control covers the option."""
    if math.isnan(capital):
        return math.nan
    problem, generator = solution.problem, torch.Generator().manual_seed(0)
    x = torch.tensor([capital, model.spot]).log().repeat(PATHS, 1)
    for date in range(problem.steps):
        t, u = torch.full((PATHS,), date * problem.dt), solution.boundary_control(date * problem.dt, x).to(x)
        shocks = torch.randn(PATHS, 1, generator=generator) * math.sqrt(problem.dt)
        x = x + problem.drift(t, x, u) * problem.dt + problem.diffusion(t, x, u)[:, :, 0] * shocks
    return float((model.outcome(x) >= 0).float().mean())


def show(label: str, figures: Iterable[float], style: str = ".3f") -> None:
    print(f"| {label} | {' | '.join(format(figure, style) for figure in figures)} |", flush=True)


def start_table(label: str) -> None:
    show(label, PROBABILITIES, ".0%")
    print("|---" * (1 + len(PROBABILITIES)) + "|")


def compare_solver(effort: str, seed: int, device: str) -> None:
    model = Hedge.checked()
    solution = solve(model.problem(), effort=effort, seed=seed, device=device)
    grid, full_price = hedge_on_grid(model, fineness=1.5), continuous_least_capital(model, 1.0)
    found = np.array([least_capital(solution, model, q) for q in PROBABILITIES])
    reference = np.array([grid.least_capital(q) for q in PROBABILITIES])
    start_table(f"least capital, {model.steps} steps, leverage {model.leverage:g}")
    show("solver", found)
    show("grid", reference)
    show(
        f"difference, as a share of the full hedge's {full_price:.3f}",
        (found - reference) / full_price,
        "+.1%",
    )
    show(
        f"covered from the solver's capital, on {PATHS:,} paths",
        (covered(solution, model, x) for x in found),
        ".1%",
    )
    print()


def show_approach() -> None:
    start_table("least capital on the grid")
    for steps, leverage in APPROACH:
        grid = hedge_on_grid(
            Hedge.checked(steps=steps, leverage=leverage), fineness=1.0 if steps < 200 else 0.7
        )
        show(f"{steps} steps, leverage {leverage:g}", map(grid.least_capital, PROBABILITIES))
    show(
        "continuous time, any leverage", (continuous_least_capital(Hedge.checked(), q) for q in PROBABILITIES)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", default="standard", choices=("quick", "standard", "thorough"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--grid-only", action="store_true", help="show the grid's approach, and solve nothing"
    )
    arguments = parser.parse_args()
    if not arguments.grid_only:
        compare_solver(arguments.effort, arguments.seed, arguments.device)
    show_approach()


if __name__ == "__main__":
    main()
