"""The choice of a CVaR limit's threshold, which the state carries as its last coordinate."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from socc_models.samples import Draws
from socc_models.scales import Scales

GRID = 25


def best_threshold(scales: Scales, x: Tensor, merit: Callable[[Tensor], Tensor]) -> Tensor:
    """x with the threshold appended that has the highest merit, on a grid and then on a finer one.

    `merit` maps states (GRID, n, d + 1) to (GRID, n).
    """
    low, high = scales.threshold_range
    offsets = torch.linspace(-1, 1, GRID, dtype=x.dtype, device=x.device)[:, None]
    best, reach = ((low + high) / 2).expand(1, len(x)), (high - low) / 2
    for _ in range(2):
        tried = best + reach * offsets
        states = torch.cat([x.expand(GRID, -1, -1), tried[..., None]], -1)
        best, reach = tried.gather(0, merit(states).argmax(0, keepdim=True)), reach * 2 / (GRID - 1)
    return torch.cat([x, best.T], 1)


def scatter_thresholds(scales: Scales, x: Tensor, draws: Draws) -> Tensor:
    """For training: mostly near the given thresholds, but anywhere often enough to find better ones."""
    low, high = scales.threshold_range
    pull = (1.15 * draws.uniform(len(x), 1)).clamp(max=1).square()
    return torch.cat([x[:, :-1], x[:, -1:].lerp(low.lerp(high, draws.uniform(len(x), 1)), pull)], 1)
