"""The states that training sees: paths of the current policy, spread out by exploration."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from socc_models.model import Model
from socc_models.networks import Network
from socc_models.rollout import rollout
from socc_models.samples import Draws
from socc_models.scales import Scales
from socc_models.threshold import best_threshold, scatter_thresholds

MOST_DATES = 32  # of one path in a batch; with more steps, a date stands for a block of them
Shares = Callable[[Draws, int], Tensor]  # where alpha lies between the floor (0) and the boundary (1)


@dataclass(frozen=True)
class Batch:
    """Points in order of date, then of path."""

    date: Tensor
    x: Tensor
    alpha: Tensor
    block: Tensor
    """How many steps each of the batch's dates stands for."""
    weight: Tensor
    """Keeps rare far states from swamping the rest. It depends on the state alone, so moves no optimum."""


def whole_frontier(draws: Draws, n: int) -> Tensor:
    """Uniform, with some mass on both ends."""
    return (1.1 * draws.uniform(n) - 0.06).clamp(0, 1)


def date_blocks(model: Model) -> list[int]:
    """The steps in each block. The last step is alone: only it meets the kinks of F and G unsmoothed."""
    blocks = min(model.steps, MOST_DATES) - 1
    edges = [block * (model.steps - 1) // max(blocks, 1) for block in range(blocks + 1)]
    return [end - start for start, end in pairwise(edges)] + [1]


def balance(scales: Scales, alpha: Tensor) -> Tensor:
    """One over the usual size of J, so that no part of the frontier drowns out another."""
    return 1 / (scales.weights(alpha).abs() @ scales.unit)


@torch.no_grad()
def begin(model: Model, network: Network, x: Tensor, alpha: Tensor, date: Tensor | None = None) -> Tensor:
    """The starts x as full states: under a CVaR limit, with the threshold that the critic likes best."""
    if model.cvar is None:
        return x
    scales, date = network.scales, torch.zeros_like(alpha) if date is None else date
    mix = scales.weights(alpha.clamp(min=0.25))  # near alpha = 0 the objective would take any threshold
    return best_threshold(
        scales, x, lambda states: (network.critic(model, date, states, alpha) * mix).sum(-1)
    )


def explore(model: Model, network: Network, alpha: Tensor, draws: Draws, shake: float) -> Batch:
    """One path for each alpha. Some first follow another alpha, and most get noise in their controls.

    Off the policy's own paths the critic would be free to mislead it, and a user who changes budget
    on the way would meet states that were never trained on.
    """
    n, scales, k = len(alpha), network.scales, model.controls.size
    detour = scales.alpha(whole_frontier(draws, n))
    switch = (2 * draws.uniform(n) - 0.8) * model.steps  # two in five take no detour
    noise = shake * draws.uniform(n, 1).square() * scales.control_spread
    lean = 0.5 * noise * draws.normal(n, k)

    def act(date: Tensor, x: Tensor) -> Tensor:
        u = network.actor(model, date, x, detour.where(date < switch, alpha))
        return model.controls.project(u + lean + noise * draws.normal(n, k))

    x = begin(model, network, draws.starts(n), detour.where(switch > 0, alpha))
    x = scatter_thresholds(scales, x, draws) if model.cvar else x
    block = x.new_tensor(date_blocks(model))
    dates = block.cumsum(0) - block + (block * draws.uniform(len(block))).floor()
    storm = 1 + 0.6 * draws.uniform(n, 1) ** 3  # a few paths get stronger noise, to reach far states
    kept = set(dates.tolist())
    states = torch.stack(
        [step.x for step in rollout(model, act, x, draws, storm=storm) if step.index in kept]
    )
    distance = scales.standard(states).square().mean(-1)
    weight = 1 / (1 + distance / 4 + (distance / 20) ** 3)
    return Batch(dates[:, None].expand(-1, n), states, alpha.expand(len(block), -1), block, weight)


def batches(
    model: Model, network: Network, shares: Shares, draws: Draws, size: int, per_rollout: int, shake: float
) -> Iterator[Batch]:
    """Endless batches of about `size` points; the paths are simulated anew after `per_rollout` of them."""
    paths = max(size // min(model.steps, MOST_DATES), 1)
    while True:
        pool = explore(model, network, network.scales.alpha(shares(draws, paths * per_rollout)), draws, shake)
        for parts in zip(
            *(whole.split(paths, 1) for whole in (pool.date, pool.x, pool.alpha, pool.weight)), strict=True
        ):
            date, x, alpha, weight = (part.flatten(0, 1) for part in parts)
            yield Batch(date, x, alpha, pool.block, weight)
