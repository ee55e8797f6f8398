"""Dynamic programming for one state, one control and one noise. Unlike a gradient, it sees jumps.

V_i(x) = max over u of (f - multiplier g) dt + E V_{i+1}(X'),        V_N = F - multiplier G
"""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor

from benchmarks.random_problems.case import Policy
from benchmarks.random_problems.simulation import running
from socc_models import CVaR, Problem

STATES, CONTROLS, MULTIPLIERS = 241, 41, 28


def grid_policies(problem: Problem, low: float, high: float) -> list[Policy]:
    """A policy for each of a ladder of multipliers. The noise must not depend on the state or the control."""
    if isinstance(problem.cost, CVaR):
        return []
    dt, mesh = problem.horizon / problem.steps, (high - low) / (STATES - 1)
    states = torch.linspace(low, high, STATES, dtype=torch.float64)[:, None]
    controls = torch.linspace(problem.controls.low[0], problem.controls.high[0], CONTROLS).double()
    x, u = states.repeat_interleave(CONTROLS, 0), controls.repeat(STATES)[:, None]
    t = x.new_zeros(len(x))

    spread = float(problem.diffusion(t, x, u).flatten()[0]) * math.sqrt(dt)
    expectation = (-0.5 * ((states - states.T) / spread).square()).softmax(1)
    rewards, costs = running(problem, t, x, u).abs().amax(0) * problem.horizon
    exchange = (rewards + problem.reward(states).abs().max()) / (costs + problem.cost(states).abs().max())
    multipliers = exchange * torch.logspace(-1, 2.5, MULTIPLIERS).double()
    value = problem.reward(states)[:, None] - multipliers * problem.cost(states)[:, None]

    tables = []
    for date in reversed(range(problem.steps)):
        now, ahead = t + date * dt, expectation @ value
        place = ((x + problem.drift(now, x, u) * dt - low) / mesh).clamp(0, STATES - 1 - 1e-9)
        below, flows = place[:, 0].long(), running(problem, now, x, u) * dt
        gain = flows[:, :1] - multipliers * flows[:, 1:] + ahead[below].lerp(ahead[below + 1], place.frac())
        value, best = gain.view(STATES, CONTROLS, -1).max(1)
        tables.append(controls[best])
    table = torch.stack(tables[::-1])

    def policy(rung: int, date: int, x: Tensor) -> Tensor:
        return table[date, :, rung][((x - low) / mesh).round().long().clamp(0, STATES - 1)]

    return [partial(policy, rung) for rung in range(MULTIPLIERS)]
