"""The states that training sees: paths of the current policy, spread out on purpose."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor

from socc_models.lesson import whole_frontier
from socc_models.model import Model
from socc_models.networks import Network
from socc_models.rollout import rollout
from socc_models.samples import Draws
from socc_models.threshold import best_threshold, scatter_thresholds

MOST_DATES = 32  # of one path in a batch; with more steps, a date stands for a block of them


def date_blocks(model: Model) -> list[int]:
    """The steps in each block.

    The first step is alone, since users ask about it most. So is the last, which meets F and G unsmoothed.
    """
    if model.steps <= MOST_DATES:
        return [1] * model.steps
    inner = MOST_DATES - 2
    edges = [block * (model.steps - 2) // inner for block in range(inner + 1)]
    return [1, *(end - start for start, end in pairwise(edges)), 1]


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


def explore(
    model: Model, network: Network, alpha: Tensor, draws: Draws, shake: float
) -> tuple[Tensor, Tensor]:
    """A date from each block, and the states (dates, n, d) there on one path for each alpha.

    Some paths first follow another alpha, and most get noise in their controls. Off the policy's own paths
    the critic would be free to mislead it, and a user who changes budget on the way would meet states that
    were never trained on.
    """
    n, scales, k = len(alpha), network.scales, model.controls.size
    detour = scales.alpha(whole_frontier(draws, n).square())  # bold policies reach the furthest
    switch = (2 * draws.uniform(n) - 0.8) * model.steps  # two in five take no detour
    # Three in eight get no noise: it would smear out the states where the policy comes to rest.
    noise = shake * (1.6 * draws.uniform(n, 1) - 0.6).clamp(min=0).square() * scales.control_spread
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
    steps = rollout(model, act, x, draws, storm=storm)
    return dates, torch.stack([step.x for step in steps if step.index in kept])
