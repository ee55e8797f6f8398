"""The sets that starts and controls lie in."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.problem.control_sets import BoxControls, ControlSet, SimplexControls


def as_floats(name: str, values: Iterable[float] | float) -> tuple[float, ...]:
    """A list, array or tensor of finite numbers, as a tuple."""
    try:
        numbers = torch.atleast_1d(torch.as_tensor(values, dtype=torch.float64, device="cpu"))
    except (TypeError, ValueError, RuntimeError):
        raise ProblemError(f"{name} must be a list of numbers, got {values!r}") from None
    if numbers.dim() != 1 or not len(numbers) or not all(map(math.isfinite, numbers.tolist())):
        raise ProblemError(f"{name} must be a flat list of finite numbers, got {numbers.tolist()}")
    return tuple(numbers.tolist())


@dataclass(frozen=True, init=False)
class Box:
    """All points with low <= x <= high in each coordinate. A side may have zero width."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def __init__(self, low: Iterable[float] | float, high: Iterable[float] | float) -> None:
        object.__setattr__(self, "low", as_floats("a Box's low", low))
        object.__setattr__(self, "high", as_floats("a Box's high", high))
        if len(self.low) != len(self.high):
            raise ProblemError(f"a Box has {len(self.low)} lows but {len(self.high)} highs")
        for side, (bottom, top) in enumerate(zip(self.low, self.high, strict=True)):
            if bottom > top:
                raise ProblemError(f"side {side} of a Box has low {bottom:g} above high {top:g}")

    @property
    def size(self) -> int:
        return len(self.low)

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        """n uniform points, in float64 on the generator's device."""
        low, high = torch.tensor([self.low, self.high], dtype=torch.float64, device=generator.device)
        shares = torch.rand(n, self.size, generator=generator, dtype=low.dtype, device=low.device)
        return torch.addcmul(low, shares, high - low)

    def on(self, device: torch.device) -> ControlSet:
        return BoxControls(*torch.tensor([self.low, self.high], dtype=torch.float32, device=device))


@dataclass(frozen=True)
class Simplex:
    """`size` weights >= 0 that sum to 1."""

    size: int

    def __post_init__(self) -> None:
        if not isinstance(self.size, int) or self.size < 1:
            raise ProblemError(f"a Simplex needs a whole number of weights >= 1, got {self.size!r}")

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        """n uniform points, in float64 on the generator's device."""
        gaps = torch.empty(n, self.size, dtype=torch.float64, device=generator.device)
        gaps.exponential_(generator=generator)
        return gaps / gaps.sum(1, keepdim=True)

    def on(self, device: torch.device) -> ControlSet:
        return SimplexControls(self.size, device)
