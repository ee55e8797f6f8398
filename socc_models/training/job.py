"""What a stage is given, and what it aims at."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.system import System
from socc_models.networks.network import Network
from socc_models.settings import Progress, TrainingSettings
from socc_models.training.cuda_graph import Capture

Shares = Callable[[Draws, int], Tensor]
"""Draws places on the frontier, (n,), from the floor (0) to the boundary (1)."""


def whole_frontier(draws: Draws, n: int) -> Tensor:
    """Uniform, with about one in twenty on each end."""
    return (1.1 * draws.uniform(n) - 0.06).clamp(0, 1)


def boundary_alone(draws: Draws, n: int) -> Tensor:
    return draws.uniform(n).fill_(1)


@dataclass
class Log:
    """Counts a stage's iterations through all of its phases."""

    expected: int = 0
    progress: Progress | None = None
    done: int = 0
    history: list[tuple[int, float]] = field(default_factory=list)

    def add(self, iterations: int, still_to_come: int, loss: float = math.nan) -> None:
        self.done += iterations
        self.expected = max(self.expected, self.done + still_to_come)
        if math.isfinite(loss):
            self.history.append((self.done, loss))
        if self.progress:
            self.progress(self.done, self.expected, loss)


@dataclass(frozen=True)
class Job:
    system: System
    draws: Draws
    settings: TrainingSettings
    log: Log = field(default_factory=Log)
    insists: bool = True
    """Whether a poor result is tried again, and at last refused."""
    capture: Capture | None = None
    earlier: Network | None = None
    """The same step of a similar problem, to begin from."""

    def but(self, **settings: Any) -> Job:
        return replace(self, settings=replace(self.settings, **settings))

    def share(self, share: float) -> Job:
        """With this share of the iterations."""
        return self.but(iterations=math.ceil(share * self.settings.iterations))


@dataclass(frozen=True)
class Target:
    """What sets one step's training apart from another's."""

    shares: Shares
    """Where on the frontier to train."""
    columns: slice | None = None
    """Fit only the reward or only the costs."""
    along_frontier: float = 0.3
    """The weight on errors along the frontier, where those in the objective J have weight 1."""
    edge: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None
    """The reward and costs at (date, x, mix) that the critic must meet on the boundary."""
    td_lambda: float = 0.95
    """The factor by which a residual counts less for each date that it lies ahead. Much lower is unstable."""
    smoothing: float = 0.0
    """Noise on the control at which the gradient is taken early on, in spreads, to feel past kinks."""
    exploration: float = 0.7
    """The most noise on the controls of training paths, in spreads."""
    batches_per_rollout: int = 32
    """More when paths are long."""
