"""A trading desk's problems, against their textbook policies."""

import math

import numpy as np
import pytest
import torch
from torch.special import ndtr

from benchmarks.plain_simulation import reward_within, simulate
from socc_models import Box, Problem, solve


def test_selling_a_block_with_no_noise_follows_almgren_and_chriss():
    """Each day a share u of the holding is sold, and the rest after the last. The cost is the variance."""
    block, days, impact, variance = 4e5, 12, 3e-6, 0.5
    problem = Problem(
        horizon=days,
        steps=days,
        initial=Box(block, block),
        controls=Box(0.0, 1.0),
        drift=lambda t, x, u: -u * x,
        diffusion=[[0.0]],
        reward=lambda x: -impact * x[:, 0] ** 2,
        running_reward=lambda t, x, u: -impact * (u * x)[:, 0] ** 2,
        cost=lambda x: 0 * x[:, 0],
        running_cost=lambda t, x, u: variance * (x - u * x)[:, 0] ** 2,
    )
    solution, span = solve(problem, effort="quick"), impact * block**2 * days / (days + 1)
    for urgency in (0.1, 0.5, 1.5):
        held = block * np.sinh(urgency * np.arange(days + 2))[::-1] / math.sinh(urgency * (days + 1))
        budget, best = float(variance * held[1:] @ held[1:]), -impact * np.diff(held) @ np.diff(held)
        reward = reward_within(problem, [block], solution.plan([block], budget).act, budget, paths=2)
        assert reward == pytest.approx(best, abs=0.005 * span)


def test_a_hedge_with_a_tiny_least_cost_does_as_well_as_the_delta_hedge():
    """A put is sold at the money. The states are the price and the worth of the hedge."""
    volatility, expiry, strike = 0.25, 0.1, 50.0

    def profit(x):
        return x[:, 1] - (strike - x[:, 0]).relu()

    def delta(t, x):
        deviation = volatility * math.sqrt(expiry - t)
        return ndtr((x[:, :1] / strike).log() / deviation + deviation / 2) - 1

    start = [strike, strike * math.erf(volatility * math.sqrt(expiry / 8))]
    problem = Problem(
        horizon=expiry,
        steps=20,
        initial=Box(start, start),
        controls=Box(-1.0, 0.0),
        drift=lambda t, x, u: torch.zeros_like(x),
        diffusion=lambda t, x, u: (volatility * x[:, :1] * torch.cat([torch.ones_like(u), u], 1))[..., None],
        reward=profit,
        cost=lambda x: profit(x) ** 2,
    )
    budget = 1.05 * simulate(problem, start, delta)[1].mean
    plan = solve(problem, effort="quick").plan(start, budget)
    assert reward_within(problem, start, plan.act, budget) == pytest.approx(0, abs=0.01)
