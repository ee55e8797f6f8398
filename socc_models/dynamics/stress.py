"""One of a problem's `scenarios`: another law of motion, which a plan is tried under but not trained on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import REAL, Functions
from socc_models.errors import ProblemError


@dataclass(frozen=True)
class Stress:
    call: Functions
    name: str
    generator: torch.Generator

    def noise(self, draws: Draws, n: int, antithetic: bool, wildness: Tensor | None) -> Iterator[Tensor]:
        """Empty, since the user's transition draws its own."""
        return repeat(draws.uniform(n, 0))

    def step(self, date: Tensor, x: Tensor, u: Tensor, noise: Tensor) -> Tensor:
        try:
            answer = self.call.problem.scenarios[self.name](self.call.clock(date), x, u, self.generator)
            after = torch.as_tensor(answer, dtype=REAL, device=x.device)
        except Exception as error:
            raise ProblemError(
                f"the scenario {self.name!r} raised {type(error).__name__}: {error}"
            ) from error
        if after.shape != x.shape or not after.isfinite().all():
            raise ProblemError(
                f"the scenario {self.name!r} returned shape {tuple(after.shape)} at step {int(date[0])}; "
                f"expected the next states, {tuple(x.shape)}, all finite"
            )
        return after
