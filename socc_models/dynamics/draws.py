"""A seeded stream of starts, noise and other random numbers, from one set of samples."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy

import torch
from torch import Tensor

from socc_models.dynamics.functions import REAL
from socc_models.dynamics.samples import PathSet, derive_seed

MOST_REPAIRINGS = 1  # uses of each stored row of noise, on average, in one estimate


class Shocks(ABC):
    """The noise of one set of samples, on a device."""

    stored: float = math.inf
    """The rows that stand in for the law, if there is more to the law than they show."""
    paths: float = math.inf
    """How many different paths there are."""
    blocks = 1
    """Path i takes its noise from block i % blocks of a table, whose error its block's paths share."""

    @abstractmethod
    def rows(self, draws: Draws, n: int) -> Tensor:
        """(n, m), of any date."""

    @abstractmethod
    def along(self, draws: Draws, n: int, antithetic: bool, wildness: Tensor | None) -> Iterator[Tensor]:
        """The noise of n paths, (n, m), step by step.

        If `antithetic`, a symmetric law pairs paths 2i and 2i + 1. A `wildness` above 1, for all paths or
        for each (n, 1), makes extremes more common than the law has them.
        """

    def opposite(self, rows: Tensor) -> Tensor:
        """Other rows, as unlike these as the law allows."""
        return rows.roll(1, 0)

    @abstractmethod
    def calm(self, date: int) -> Tensor:
        """(m,): a middling row for that date."""

    def part(self, held_out: bool) -> Shocks:
        """Where paths are few enough to be learnt by heart, those to train on or those to judge by."""
        return self


class Draws:
    def __init__(self, paths: PathSet, shocks: Shocks, device: torch.device) -> None:
        self.generator, self.device = torch.Generator(device), device
        self.shocks = self._all_shocks = shocks
        self._starts = torch.tensor(paths.starts, dtype=REAL, device=device)
        self.fresh = False
        """Whether to draw from the law itself, and not from the stored rows."""
        self.cursor = 0
        """Counts the paths that were taken, from a place that the seed sets."""

    def seeded(self, seed: int, purpose: str) -> Draws:
        self.cursor = derive_seed(seed, purpose)
        self.generator.manual_seed(self.cursor)
        return self

    def fork(self, seed: int, purpose: str) -> Draws:
        """Another stream of the same set, which leaves this one where it is."""
        other = copy(self)
        other.generator = torch.Generator(self.device)
        return other.seeded(seed, purpose)

    def enough_for(self, rows: int) -> Draws:
        """New noise, if so many re-pairings would know the stored set better than it knows the law."""
        if rows <= MOST_REPAIRINGS * self.shocks.stored:
            return self
        other = copy(self)
        other.fresh = True
        return other

    def part(self, held_out: bool) -> Draws:
        other = copy(self)
        other.shocks = self._all_shocks.part(held_out)
        return other

    def starts(self, n: int) -> Tensor:
        return self._starts[self.integers(len(self._starts), n)]

    def increments(self, n: int) -> Tensor:
        return self.shocks.rows(self, n)

    def integers(self, below: int, n: int) -> Tensor:
        return torch.randint(below, (n,), generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=REAL, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=REAL, device=self.device)
