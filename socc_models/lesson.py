"""What sets one step's training apart from another's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from socc_models.samples import Draws

Shares = Callable[[Draws, int], Tensor]  # where alpha lies between the floor (0) and the boundary (1)


def whole_frontier(draws: Draws, n: int) -> Tensor:
    """Uniform, with some mass on both ends."""
    return (1.1 * draws.uniform(n) - 0.06).clamp(0, 1)


@dataclass(frozen=True)
class Lesson:
    shares: Shares
    """Where on the frontier to train."""
    column: int | None = None
    """Fit only the reward or only the cost."""
    tilt: float = 0.3
    """The weight on errors along the frontier, where those in the objective J have weight 1."""
    edge: Callable[[Tensor, Tensor], Tensor] | None = None
    """The (reward, cost) at (date, x) that the critic must meet at alpha = 1."""
    fade: float = 0.95
    """The factor by which a residual counts less for each date that it lies ahead. Much lower is unstable."""
    dither: float = 0.0
    """Noise on the control early on, in spreads, so that it feels past flat stretches and kinks."""
    shake: float = 0.7
    """The most noise on the controls of training paths, in spreads."""
    per_rollout: int = 32
    """Batches cut from one simulation; more when paths are long."""
