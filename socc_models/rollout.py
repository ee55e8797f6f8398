"""The one Euler loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.model import Model, diffuse
from socc_models.samples import Draws

Act = Callable[[Tensor, Tensor], Tensor]  # (date, x) -> u


@dataclass(frozen=True)
class Step:
    index: int
    date: Tensor
    x: Tensor
    u: Tensor
    noise: Tensor
    """The Brownian increment, (n, m)."""
    after: Tensor


def rollout(
    model: Model,
    act: Act,
    x: Tensor,
    draws: Draws,
    *,
    storm: Tensor | float = 1.0,
    strides: Sequence[int] | None = None,
    differentiable: bool = False,
) -> Iterator[Step]:
    """Yield the steps from x to the horizon one by one, so that memory does not grow with their number.

    For training only: `storm` multiplies the noise, and `strides` takes several dates in each step.
    """
    index = 0
    for stride in strides or [1] * model.steps:
        with torch.set_grad_enabled(differentiable):
            date = x.new_full((len(x),), index)
            u, noise = act(date, x), storm * stride**0.5 * draws.increments(len(x))
            mean, sigma = model.motion(date, x, u, stride)
            after = mean + diffuse(sigma, noise)
        if not after.sum().isfinite():
            model.blame(date, x, u)
        yield Step(index, date, x, u, noise, after)
        x, index = after, index + stride


@dataclass(frozen=True)
class Paths:
    times: Tensor
    """(N + 1,)"""
    states: Tensor
    """(n, N + 1, d)"""
    controls: Tensor
    """(n, N, k)"""
    reward: Tensor
    """(n,), F + sum f dt"""
    cost: Tensor
    """(n,), G + sum g dt"""


def earned(model: Model, step: Step) -> Tensor:
    """The (n, 2) reward and cost of one step; the last step's include F and G."""
    gain = model.running(step.date, step.x, step.u)
    if not gain.sum().isfinite():
        model.blame(step.date, step.x, step.u)
    if step.index == model.steps - 1:
        gain = gain + model.terminal(step.after)
        if not gain.sum().isfinite():
            model.blame(step.date + 1, step.after)
    return gain


def record(model: Model, act: Act, x: Tensor, draws: Draws) -> Paths:
    states, controls, totals = [x], [], x.new_zeros(len(x), 2)
    for step in rollout(model, act, x, draws):
        states.append(step.after)
        controls.append(step.u)
        totals += earned(model, step)
    times = model.clock(torch.arange(model.steps + 1, device=x.device))
    return Paths(times, torch.stack(states, 1), torch.stack(controls, 1), *totals.unbind(1))
