"""Checking, by calling them, that the user's functions can be trained on."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.functions import REAL, draw_starts, pick_device
from socc_models.dynamics.latin_hypercube import draw_rows
from socc_models.dynamics.samples import SCENARIO_SHARES
from socc_models.dynamics.system import System
from socc_models.errors import ProblemError
from socc_models.problem.limits import CVaR
from socc_models.problem.noise import Sampled, Scenarios
from socc_models.problem.statement import Problem

Function = Callable[[Tensor], Tensor]
PROBES = 61  # a prime, so unlikely to be the problem's own d, k or m
RARE_DRAWS = 2**15  # enough to meet an event of one in some thousands
FEWEST_SCENARIOS, FEWEST_IN_TAIL = 200, 12


def check_problem(problem: Problem, device: str | torch.device = "auto") -> None:
    """Raise ProblemError unless every function answers in its shape, finitely and with a gradient."""
    system = System(problem, pick_device(device))
    for what, size in (("state_names", system.visible), ("control_names", system.controls.size)):
        names = getattr(problem, what)
        if names is not None and (isinstance(names, str) or not len(names) == len(set(names)) == size):
            raise ProblemError(f"{what} must list {size} different names, got {names!r}")
    date, x, u = probe_points(system)
    if not system.is_diffusion:
        check_sampler(problem)
        check_pure(system, date, x, u)
        check_scenarios(problem)
    for name in system.dynamics.function_names + system.running_names:
        check_gradient(system.call.labels[name], partial(system.probe, name, date, x), u, u.roll(1, 0))
    moved = system.dynamics.step(date, x, u, system.dynamics.some_noise(len(x)))
    for name in system.terminal_names:
        check_gradient(system.call.labels[name], partial(system.call, name), x, moved.roll(1, 0))


def check_sampler(problem: Problem) -> None:
    if not isinstance(problem.noise, Sampled):
        return
    first, second = (draw_rows(problem.noise, RARE_DRAWS, None, seed) for seed in (0, 2))
    if ((first == second).all(0) & (first != first[0]).any(0)).any():
        raise ProblemError(
            "the noise's draw returns the same rows every time, so every step would meet the same shocks; "
            "draw from the generator that it is given, and set no seed inside it"
        )


def check_pure(system: System, date: Tensor, x: Tensor, u: Tensor) -> None:
    """A rare draw may leave the answers as they were, but it still moves the generator that it came from."""
    rows = torch.arange(max(RARE_DRAWS // system.visible, PROBES), device=x.device) % len(x)
    noise = system.dynamics.some_noise(len(x))
    system.probe("transition", date, x, u, noise)  # so that a wrong shape is reported on few rows
    transition = partial(system.probe, "transition", date[rows], x[rows], u[rows], noise[rows])

    def generators() -> object:
        states = torch.get_rng_state(), *([torch.cuda.get_rng_state(x.device)] if x.is_cuda else [])
        return (
            [state.tolist() for state in states],
            repr(np.random.get_state(legacy=False)),
            random.getstate(),
        )

    before, first = generators(), transition().clone()
    if not torch.allclose(first, transition(), rtol=1e-5, equal_nan=True) or generators() != before:
        raise ProblemError(
            "transition draws random numbers of its own, which no look-ahead or check can repeat; draw them "
            "in noise=Sampled(draw), and take them from z"
        )


def check_scenarios(problem: Problem) -> None:
    """Only the calibration's share of the paths can show where a limit lies."""
    if not isinstance(problem.noise, Scenarios):
        return
    first, last = SCENARIO_SHARES["calibration"]
    needs = {"to train, calibrate and test on separate paths": FEWEST_SCENARIOS}
    for limit in problem.constraints.values():
        if isinstance(limit, CVaR):
            needs[f"to see the tail of the {limit}"] = round(
                FEWEST_IN_TAIL / (1 - limit.level) / (last - first)
            )
    reason = max(needs, key=needs.__getitem__)
    if (count := len(problem.noise.paths)) < needs[reason]:
        raise ProblemError(
            f"the Scenarios hold {count:,} paths, and it takes {needs[reason]:,} {reason}; give more paths, "
            "or resample their steps with Empirical"
        )


def probe_points(system: System) -> tuple[Tensor, Tensor, Tensor]:
    """Dates, starts and controls that depend on the problem alone."""
    controls = system.problem.control_set.sample(PROBES, torch.Generator("cpu").manual_seed(0))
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
