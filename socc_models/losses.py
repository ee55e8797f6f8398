"""What a critic minimises: the Euler scheme's residual, or the slides' PDE loss."""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.batches import Batch, balance
from socc_models.bellman import pde_residual
from socc_models.lesson import Lesson
from socc_models.model import Model
from socc_models.networks import Critic


def euler_loss(
    model: Model, lesson: Lesson, critic: Critic, batch: Batch, u: Tensor, ahead: Tensor
) -> Tensor:
    """Regress the critic on itself plus the residuals further down its path, with those held fixed.

    Their plain sum is the critic's whole error; fading it trades a little of that for less noise.
    """
    value, mix = critic(model, batch.date, batch.x, batch.alpha), mixes(lesson, critic, batch.alpha)
    with torch.no_grad():
        order = torch.arange(len(batch.block), dtype=value.dtype, device=value.device)
        fading = (lesson.fade ** (order - order[:, None]).abs()).triu() * batch.block
        residuals = (ahead - value) * outlier_weight(model, batch, u, value, mix)[:, None]
        target = value + (fading @ residuals.view(len(order), -1)).view(-1, 2)
        if lesson.edge:
            pinned = (batch.alpha == 1).nonzero()[:, 0]
            if len(pinned):
                target[pinned] = lesson.edge(batch.date[pinned], batch.x[pinned])
    errors: Tensor = ((value - target) * mix).sum(-1)
    return (errors.square().sum(0) * batch.weight).mean()


def outlier_weight(model: Model, batch: Batch, u: Tensor, value: Tensor, mix: Tensor) -> Tensor:
    """Near 1, but small at the odd state deep inside a penalty, whose residual would swamp the batch."""
    running = model.running(batch.date, batch.x, u).abs() * model.steps / 4
    size = (((value - model.terminal(batch.x).nan_to_num()).abs() + running) * mix.abs()).sum((0, 2))
    return 1 / (1 + (size / (15 * size.median() + 0.3)).square())


def pde_loss(model: Model, lesson: Lesson, critic: Critic, batch: Batch, u: Tensor) -> Tensor:
    """The slides' loss: the squared PDE residual, plus the squared miss of the boundary conditions."""
    mix = mixes(lesson, critic, batch.alpha)
    residuals = [pde_residual(model, critic, batch.date, batch.x, u, batch.alpha, row) for row in mix]
    horizon = torch.full_like(batch.date, model.steps)
    misses = [critic.unpinned(model, horizon, batch.x, batch.alpha) - model.terminal(batch.x)]
    if lesson.edge:
        with torch.no_grad():
            edge = lesson.edge(batch.date, batch.x)
        misses.append((critic(model, batch.date, batch.x, batch.alpha) - edge) * (batch.alpha == 1)[:, None])
    errors = torch.cat([torch.stack(residuals) * model.problem.horizon, *((m * mix).sum(-1) for m in misses)])
    return (errors.square().sum(0) * batch.weight).mean()


def mixes(lesson: Lesson, critic: Critic, alpha: Tensor) -> Tensor:
    """(1 or 2, n, 2): the combinations of reward and cost that are fitted. J counts most."""
    unit = critic.scales.unit
    if lesson.column is not None:
        return torch.diag(1 / unit)[lesson.column].expand(1, len(alpha), 2)
    objective = critic.scales.weights(alpha) * balance(critic.scales, alpha)[:, None]
    return torch.stack([objective, (lesson.tilt / unit).expand(len(alpha), 2)])
