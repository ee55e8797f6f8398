"""The fund, and problems unlike the catalogue's. A grid solves each: it has one state and one
control, or is several copies of such a problem under one budget.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from benchmarks.judge import PATHS, GridJudge
from benchmarks.references import Array, solve_on_grid, stretched_grid
from socc_models import Box, Problem, catalogue


@dataclass(frozen=True)
class Case:
    problem: Problem
    starts: list[float]
    states: Array
    multipliers: Array
    controls: int = 181
    copies: int = 1

    def judge(self, tiny: bool = False) -> GridJudge:
        thinning, controls, paths = (4, 13, 512) if tiny else (1, self.controls, PATHS)
        states, multipliers = self.states[::thinning].copy(), self.multipliers[::thinning]
        grid = solve_on_grid(self.problem, states, multipliers, controls)
        if self.copies == 1:
            return GridJudge(self.problem, grid, [[start] for start in self.starts], paths)
        unlike = np.linspace(*self.starts, self.copies).tolist()
        starts = [unlike, [self.starts[0]] * self.copies]
        return GridJudge(side_by_side(self.problem, self.copies), grid, starts, paths // 4)


def side_by_side(one: Problem, copies: int) -> Problem:
    """Independent copies, with the mean of their rewards and of their costs. Only the budget joins them."""
    assert isinstance(one.initial, Box) and isinstance(one.controls, Box) and callable(one.cost)

    def each(function: Callable[..., Tensor], *point: Tensor) -> Tensor:
        """(n, copies), at x or at (t, x, u)."""
        rows = [part.reshape(-1, 1) if part.dim() == 2 else part.repeat_interleave(copies) for part in point]
        return function(*rows).flatten().expand(len(rows[0])).reshape(-1, copies)

    def mean(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *point: each(function, *point).mean(1)

    def repeated(box: Box) -> Box:
        return Box([*box.low] * copies, [*box.high] * copies)

    return replace(
        one,
        initial=repeated(one.initial),
        controls=repeated(one.controls),
        drift=lambda t, x, u: each(one.drift, t, x, u),
        diffusion=lambda t, x, u: each(one.diffusion, t, x, u).diag_embed(),
        reward=mean(one.reward),
        cost=mean(one.cost),
        running_reward=one.running_reward and mean(one.running_reward),
        running_cost=one.running_cost and mean(one.running_cost),
    )


def fund() -> Case:
    states = stretched_grid(0.01, 8, 1.1, 0.03, 401)  # cautious paths come to rest just above the floor
    return Case(catalogue.fund(), [1.0, 0.95], states, np.geomspace(0.1, 300, 61))


def harvest() -> Case:
    """A fishery with seasonal growth and prices, on a budget for time spent below a safe stock."""

    def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        growth = 1 + 0.6 * torch.sin(2 * math.pi * t[:, None])
        return x.relu() * (growth * (1 - x) - u)

    def profit(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        price = 1 + 0.3 * torch.cos(2 * math.pi * t)
        return price * u[:, 0] * x[:, 0] - 0.15 * u[:, 0] ** 2

    problem = Problem(
        horizon=3.0,
        steps=24,
        initial=Box([0.5], [1.0]),
        controls=Box([0.0], [1.5]),
        drift=drift,
        diffusion=lambda t, x, u: 0.25 * x[:, :, None],
        reward=lambda x: 0.3 * x[:, 0],
        running_reward=profit,
        cost=lambda x: x.new_zeros(len(x)),
        running_cost=lambda t, x, u: (0.6 - x[:, 0]).relu(),
    )
    return Case(problem, [0.8, 0.55], stretched_grid(0.01, 3, 0.6, 0.3, 241), np.geomspace(0.03, 1e3, 55))


def reinsurance() -> Case:
    """The share of claims that an insurer keeps, within a probability of ruin. Ruin is for good."""
    problem = Problem(
        horizon=2.0,
        steps=20,
        initial=Box([0.6], [1.2]),
        controls=Box([0.2], [1.0]),
        drift=lambda t, x, u: (0.5 * u - 0.2) * (x > 0),
        diffusion=lambda t, x, u: (0.8 * u * (x > 0))[:, :, None],
        reward=lambda x: x[:, 0],
        cost=lambda x: (x[:, 0] <= 0).to(x),
    )
    states = stretched_grid(-1, 8, 0, 0.3, 281)
    return Case(problem, [1.0, 0.7], states, np.geomspace(0.03, 1e3, 55), controls=61)


def inventory(unit: float = 1e-4, price: float = 0.01) -> Case:
    """The cheapest production for a demand that peaks, on a budget for |stock|, all in tiny units."""

    def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return u - unit * (1 + 0.8 * torch.sin(math.pi * t[:, None]))

    problem = Problem(
        horizon=2.0,
        steps=20,
        initial=Box([-0.3 * unit], [0.5 * unit]),
        controls=Box([0.0], [2 * unit]),
        drift=drift,
        diffusion=lambda t, x, u: x.new_full((1, 1), 0.4 * unit),
        reward=lambda x: 0.8 * price * x[:, 0],
        running_reward=lambda t, x, u: -price * u[:, 0] ** 2 / unit,
        cost=lambda x: x[:, 0].abs(),
        running_cost=lambda t, x, u: x[:, 0].abs(),
    )
    states = unit * stretched_grid(-5, 3, 0, 0.5, 241)
    return Case(problem, [0.2 * unit, -0.2 * unit], states, price * np.geomspace(3e-3, 100, 55))


def double_well() -> Case:
    """Push a particle over a barrier into the other well, on a budget of energy."""
    problem = Problem(
        horizon=2.0,
        steps=25,
        initial=Box([-1.2], [-0.6]),
        controls=Box([-0.5], [2.0]),
        drift=lambda t, x, u: x - x.clamp(-3, 3) ** 3 + u,
        diffusion=lambda t, x, u: x.new_full((1, 1), 0.5),
        reward=lambda x: -((x[:, 0] - 1) ** 2),
        cost=lambda x: x.new_zeros(len(x)),
        running_cost=lambda t, x, u: u[:, 0] ** 2,
        max_budget=2.5,
    )
    return Case(problem, [-1.0, -0.7], np.linspace(-2.6, 2.6, 261), np.geomspace(0.01, 100, 65))


CASES: dict[str, Callable[[], Case]] = {
    "fund": fund,
    "harvest": harvest,
    "reinsurance": reinsurance,
    "inventory": inventory,
    "double-well": double_well,
    "harvest-4": lambda: replace(harvest(), copies=4),
    "inventory-12": lambda: replace(inventory(), copies=12),
    "double-well-12": lambda: replace(double_well(), copies=12),
    "double-well-32": lambda: replace(double_well(), copies=32),
}
