"""The 100-dimensional HJB problem of Han, Jentzen and E (PNAS, 2018), whose w(0, 0) is 4.5902.

dX = 2 u dt + sqrt(2) dW,    g = |u|^2,    G = ln((1 + |x|^2) / 2),    T = 1.
"""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from benchmarks.speed.bench import Bench, Result
from benchmarks.speed.plain import euler
from benchmarks.tables import Row
from socc_models import Box, Estimate, Problem, Solution, solve
from socc_models.problem.coefficients import Coefficients

DIMENSION, STEPS, EXACT = 100, 20, 4.5902
# Steps 3 to 5 play no part in w or in the least-cost control.
UNUSED = {f"{stage}.iterations": 1 for stage in ("boundary_value", "control", "value")}


def final_cost(squared_norm: Tensor) -> Tensor:
    return ((1 + squared_norm) / 2).log()


def hjb(steps: int) -> Problem:
    noise = Coefficients(math.sqrt(2) * np.eye(DIMENSION))
    return Problem(
        horizon=1.0,
        steps=steps,
        initial=Box([0.0] * DIMENSION, [0.0] * DIMENSION),
        controls=Box([-1.0] * DIMENSION, [1.0] * DIMENSION),
        drift=lambda t, x, u: 2 * u,
        diffusion=lambda t, x, u: noise.to(x),
        reward=lambda x: x.new_zeros(len(x)),
        cost=lambda x: final_cost(x.square().sum(1)),
        running_cost=lambda t, x, u: u.square().sum(1),
    )


def by_monte_carlo(draws: int) -> tuple[Estimate, Estimate]:
    """w(0, 0), which Cole and Hopf's transform makes -ln E[exp(-G)] with no control; and E[G] itself."""
    costs = final_cost(2 * torch.distributions.Chi2(torch.tensor(float(DIMENSION)).double()).sample((draws,)))
    transformed = Estimate.of((-costs).exp())
    return Estimate(-math.log(transformed.mean), transformed.stderr / transformed.mean), Estimate.of(costs)


def saving(solution: Solution, paths: int) -> Estimate:
    """The cost of doing nothing less the least-cost control's, on the same noise."""
    problem, x = solution.problem, torch.zeros(paths, DIMENSION, device=solution.system.device)
    idle, effort = x, x[:, 0]
    for date in range(problem.steps):
        u = solution.boundary_control(date * problem.dt, x)
        x, increments = euler(problem, x.new_full((paths,), date * problem.dt), x, u)
        idle, effort = idle + math.sqrt(2) * increments, effort + u.square().sum(1) * problem.dt
    return Estimate.of(final_cost(idle.square().sum(1)) - final_cost(x.square().sum(1)) - effort)


def measure(bench: Bench) -> Result:
    problem, settings = hjb(2 if bench.tiny else STEPS), bench.settings | UNUSED
    solution, seconds = bench.timed(lambda: solve(problem, device=bench.device, settings=settings))
    torch.manual_seed(0)
    (reference, idle), saved = by_monte_carlo(10**7), saving(solution, 256 if bench.tiny else 16384)
    simulated = Estimate(idle.mean - saved.mean, math.hypot(idle.stderr, saved.stderr))
    figures = {
        "Monte Carlo reference": reference,
        "socc's w": Estimate(float(solution.boundary(0.0, [0.0] * DIMENSION)), 0.0),
        "simulated cost of socc's control": simulated,
        "doing nothing": idle,
    }
    rows: list[Row] = [
        {
            "figure": name,
            "value": f"{found.mean:.5f}" + (f" ± {found.stderr:.5f}" if found.stderr else ""),
            f"from {EXACT}, %": f"{100 * (found.mean / EXACT - 1):+.3f}",
        }
        for name, found in figures.items()
    ]
    caption = (
        f"w(0, 0) in {problem.steps} steps, with standard settings for networks 1 and 2 and the others left "
        f"untrained: {seconds:.0f} s. Han, Jentzen and E (PNAS, 2018) report an error of 0.17 %."
    )
    return {"title": "The 100-dimensional HJB problem", "caption": caption, "tables": [rows]}
