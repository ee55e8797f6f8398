"""What a stage returns: a critic and, from steps 1 and 4, the policy that it values."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.system import COST, REWARD, System
from socc_models.networks.coverage import Coverage
from socc_models.networks.critic import Critic
from socc_models.networks.policy import Policy
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import apply_rule, best_threshold

HANDOVER = 0.005  # within this distance of alpha = 1 a control blends into the least-cost one
LEAST_CARE = 0.25  # near alpha = 0 the objective would take any threshold, so it is chosen as at this alpha


@dataclass
class Network:
    critic: Critic
    policy: Policy | None = None
    threshold_rule: Tensor | None = None
    """Chooses the constraint's threshold, if the policy was trained without a critic to do so."""
    constants: Tensor | None = None
    """(c, k): the best constant controls that were found along the frontier."""
    least_cost_constant: Tensor | None = None
    """Step 1's, (k,): a constant control that costs less than its policy, and so takes over at alpha = 1."""
    last_gain: Estimate | None = None
    """What the last round of pathwise gradients added, where they did better than the critic's."""
    coverage: Coverage | None = None
    """Step 4's: where its paths go."""
    plan_paths: int = 0
    """Step 4's: the most paths that a plan simulates, so that its margin matches the policy's error."""
    history: list[tuple[int, float]] = field(default_factory=list)

    @property
    def scales(self) -> Scales:
        return self.critic.scales

    @property
    def actor(self) -> Policy:
        assert self.policy is not None
        return self.policy

    def copy(self, scales: Scales | None = None) -> Network:
        """The same, with weights of its own to train on, perhaps under other scales."""
        scales, rule = scales or self.scales, self.threshold_rule
        return replace(
            self,
            critic=Critic(self.critic.weights, scales),
            policy=Policy(self.actor.weights, scales),
            threshold_rule=None if rule is None else rule.detach().clone(),
        )

    def act(self, system: System, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """The control, (n, k)."""
        return self.settle(system, self.actor(system, date, x, alpha), alpha)

    def settle(self, system: System, u: Tensor, alpha: Tensor) -> Tensor:
        """The policy's control u, given that a constant may take over."""
        constant = self.least_cost_constant
        return u if constant is None else hand_over(system, u, constant, alpha)

    @torch.no_grad()
    def begin(self, system: System, x: Tensor, alpha: Tensor, date: Tensor | None = None) -> Tensor:
        """The user's states x as full ones, with the thresholds that suit alpha."""
        if self.threshold_rule is not None and date is None:
            return apply_rule(system, self.scales, self.threshold_rule, x, alpha)
        at = torch.zeros_like(alpha) if date is None else date
        mix = self.scales.weights(alpha.clamp(min=LEAST_CARE))
        return best_threshold(
            system, self.scales, x, lambda states: (self.critic(system, at, states, alpha) * mix).sum(-1)
        )


def hand_over(system: System, u: Tensor, least_cost: Tensor, alpha: Tensor) -> Tensor:
    share = (1 - (1 - alpha) / HANDOVER).clamp(min=0)[:, None]
    return system.controls.project(u.lerp(least_cost, share)).where(share > 0, u)


def on_boundary(system: System, network: Network, date: Tensor, x: Tensor) -> Tensor:
    """A critic's reward and cost to go at alpha = 1, (..., 2)."""
    value: Tensor = network.critic(system, date, x, torch.ones_like(date))
    return value


def edge(system: System, boundary: Network, boundary_value: Network, date: Tensor, x: Tensor) -> Tensor:
    """(B, w), (..., 2): the end of the frontier that steps 4 and 5 are pinned to."""
    reward, cost = (on_boundary(system, network, date, x) for network in (boundary_value, boundary))
    return torch.stack([reward[..., REWARD], cost[..., COST]], -1)
