"""Recovery from a run-away: a policy and a critic can feed each other's errors until paths explode."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable

import torch
from torch import Tensor

MOST_RETREATS = 6
SURGE = 300  # times the recent loss, which is of order 1 or less in the networks' units


class Rollback:
    """Keeps recent weights, and goes back to them with a lower learning rate when the loss surges."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights = list(weights)
        self.saved: deque[tuple[list[Tensor], float]] = deque(maxlen=3)
        self.retreats = 0

    @property
    def pace(self) -> float:
        return 0.6**self.retreats

    def save(self, loss: float) -> None:
        self.saved.append(([weight.detach().clone() for weight in self.weights], loss))

    @torch.no_grad()
    def retreat_from(self, loss: float) -> bool:
        """Restore the oldest weights kept if this loss is a surge, and say whether it was."""
        if not self.saved and math.isfinite(loss):
            self.save(loss)
        if not self.saved or self.retreats == MOST_RETREATS:
            return False
        earlier, earlier_loss = self.saved[0]
        if loss <= 1 + SURGE * earlier_loss:
            return False
        for weight, value in zip(self.weights, earlier, strict=True):
            weight.copy_(value)
        self.saved.clear()
        self.save(2 * earlier_loss)
        self.retreats += 1
        return True
