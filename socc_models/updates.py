"""One update of the weights. It never reads a value back from the device, so it can be replayed."""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.batches import Batch
from socc_models.bellman import look_ahead
from socc_models.improvement import policy_loss
from socc_models.losses import euler_loss, pde_loss
from socc_models.model import Model
from socc_models.networks import Critic, Network
from socc_models.samples import Draws
from socc_models.soap import Soap

POLICY_PACE = 0.5  # the policy learns more slowly than the critic that it follows


class Update:
    """Fits the critic to the network's policy and, to `improve` it, moves that policy too."""

    def __init__(self, model: Model, draws: Draws, network: Network, critic: Critic, improve: bool) -> None:
        self.model, self.draws, self.network, self.critic = model, draws, network, critic
        self.improve = improve
        paces: dict[Tensor, float] = dict.fromkeys(critic.parameters(), 1.0)
        if improve:
            paces |= dict.fromkeys(network.actor.parameters(), POLICY_PACE)
        self.optimiser = Soap(paces)

    def __call__(self, batch: Batch, rate: Tensor, dither: Tensor | None, ties: Tensor | None) -> Tensor:
        """Returns the critic's loss."""
        if self.improve:
            regret, ahead = policy_loss(self.model, self.network, batch, self.draws, dither, ties)
            losses = [euler_loss(self.model, self.critic, batch, ahead), regret]
        else:
            losses = [self.fitting_loss(batch)]
        self.optimiser.step(torch.autograd.grad(losses, self.optimiser.weights), rate)
        self.critic.forget(rate)
        if self.improve:
            self.network.actor.forget(rate)
        return losses[0].detach()

    def fitting_loss(self, batch: Batch) -> Tensor:
        model, critic, u = self.model, self.critic, self.controls(batch)
        if critic.smooth:
            return pde_loss(model, critic, batch, u, self.draws)
        with torch.no_grad():
            ahead = look_ahead(
                model, critic, batch.date, batch.x, u, batch.alpha, self.draws, later=batch.next
            )
        return euler_loss(model, critic, batch, ahead)

    @torch.no_grad()
    def controls(self, batch: Batch) -> Tensor:
        return self.network.actor.read(self.model, batch.seen)
