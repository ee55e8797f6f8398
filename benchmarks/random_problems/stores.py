"""Stores of energy, and their best fixed timetables."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linprog
from torch import Tensor

from benchmarks.random_problems.case import CVAR, PROBABILITY, SHORTFALL, Case, Policy, zero
from benchmarks.random_problems.dice import Dice
from socc_models import Box, Problem, catalogue


@dataclass(frozen=True)
class Store:
    """The state is (price, charge, ...), and the control is the share used of the flow that is allowed."""

    prices: NDArray[np.float64]
    """The expected price at each date."""
    capacity: float
    stride: float
    """The most that the charge can move in one step."""
    one_way: float
    charge: float
    final_price: float

    def allowed(self, x: Tensor, filling: Tensor) -> Tensor:
        return torch.where(filling, self.capacity - x[:, 1], x[:, 1]).clamp(0, self.stride)

    def timetable(self, cycles: float) -> Policy:
        """With b bought and s sold at each date, and e the efficiency one way,

        max sum (e price - final_price) s - (price / e - final_price) b
        subject to 0 <= charge + cumsum(b - s) <= capacity and sum (b + s) <= 2 capacity cycles.
        """
        n, full = len(self.prices), self.charge / self.capacity
        loss = np.r_[
            self.prices / self.one_way - self.final_price, self.final_price - self.prices * self.one_way
        ]
        level = np.kron([[1, -1]], np.tri(n))
        rows = np.vstack([level, -level, np.ones(2 * n)])
        most = np.r_[np.full(n, 1 - full), np.full(n, full), min(2 * max(cycles, 0), 1e6)]
        shares = linprog(loss / abs(loss).max(), rows, most, bounds=(0, self.stride / self.capacity)).x
        moves = torch.from_numpy(self.capacity * (shares[:n] - shares[n:]))

        def policy(date: int, x: Tensor) -> Tensor:
            room = self.allowed(x, moves[date] > 0).clamp(min=1e-12 * self.capacity)
            return (moves[date] / room).clamp(-1, 1)[:, None]

        return policy


def battery(dice: Dice, steps: int) -> Case:
    price, capacity = dice.money(), dice.log_uniform(0.01, 400)
    power, efficiency = capacity / dice.uniform(1, 6), dice.uniform(0.8, 0.95)
    swing, peak, reversion = price * dice.uniform(0.25, 0.6), dice.uniform(7, 20), dice.uniform(0.1, 0.6)
    volatility = price * dice.pick(0.0, 1.0, 1.0, 1.0) * dice.uniform(0.03, 0.2)
    hours, charge = 48.0 if steps > 96 else 24.0, capacity * dice.pick(0.0, 0.5, 1.0)
    curve = price + swing * np.cos(2 * math.pi * (np.arange(steps) * hours / steps - peak) / 24)
    store = Store(curve, capacity, power * hours / steps, math.sqrt(efficiency), charge, price)
    risk = dice.risk(
        price * charge + 0.4 * swing * capacity,
        0.5 * swing * capacity,
        lambda x: x[:, 2] + price * x[:, 1],
        kinds=(SHORTFALL, PROBABILITY, CVAR),
    )
    on_profit = bool(volatility) and steps <= 48 and dice.chance(0.4)
    problem = catalogue.battery(
        horizon=hours,
        steps=steps,
        capacity=capacity,
        power=power,
        efficiency=efficiency,
        mean_price=price,
        swing=swing,
        peak=peak,
        reversion=reversion,
        volatility=volatility,
        limit=risk.limit(built_in=True) if on_profit else None,
    )
    # Without noise the range of opening prices is one point, which this must match to the last bit.
    opening = price + swing * math.cos(2 * math.pi / 24 * peak)
    words = f"{charge / capacity:.0%} full, {'noisy' if volatility else 'no noise'}, money {price:g}"
    if on_profit:
        return Case(problem, [opening, charge, 0.0], words, risk, lambda: [store.timetable(math.inf)])
    return Case(problem, [opening, charge], words, timetable=store.timetable)


def jagged_store(dice: Dice, steps: int) -> Case:
    """A day of prices with two peaks, spikes and a solar dip. The first state is the forecast's error."""
    price, capacity, dt = dice.money(), dice.log_uniform(0.01, 400), 24 / steps
    hour = (np.arange(steps) + 0.5) * dt
    bumps = [(8, dice.uniform(0.2, 0.9)), (13, -dice.uniform(0.2, 1.2)), (19, dice.uniform(0.5, 2))]
    smooth = 1 + sum(height * np.exp(-(((hour - at) / 2.5) ** 2)) for at, height in bumps)
    shape = smooth + dice.uniform(0.1, 0.3) * dice.rng.standard_t(4, steps)
    full, error = dice.pick(0.0, 0.0, 1.0, 0.5), price * dice.pick(0.0, dice.uniform(0.03, 0.25))
    stride, one_way = capacity * dt / dice.uniform(1, 4), dice.uniform(0.9, 0.98)
    store = Store(price * shape, capacity, stride, one_way, full * capacity, price * dice.pick(0.0, 0.8))
    curve, kept = torch.from_numpy(store.prices), math.exp(-dt / dice.uniform(2, 6))
    noise = torch.tensor([[error * math.sqrt((1 - kept**2) / dt)], [0.0]], dtype=torch.float64)

    def flow(x: Tensor, u: Tensor) -> Tensor:
        return u[:, 0] * store.allowed(x, u[:, 0] > 0) / dt

    def takings(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        date, stored = (t / dt + 0.01).long().clamp(0, steps - 1), flow(x, u)
        return (curve.to(x)[date] + x[:, 0]) * ((-stored).relu() * one_way - stored.relu() / one_way)

    low, high = dice.pick((0.0, capacity), (store.charge, store.charge))
    problem = Problem(
        horizon=24.0,
        steps=steps,
        initial=Box([-error, low], [error, high]),
        controls=Box([-1.0], [1.0]),
        drift=lambda t, x, u: torch.stack([(kept - 1) / dt * x[:, 0], flow(x, u)], 1),
        diffusion=lambda t, x, u: noise.to(x),
        reward=lambda x: store.final_price * x[:, 1],
        running_reward=takings,
        cost=zero,
        running_cost=lambda t, x, u: flow(x, u).abs() / (2 * capacity),
    )
    words = f"{full:.0%} full, {'noisy' if error else 'no noise'}, money {price:g}"
    return Case(problem, [0.0, store.charge], words, timetable=store.timetable)
