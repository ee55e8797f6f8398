"""Users' lists, arrays and tensors as checked numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from socc_models.errors import ProblemError

Table = Any  # nested lists, an array, a data frame or a tensor
MOST_NUMBERS = 2**27  # in one table: 1 GB in float64


def as_doubles(values: Table) -> Tensor:
    """A float64 copy on the CPU. Raises TypeError or ValueError."""
    given = values.detach().cpu().double() if isinstance(values, Tensor) else values
    return torch.from_numpy(np.asarray(given, dtype=np.float64).copy())


def as_floats(name: str, values: Iterable[float] | float) -> tuple[float, ...]:
    """A list, array or tensor of finite numbers, as a tuple."""
    try:
        numbers = torch.atleast_1d(as_doubles(values))
    except (TypeError, ValueError, RuntimeError):
        raise ProblemError(f"{name} must be a list of numbers, got {values!r}") from None
    if numbers.dim() != 1 or not len(numbers) or not all(map(math.isfinite, numbers.tolist())):
        raise ProblemError(f"{name} must be a flat list of finite numbers, got {numbers.tolist()}")
    return tuple(numbers.tolist())


def as_table(name: str, values: Table, axes: tuple[str, ...]) -> Tensor:
    """A finite float64 copy with these axes. The last may be left out where it has one entry."""
    shape = f"({', '.join(axes)})"
    try:
        table = as_doubles(values)
    except (TypeError, ValueError):
        raise ProblemError(f"{name} must be a table of numbers {shape}, with rows of equal length") from None
    table = table[..., None] if table.dim() == len(axes) - 1 else table
    if table.dim() != len(axes) or not table.numel():
        raise ProblemError(f"{name} must have shape {shape}, got {tuple(table.shape)}")
    if table.numel() > MOST_NUMBERS:
        raise ProblemError(f"{name} holds {table.numel():,} numbers; socc takes at most {MOST_NUMBERS:,}")
    if not table.isfinite().all():
        place = (~table.isfinite()).nonzero()[0].tolist()
        raise ProblemError(f"{name} holds {float(table[*place])} at {place}; fill it in, or leave it out")
    return table
