"""A set of controls on a device. Projecting onto it keeps every control admissible by construction."""

from __future__ import annotations

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class ControlSet(ABC):
    """Controls are (..., k)."""

    size: int
    home: Tensor
    """(k,): the most neutral control."""
    radius: Tensor
    """(k,): half of each coordinate's range."""
    separable: bool
    """Whether one coordinate can move over its range while the others stay."""

    @abstractmethod
    def project(self, raw: Tensor) -> Tensor:
        """The nearest point of the set."""

    @abstractmethod
    def inward(self, u: Tensor, direction: Tensor) -> Tensor:
        """The part of a direction at u that does not leave the set."""

    @abstractmethod
    def corners(self) -> Tensor:
        """(c, k): the vertices or, where there are too many, those next to the extreme ones."""

    def units(self, spread: Tensor) -> Tensor:
        """Units near `spread`, (k,), in which the projection is still the nearest point."""
        return spread if self.separable else spread.amax().expand_as(spread).clone()


class BoxControls(ControlSet):
    separable = True
    ALL_CORNERS_UP_TO = 4  # dimensions

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.size, self.low, self.high = len(low), low, high
        self.radius = (high - low) / 2
        self.home = self.project(torch.zeros_like(low))

    def project(self, raw: Tensor) -> Tensor:
        return raw.clamp(self.low, self.high)

    def inward(self, u: Tensor, direction: Tensor) -> Tensor:
        leaving = ((u <= self.low) & (direction < 0)) | ((u >= self.high) & (direction > 0))
        return direction.masked_fill(leaving, 0)

    def corners(self) -> Tensor:
        axes = torch.arange(self.size, device=self.low.device)
        if self.size <= self.ALL_CORNERS_UP_TO:
            upper = (torch.arange(2**self.size, device=axes.device)[:, None] >> axes) % 2 == 1
        else:
            alone = axes[:, None] == axes
            upper = torch.cat([alone, alone[:1] & False, alone[:1] | True])
        return self.high.where(upper, self.low)


class SimplexControls(ControlSet):
    separable = False

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self.ranks = torch.arange(1, size + 1, dtype=torch.float32, device=device)
        self.home = torch.full_like(self.ranks, 1 / size)
        self.radius = torch.full_like(self.ranks, 0.5)

    def project(self, raw: Tensor) -> Tensor:
        raw = raw - raw.amax(-1, keepdim=True)  # so that the sum is 1 however large the input
        level = ((raw.sort(-1, descending=True).values.cumsum(-1) - 1) / self.ranks).amax(-1, keepdim=True)
        return (raw - level).clamp(min=0)

    def inward(self, u: Tensor, direction: Tensor) -> Tensor:
        def above_mean(among: Tensor) -> Tensor:
            return direction - (direction * among).sum(-1, keepdim=True) / among.sum(-1, keepdim=True)

        free = held = u > 0
        for _ in range(2):  # the second pass counts the weights that the direction brings in
            free = held | (above_mean(free) > 0)
        return above_mean(free) * free

    def corners(self) -> Tensor:
        return torch.ones_like(self.ranks).diag()
