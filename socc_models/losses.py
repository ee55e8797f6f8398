"""What a critic minimises: the Euler scheme's residual, or the slides' PDE loss."""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.batches import Batch
from socc_models.bellman import Ahead, pde_residual
from socc_models.model import Model
from socc_models.networks import Critic
from socc_models.samples import Draws


def euler_loss(model: Model, critic: Critic, batch: Batch, ahead: Ahead) -> Tensor:
    """Regress the critic on itself plus the residuals further down its path, with those held fixed.

    Their plain sum is the critic's whole error; fading it trades a little of that for less noise.
    """
    value = critic.read(batch.seen)
    with torch.no_grad():
        residuals = (ahead.total - value) * outlier_weight(model, batch, value, ahead)
        faded = batch.fading @ residuals.view(2, len(batch.fading), -1)
        target = batch.edge.where(batch.pinned, value + faded.view(2, -1))
    return squared((batch.mixes * (value - target)).sum(1))


def outlier_weight(model: Model, batch: Batch, value: Tensor, ahead: Ahead) -> Tensor:
    """Near 1, but small at the odd state deep inside a penalty, whose residual would swamp the batch."""
    added = (value - batch.seen.payoff).abs_()
    if ahead.running is not None:
        added.add_(ahead.running.abs(), alpha=model.steps / 4)
    size = (added * batch.mixes.abs()).sum((0, 1))
    # Not the median, which is zero when most paths are safe. The mixes carry a factor of 1 / sqrt(n).
    large: Tensor = 6 * size.kthvalue(int(0.85 * len(size)) + 1).values + 0.3 / len(size) ** 0.5
    return (size / large).square_().add_(1).reciprocal_()


def pde_loss(model: Model, critic: Critic, batch: Batch, u: Tensor, draws: Draws) -> Tensor:
    """The slides' loss: the squared PDE residual, plus the squared miss of the boundary conditions."""
    date, x, alpha = batch.date, batch.x, batch.alpha
    # On the dates alone, a network could meet the equation at each and do as it liked in between.
    between = date + draws.uniform(len(date))
    residuals = torch.stack([pde_residual(model, critic, between, x, u, alpha, mix.T) for mix in batch.mixes])
    misses = (
        (critic.unpinned(model, torch.full_like(date, model.steps), x, alpha) - model.terminal(x)).T,
        (critic(model, date, x, alpha).T - batch.edge) * batch.pinned,
    )
    return squared(
        torch.cat([residuals * model.problem.horizon, *((batch.mixes * m).sum(1) for m in misses)])
    )


def squared(errors: Tensor) -> Tensor:
    return (errors * errors).sum()
