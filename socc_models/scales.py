"""The sizes of a problem, which the networks divide out so that units never matter."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.model import COST, REWARD


@dataclass(frozen=True)
class Scales:
    state_mean: Tensor
    state_spread: Tensor
    payoff_mean: Tensor
    payoff_spread: Tensor
    control_mean: Tensor
    control_spread: Tensor
    span: Tensor
    """How far reward and cost range along the frontier."""
    unit: Tensor
    """The usual size of what a critic adds to F and G."""
    threshold_range: Tensor
    """Where a CVaR limit's threshold is sought."""
    floor: float
    """The least alpha that is trained: 0, or one that spends more than `max_budget`."""
    jumps: tuple[str, ...]
    """The user's functions that are discontinuous."""
    lopsided: bool
    """Whether one direction carries most of the noise."""

    @property
    def noise_ruler(self) -> Tensor | None:
        return self.state_spread if self.lopsided else None

    def alpha(self, share: Tensor) -> Tensor:
        """The alpha that lies a share of the way from the floor to the boundary."""
        return 1 - (1 - self.floor) * (1 - share)

    def weights(self, alpha: Tensor) -> Tensor:
        """(..., 2) weights that turn (reward, cost) into the objective J for alpha."""
        return torch.stack([1 - alpha, -alpha], -1) / self.span

    def balanced(self, alpha: Tensor) -> Tensor:
        """The same over the usual size of J, so that no part of the frontier drowns out another."""
        weights = self.weights(alpha)
        return weights / (weights.abs() @ self.unit)[..., None]

    def multiplier(self, alpha: float) -> float:
        """dV/dp in the user's units."""
        return alpha / max(1 - alpha, 1e-6) * float(self.span[REWARD] / self.span[COST])
