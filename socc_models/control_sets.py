"""Projection onto the control set, which keeps every control admissible by construction."""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.sets import Box, Simplex


class BoxControls:
    def __init__(self, box: Box, device: torch.device) -> None:
        self.size = box.size
        self.low, self.high = torch.tensor([box.low, box.high], dtype=torch.float32, device=device)
        self.radius = (self.high - self.low) / 2
        self.home = self.project(torch.zeros_like(self.low))

    def project(self, raw: Tensor) -> Tensor:
        return raw.clamp(self.low, self.high)

    def inward(self, u: Tensor, push: Tensor) -> Tensor:
        """The part of a push at u that does not leave the set."""
        return push.masked_fill(((u <= self.low) & (push < 0)) | ((u >= self.high) & (push > 0)), 0)


class SimplexControls:
    def __init__(self, simplex: Simplex, device: torch.device) -> None:
        self.size = simplex.size
        self.ranks = torch.arange(1, self.size + 1, dtype=torch.float32, device=device)
        self.home = torch.full_like(self.ranks, 1 / self.size)
        self.radius = torch.full_like(self.ranks, 0.5)

    def project(self, raw: Tensor) -> Tensor:
        raw = raw - raw.amax(-1, keepdim=True)  # so that the sum is 1 however large the input
        level = ((raw.sort(-1, descending=True).values.cumsum(-1) - 1) / self.ranks).amax(-1, keepdim=True)
        return (raw - level).clamp(min=0)

    def inward(self, u: Tensor, push: Tensor) -> Tensor:
        """The part of a push at u that keeps the sum, and lowers no weight that is zero."""

        def above_mean(among: Tensor) -> Tensor:
            return push - (push * among).sum(-1, keepdim=True) / among.sum(-1, keepdim=True)

        free = held = u > 0
        for _ in range(2):  # the second pass counts the weights that the push brings in
            free = held | (above_mean(free) > 0)
        return above_mean(free) * free


def control_set(controls: Box | Simplex, device: torch.device) -> BoxControls | SimplexControls:
    return BoxControls(controls, device) if isinstance(controls, Box) else SimplexControls(controls, device)
