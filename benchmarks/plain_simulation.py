"""A policy's reward and cost by Euler's scheme in float64, with none of the solver's code."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from socc_models import CVaR, Estimate, Problem

Act = Callable[[float, Tensor], Tensor]


def hold(control: Sequence[float]) -> Act:
    return lambda t, x: x.new_tensor(control).repeat(len(x), 1)


def simulate(
    problem: Problem, start: Sequence[float], act: Act, paths: int = 40_000
) -> tuple[Estimate, Estimate]:
    """The reward and the limit's figure. Every policy meets the same noise."""
    generator = torch.Generator().manual_seed(0)
    x = torch.tensor(start, dtype=torch.float64).repeat(paths, 1)
    reward = cost = x.new_zeros(paths)
    for date in range(problem.steps):
        t = x.new_full((paths,), date * problem.dt)
        u = act(date * problem.dt, x).double()
        if problem.running_reward is not None:
            reward = reward + problem.running_reward(t, x, u) * problem.dt
        if problem.running_cost is not None:
            cost = cost + problem.running_cost(t, x, u) * problem.dt
        sigma = problem.diffusion(t, x, u)
        shocks = torch.randn(paths, sigma.shape[-1], 1, generator=generator, dtype=x.dtype)
        x = x + problem.drift(t, x, u) * problem.dt + (sigma @ shocks)[..., 0] * math.sqrt(problem.dt)
    if isinstance(limit := problem.cost, CVaR):
        loss = limit.reference - limit.outcome(x)
        at_risk = loss.quantile(limit.level)
        cost = at_risk + (loss - at_risk).relu() / (1 - limit.level)
    else:
        cost = cost + limit(x)
    return Estimate.of(reward + problem.reward(x)), Estimate.of(cost)


def reward_within(
    problem: Problem, start: Sequence[float], act: Act, budget: float, paths: int = 40_000
) -> float:
    """The policy's mean reward; an AssertionError if it surely overspends."""
    reward, cost = simulate(problem, start, act, paths)
    assert cost.bound(-3) <= budget + 1e-5 * abs(budget), f"the policy spends {cost} of {budget:.6g}"
    return reward.mean
