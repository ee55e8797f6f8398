"""What a stage returns: a critic and, from steps 1 and 4, the policy that it values."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.system import COSTS, System
from socc_models.networks.coverage import Coverage
from socc_models.networks.critic import Critic
from socc_models.networks.policy import Policy
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import apply_rule, best_threshold

HANDOVER = 0.005  # within this distance of the boundary a control blends into the least-cost one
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
    """Step 1's, (K, k): for each limit NaN, or a constant that costs less and takes over at its alpha = 1."""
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
        constants = () if self.least_cost_constant is None else self.least_cost_constant
        for constant, weight in zip(constants, alpha.T, strict=False):
            u = hand_over(system, u, constant.nan_to_num(), weight * constant[0].isfinite())
        return u

    @torch.no_grad()
    def begin(self, system: System, x: Tensor, alpha: Tensor, date: Tensor | None = None) -> Tensor:
        """The user's states x as full ones, with the thresholds that suit alpha."""
        if self.threshold_rule is not None and date is None:
            return apply_rule(system, self.scales, self.threshold_rule, x, alpha)
        at, care = alpha.new_zeros(len(x)) if date is None else date, torch.zeros_like(alpha[0])
        care[system.owners] = LEAST_CARE / system.limits**2
        mix = self.scales.weights(alpha.maximum(care))
        return best_threshold(
            system, self.scales, x, lambda states: (self.critic(system, at, states, alpha) * mix).sum(-1)
        )


def hand_over(system: System, u: Tensor, least_cost: Tensor, weight: Tensor) -> Tensor:
    share = (1 - (1 - weight) / HANDOVER).clamp(0, 1)[:, None]
    return system.controls.project(u.lerp(least_cost, share)).where(share > 0, u)


def edge(
    system: System, boundary: Network, boundary_value: Network, date: Tensor, x: Tensor, mix: Tensor
) -> Tensor:
    """(B, w), (..., 1 + K): the end of the frontier at that mix, which steps 4 and 5 are pinned to."""
    reward, costs = (network.critic(system, date, x, mix) for network in (boundary_value, boundary))
    return torch.cat([reward[..., :1], costs[..., COSTS]], -1)
