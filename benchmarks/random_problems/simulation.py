"""Plain paths with hard figures. A diffusion's Euler steps come in antithetic pairs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.random_problems.case import Policy
from socc_models import CVaR, Empirical, Normal, Polytope, Problem, Simplex


class Figure(NamedTuple):
    mean: float
    error: float


class Paths(NamedTuple):
    """Each path's totals. Rows 2j and 2j + 1 have opposite noise. Under CVaR, `cost` is the loss."""

    reward: Tensor
    cost: Tensor
    effort: Tensor


def noise(*key: int) -> torch.Generator:
    return torch.Generator().manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


def centre(problem: Problem) -> Tensor:
    """The middle of the control set, (k,)."""
    controls = problem.controls
    if isinstance(controls, Simplex):
        return torch.full((controls.size,), 1 / controls.size, dtype=torch.float64)
    return torch.tensor([controls.low, controls.high], dtype=torch.float64).mean(0)


def draw(problem: Problem, n: int, generator: torch.Generator) -> Tensor:
    """A transition's noise, (n, m)."""
    if isinstance(law := problem.noise, Normal):
        return torch.randn(n, law.size, generator=generator)
    if isinstance(law, Empirical):
        return law.rows[torch.randint(len(law.rows), (n,), generator=generator)]
    return law.draw(n, generator)


def effort(problem: Problem, u: Tensor) -> Tensor:
    """What a second limit bounds: the mean square of the controls, each over the most that it can be."""
    controls = problem.controls
    most = (
        u.new_ones(1)
        if isinstance(controls, Simplex)
        else u.new_tensor([controls.low, controls.high]).abs().amax(0)
    )
    return (u / most.clamp(min=1e-30)).square().mean(1) / problem.horizon


def within_rules(problem: Problem, u: Tensor) -> Tensor:
    """A control of the box, drawn towards its middle until it keeps a polytope's rules."""
    if not isinstance(controls := problem.controls, Polytope):
        return u
    middle, rows = centre(problem).to(u), u.new_tensor(controls.rows)
    used = (u - middle) @ rows.T / (u.new_tensor(controls.bounds) - rows @ middle)
    return middle + (u - middle) / used.amax(1, keepdim=True).clamp(min=1)


def heaviness(problem: Problem, start: Sequence[float]) -> float:
    """The work of one path, in steps of a problem with one state."""
    x, u = torch.tensor([start], dtype=torch.float64), centre(problem)[None]
    if problem.transition:
        return float(problem.steps * (1 + (len(start) * draw(problem, 1, noise(0)).numel() + u.numel()) / 40))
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
    reward = cost = spent = x.new_zeros(len(x))
    for date in range(problem.steps):
        t, u = x.new_full((len(x),), date * dt), within_rules(problem, policy(date, x))
        if problem.running_reward:
            reward = reward.add(problem.running_reward(t, x, u), alpha=dt)
        if problem.running_cost:
            cost = cost.add(problem.running_cost(t, x, u), alpha=dt)
        if problem.transition:
            spent = spent.add(effort(problem, u.detach()), alpha=dt)
            x = problem.transition(t, x, u, draw(problem, 2 * pairs, generator).to(x).repeat(groups, 1))
            continue
        loadings = problem.diffusion(t, x, u)
        half = torch.randn(pairs, loadings.shape[-1], generator=generator).to(x) * math.sqrt(dt)
        shocks = torch.stack([half, -half], 1).flatten(0, 1).repeat(groups, 1)
        moves = shocks @ loadings.T if loadings.dim() == 2 else (loadings * shocks[:, None]).sum(2)
        x = x.add(problem.drift(t, x, u), alpha=dt) + moves
    final = problem.cost.loss(x) if isinstance(problem.cost, CVaR) else problem.cost(x)
    return Paths(reward + problem.reward(x), cost + final, spent), x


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
    return [Paths(*own) for own in zip(*(column.split(paths) for column in run), strict=True)]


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
