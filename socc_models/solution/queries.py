"""Users' times, states and budgets as checked tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.estimate import Array
from socc_models.dynamics.functions import REAL
from socc_models.dynamics.system import System, lone
from socc_models.errors import ProblemError

Numbers = Any  # a float, a list, an array or a tensor
MOST_PATHS = 10**7

# Until it has freed a block this large, glibc gives each chunk's memory back to the system, and the page
# faults can double a query's time (see M_MMAP_THRESHOLD in mallopt(3)).
np.empty(2**24, np.uint8)


def as_tensor(system: System, name: str, given: Numbers) -> Tensor:
    try:
        return torch.as_tensor(given, dtype=torch.float64, device=system.device).detach()
    except (TypeError, ValueError, RuntimeError):
        raise ProblemError(f"{name} must be numbers, got {given!r:.80}") from None


def as_date(system: System, t: float) -> int:
    horizon, time = system.problem.horizon, as_tensor(system, "t", t)
    if time.numel() != 1 or not 0 <= float(time) <= horizon * (1 + 1e-6):
        raise ProblemError(f"t must be one time in the range solved, 0 to {horizon:g}; got {t}")
    return system.date_at(float(time))


def as_states(system: System, x: Numbers) -> Tensor:
    """(n, d); one state may come flat."""
    states: Tensor = torch.atleast_2d(as_tensor(system, "x", x))
    if states.dim() != 2 or states.shape[1] != system.visible:
        raise ProblemError(f"x must have shape (n, {system.visible}), got {tuple(states.shape)}")
    if not states.isfinite().all():
        raise ProblemError(f"x holds NaN or infinity; the starts solved are {describe_starts(system)}")
    return states.clamp(-1e30, 1e30).to(REAL)


def as_budgets(system: System, p: Numbers, n: int) -> Tensor:
    """(n, K), from a mapping of the limits' names or, for a lone limit, its budgets."""
    columns = []
    for name, given, largest in zip(
        system.limit_names,
        system.problem.by_limit("the budget", p),
        system.problem.largest_budgets,
        strict=True,
    ):
        if given is None:
            raise ProblemError(f"there is no budget for the limit {name!r}; give one for each limit")
        budgets = as_tensor(system, "the budget", given).reshape(-1)
        if len(budgets) not in (1, n):
            raise ProblemError(f"expected one budget, or one for each of {n} states; got {len(budgets)}")
        if budgets.isnan().any():
            reach = "upwards" if math.isinf(largest) else f"to {largest:g}"
            raise ProblemError(f"the budget is NaN; the range solved is from the boundary {reach}")
        columns.append(budgets.expand(n))
    return torch.stack(columns, 1)


def as_mandate(system: System, p: Numbers) -> Array:
    """(K,): budgets that a plan can be made for."""
    budgets = as_budgets(system, p, 1)[0].tolist()
    for name, budget, largest in zip(
        system.limit_names, budgets, system.problem.largest_budgets, strict=True
    ):
        if math.isinf(budget) or budget > largest + 1e-6 * abs(largest):
            whose = f" for {name!r}" if system.problem.limits else ""
            allowed = "finite" if math.isinf(largest) else f"at most max_budget, {largest:g}"
            raise ProblemError(
                f"a budget of {budget:g}{whose} is outside the range solved: it must be {allowed}"
            )
    return np.array(budgets)


def per_limit(system: System, figures: Tensor) -> Tensor:
    """Figures (n, K, ...) as users get them: that axis only where the limits have names."""
    return figures if system.problem.limits else figures[:, 0]


def stated(system: System, figures: Iterable[float]) -> Any:
    """One number for each limit, as `plan` takes them: a float for a lone limit, or else a mapping."""
    by_name = system.named(map(float, figures))
    return by_name if len(by_name) > 1 else lone(by_name, "budgets")


def describe_starts(system: System) -> str:
    low, high = system.start_range
    sides = [f"[{bottom:.6g}, {top:.6g}]" for bottom, top in zip(low.tolist(), high.tolist(), strict=True)]
    return " x ".join(sides[:8] + ["..."] * (len(sides) > 8))


def as_start(system: System, start: Numbers) -> Tensor:
    """(1, d), inside `initial`."""
    x = as_states(system, as_tensor(system, "the start", start).reshape(1, -1))
    low, high = system.start_range
    rounding = 1e-6 * low.abs().maximum(high.abs())
    if not ((x >= low - rounding) & (x <= high + rounding)).all():
        shown = ", ".join(f"{value:g}" for value in x[0, :8].tolist())
        raise ProblemError(
            f"the start [{shown}] is outside the range solved, {describe_starts(system)}; "
            "widen `initial` and solve again"
        )
    return x


def as_count(name: str, given: object, least: int) -> int:
    if not isinstance(given, Integral) or not least <= int(given) <= MOST_PATHS:
        raise ProblemError(f"{name} must be a whole number from {least} to {MOST_PATHS:,}, got {given!r}")
    return int(given)
