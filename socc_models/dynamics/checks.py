"""Checking, by calling them, that the user's functions can be trained on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from socc_models.dynamics.functions import REAL, RUNNING, TERMINAL, draw_starts, pick_device
from socc_models.dynamics.system import System
from socc_models.errors import ProblemError
from socc_models.problem.statement import Problem

Function = Callable[[Tensor], Tensor]
PROBES = 61  # a prime, so unlikely to be the problem's own d, k or m


def check_problem(problem: Problem, device: str | torch.device = "auto") -> None:
    """Raise ProblemError unless every function answers in its shape, finitely and with a gradient."""
    system = System(problem, pick_device(device))
    for what, size in (("state_names", system.visible), ("control_names", system.controls.size)):
        names = getattr(problem, what)
        if names is not None and (isinstance(names, str) or not len(names) == len(set(names)) == size):
            raise ProblemError(f"{what} must list {size} different names, got {names!r}")
    date, x, u = probe_points(system)
    for name in system.dynamics.function_names + RUNNING:
        check_gradient(name, partial(system.call, name, system.clock(date), x), u, u.roll(1, 0))
    moved = system.dynamics.step(date, x, u, x.new_full((len(x), system.noises), system.dt**0.5))
    for name in TERMINAL:
        check_gradient(name, partial(system.call, name), x, moved.roll(1, 0))


def probe_points(system: System) -> tuple[Tensor, Tensor, Tensor]:
    """Dates, starts and controls that depend on the problem alone."""
    controls = system.problem.controls.sample(PROBES, torch.Generator("cpu").manual_seed(0))
    dates = torch.linspace(0, system.steps - 1, PROBES, dtype=REAL, device=system.device).round()
    starts = draw_starts(system.problem, PROBES, seed=0)
    return dates, starts.to(system.device, REAL), controls.to(system.device, REAL)


def check_gradient(name: str, function: Function, here: Tensor, there: Tensor) -> None:
    """A function may have no gradient only if it is flat between its jumps."""
    with torch.enable_grad():
        leaf = here.clone().requires_grad_()
        answer = function(leaf)
        if not answer.isfinite().all():
            raise ProblemError(f"{name} returned NaN or infinity at a starting state, from step 0 on")
        if answer.requires_grad:
            (slope,) = torch.autograd.grad(answer.sum(), leaf, allow_unused=True, materialize_grads=True)
            if slope.any():
                return
    near, nearer = (function(here.lerp(there, share)) for share in (0.02, 0.01))
    sloped = (near != nearer) & (nearer != answer) & near.isfinite()
    if sloped.reshape(len(sloped), -1).any(1).float().mean() > 0.2 and not answer.requires_grad:
        raise ProblemError(
            f"{name} varies but has no gradient: it leaves torch, through NumPy or .detach(); "
            "write it with torch operations"
        )
