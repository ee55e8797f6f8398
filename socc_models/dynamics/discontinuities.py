"""Finding where a function jumps, and giving it a slope there that a gradient can follow."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

Function = Callable[[Tensor], Tensor]  # (n, d) -> (n,)
HALVINGS = 20  # after which a continuous function's step is a millionth of what it was


def bracket_jumps(function: Function, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Points just either side of the jumps that bisection finds between pairs of points; each (found, d)."""
    at_left, at_right = function(left), function(right)
    finite = at_left[at_left.isfinite()]  # some points may lie outside the function's domain
    spread = finite.std() if len(finite) > 1 else 0.0
    visible = 1e-2 * (at_left - at_right).abs() + 1e-3 * spread + 1e-5 * at_left.abs()
    for _ in range(HALVINGS):
        middle = (left + right) / 2
        at_middle = function(middle)
        first = (at_middle - at_left).abs() > (at_right - at_middle).abs()
        left, at_left = left.where(first[:, None], middle), at_left.where(first, at_middle)
        right, at_right = middle.where(first[:, None], right), at_middle.where(first, at_right)
    found = (at_left - at_right).abs() > visible
    return left[found], right[found]


def is_discontinuous(function: Function, points: Tensor) -> bool:
    """Whether the function jumps between some neighbours in a list of points."""
    return len(bracket_jumps(function, points, points.roll(1, 0))[0]) > 0


def with_smoothed_slope(function: Function, at: Tensor, width: Tensor) -> Tensor:
    """The function's own value, with central differences over +-width as its gradient."""
    if not at.requires_grad:
        return function(at)
    point = at.detach()
    shifts = (width * axis for axis in torch.eye(at.shape[1], dtype=at.dtype, device=at.device))
    slopes = [function(point + shift) - function(point - shift) for shift in shifts]
    return function(point) + ((at - point) * torch.stack(slopes, 1) / (2 * width.clamp(min=1e-30))).sum(1)
