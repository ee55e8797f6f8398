"""Scores any policy against a reference frontier, in percent of that frontier's spans.

A policy is simulated, and each step's surprise in the reference's reward and cost to go is taken off. The
surprises have mean zero whatever the reference's own error, so they remove noise and add no bias.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from benchmarks.references import MULTIPLIERS, Array, GridSolution, call_prices, riccati
from socc_models import Problem
from socc_models.catalogue.regulator import Regulator

Act = Callable[[float, Tensor], Tensor]
Start = Sequence[float]

PATHS = 16384


@dataclass(frozen=True)
class Score:
    gap: float
    """The share of both spans by which the policy must improve to reach the frontier."""
    gap_as_spent: float
    """The same at the cost that was spent. Noise moves a point along the frontier, so this has far less."""
    overspend: float
    noise: float
    """The standard error of the cost."""
    halfway: Array
    """The states reached at the middle date."""

    @property
    def error(self) -> float:
        return self.gap + self.overspend


class Judge(ABC):
    """The first start sets the spans: from w to the largest budget, and the rewards at those two."""

    def __init__(self, problem: Problem, starts: Sequence[Start], paths: int = PATHS) -> None:
        self.problem, self.starts, self.paths = problem, starts, paths
        least, largest = self.budgets(starts[0], [0, 1])
        costs, rewards = self.frontier(starts[0])
        self.cost_span = largest - least
        self.reward_span = float(np.interp(largest, costs, rewards) - rewards[0])

    @abstractmethod
    def frontier(self, x: Start, date: int = 0) -> tuple[Array, Array]:
        """Costs and rewards, from the least cost up."""

    @abstractmethod
    def surprise(self, start: Start, budget: float) -> Callable[[int, Array, Array, Array], Array]:
        """(date, mean, loadings, z) -> reward and cost to go at mean + loadings z, less their means."""

    def boundary(self, x: Start, date: int = 0) -> float:
        return float(self.frontier(x, date)[0][0])

    def budgets(self, start: Start, shares: ArrayLike) -> list[float]:
        """At these shares of the way from w to the largest budget."""
        costs, cap = self.frontier(start)[0], self.problem.max_budget
        largest = costs[-1] if cap is None else min(costs[-1], cap)
        return [float(budget) for budget in costs[0] + np.asarray(shares) * (largest - costs[0])]

    def distance(self, x: Start, reward: float, cost: float, date: int = 0) -> float:
        """From a point to the frontier, moving both by the same share of their spans; below 0 outside it."""
        costs, rewards = self.frontier(x, date)
        costs, rewards = costs / self.cost_span, rewards / self.reward_span
        # The frontier goes on straight down at w, and level beyond the unconstrained optimum.
        costs, rewards = (
            np.r_[costs[0], costs, costs[-1] + 1e3],
            np.r_[rewards[0] - 1e3, rewards, rewards[-1]],
        )
        cost, reward = cost / self.cost_span, reward / self.reward_span
        return 100 * float(np.interp(cost + reward, costs + rewards, rewards) - reward)

    def boundary_error(self, boundary: Act, states: ArrayLike, date: int = 0) -> float:
        """The root mean square error of w."""
        x = np.atleast_2d(states)
        found = boundary(date * self.problem.dt, torch.tensor(x)).detach().cpu().numpy()
        return 100 * rms(found - [self.boundary(row, date) for row in x]) / self.cost_span

    @torch.no_grad()
    def score(
        self, act: Act, start: Start, budget: float, observe: Callable[[Tensor], None] | None = None
    ) -> Score:
        """Unspent budget counts as spent. `observe` is told each step's Brownian increments."""
        problem, surprise, random = self.problem, self.surprise(start, budget), np.random.default_rng(0)
        x = halfway = torch.tensor([start], dtype=torch.float64).repeat(self.paths, 1)
        totals = np.zeros((self.paths, 2))
        for date in range(problem.steps):
            halfway = x if date == problem.steps // 2 else halfway
            t, u = x.new_full((len(x),), date * problem.dt), act(date * problem.dt, x).to(x)
            for side, running in enumerate((problem.running_reward, problem.running_cost)):
                totals[:, side] += 0 if running is None else running(t, x, u).numpy() * problem.dt
            mean = (x + problem.drift(t, x, u) * problem.dt).numpy()
            loadings = problem.diffusion(t, x, u).numpy() * math.sqrt(problem.dt)
            z = random.standard_normal((len(x), loadings.shape[-1]))
            totals -= surprise(date + 1, mean, loadings, z)
            x = torch.tensor(mean + (loadings @ z[:, :, None])[:, :, 0])
            if observe:
                observe(torch.tensor(z * math.sqrt(problem.dt)))
        assert callable(problem.cost)
        totals += torch.stack([problem.reward(x), problem.cost(x)], 1).numpy()
        reward, cost = totals.mean(0).tolist()
        return Score(
            gap=self.distance(start, reward, max(cost, budget)),
            gap_as_spent=self.distance(start, reward, cost),
            overspend=100 * max(cost - budget, 0) / self.cost_span,
            noise=100 * float(totals[:, 1].std()) / math.sqrt(self.paths) / self.cost_span,
            halfway=halfway.numpy(),
        )


