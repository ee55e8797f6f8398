"""The problem as the user states it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.limits import (
    Constraint,
    CVaR,
    Expectation,
    Limit,
    Running,
    Terminal,
    refuse_several,
)
from socc_models.problem.noise import Noise, Sampler, Scenarios
from socc_models.problem.sets import Box, Controls, as_controls
from socc_models.problem.tables import as_floats

Transition = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
StressLaw = Callable[[Tensor, Tensor, Tensor, torch.Generator], Tensor]
Budgets = float | Mapping[str, float]
"""A number for a lone limit, or one for each name."""

MAX_SIZE = {"steps": 10_000, "states": 500, "controls": 500, "noises": 500, "limits": 4}


def check_size(what: str, count: int) -> None:
    if count > MAX_SIZE[what]:
        raise ProblemError(f"the problem has {count:,} {what}; socc solves at most {MAX_SIZE[what]:,}")


@dataclass(frozen=True, kw_only=True)
class Problem:
    """max E[F(X_T) + sum f dt] subject to E[G(X_T) + sum g dt] <= p for each limit, over `steps` steps

        X' = X + drift(t, X, u) dt + diffusion(t, X, u) dW,    or    X' = transition(t, X, u, z).

    The functions get float32 tensors t (n,), x (n, d), u (n, k) and z (n, m). `solve` calls and checks them
    before it trains.
    """

    horizon: float
    steps: int
    initial: Box | Sampler
    """The starting states that the solution covers."""
    controls: Controls | Sequence[Controls]
    """A list of sets is their product."""
    drift: Running | None = None
    """(n, d)"""
    diffusion: Running | None = None
    """(n, d, m), or a constant (d, m), which may also stand in for the function"""
    transition: Transition | None = None
    """The next state, (n, d). With `noise` it stands in place of `drift` and `diffusion`."""
    noise: Noise | None = None
    reward: Terminal
    """F, (n,)"""
    cost: Terminal | CVaR | None = None
    """G, (n,), or a limit such as `CVaR`"""
    running_reward: Running | None = None
    running_cost: Running | None = None
    limits: Mapping[str, Terminal | CVaR | Expectation] | None = None
    """Limits by name, in place of `cost` and `running_cost`. Budgets are then mappings from these names."""
    max_budget: Budgets | None = None
    """The largest starting budget of interest, where the unconstrained optimum costs absurdly much."""
    start: Sequence[float] | None = None
    budget: Budgets | None = None
    state_names: Sequence[str] | None = None
    control_names: Sequence[str] | None = None
    name: str = "problem"
    scenarios: Mapping[str, StressLaw] = field(default_factory=dict)
    """Other laws for the next state, (t, x, u, generator) -> (n, d), that evaluation tries the plan under."""

    def __post_init__(self) -> None:
        if check_number("horizon", self.horizon) <= 0:
            raise ProblemError(f"horizon must be above 0, got {self.horizon!r}")
        if not isinstance(self.steps, Integral) or self.steps < 1:
            raise ProblemError(f"steps must be a whole number >= 1, got {self.steps!r}")
        object.__setattr__(self, "controls", self.control_set)
        if not (isinstance(self.initial, Box) or callable(self.initial)):
            raise ProblemError(f"initial must be a Box or a sampler (n, generator), got {self.initial!r}")
        self._check_dynamics()
        self._check_limits()
        for name in ("drift", "diffusion", "transition", "reward", "running_reward", "running_cost"):
            function = getattr(self, name)
            if not (callable(function) or (function is None and name != "reward")):
                raise ProblemError(f"{name} must be a function of tensors, got {function!r}")
        for name in ("max_budget", "budget"):
            self.each_limit(name, getattr(self, name))
        check_size("steps", self.steps)
        check_size("controls", self.control_set.size)
        if isinstance(self.initial, Box):
            check_size("states", self.initial.size)
        if self.start is not None:
            object.__setattr__(self, "start", as_floats("start", self.start))

    def _check_dynamics(self) -> None:
        stated = [n for n in ("drift", "diffusion", "transition", "noise") if getattr(self, n) is not None]
        if stated not in (["drift", "diffusion"], ["transition", "noise"]):
            raise ProblemError(
                "a problem takes either drift and diffusion, or transition and noise; "
                f"got {' and '.join(stated) or 'neither'}"
            )
        given: object = self.diffusion
        if isinstance(given, Tensor | np.ndarray | list):
            try:
                matrix = Coefficients(given)
            except (TypeError, ValueError) as error:
                raise ProblemError(f"diffusion must be a function or a matrix of numbers: {error}") from error
            object.__setattr__(self, "diffusion", lambda t, x, u: matrix.to(x))
        if not isinstance(self.noise, Noise | None):
            raise ProblemError(
                f"noise must be Normal, Sampled, Empirical or Scenarios, got {type(self.noise).__name__}"
            )
        if isinstance(self.noise, Scenarios) and (steps := self.noise.paths.shape[1]) != self.steps:
            raise ProblemError(
                f"the Scenarios have {steps} steps and the problem {self.steps}; expected a table "
                f"(paths, {self.steps}, noises), with no row for the start"
            )

    def _check_limits(self) -> None:
        if self.limits is None:
            if isinstance(self.cost, list | tuple) and len(self.cost) > 1:
                refuse_several(*self.cost)
            if isinstance(self.cost, Limit) and self.running_cost is not None:
                refuse_several(self.cost, "running_cost")
            if not (callable(self.cost) or isinstance(self.cost, CVaR)):
                raise ProblemError(f"cost must be a function of tensors, got {self.cost!r}; or give limits")
            return
        if self.cost is not None or self.running_cost is not None:
            raise ProblemError("limits stands in place of cost and running_cost; move them into it")
        if not isinstance(self.limits, Mapping) or not self.limits:
            raise ProblemError(f"limits must map one or more names to limits, got {self.limits!r:.80}")
        check_size("limits", len(self.limits))
        for name, limit in self.limits.items():
            if not isinstance(name, str) or not name.strip():
                raise ProblemError(f"a limit's name must be text, got {name!r}")
            if not (callable(limit) or isinstance(limit, CVaR | Expectation)):
                raise ProblemError(
                    f"the limit {name!r} must be one such as CVaR or Expectation, got {limit!r}"
                )

    @property
    def dt(self) -> float:
        return self.horizon / self.steps

    @property
    def control_set(self) -> Controls:
        return as_controls(self.controls)

    @property
    def stated_limits(self) -> dict[str, Any]:
        """Each limit as the user gave it. A lone `cost` is called "cost"."""
        return {"cost": self.cost} if self.limits is None else dict(self.limits)

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {
            name: limit if isinstance(limit, CVaR | Expectation) else Expectation(limit, self.running_cost)
            for name, limit in self.stated_limits.items()
        }

    @property
    def largest_budgets(self) -> list[float]:
        """Each limit's max_budget, or infinity."""
        return [math.inf if p is None else p for p in self.each_limit("max_budget", self.max_budget)]

    def by_limit(self, what: str, given: object) -> list[Any]:
        """The entries of a mapping in the order of the limits, with None for those that it leaves out."""
        names = list(self.stated_limits)
        listed = ", ".join(map(repr, names))
        if not isinstance(given, Mapping):
            if given is not None and len(names) > 1:
                raise ProblemError(f"{what} must give a number for each name of {listed}")
            return [given] * len(names)
        if unknown := [name for name in given if name not in names]:
            raise ProblemError(f"{what} names {unknown[0]!r}, which is no limit; the problem has {listed}")
        return [given.get(name) for name in names]

    def each_limit(self, what: str, given: Budgets | None) -> list[float | None]:
        """`by_limit`, for finite numbers."""
        return [None if p is None else check_number(what, p) for p in self.by_limit(what, given)]


def check_number(name: str, number: object) -> float:
    if not (isinstance(number, Real) and math.isfinite(number)):
        raise ProblemError(f"{name} must be a finite number, got {number!r}")
    return float(number)
