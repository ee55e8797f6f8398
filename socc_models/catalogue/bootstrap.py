"""Returns over one step, resampled from history."""

from __future__ import annotations

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from socc_models.problem.coefficients import Coefficients
from socc_models.problem.noise import Empirical, Sampled


class Bootstrap:
    """Compounds whole rows drawn at random, which keeps the assets' joint tails.

    A step spans `periods` rows, which is seldom a whole number: the rows' mean and variance are stretched to
    make it one. With `means`, the rows are also moved so that a step has those mean returns.
    """

    def __init__(self, history: list[list[float]], periods: float, means: NDArray[np.float64] | None) -> None:
        self.rows, self.draws = len(history), max(1, round(periods))
        past, stretch = np.array(history), periods / self.draws
        surprises = math.sqrt(stretch) * (past - past.mean(0))
        if means is None:
            self.growth = Coefficients(1 + stretch * past.mean(0) + surprises)
        else:  # no asset loses more than everything
            self.growth = Coefficients(((1 + means).clip(min=0) ** (1 / self.draws) + surprises).clip(min=0))

    def __call__(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """(n, assets) returns, for states x (n, d)."""
        rows = torch.randint(self.rows, (self.draws, len(x)), generator=generator, device=generator.device)
        return self._compounded(rows.to(x.device), x)

    def noise(self) -> Empirical | Sampled:
        """The same law, to train on."""
        if self.draws == 1:
            return Empirical(self.growth.to(torch.empty(0, dtype=torch.float64, device="cpu")) - 1)

        def draw(n: int, generator: torch.Generator) -> Tensor:
            # The solver spreads uniforms evenly over their range, which it cannot do for integers.
            shares = torch.rand(n, self.draws, generator=generator, dtype=torch.float64, device="cpu")
            return self._compounded((shares.T * self.rows).long(), shares)

        return Sampled(draw)

    def _compounded(self, rows: Tensor, like: Tensor) -> Tensor:
        table, total = self.growth.to(like), like.new_ones(())
        for row in rows:
            total = total * table[row]
        return total - 1
