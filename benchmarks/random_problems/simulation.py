"""Plain Euler paths, X' = X + drift dt + diffusion dW, in antithetic pairs and with hard figures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.random_problems.case import Policy
from socc_models import CVaR, Problem, Simplex


class Figure(NamedTuple):
    mean: float
    error: float


class Paths(NamedTuple):
    """Each path's totals. Rows 2j and 2j + 1 have opposite noise. Under CVaR, `cost` is the loss."""

    reward: Tensor
    cost: Tensor


def noise(*key: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


def centre(problem: Problem) -> Tensor:
    """The middle of the control set, (k,)."""
    controls = problem.controls
    if isinstance(controls, Simplex):
        return torch.full((controls.size,), 1 / controls.size, dtype=torch.float64)
    return torch.tensor([controls.low, controls.high], dtype=torch.float64).mean(0)


def heaviness(problem: Problem, start: Sequence[float]) -> float:
    """The work of one path, in steps of a problem with one state."""
    x, u = torch.tensor([start], dtype=torch.float64), centre(problem)[None]
    loadings = problem.diffusion(x.new_zeros(1), x, u)
    size = loadings.numel() if loadings.dim() == 3 else loadings.shape[-1]
    return float(problem.steps * (1 + (size + 2 * u.numel() + 2 * x.numel()) / 80))


def running(problem: Problem, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
    """(f, g), (n, 2)."""
    rates = (problem.running_reward, problem.running_cost)
    return torch.stack([rate(t, x, u) if rate else x.new_zeros(len(x)) for rate in rates], 1)


def follow(
    problem: Problem, x: Tensor, policy: Policy, generator: torch.Generator, groups: int = 1
) -> tuple[Paths, Tensor]:
    """The totals and the final states. The rows form `groups` equal blocks that share their noise."""
    dt, pairs = problem.horizon / problem.steps, len(x) // groups // 2
    reward = cost = x.new_zeros(len(x))
    for date in range(problem.steps):
        t, u = x.new_full((len(x),), date * dt), policy(date, x)
        if problem.running_reward:
            reward = reward.add(problem.running_reward(t, x, u), alpha=dt)
        if problem.running_cost:
            cost = cost.add(problem.running_cost(t, x, u), alpha=dt)
        loadings = problem.diffusion(t, x, u)
        half = torch.randn(pairs, loadings.shape[-1], generator=generator).to(x) * math.sqrt(dt)
        shocks = torch.stack([half, -half], 1).flatten(0, 1).repeat(groups, 1)
        moves = shocks @ loadings.T if loadings.dim() == 2 else (loadings * shocks[:, None]).sum(2)
        x = x.add(problem.drift(t, x, u), alpha=dt) + moves
    final = problem.cost.loss(x) if isinstance(problem.cost, CVaR) else problem.cost(x)
    return Paths(reward + problem.reward(x), cost + final), x


@torch.no_grad()
def simulate(
    problem: Problem, start: Sequence[float], policies: Sequence[Policy], paths: int, *key: int
) -> list[Paths]:
    """Each policy in float64, on the noise that `key` and `paths` fix."""
    together = max(1, 8192 // paths)  # larger batches fall out of the processor's cache
    if len(policies) > together:
        parts = (policies[i : i + together] for i in range(0, len(policies), together))
        return [run for part in parts for run in simulate(problem, start, part, paths, *key)]

    def each(date: int, x: Tensor) -> Tensor:
        return torch.cat([policy(date, own) for policy, own in zip(policies, x.split(paths), strict=True)])

    x = torch.tensor([start], dtype=torch.float64).repeat(paths * len(policies), 1)
    run, _ = follow(problem, x, each, noise(*key), len(policies))
    return [Paths(*own) for own in zip(run.reward.split(paths), run.cost.split(paths), strict=True)]


def joined(runs: Sequence[Paths]) -> Paths:
    return Paths(*(torch.cat(column) for column in zip(*runs, strict=True)))


def figure(values: Tensor) -> Figure:
    """The mean and its standard error. Pairs are independent, and paths are not."""
    pairs = values.view(-1, 2).mean(1)
    return Figure(float(pairs.mean()), float(pairs.std()) / math.sqrt(len(pairs)))


def charged(problem: Problem, run: Paths) -> Tensor:
    """Each path's cost. For CVaR that is z + (loss - z)+ / (1 - level), at the sample quantile z."""
    if not isinstance(problem.cost, CVaR):
        return run.cost
    level: float = problem.cost.level
    threshold = run.cost.kthvalue(math.ceil(level * len(run.cost))).values
    return threshold + (run.cost - threshold).relu() / (1 - level)
