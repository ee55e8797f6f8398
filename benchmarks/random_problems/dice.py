"""The random choices that the families share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from benchmarks.random_problems.case import CVAR, KINDS, MISS, Risk, first


class Dice:
    def __init__(self, *key: int, steps: int = 0) -> None:
        self.rng = np.random.default_rng(key)
        self.steps = steps
        """The problem's own dates. Choices may depend on these, but never on a coarse copy's."""

    def uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def count(self, low: int, high: int) -> int:
        """A log-uniform whole number, both ends included."""
        return int(self.log_uniform(low, high + 1))

    def chance(self, probability: float) -> bool:
        return self.uniform(0, 1) < probability

    def pick[T](self, *options: T) -> T:
        return options[self.rng.integers(len(options))]

    def money(self) -> float:
        return 1.0 if self.chance(0.2) else float(f"{self.log_uniform(1e-3, 1e9):.2g}")

    def around(self, start: float, width: float) -> list[float]:
        """A range of starts that has `start` inside it, on either bound, or as its only point."""
        below, above = self.pick((1, 1), (1, 1), (0, 1), (1, 0), (0, 0))
        return [start - below * width, start + above * width]

    def risk(
        self,
        safe: float,
        spread: float,
        outcome: Callable[[Tensor], Tensor] = first,
        kinds: Sequence[str] = KINDS,
        reference: float | None = None,
    ) -> Risk:
        """A limit set near `safe`, the outcome of a cautious policy."""
        kind = self.pick(*kinds)
        mark = safe + spread * (self.uniform(0.2, 0.8) if kind == MISS else self.uniform(-0.5, 0.4))
        if kind == CVAR:
            mark = self.pick(safe if reference is None else reference, safe, 0.0)
        return Risk(kind, mark, spread, outcome, self.pick(0.9, 0.95, 0.95, 0.975))
