"""Reference solutions that use no network. Each solves the same N-step problem as the solver does.

`riccati` is exact for the regulator. `solve_on_grid` and `cvar_on_grid` take any problem with one state, one
control and one noise. `hedge_on_grid` solves the hedge model, and `continuous_least_capital` is its limit.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import fft, optimize
from scipy.special import ndtr, ndtri
from torch import Tensor

from socc_models import Box, CVaR, Problem
from socc_models.catalogue.hedge import Hedge
from socc_models.catalogue.regulator import Regulator

Array = NDArray[np.float64]

MULTIPLIERS = np.geomspace(1e-3, 1e3, 73)


def riccati(model: Regulator, x: ArrayLike, multiplier: float, date: int = 0) -> tuple[Array, Array]:
    """Reward and cost to go from states x (n, d), when reward - multiplier * cost is greatest.

    Controls are taken as unbounded: keep `max_control` out of their reach.
    """
    dt, identity = model.horizon / model.steps, np.eye(model.dimension)
    motion = identity + model.matrix() * dt
    # To go, times the dimension: -reward = x' miss x + miss_noise, and cost = x' effort x + effort_noise.
    miss, effort, miss_noise, effort_noise = identity, 0 * identity, 0.0, 0.0
    for _ in range(model.steps - date):
        total = miss + multiplier * effort
        gain = np.linalg.solve(multiplier * identity + total * dt, total @ motion)
        closed_loop = motion - gain * dt
        miss_noise += model.noise**2 * dt * np.trace(miss)
        effort_noise += model.noise**2 * dt * np.trace(effort)
        miss = closed_loop.T @ miss @ closed_loop + model.running_weight * dt * identity
        effort = closed_loop.T @ effort @ closed_loop + gain.T @ gain * dt
    states = np.atleast_2d(x)
    reward = -(((states @ miss) * states).sum(1) + miss_noise)
    return reward / model.dimension, (((states @ effort) * states).sum(1) + effort_noise) / model.dimension


def regulator_value(model: Regulator, x: ArrayLike, budget: float, date: int = 0) -> float:
    """V at one state, for a budget above 0 that binds."""
    root = optimize.brentq(lambda log: riccati(model, x, math.exp(log), date)[1].item() - budget, -20, 20)
    return float(riccati(model, x, math.exp(root), date)[0].item())


@dataclass(frozen=True)
class GridSolution:
    """Reward and cost to go, each (steps + 1, states, multipliers). Multipliers rise from 0 to infinity."""

    states: Array
    multipliers: Array
    reward: Array
    cost: Array

    def frontier(self, x: ArrayLike, date: int = 0) -> tuple[Array, Array]:
        """Costs and rewards, from the least cost up; at several states, their means under one shared budget.

        A multiplier is the frontier's slope, so a parabola with those slopes joins each point to the next.
        """
        points = np.array(
            [
                [np.interp(np.asarray(x, float), self.states, column).mean() for column in table[date].T]
                for table in (self.cost, self.reward)
            ]
        )
        points, slopes = np.maximum.accumulate(points[:, ::-1], 1), self.multipliers[::-1].clip(max=1e12)
        left, right, (run, rise) = points[:, :-1], points[:, 1:], np.diff(points)
        to_corner = ((rise - slopes[1:] * run) / -np.diff(slopes)).clip(0, run)
        corner = left + np.array([to_corner, np.minimum(slopes[:-1] * to_corner, rise)])
        s = np.linspace(0, 1, 9)[:, None, None]
        curve = left + 2 * s * (1 - s) * (corner - left) + s**2 * (right - left)
        cost, reward = np.maximum.accumulate(curve.transpose(1, 2, 0).reshape(2, -1), 1)
        return cost, reward

    def boundary(self, x: ArrayLike, date: int = 0) -> Array:
        """w"""
        return np.asarray(np.interp(np.asarray(x, float), self.states, self.cost[date, :, -1]))

    def value(self, x: float, budget: ArrayLike, date: int = 0) -> Array:
        """V, and -inf below w."""
        return np.asarray(np.interp(np.asarray(budget, float), *self.frontier(x, date), left=-np.inf))


def stretched_grid(low: float, high: float, focus: float, width: float, size: int = 301) -> Array:
    """Points from low to high that lie densest within `width` of `focus`."""
    ends = np.arcsinh((np.array([low, high]) - focus) / width)
    return np.asarray(focus + width * np.sinh(np.linspace(ends[0], ends[1], size)))


@torch.no_grad()
def solve_on_grid(
    problem: Problem, states: ArrayLike, multipliers: ArrayLike = MULTIPLIERS, controls: int = 41
) -> GridSolution:
    """Backward induction on reward - multiplier * cost, with `controls` evenly spaced choices.

    Values are linear between `states` and beyond their ends. Such a function is a sum of call payoffs, whose
    means under a normal step are known exactly, so a kink or a jump meets no quadrature error.
    """
    if not isinstance(problem.controls, Box) or problem.controls.size != 1 or isinstance(problem.cost, CVaR):
        raise ValueError("solve_on_grid takes one control in a Box; for a CVaR limit use cvar_on_grid")
    base = torch.as_tensor(states, dtype=torch.float64)
    grid = _refined(base, problem)
    ladder = np.concatenate([[0], np.sort(np.asarray(multipliers, float)), [np.inf]])
    prices = torch.tensor(
        ladder.clip(1e-6 * ladder[1], 1e6 * ladder[-2])
    )  # each end breaks ties by the other
    choices = torch.linspace(problem.controls.low[0], problem.controls.high[0], controls, dtype=grid.dtype)
    x, u = torch.cartesian_prod(grid, choices).split(1, 1)

    tables = [_terminal(problem, grid)[:, :, None].expand(-1, -1, len(ladder))]
    law, calls = torch.empty(0), torch.empty(0)
    for date in reversed(range(problem.steps)):
        t = x.new_full((len(x),), date * problem.dt)
        mean = (x + problem.drift(t, x, u) * problem.dt)[:, 0]
        variance = problem.diffusion(t, x, u).flatten().square().expand(len(x)) * problem.dt
        last_law, law = law, torch.stack([mean, variance])
        if date == problem.steps - 1:  # F and G are mostly straight between their kinks
            calls, law = call_prices(mean, variance, grid[1:-1]), torch.empty(0)
        elif not law.equal(last_law):
            calls = call_prices(mean, _less_interpolation(mean, variance, base), grid[1:-1])
        later = tables[-1].flatten(1)
        slopes = later.diff(dim=0) / grid.diff()[:, None]
        means = torch.addmm(later[0] + (mean - grid[0])[:, None] * slopes[0], calls, slopes.diff(dim=0))
        to_go = means.view(len(x), 2, -1)
        for side, running in enumerate((problem.running_reward, problem.running_cost)):
            if running is not None:
                to_go[:, side] += running(t, x, u).view(-1, 1) * problem.dt
        to_go = to_go.view(len(grid), controls, 2, -1)
        best = (to_go[:, :, 0] - prices * to_go[:, :, 1]).max(1).indices
        tables.append(to_go.take_along_dim(best[:, None, None], 1)[:, 0])
    reward, cost = torch.stack(tables[::-1]).unbind(2)
    return GridSolution(grid.numpy(), ladder, reward.numpy(), cost.numpy())


def _terminal(problem: Problem, grid: Tensor) -> Tensor:
    assert not isinstance(problem.cost, CVaR)
    return torch.stack([f(grid[:, None]).flatten().to(grid) for f in (problem.reward, problem.cost)], 1)


def _refined(grid: Tensor, problem: Problem, halvings: int = 12) -> Tensor:
    """Halves again and again the cells that F and G fit worst, which closes in on a kink or a jump."""
    for _ in range(halvings):
        values, middles = _terminal(problem, grid), (grid[1:] + grid[:-1]) / 2
        misfit = (_terminal(problem, middles) - (values[1:] + values[:-1]) / 2).abs()
        worst = misfit.topk(2, dim=0)
        grid = torch.cat([grid, middles[worst.indices[worst.values > 1e-12 * values.abs().amax(0)]]]).unique()
    return grid


def _less_interpolation(mean: Tensor, variance: Tensor, grid: Tensor) -> Tensor:
    """The variance that comes to `variance` once interpolation has added its own.

    A point a share s across a cell is sent to the cell's ends, which adds s (1 - s) cells squared. That has a
    Fourier series, and so a known mean under a normal law.
    """
    cell = torch.bucketize(mean, grid[1:-1])
    width, waves = grid.diff()[cell], math.pi * torch.arange(1, 17, dtype=grid.dtype)
    terms = (2 * waves * ((mean - grid[cell]) / width)[:, None]).cos() / waves**2
    wanted = variance / width**2
    low, high = (wanted - 1 / 4).clamp(min=0), wanted
    for _ in range(12):
        middle = (low + high) / 2
        added = 1 / 6 - (terms * (-2 * waves**2 * middle[:, None]).clamp(min=-30).exp()).sum(1)
        above = middle + added > wanted
        low, high = low.where(above, middle), middle.where(above, high)
    return (low + high) / 2 * width**2


def call_prices(mean: Tensor, variance: Tensor, strikes: Tensor) -> Tensor:
    """E[(normal - strike)+], (means, strikes)"""
    ahead, deviation = mean[:, None] - strikes, variance.clamp(min=1e-40).sqrt()
    z = (ahead / deviation[:, None]).clamp_(-9, 9)
    density = z.square().mul_(-0.5).exp_().mul_(deviation[:, None] / math.sqrt(2 * math.pi))
    return density.addcmul_(ahead, torch.special.ndtr(z))


def cvar_on_grid(
    problem: Problem,
    states: ArrayLike,
    start: float,
    budgets: Sequence[float],
    thresholds: Iterable[float],
    multipliers: ArrayLike = MULTIPLIERS,
    controls: int = 41,
) -> tuple[Array, Array]:
    """The best reward at each CVaR budget, and its threshold, which should fall inside those scanned."""
    limit = problem.cost
    if not isinstance(limit, CVaR):
        raise ValueError(f"cvar_on_grid takes a CVaR limit, got {limit}")

    def rewards(threshold: float) -> Array:
        fixed = replace(problem, cost=lambda x: limit.bound(limit.loss(x), x.new_tensor([threshold])))
        return solve_on_grid(fixed, states, multipliers, controls).value(start, budgets)

    scanned = np.fromiter(thresholds, float)
    table = np.array([rewards(threshold) for threshold in scanned])
    return table.max(0), scanned[table.argmax(0)]


@dataclass(frozen=True)
class HedgeSolution:
    """The least probability of falling short, from each capital at today's spot."""

    capital: Array
    shortfall: Array

    def least_capital(self, probability: float) -> float:
        falling = np.minimum.accumulate(self.shortfall)
        return float(np.interp(1 - probability, falling[::-1], self.capital[::-1]))


