"""Users' times, states and budgets as checked tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.model import REAL, Model

Numbers = Any  # a float, a list, an array or a tensor
ROWS_AT_ONCE = 1024

# Until it has freed a block this large, glibc gives each chunk's memory back to the system, and the page
# faults can double a query's time (see M_MMAP_THRESHOLD in mallopt(3)).
np.empty(2**24, np.uint8)


def as_tensor(model: Model, name: str, given: Numbers) -> Tensor:
    try:
        return torch.as_tensor(given, dtype=torch.float64, device=model.device).detach()
    except (TypeError, ValueError, RuntimeError):
        raise ProblemError(f"{name} must be numbers, got {given!r:.80}") from None


def as_date(model: Model, t: float) -> int:
    horizon, time = model.problem.horizon, as_tensor(model, "t", t)
    if time.numel() != 1 or not 0 <= float(time) <= horizon * (1 + 1e-6):
        raise ProblemError(f"t must be one time in the range solved, 0 to {horizon:g}; got {t}")
    return model.date_at(float(time))


def as_states(model: Model, x: Numbers) -> Tensor:
    """(n, d); one state may come flat."""
    states: Tensor = torch.atleast_2d(as_tensor(model, "x", x))
    if states.dim() != 2 or states.shape[1] != model.visible:
        raise ProblemError(f"x must have shape (n, {model.visible}), got {tuple(states.shape)}")
    if not states.isfinite().all():
        raise ProblemError(f"x holds NaN or infinity; the starts solved are {describe_starts(model)}")
    return states.clamp(-1e30, 1e30).to(REAL)


def as_budgets(model: Model, p: Numbers, n: int) -> Tensor:
    budgets = as_tensor(model, "the budget", p).reshape(-1)
    if len(budgets) not in (1, n):
        raise ProblemError(f"expected one budget, or one for each of {n} states; got {len(budgets)}")
    if budgets.isnan().any():
        largest = model.problem.max_budget
        reach = "upwards" if largest is None else f"to {largest:g}"
        raise ProblemError(f"the budget is NaN; the range solved is from the boundary {reach}")
    return budgets.expand(n)


def describe_starts(model: Model) -> str:
    low, high = model.start_range
    sides = [f"[{bottom:.6g}, {top:.6g}]" for bottom, top in zip(low.tolist(), high.tolist(), strict=True)]
    return " x ".join(sides[:8] + ["..."] * (len(sides) > 8))


def as_start(model: Model, start: Numbers) -> Tensor:
    """(1, d), inside `initial`."""
    x = as_states(model, as_tensor(model, "the start", start).reshape(1, -1))
    low, high = model.start_range
    rounding = 1e-6 * low.abs().maximum(high.abs())
    if not ((x >= low - rounding) & (x <= high + rounding)).all():
        shown = ", ".join(f"{value:g}" for value in x[0, :8].tolist())
        raise ProblemError(
            f"the start [{shown}] is outside the range solved, {describe_starts(model)}; "
            "widen `initial` and solve again"
        )
    return x


def in_chunks(function: Callable[..., Tensor], *rows: Tensor, size: int = ROWS_AT_ONCE) -> Tensor:
    """Apply a function to a few rows at a time, so that its work stays in cache and its memory bounded."""
    return torch.cat([function(*chunk) for chunk in zip(*(r.split(size) for r in rows), strict=True)])
