"""Controls whose effect or whose price jumps, so that no gradient shows the way."""

import itertools

import torch

from benchmarks.plain_simulation import reward_within, simulate
from socc_models import Box, Problem, solve


def test_a_drift_switches_on_where_that_pays():
    """dX = 1{u > 0.8} dt + 0.1 dW, F = -(x - 1)^2, g = u^2. On for a share s of the time, it costs 0.64 s."""
    problem = Problem(
        horizon=1.0,
        steps=8,
        initial=Box(0.0, 0.0),
        controls=Box(0.0, 1.0),
        drift=lambda t, x, u: (u > 0.8).to(x),
        diffusion=[[0.1]],
        reward=lambda x: -((x[:, 0] - 1) ** 2),
        cost=lambda x: 0 * x[:, 0],
        running_cost=lambda t, x, u: u[:, 0] ** 2,
    )
    solution = solve(problem, effort="quick")
    for share in (0.5, 1.0):
        plan = solution.plan([0.0], 0.645 * share)
        assert reward_within(problem, [0.0], plan.act, plan.budget) >= -((1 - share) ** 2) - 0.1**2 - 0.02


def test_a_pump_that_starts_above_a_threshold_beats_every_timetable():
    """Below 60 % of full speed it draws power and lifts nothing. The tank drains, and should end at 2."""
    tariff, start = [1.0, 3.0, 1.5, 4.0, 2.0, 2.5], [2.0]
    problem = Problem(
        horizon=6.0,
        steps=6,
        initial=Box(start, start),
        controls=Box(0.0, 1.0),
        drift=lambda t, x, u: u * (u > 0.6) - 0.4,
        diffusion=[[0.1]],
        reward=lambda x: -((x[:, 0] - 2) ** 2),
        cost=lambda x: 0 * x[:, 0],
        running_cost=lambda t, x, u: x.new_tensor(tariff)[t.round().long()] * u[:, 0] ** 2,
    )
    speeds = torch.tensor(list(itertools.product([0.0, 0.601, 0.7, 0.8, 0.9, 1.0], repeat=6)))
    rewards, bills = -((speeds.sum(1) - 2.4) ** 2) - 6 * 0.1**2, speeds**2 @ torch.tensor(tariff)
    solution, span = solve(problem, effort="quick"), 2.4**2
    for budget in (1.0, 2.0):
        reward = reward_within(problem, start, solution.plan(start, budget).act, budget)
        assert reward >= float(rewards[bills <= budget].max()) - 0.02 * span


def test_a_fee_for_each_order_leads_to_few_large_orders():
    """Stock falls by about 1 a week, and is best kept near 0. The rival is Scarf's (s, S) rule."""
    problem = Problem(
        horizon=8.0,
        steps=8,
        initial=Box(0.0, 0.0),
        controls=Box(0.0, 5.0),
        drift=lambda t, x, u: u - 1,
        diffusion=[[0.3]],
        reward=lambda x: 0 * x[:, 0],
        running_reward=lambda t, x, u: -((x + u - 1)[:, 0] ** 2),
        cost=lambda x: 0 * x[:, 0],
        running_cost=lambda t, x, u: (u[:, 0] > 0).to(x),
    )
    # Never ordering loses 200, so the tenth of 3 that is allowed below is finer than quick effort resolves.
    solution = solve(problem, effort="quick", settings={"control.iterations": 1500})
    for low, high in ((0.0, 1.5), (-0.5, 2.0)):
        wanted, fees = simulate(
            problem, [0.0], lambda t, x, s=low, top=high: ((top - x) * (x < s)).clamp(0, 5)
        )
        plan = solution.plan([0.0], fees.mean)
        assert reward_within(problem, [0.0], plan.act, plan.budget) >= 1.1 * wanted.mean
