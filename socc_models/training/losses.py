"""What a critic minimises: the Euler scheme's residual, or Pham's PDE loss."""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.system import System
from socc_models.networks.bellman import Ahead, pde_residual
from socc_models.networks.critic import Critic
from socc_models.training.batches import Batch


def euler_loss(system: System, critic: Critic, batch: Batch, ahead: Ahead) -> Tensor:
    """TD(lambda): regress the critic on itself plus the residuals further down its path, held fixed.

    Their plain sum is the critic's whole error; discounting it trades a little of that for less noise.
    """
    value = critic.read(batch.seen)
    with torch.no_grad():
        residuals = (ahead.total - value) * outlier_weight(system, batch, value, ahead)
        ahead_of_it = batch.traces @ residuals.view(len(value), len(batch.traces), -1)
        target = batch.edge.where(batch.pinned, value + ahead_of_it.flatten(1))
    return squared((batch.mixes * (value - target)).sum(1))


def outlier_weight(system: System, batch: Batch, value: Tensor, ahead: Ahead) -> Tensor:
    """Near 1, but small at the odd state deep inside a penalty, whose residual would swamp the batch."""
    added = (value - batch.seen.payoff).abs_()
    if ahead.running is not None:
        added.add_(ahead.running.abs(), alpha=system.steps / 4)
    size = (added * batch.mixes.abs()).sum((0, 1))
    # Not the median, which is zero when most paths are safe. The mixes carry a factor of 1 / sqrt(n).
    large: Tensor = 6 * size.kthvalue(int(0.85 * len(size)) + 1).values + 0.3 / len(size) ** 0.5
    return (size / large).square_().add_(1).reciprocal_()


def pde_loss(system: System, critic: Critic, batch: Batch, u: Tensor, draws: Draws) -> Tensor:
    """Pham's loss: the squared PDE residual, plus the squared miss of the boundary conditions."""
    date, x, alpha = batch.date, batch.x, batch.alpha
    # On the dates alone, a network could meet the equation at each and do as it liked in between.
    between = date + draws.uniform(len(date))
    residuals = torch.stack(
        [pde_residual(system, critic, between, x, u, alpha, mix.T) for mix in batch.mixes]
    )
    misses = (
        (critic.unpinned(system, torch.full_like(date, system.steps), x, alpha) - system.terminal(x)).T,
        (critic(system, date, x, alpha).T - batch.edge) * batch.pinned,
    )
    return squared(
        torch.cat([residuals * system.problem.horizon, *((batch.mixes * m).sum(1) for m in misses)])
    )


def squared(errors: Tensor) -> Tensor:
    return (errors * errors).sum()
