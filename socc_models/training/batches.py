"""Training batches. All that does not depend on the weights is worked out for many batches at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.system import System
from socc_models.networks.features import Features, Moment
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.training.exploration import MOST_DATES, date_blocks, explore
from socc_models.training.job import Target

START_WEIGHT = 4.0  # of the first date, which users ask about most and no earlier date supports


class Batch(NamedTuple):
    """n points, in order of date and then of path."""

    date: Tensor
    x: Tensor
    alpha: Tensor
    noise: Tensor
    """(n, m): what each path met next."""
    seen: Features
    next: Moment
    objective: Tensor
    """(1 + K, n): how much the policy's loss counts the reward and each cost."""
    mixes: Tensor
    """(rows, 1 + K, n): the combinations of reward and costs whose squared errors the critic's loss sums."""
    pinned: Tensor
    """(n,): where the critic must meet `edge`."""
    edge: Tensor
    """(1 + K, n)"""
    traces: Tensor
    """(dates, dates): how much the residual at a later date counts in the target at an earlier one."""


def batches(system: System, network: Network, target: Target, draws: Draws, size: int) -> Iterator[Batch]:
    """Endless batches of about `size` points."""
    paths = max(size // len(date_blocks(system, network.scales)), 1)
    while True:
        yield from pool(system, network, target, draws, paths)


@torch.no_grad()
def pool(system: System, network: Network, target: Target, draws: Draws, paths: int) -> list[Batch]:
    """The batches that are cut from one simulation."""
    scales, encode = network.scales, network.critic.encode
    count = round(target.batches_per_rollout * min(max(system.steps / MOST_DATES, 1) ** 0.5, 4))
    alpha = scales.scattered(target.shares(draws, paths * count), draws)
    dates, states, noises = explore(system, network, alpha, draws, target.exploration)
    size = len(dates) * paths
    x, noise, alpha = (
        by_path.unflatten(1, (count, paths)).transpose(0, 1).flatten(0, 2)
        for by_path in (states, noises, alpha.expand(len(dates), -1, -1))
    )
    date = dates.repeat_interleave(paths).repeat(count)
    seen, later = encode(system, date, x, alpha), encode.moment(system.steps, date + 1, alpha)

    # Rare far states must not swamp the rest. A weight that depends on the state alone moves no optimum.
    distance = seen.standard[encode.state].square().mean(0)
    weight = 1 / (1 + distance / 4 + (distance / 20) ** 3) / size
    objective = scales.balanced(alpha).T.contiguous()
    fitted = mixes(target, scales, objective) * weight.where(date > 0, START_WEIGHT * weight).sqrt()
    pinned, edge = scales.on_boundary(alpha) & bool(target.edge), torch.zeros_like(objective)
    if target.edge and pinned.any():
        edge[:, pinned] = target.edge(date[pinned], x[pinned], alpha[pinned]).T
    order = torch.arange(len(dates), dtype=x.dtype, device=x.device)
    factor = target.td_lambda ** min(MOST_DATES / len(dates), 1)
    traces = (factor ** (order - order[:, None]).abs()).triu() * x.new_tensor(date_blocks(system, scales))
    ascent = objective * weight * system.steps

    def batch(rows: slice) -> Batch:
        return Batch(
            date=date[rows],
            x=x[rows],
            alpha=alpha[rows],
            noise=noise[rows],
            seen=Features(*(part[..., rows] for part in seen)),
            next=Moment(*(part[..., rows] for part in later)),
            objective=ascent[:, rows],
            mixes=fitted[..., rows],
            pinned=pinned[rows],
            edge=edge[:, rows],
            traces=traces,
        )

    return [batch(slice(first, first + size)) for first in range(0, len(x), size)]


def mixes(target: Target, scales: Scales, objective: Tensor) -> Tensor:
    """Some columns alone, or else the objective J, which counts most, and each trade of reward for a cost."""
    if target.columns is not None:
        return torch.diag(1 / scales.unit)[target.columns, :, None]
    trades = pad(scales.alone, (1, 0), value=1.0) * (target.along_frontier / scales.unit)
    return torch.cat([objective[None], trades[..., None].expand(-1, *objective.shape)])
