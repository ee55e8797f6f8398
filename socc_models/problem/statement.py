"""The problem as the user states it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np
import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.limits import Constraint, CVaR, Expectation, Limit, refuse_several
from socc_models.problem.sets import Box, Simplex, as_floats

Sampler = Callable[[int, torch.Generator], Tensor]
Terminal = Callable[[Tensor], Tensor]
Running = Callable[[Tensor, Tensor, Tensor], Tensor]
Transition = Callable[[Tensor, Tensor, Tensor, torch.Generator], Tensor]

MAX_SIZE = {"steps": 10_000, "states": 500, "controls": 500, "noises": 500}


def check_size(what: str, count: int) -> None:
    if count > MAX_SIZE[what]:
        raise ProblemError(f"the problem has {count:,} {what}; socc solves at most {MAX_SIZE[what]:,}")


@dataclass(frozen=True, kw_only=True)
class Problem:
    """max E[F(X_T) + sum f dt] subject to E[G(X_T) + sum g dt] <= p, over `steps` Euler steps

        X' = X + drift(t, X, u) dt + diffusion(t, X, u) dW.

    The functions get float32 tensors t (n,), x (n, d) and u (n, k). `solve` calls and checks them
    before it trains.
    """

    horizon: float
    steps: int
    initial: Box | Sampler
    """The starting states that the solution covers."""
    controls: Box | Simplex
    drift: Running
    """(n, d)"""
    diffusion: Running
    """(n, d, m), or a constant (d, m), which may also stand in for the function"""
    reward: Terminal
    """F, (n,)"""
    cost: Terminal | CVaR
    """G, (n,), or a limit from `socc_models.limits`"""
    running_reward: Running | None = None
    running_cost: Running | None = None
    max_budget: float | None = None
    """The largest starting budget of interest, where the unconstrained optimum costs absurdly much."""
    start: Sequence[float] | None = None
    budget: float | None = None
    state_names: Sequence[str] | None = None
    control_names: Sequence[str] | None = None
    name: str = "problem"
    scenarios: Mapping[str, Transition] = field(default_factory=dict)
    """Other laws for the next state, (t, x, u, generator) -> (n, d), that evaluation tries the plan under."""

    def __post_init__(self) -> None:
        for name in ("horizon", "max_budget", "budget"):
            number = getattr(self, name)
            absent = number is None and name != "horizon"
            if not (absent or (isinstance(number, Real) and math.isfinite(number))):
                raise ProblemError(f"{name} must be a finite number, got {number!r}")
        if self.horizon <= 0:
            raise ProblemError(f"horizon must be above 0, got {self.horizon!r}")
        if not isinstance(self.steps, Integral) or self.steps < 1:
            raise ProblemError(f"steps must be a whole number >= 1, got {self.steps!r}")
        if not isinstance(self.controls, Box | Simplex):
            raise ProblemError(f"controls must be a Box or a Simplex, got {self.controls!r}")
        if not (isinstance(self.initial, Box) or callable(self.initial)):
            raise ProblemError(f"initial must be a Box or a sampler (n, generator), got {self.initial!r}")
        given: object = self.diffusion
        if isinstance(given, Tensor | np.ndarray | list):
            try:
                matrix = Coefficients(given)
            except (TypeError, ValueError) as error:
                raise ProblemError(f"diffusion must be a function or a matrix of numbers: {error}") from error
            object.__setattr__(self, "diffusion", lambda t, x, u: matrix.to(x))
        self._check_functions()
        check_size("steps", self.steps)
        check_size("controls", self.controls.size)
        if isinstance(self.initial, Box):
            check_size("states", self.initial.size)
        if self.start is not None:
            object.__setattr__(self, "start", as_floats("start", self.start))

    def _check_functions(self) -> None:
        if isinstance(self.cost, list | tuple) and len(self.cost) > 1:
            refuse_several(*self.cost)
        if isinstance(self.cost, Limit) and self.running_cost is not None:
            refuse_several(self.cost, "running_cost")
        for name in ("drift", "diffusion", "reward", "cost", "running_reward", "running_cost"):
            function = getattr(self, name)
            absent = function is None and name.startswith("running")
            if not (absent or callable(function) or (name == "cost" and isinstance(function, CVaR))):
                raise ProblemError(f"{name} must be a function of tensors, got {function!r}")

    @property
    def dt(self) -> float:
        return self.horizon / self.steps

    @property
    def constraint(self) -> Constraint:
        return self.cost if isinstance(self.cost, CVaR) else Expectation(self.cost)
