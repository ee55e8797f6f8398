"""Stores of energy, against the best timetable or a simple rule."""

import math

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from benchmarks.plain_simulation import reward_within, simulate
from socc_models import Box, Problem, solve
from socc_models.catalogue import battery

CAPACITY, POWER, KEPT = 3.0, 1.5, 0.88  # MWh, MW, and the share of what is drawn that reaches the grid


def store(prices, hours, noise):
    """The states are the charge and the price's departure from its curve. The cost is the energy drawn."""
    dt = hours / len(prices)

    def inflow(x, u):
        most_in, most_out = ((room / dt).clamp(0, POWER) for room in (CAPACITY - x[:, 0], x[:, 0]))
        return u[:, 0].relu() * most_in - (-u[:, 0]).relu() * most_out

    def income(t, x, u):
        price = x.new_tensor(prices)[(t / dt).round().long().clamp(max=len(prices) - 1)] + x[:, 1]
        return price * (KEPT * (-inflow(x, u)).relu() - inflow(x, u).relu())

    return Problem(
        horizon=hours,
        steps=len(prices),
        initial=Box([0.0, -noise], [0.0, noise]),
        controls=Box(-1.0, 1.0),
        drift=lambda t, x, u: torch.stack([inflow(x, u), -0.5 * x[:, 1]], 1),
        diffusion=[[0.0], [noise]],
        reward=lambda x: 0 * x[:, 0],
        running_reward=income,
        cost=lambda x: 0 * x[:, 0],
        running_cost=lambda t, x, u: (-inflow(x, u)).relu(),
    )


def best_timetable(prices, hours, budget):
    """A linear programme in the energy stored and drawn at each date. It needs prices above 0."""
    n, prices = len(prices), np.array(prices)
    charge = np.hstack([np.tri(n), -np.tri(n)])
    rows = np.vstack([charge, -charge, np.repeat([0, 1], n)])
    most = np.r_[np.full(n, CAPACITY), np.zeros(n), budget]
    return -linprog(np.r_[prices, -KEPT * prices], rows, most, bounds=(0, POWER * hours / n)).fun


def test_an_empty_store_buys_before_the_one_dear_hour():
    prices = [40.0, 95.0, 10.0]
    problem, span = store(prices, 3.0, noise=0.0), best_timetable(prices, 3.0, 9.0)
    solution = solve(problem, effort="quick")
    for budget in (0.6, 4.0):
        reward = reward_within(problem, [0.0, 0.0], solution.plan([0.0, 0.0], budget).act, budget, paths=2)
        assert reward == pytest.approx(best_timetable(prices, 3.0, budget), abs=0.01 * span)


def test_a_store_follows_a_jagged_curve_of_half_hours():
    daily = 70 - 30 * np.cos(np.arange(48) * math.pi / 12)
    prices = (daily * np.random.default_rng(0).lognormal(0, 0.3, 48)).tolist()
    problem, span = store(prices, 24.0, noise=4.0), best_timetable(prices, 24.0, 99.0)
    solution = solve(problem, effort="quick")
    for budget in (3.0, 8.0):
        reward = reward_within(problem, [0.0, 0.0], solution.plan([0.0, 0.0], budget).act, budget, 10_000)
        assert reward >= best_timetable(prices, 24.0, budget) - 0.03 * span


def test_a_battery_is_paid_to_waste_energy_at_a_negative_price():
    """Three cycles move 24 MWh. At best 14 go in and 10 come out, which leaves it full."""
    problem, one_way = battery(mean_price=-50, swing=0, volatility=0), math.sqrt(0.85)
    plan = solve(problem, effort="quick").plan([-50.0, 0.0], 3.0)
    best = 50 * (14 / one_way - 10 * one_way - 4)
    assert reward_within(problem, [-50.0, 0.0], plan.act, 3.0, paths=2) == pytest.approx(best, rel=0.01)


def test_peak_shaving_does_as_well_as_a_cap_on_the_meter():
    """The states are the charge, the highest reading so far and the load. Charging loses a fifth."""
    forecast, size = [5.0, 4.0, 9.0, 7.0, 0.0], 4.0

    def stored(x, u):
        return u[:, 0].relu() * (size - x[:, 0]).clamp(0, 2) - (-u[:, 0]).relu() * x[:, 0].relu()

    def reading(x, u):
        return x[:, 2] + stored(x, u) + 0.25 * stored(x, u).relu()

    def drift(t, x, u):
        next_load = x.new_tensor(forecast)[t.round().long() + 1]
        return torch.stack([stored(x, u), (reading(x, u) - x[:, 1]).relu(), next_load - x[:, 2]], 1)

    def capped_at(cap):
        def act(t, x):
            room = cap - x[:, 2]
            up, down = room / 1.25 / (size - x[:, 0]).clamp(1e-9, 2), room / x[:, 0].clamp(min=1e-9)
            return up.where(room > 0, down).clamp(-1, 1)[:, None]

        return act

    start = [0.0, 0.0, forecast[0]]
    problem = Problem(
        horizon=4.0,
        steps=4,
        initial=Box(start, start),
        controls=Box(-1.0, 1.0),
        drift=drift,
        diffusion=[[0.0], [0.0], [0.8]],
        reward=lambda x: 0 * x[:, 0],
        running_reward=lambda t, x, u: -reading(x, u),
        cost=lambda x: x[:, 1],
    )
    solution = solve(problem, effort="quick")
    for cap in (6.5, 7.5):
        wanted, peak = simulate(problem, start, capped_at(cap))
        plan = solution.plan(start, 1.005 * peak.mean)
        assert reward_within(problem, start, plan.act, plan.budget) >= wanted.mean - 0.02
