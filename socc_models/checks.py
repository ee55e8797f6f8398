"""What is learnt by calling the user's functions: that they can be trained on, and which of them jump."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.model import REAL, Model, draw_starts, pick_device
from socc_models.problem import Problem

Function = Callable[[Tensor], Tensor]
PROBES = 61  # a prime, so unlikely to be the problem's own d, k or m


def check_problem(problem: Problem, device: str | torch.device = "auto") -> None:
    """Raise ProblemError unless every function answers in its shape, finitely and with a gradient."""
    model = Model(problem, pick_device(device))
    for what, size in (("state_names", model.visible), ("control_names", model.controls.size)):
        names = getattr(problem, what)
        if names is not None and (isinstance(names, str) or not len(names) == len(set(names)) == size):
            raise ProblemError(f"{what} must list {size} different names, got {names!r}")
    date, x, u = probe_points(model)
    for name in ("drift", "diffusion", "running_reward", "running_cost"):
        check_gradient(name, partial(model.call, name, model.clock(date), x), u, u.roll(1, 0))
    mean, sigma = model.motion(date, torch.nn.functional.pad(x, (0, model.states - model.visible)), u)
    moved = (mean + sigma.sum(-1) * model.dt**0.5)[:, : model.visible]
    for name in ("reward", "cost"):
        check_gradient(name, partial(model.call, name), x, moved.roll(1, 0))


def probe_points(model: Model) -> tuple[Tensor, Tensor, Tensor]:
    """Dates, starts and controls that depend on the problem alone."""
    controls = model.problem.controls.sample(PROBES, torch.Generator("cpu").manual_seed(0))
    dates = torch.linspace(0, model.steps - 1, PROBES, dtype=REAL, device=model.device).round()
    starts = draw_starts(model.problem, PROBES, seed=0)
    return dates, starts.to(model.device, REAL), controls.to(model.device, REAL)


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


def jumps(function: Function, points: Tensor) -> bool:
    """Whether the function jumps between some pair of points: halving the pair does not halve the step."""
    left, right = points, points.roll(1, 0)
    at_left, at_right = function(left), function(right)
    spread = at_left[at_left.isfinite()].std()  # some points may lie outside the function's domain
    visible = 1e-2 * (at_left - at_right).abs() + 1e-3 * spread + 1e-5 * at_left.abs()
    for _ in range(20):
        middle = (left + right) / 2
        at_middle = function(middle)
        first = (at_middle - at_left).abs() > (at_right - at_middle).abs()
        left, at_left = left.where(first[:, None], middle), at_left.where(first, at_middle)
        right, at_right = middle.where(first[:, None], right), at_middle.where(first, at_right)
    return bool(((at_left - at_right).abs() > visible).any())


def with_blurred_slope(function: Function, at: Tensor, width: Tensor) -> Tensor:
    """The function's own value, with central differences over +-width as its gradient."""
    if not at.requires_grad:
        return function(at)
    point = at.detach()
    shifts = (width * axis for axis in torch.eye(at.shape[1], dtype=at.dtype, device=at.device))
    slopes = [function(point + shift) - function(point - shift) for shift in shifts]
    return function(point) + ((at - point) * torch.stack(slopes, 1) / (2 * width.clamp(min=1e-30))).sum(1)
