"""A Monte Carlo estimate."""

from __future__ import annotations

import math
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Estimate:
    mean: float
    stderr: float

    @staticmethod
    def of(values: Tensor) -> Estimate:
        """The mean of independent values."""
        return Estimate(float(values.double().mean()), float(values.double().std()) / math.sqrt(len(values)))

    def bound(self, errors: float) -> float:
        """The mean plus so many standard errors."""
        return self.mean + errors * self.stderr

    def __str__(self) -> str:
        return f"{self.mean:.6g} ± {self.stderr:.2g}"
