"""One update of the weights. It never reads a value back from the device, so it can be replayed."""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.system import System
from socc_models.networks.bellman import look_ahead
from socc_models.networks.critic import Critic
from socc_models.networks.network import Network
from socc_models.training.batches import Batch
from socc_models.training.improvement import policy_loss
from socc_models.training.losses import euler_loss, pde_loss
from socc_models.training.soap import Soap

POLICY_PACE = 0.5  # the policy learns more slowly than the critic that it follows


class Update:
    """Fits the critic to the network's policy and, to `improve` it, moves that policy too."""

    def __init__(self, system: System, draws: Draws, network: Network, critic: Critic, improve: bool) -> None:
        self.system, self.draws, self.network, self.critic = system, draws, network, critic
        self.improve = improve
        paces: dict[Tensor, float] = dict.fromkeys(critic.parameters(), 1.0)
        if improve:
            paces |= dict.fromkeys(network.actor.parameters(), POLICY_PACE)
        self.optimiser = Soap(paces)

    def __call__(self, batch: Batch, rate: Tensor, smoothing: Tensor | None, ties: Tensor | None) -> Tensor:
        """Returns the critic's loss."""
        if self.improve:
            regret, ahead = policy_loss(self.system, self.network, batch, self.draws, smoothing, ties)
            losses = [euler_loss(self.system, self.critic, batch, ahead), regret]
        else:
            losses = [self.fitting_loss(batch)]
        self.optimiser.step(torch.autograd.grad(losses, self.optimiser.weights), rate)
        self.critic.decay(rate)
        if self.improve:
            self.network.actor.decay(rate)
        return losses[0].detach()

    def fitting_loss(self, batch: Batch) -> Tensor:
        system, critic, u = self.system, self.critic, self.controls(batch)
        if critic.smooth:
            return pde_loss(system, critic, batch, u, self.draws)
        with torch.no_grad():
            ahead = look_ahead(
                system,
                critic,
                batch.date,
                batch.x,
                u,
                batch.alpha,
                self.draws,
                later=batch.next,
                own=batch.noise,
            )
        return euler_loss(system, critic, batch, ahead)

    @torch.no_grad()
    def controls(self, batch: Batch) -> Tensor:
        return self.network.settle(self.system, self.network.actor.read(self.system, batch.seen), batch.alpha)
