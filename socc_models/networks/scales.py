"""The sizes of a problem, which the networks divide out so that units never matter."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.functions import TERMINAL
from socc_models.dynamics.system import COST, REWARD


@dataclass(frozen=True)
class Scales:
    """A point of the frontier is named by alpha in [0, 1], whose objective is

    J = (1 - alpha) reward / reward span - alpha cost / cost span.
    """

    state_mean: Tensor
    state_spread: Tensor
    payoff_mean: Tensor
    payoff_spread: Tensor
    control_mean: Tensor
    control_spread: Tensor
    exploration_spread: Tensor
    """How far from `control_mean` exploring paths draw their random controls."""
    span: Tensor
    """How far reward and cost range along the frontier."""
    unit: Tensor
    """The usual size of what a critic adds to F and G."""
    threshold_range: Tensor
    """Where a CVaR limit's threshold is sought."""
    floor: float
    """The least alpha that is trained: 0, or one that spends more than `max_budget`."""
    discontinuous: tuple[str, ...]
    """The payoffs that jump, by name, and "dynamics" if the next state does."""
    levels: Tensor
    """(k, L): values that a control can jump to. L is 0 if nothing jumps, and a smooth control has NaN."""
    calendar: Tensor
    """(N + 1, c): the problem's own series in time, such as a price curve. c is 0 if none is jagged."""
    forecast: Tensor
    """(N + 1, 2, d): (a, b) such that a x + b is the final state under a riskless control, or empty."""
    margin_unit: Tensor
    """(thresholds,): the smallest distance from a threshold that the networks should resolve."""
    lopsided: bool
    """Whether one direction carries most of the noise."""

    @property
    def payoff_jumps(self) -> bool:
        """Whether a payoff jumps as the state moves, and not only as a control with levels does."""
        return bool(
            set(self.discontinuous).intersection(TERMINAL if self.levels.numel() else self.discontinuous)
        )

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

    def relative(self, alpha: Tensor) -> Tensor:
        """The same over a frontier's span or, where that is too short to matter, the usual size of J."""
        weights = self.weights(alpha)
        return weights / (weights.abs() @ self.unit.maximum(self.span))[..., None]

    def multiplier(self, alpha: float) -> float:
        """dV/dp in the user's units."""
        return alpha / max(1 - alpha, 1e-6) * float(self.span[REWARD] / self.span[COST])