class GridJudge(Judge):
    """For one state and one noise, or for independent copies of such a problem, averaged."""

    def __init__(
        self, problem: Problem, grid: GridSolution, starts: Sequence[Start], paths: int = PATHS
    ) -> None:
        self.grid = grid
        super().__init__(problem, starts, paths)

    def frontier(self, x: Start, date: int = 0) -> tuple[Array, Array]:
        return self.grid.frontier(x, date)

    def surprise(self, start: Start, budget: float) -> Callable[[int, Array, Array, Array], Array]:
        grid = self.grid
        spent = np.array([np.interp(start, grid.states, column).mean() for column in grid.cost[0].T])
        nearest = np.abs(spent - budget).argmin()
        states = torch.tensor(grid.states)

        def of_step(date: int, mean: Array, loadings: Array, z: Array) -> Array:
            # What is to go is a broken line, and so a straight one plus a call payoff at each bend.
            to_go = torch.tensor(np.stack([grid.reward[date, :, nearest], grid.cost[date, :, nearest]], 1))
            slopes = to_go.diff(dim=0) / states.diff()[:, None]
            centres, deviations = torch.tensor(mean), torch.tensor(loadings).diagonal(dim1=-2, dim2=-1)
            shocks, bends = deviations * torch.tensor(z), states[1:-1]
            profits = torch.zeros(len(z), len(bends), dtype=states.dtype)
            for centre, deviation, shock in zip(
                centres.T, deviations.expand_as(shocks).T, shocks.T, strict=True
            ):
                profits += ((centre + shock)[:, None] - bends).relu_()
                profits -= call_prices(centre, deviation.square(), bends)
            return (shocks.sum(1, keepdim=True) * slopes[0] + profits @ slopes.diff(dim=0)).numpy() / z.shape[
                1
            ]

        return of_step


class RiccatiJudge(Judge):
    """For the regulator."""

    def __init__(self, model: Regulator, starts: Sequence[Start], paths: int = PATHS) -> None:
        self.model, self._frontiers = model, cache(self._draw_frontier)
        super().__init__(model.equations(), starts, paths)

    def frontier(self, x: Start, date: int = 0) -> tuple[Array, Array]:
        return self._frontiers(tuple(x), date)

    def _draw_frontier(self, x: tuple[float, ...], date: int) -> tuple[Array, Array]:
        ladder = np.r_[1e9, np.geomspace(1e3, 1e-1, 600)]
        rewards, costs = np.array([riccati(self.model, x, price, date) for price in ladder])[:, :, 0].T
        return costs, rewards

    def surprise(self, start: Start, budget: float) -> Callable[[int, Array, Array, Array], Array]:
        spent = np.array([riccati(self.model, start, price)[1].item() for price in MULTIPLIERS])
        price = math.exp(np.interp(-budget, -spent, np.log(MULTIPLIERS)))

        def of_step(date: int, mean: Array, loadings: Array, z: Array) -> Array:
            def to_go(x: Array) -> Array:
                return np.stack(riccati(self.model, x, price, date), 1)

            from_noise = (to_go(loadings.T) - to_go(0 * loadings.T)).sum(0)
            return np.asarray(to_go(mean + z @ loadings.T) - to_go(mean) - from_noise)

        return of_step


def rms(values: ArrayLike) -> float:
    return float(np.sqrt(np.mean(np.square(values))))
