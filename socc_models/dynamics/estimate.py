"""A Monte Carlo estimate."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float64]


def as_array(values: Tensor) -> Array:
    return values.detach().double().cpu().numpy()


@dataclass(frozen=True)
class Estimate:
    mean: float
    stderr: float

    @staticmethod
    def of(values: Tensor, blocks: int = 1) -> Estimate:
        """The mean of values that are independent, but for an error that value i shares with i + blocks."""
        values = values.double()
        stderr = float(values.std()) / math.sqrt(len(values))
        if 1 < blocks < len(values):
            means = values[: len(values) - len(values) % blocks].view(-1, blocks).mean(0)
            stderr = max(stderr, float(means.std()) / math.sqrt(blocks))
        return Estimate(float(values.mean()), stderr)

    def bound(self, errors: float) -> float:
        """The mean plus so many standard errors."""
        return self.mean + errors * self.stderr

    def __str__(self) -> str:
        return f"{self.mean:.6g} ± {self.stderr:.2g}"


@dataclass(frozen=True)
class Estimates:
    """One for each limit, as arrays (K,)."""

    mean: Array
    stderr: Array

    @staticmethod
    def of(values: Tensor, blocks: int = 1) -> Estimates:
        """Of each column of (n, K)."""
        each = [Estimate.of(column, blocks) for column in values.unbind(1)]
        return Estimates(np.array([found.mean for found in each]), np.array([found.stderr for found in each]))

    def bound(self, errors: float) -> Array:
        return self.mean + errors * self.stderr

    def __iter__(self) -> Iterator[Estimate]:
        return map(Estimate, self.mean.tolist(), self.stderr.tolist())
