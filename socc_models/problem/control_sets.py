"""A set of controls on a device. Projecting onto it keeps every control admissible by construction."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad


class ControlSet(ABC):
    """Controls are (..., k)."""

    size: int
    home: Tensor
    """(k,): the most neutral control."""
    radius: Tensor
    """(k,): half of each coordinate's range."""
    separable: tuple[bool, ...]
    """For each coordinate, whether it can move over its range while the others stay."""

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
        return spread

    @property
    def levels(self) -> Tensor:
        """(k, L): the options of the coordinates that belong to a Choice, and NaN for the rest."""
        return self.home.new_zeros(self.size, 0)

    @cached_property
    def leaders(self) -> Tensor:
        """(k,): the coordinate whose option each one follows. Only within a Choice is that another."""
        return torch.arange(self.size, device=self.home.device)


class CoupledControls(ControlSet):
    """A set whose coordinates trade against one another, and so share one unit."""

    def units(self, spread: Tensor) -> Tensor:
        return spread.amax().expand_as(spread).clone()


class BoxControls(ControlSet):
    ALL_CORNERS_UP_TO = 4  # dimensions

    def __init__(self, low: Tensor, high: Tensor) -> None:
        self.size, self.low, self.high = len(low), low, high
        self.radius, self.separable = (high - low) / 2, (True,) * len(low)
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


class SimplexControls(CoupledControls):
    def __init__(self, size: int, device: torch.device) -> None:
        self.size, self.separable = size, (False,) * size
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


class ChoiceControls(ControlSet):
    def __init__(self, options: Tensor) -> None:
        self.options, self.hull = options, BoxControls(*options.aminmax(dim=0))
        self.size, self.radius, self.separable = self.hull.size, self.hull.radius, (False,) * self.hull.size
        self.middle, self.unit = self.hull.low + self.radius, self.radius.where(self.radius > 0, 1)
        self.home = self.project(self.hull.home)

    def project(self, raw: Tensor) -> Tensor:
        """The nearest option, with each coordinate measured by its range."""
        options, point = (
            (u - self.middle) / self.unit for u in (self.options, self.hull.project(raw.detach()))
        )
        distance = options.square().sum(1) - 2 * point @ options.T.to(point)
        return self.options[distance.nan_to_num().argmin(-1)].to(raw)

    def inward(self, u: Tensor, direction: Tensor) -> Tensor:
        return self.hull.inward(u, direction)

    def corners(self) -> Tensor:
        return self.options

    @property
    def levels(self) -> Tensor:
        return self.options.T

    @cached_property
    def leaders(self) -> Tensor:
        return torch.zeros_like(self.home, dtype=torch.long)


class ProductControls(ControlSet):
    ALL_CORNERS_UP_TO = 64

    def __init__(self, parts: Sequence[ControlSet]) -> None:
        self.parts, self.sizes = parts, [part.size for part in parts]
        self.size, self.separable = sum(self.sizes), sum((part.separable for part in parts), ())
        self.home = torch.cat([part.home for part in parts])
        self.radius = torch.cat([part.radius for part in parts])

    def _each(self, method: Callable[[ControlSet], Callable[..., Tensor]], *tensors: Tensor) -> Tensor:
        pieces = zip(self.parts, *(tensor.split(self.sizes, -1) for tensor in tensors), strict=True)
        return torch.cat([method(part)(*own) for part, *own in pieces], -1)

    def project(self, raw: Tensor) -> Tensor:
        return self._each(lambda part: part.project, raw)

    def inward(self, u: Tensor, direction: Tensor) -> Tensor:
        return self._each(lambda part: part.inward, u, direction)

    def units(self, spread: Tensor) -> Tensor:
        return self._each(lambda part: part.units, spread)

    def corners(self) -> Tensor:
        """Every combination or, where there are too many, each part's corners with the others at home."""
        own = [part.corners() for part in self.parts]
        counts = [torch.arange(len(corners), device=self.home.device) for corners in own]
        if math.prod(map(len, own)) <= self.ALL_CORNERS_UP_TO:
            picks = torch.cartesian_prod(*counts).T
            return torch.cat([corners[pick] for corners, pick in zip(own, picks, strict=True)], 1)
        placed = torch.block_diag(*map(torch.ones_like, own)) == 1
        alone: Tensor = torch.block_diag(*own).where(placed, self.home)
        ends = [torch.cat([corners[end] for corners in own]) for end in (0, -1)]
        return torch.cat([alone, torch.stack(ends)])

    @property
    def levels(self) -> Tensor:
        own = [part.levels for part in self.parts]
        most = max(levels.shape[1] for levels in own)
        return torch.cat([pad(levels, (0, most - levels.shape[1]), value=math.nan) for levels in own])

    @cached_property
    def leaders(self) -> Tensor:
        return torch.cat([part.leaders + sum(self.sizes[:i]) for i, part in enumerate(self.parts)])
