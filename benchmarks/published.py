"""Two published problems, each solved once and judged by plain simulation in float64.

python -m benchmarks.published [retirement] [tree] [--seed N] [--effort E]
"""

from __future__ import annotations

import argparse
import time
from itertools import product

import torch
from torch import Tensor

from socc_models import Box, Empirical, ExpectedShortfall, InfeasibleBudget, Plan, Problem, Sampled, solve
from socc_models.catalogue import retirement

# Chen, Shirazi, Forsyth and Li (arXiv:2306.10582; github.com/qcaoab/arva): the weight kappa in their
# objective 31 EW + kappa ES, the mean ES of the worst 5 % of final wealth, and the mean withdrawal EW.
RETIREMENT = [
    (0.05, -596.00, 57.14),
    (0.2, -334.29, 56.17),
    (0.5, -148.99, 54.25),
    (1.0, -42.62, 51.97),
    (1.5, -8.05, 50.63),
    (3.0, 17.42, 48.95),
]
PATHS = 400_000
TREE, TREE_OPTIMUM = [[1.25, 1.14], [1.06, 1.12]], 78.486  # Birge and Louveaux's saver


def follow(problem: Problem, plan: Plan, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The running reward and the final wealth on each path of noise, (N, n, m)."""
    assert problem.transition
    x, earned = noise.new_tensor(plan.start).expand(noise.shape[1], -1), noise.new_zeros(noise.shape[1])
    for date, z in enumerate(noise):
        t, u = torch.full_like(earned, date * problem.dt), plan.act(date * problem.dt, x).to(x)
        earned += problem.running_reward(t, x, u) * problem.dt if problem.running_reward else 0
        x = problem.transition(t, x, u, z).view_as(x)
    return earned, x[:, 0]


def judge_retirement(seed: int, effort: str) -> None:
    problem, began = retirement(), time.process_time()
    solution = solve(problem, seed=seed, effort=effort)
    print(f"retirement: solved in {time.process_time() - began:.0f} s of processor time", flush=True)
    assert isinstance(problem.noise, Sampled)
    generator = torch.Generator().manual_seed(1)
    noise = torch.stack([problem.noise.draw(PATHS, generator) for _ in range(problem.steps)])
    for kappa, tail, withdrawal in RETIREMENT:
        try:
            plan = solution.plan([1000.0], -tail)
        except InfeasibleBudget as refusal:
            print(f"  ES {tail:8.2f}: {refusal}", flush=True)
            continue
        earned, wealth = follow(problem, plan, noise)
        threshold = wealth.quantile(0.05)
        tails = threshold - (threshold - wealth).relu() / 0.05
        gaps = 100 * (
            (problem.steps * earned + kappa * tails) / (problem.steps * withdrawal + kappa * tail) - 1
        )
        print(
            f"  ES {tail:8.2f}, EW {withdrawal}: got {tails.mean():8.2f} and {earned.mean():.2f}; "
            f"objective {gaps.mean():+.2f} ± {gaps.std() / PATHS**0.5:.2f} %",
            flush=True,
        )


def judge_tree(seed: int, effort: str) -> None:
    """The greatest E[W] - 3 E[(80 - W)+] along the frontier, exactly, on the tree's eight paths."""
    problem = Problem(
        horizon=3.0,
        steps=3,
        initial=Box(55.0, 55.0),
        controls=Box(0.0, 1.0),
        transition=lambda t, x, u, z: x * (u * z[:, :1] + (1 - u) * z[:, 1:]),
        noise=Empirical(TREE),
        reward=lambda x: x[:, 0],
        cost=ExpectedShortfall(80.0),
    )
    solution, found = solve(problem, seed=seed, effort=effort), []
    noise = torch.tensor(list(product(TREE, repeat=3)), dtype=torch.float64).transpose(0, 1)
    for room in torch.linspace(0.05, 1.0, 20).tolist():
        budget = float(solution.boundary(0.0, [55.0])) + room
        try:
            wealth = follow(problem, solution.plan([55.0], budget), noise)[1]
        except InfeasibleBudget:
            continue
        found.append(float((wealth - 3 * (80 - wealth).relu()).mean()))
    print(f"tree: {max(found):.3f}, where the optimum is {TREE_OPTIMUM}")


def main() -> None:
    judges = {"retirement": judge_retirement, "tree": judge_tree}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(judges))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--effort", default="standard")
    options = parser.parse_args()
    for name in options.names or judges:
        judges[name](options.seed, options.effort)


if __name__ == "__main__":
    main()
