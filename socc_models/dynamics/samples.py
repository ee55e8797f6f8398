"""Starts and Brownian increments, in separate sets for training, calibration and testing."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from socc_models.dynamics.functions import REAL, draw_starts
from socc_models.problem.statement import Problem

MOST_NUMBERS = 2**22  # increments in one set: 16 MB
MOST_PATHS, FEWEST_PATHS = 2**14, 16
MOST_REPAIRINGS = 1  # uses of each signed increment, on average, in one estimate


@dataclass(frozen=True)
class PathSet:
    starts: NDArray[np.float64]
    """(n, d)"""
    increments: NDArray[np.float32]
    """(n, N, m), of variance dt"""


@dataclass(frozen=True)
class Samples:
    training: PathSet
    calibration: PathSet
    test: PathSet


def derive_seed(seed: int, purpose: str) -> int:
    """Unrelated streams from one seed."""
    return int(np.random.SeedSequence([seed, *purpose.encode()]).generate_state(1)[0])


def draw_samples(problem: Problem, noises: int, seed: int) -> Samples:
    return Samples(
        *(draw_set(problem, noises, derive_seed(seed, use)) for use in ("training", "calibration", "test"))
    )


def draw_set(problem: Problem, noises: int, seed: int) -> PathSet:
    paths = min(max(MOST_NUMBERS // (problem.steps * noises), FEWEST_PATHS), MOST_PATHS)
    normals = np.random.default_rng(seed).standard_normal((paths * problem.steps, noises))
    # Every path re-uses these rows, so their sampling error in covariance would not average out.
    whitening = np.linalg.inv(np.linalg.cholesky(normals.T @ normals / len(normals) / problem.dt))
    increments = (normals @ whitening.T).astype(np.float32).reshape(paths, problem.steps, noises)
    return PathSet(draw_starts(problem, paths, seed).numpy(), increments)


def with_enough_starts(problem: Problem, paths: PathSet, seed: int) -> PathSet:
    """A set of long paths holds few, and their starts alone would not cover `initial`."""
    if len(paths.starts) == MOST_PATHS:
        return paths
    more = draw_starts(problem, MOST_PATHS - len(paths.starts), derive_seed(seed, "starts"))
    return PathSet(np.concatenate([paths.starts, more.numpy()]), paths.increments)


class Draws:
    """A seeded stream of paths from one set: its increments, re-paired at random, of either sign."""

    def __init__(self, paths: PathSet, device: torch.device) -> None:
        self.generator = torch.Generator(device)
        self.device = device
        self._starts = torch.tensor(paths.starts, dtype=REAL, device=device)
        increments = torch.tensor(paths.increments, dtype=REAL, device=device).flatten(0, 1)
        self._increments = torch.cat([increments, -increments])
        self._fresh_spread: Tensor | None = None

    def seeded(self, seed: int, purpose: str) -> Draws:
        self.generator.manual_seed(derive_seed(seed, purpose))
        return self

    def fork(self, seed: int, purpose: str) -> Draws:
        """Another stream of the same set, which leaves this one where it is."""
        other = copy(self)
        other.generator = torch.Generator(self.device)
        return other.seeded(seed, purpose)

    def enough_for(self, increments: int) -> Draws:
        """New normals, if so many re-pairings would know the stored set better than it knows the law."""
        if increments <= MOST_REPAIRINGS * len(self._increments):
            return self
        other = copy(self)
        other._fresh_spread = self._increments.square().mean(0).sqrt()
        return other

    def starts(self, n: int) -> Tensor:
        return self._starts[self.integers(len(self._starts), n)]

    def increments(self, n: int) -> Tensor:
        if self._fresh_spread is not None:
            return self._fresh_spread * self.normal(n, len(self._fresh_spread))
        return self._increments.index_select(0, self.integers(len(self._increments), n))

    def integers(self, below: int, n: int) -> Tensor:
        return torch.randint(below, (n,), generator=self.generator, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=REAL, device=self.device)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, dtype=REAL, device=self.device)