def hedge_on_grid(model: Hedge, fineness: float = 1.0, controls: int = 121) -> HedgeSolution:
    """Backward induction in log wealth and log price. `fineness` multiplies the points along both.

    A step's law is the same from every state, so each control's expectation is one convolution. Prices are
    counted in shocks from their median path, which makes every quadrature node land on a grid point.
    """
    dt, cell, notch = model.horizon / model.steps, 0.02 / fineness, 0.3 / fineness
    step_deviation = model.volatility * math.sqrt(dt)
    shares = stretched_grid(-model.leverage, model.leverage, 0, 4, controls)[:, None]
    wealth = math.log(model.strike) + np.arange(-9, 0.5, cell)

    def normal_nodes(spacing: float, reach: float = 4.5) -> tuple[Array, Array]:
        nodes = spacing * np.arange(-math.ceil(reach / spacing), math.ceil(reach / spacing) + 1)
        return np.asarray(nodes, float), np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()

    def growth(z: Array) -> Array:
        """Of log wealth over a step, in cells, (shares, nodes)."""
        mean = model.rate + shares * (model.drift - model.rate) - (shares * model.volatility) ** 2 / 2
        return np.asarray((mean * dt + shares * step_deviation * z) / cell)

    # The last step meets the jump itself, so it takes far finer nodes: the wealth that each one needs.
    shocks = normal_nodes(notch, 4 * math.sqrt(model.steps))[0]
    z, weights = normal_nodes(notch / 30)
    median = math.log(model.spot) + (model.drift - model.volatility**2 / 2) * model.horizon
    price = np.exp(median + step_deviation * (shocks[:, None] + z))
    payoff = (model.strike - price if model.option == "put" else price - model.strike).clip(min=0)
    owed = (np.log(payoff, where=payoff > 0, out=np.full_like(payoff, -np.inf)) - wealth[0]) / cell
    shortfall, rows = np.ones((len(shocks), len(wealth))), np.arange(len(shocks))[:, None]
    for grown in growth(z):
        needs = _spread(
            rows, (owed - grown + 1.5).clip(1, len(wealth) + 1), weights, (len(shocks), len(wealth) + 3)
        )
        shortfall = np.minimum(shortfall, 1 - needs.cumsum(1)[:, 1:-2])

    z, weights = normal_nodes(notch)
    margins = (len(z) // 2, math.ceil(np.abs(growth(z)).max()) + 2)
    shape = [
        fft.next_fast_len(size + 2 * m, real=True) for size, m in zip(shortfall.shape, margins, strict=True)
    ]
    moves = [_spread(range(len(z)), g + margins[1], weights, (len(z), 2 * margins[1] + 1)) for g in growth(z)]
    kernels = [fft.rfft2(move.astype(np.float32), shape).conj() for move in moves]
    for _ in range(model.steps - 1):
        padded = np.pad(
            shortfall.clip(0, 1).astype(np.float32), [(margin, margin) for margin in margins], mode="edge"
        )
        spectrum, shortfall = fft.rfft2(padded, shape), np.ones_like(shortfall)
        for kernel in kernels:
            np.minimum(
                shortfall, fft.irfft2(spectrum * kernel, shape)[: len(shocks), : len(wealth)], out=shortfall
            )
    return HedgeSolution(np.exp(wealth), shortfall[len(shocks) // 2])


def _spread(rows: ArrayLike, columns: Array, weights: Array, shape: tuple[int, int]) -> Array:
    """A table of weights at fractional columns, each shared among the nearest three.

    Lagrange's shares keep the mean and the variance. Two shares would add noise to wealth at every step.
    """
    nearest = np.rint(columns)
    s, places = columns - nearest, (np.asarray(rows) * shape[1] + nearest.astype(int)).ravel()
    shares = {-1: s * (s - 1) / 2, 0: 1 - s**2, 1: s * (s + 1) / 2}
    tables = [np.bincount(places + i, (weights * shares[i]).ravel(), math.prod(shape)) for i in shares]
    return np.asarray(np.sum(tables, 0)).reshape(shape)


def continuous_least_capital(model: Hedge, probability: float) -> float:
    """For a put with drift >= rate, with continuous trading and no bound on leverage.

    By Follmer and Leukert's quantile hedging it is the price of the put with its lowest prices given up.
    """
    if model.option != "put" or model.drift < model.rate:
        raise ValueError("the closed form is for a put on a stock whose drift is at least the rate")
    deviation = model.volatility * math.sqrt(model.horizon)
    forward = model.spot * math.exp(model.rate * model.horizon)
    # The ends of the covered prices, as standard normal scores under the pricing measure.
    top = math.log(model.strike / forward) / deviation + deviation / 2
    bottom = min(top, ndtri(1 - probability) + (model.drift - model.rate) * model.horizon / deviation)
    paid = model.strike * (ndtr(top) - ndtr(bottom))
    received = forward * (ndtr(top - deviation) - ndtr(bottom - deviation))
    return float(math.exp(-model.rate * model.horizon) * (paid - received))
