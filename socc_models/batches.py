"""Training batches. All that does not depend on the weights is worked out for many batches at once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from socc_models.exploration import MOST_DATES, date_blocks, explore
from socc_models.features import Features, Moment
from socc_models.lesson import Lesson
from socc_models.model import Model
from socc_models.networks import Network
from socc_models.samples import Draws
from socc_models.scales import Scales

START_WEIGHT = 4.0  # of the first date, which users ask about most and no earlier date supports


class Batch(NamedTuple):
    """n points, in order of date and then of path."""

    date: Tensor
    x: Tensor
    alpha: Tensor
    seen: Features
    next: Moment
    objective: Tensor
    """(2, n): how much the policy's loss counts the reward and the cost."""
    mixes: Tensor
    """(1 or 2, 2, n): the combinations of reward and cost whose squared errors the critic's loss sums."""
    pinned: Tensor
    """(n,): where the critic must meet `edge`."""
    edge: Tensor
    """(2, n)"""
    fading: Tensor
    """(dates, dates): how much the residual at a later date counts in the target at an earlier one."""


def batches(model: Model, network: Network, lesson: Lesson, draws: Draws, size: int) -> Iterator[Batch]:
    """Endless batches of about `size` points."""
    paths = max(size // min(model.steps, MOST_DATES), 1)
    while True:
        yield from pool(model, network, lesson, draws, paths)


@torch.no_grad()
def pool(model: Model, network: Network, lesson: Lesson, draws: Draws, paths: int) -> list[Batch]:
    """The batches that are cut from one simulation."""
    scales, encode = network.scales, network.critic.encode
    count = round(lesson.per_rollout * min(max(model.steps / MOST_DATES, 1) ** 0.5, 4))
    alpha = scales.alpha(lesson.shares(draws, paths * count))
    dates, states = explore(model, network, alpha, draws, lesson.shake)
    size = len(dates) * paths
    x = states.unflatten(1, (count, paths)).transpose(0, 1).flatten(0, 2)
    date, alpha = map(torch.flatten, torch.broadcast_tensors(dates[:, None], alpha.view(count, 1, paths)))
    seen, later = encode(model, date, x, alpha), encode.moment(model.steps, date + 1, alpha)

    # Rare far states must not swamp the rest. A weight that depends on the state alone moves no optimum.
    distance = seen.standard[-3 - model.states : -3].square().mean(0)
    weight = 1 / (1 + distance / 4 + (distance / 20) ** 3) / size
    objective = scales.balanced(alpha).T.contiguous()
    fitted = mixes(lesson, scales, objective) * weight.where(date > 0, START_WEIGHT * weight).sqrt()
    pinned, edge = (alpha == 1) & bool(lesson.edge), torch.zeros_like(objective)
    if lesson.edge and pinned.any():
        edge[:, pinned] = lesson.edge(date[pinned], x[pinned]).T
    order = torch.arange(len(dates), dtype=x.dtype, device=x.device)
    fading = (lesson.fade ** (order - order[:, None]).abs()).triu() * x.new_tensor(date_blocks(model))
    push = objective * weight * model.steps

    def batch(rows: slice) -> Batch:
        return Batch(
            date=date[rows],
            x=x[rows],
            alpha=alpha[rows],
            seen=Features(*(part[..., rows] for part in seen)),
            next=Moment(*(part[..., rows] for part in later)),
            objective=push[:, rows],
            mixes=fitted[..., rows],
            pinned=pinned[rows],
            edge=edge[:, rows],
            fading=fading,
        )

    return [batch(slice(first, first + size)) for first in range(0, len(x), size)]


def mixes(lesson: Lesson, scales: Scales, objective: Tensor) -> Tensor:
    """One column alone, or else the objective J, which counts most, and the direction along the frontier."""
    if lesson.column is not None:
        return torch.diag(1 / scales.unit)[None, lesson.column, :, None]
    return torch.stack([objective, (lesson.tilt / scales.unit)[:, None].expand_as(objective)])
