"""The one loop that steps paths forward, and the sums along them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.law import Law
from socc_models.dynamics.system import System, lone

Act = Callable[[Tensor, Tensor], Tensor]  # (date, x) -> u


@dataclass(frozen=True)
class Step:
    index: int
    date: Tensor
    x: Tensor
    u: Tensor
    noise: Tensor
    """(n, m); for a diffusion, the Brownian increment."""
    after: Tensor


def rollout(
    system: System,
    act: Act,
    x: Tensor,
    draws: Draws,
    *,
    law: Law | None = None,
    copies: int = 1,
    antithetic: bool = False,
    wildness: Tensor | None = None,
    differentiable: bool = False,
    strict: bool = True,
) -> Iterator[Step]:
    """Yield the steps from x to the horizon one by one, so that memory does not grow with their number.

    The rows of x are `copies` blocks that all meet the same noise. A path that stops being finite is a
    TrainingError if `strict`; otherwise it is the caller's to leave out.
    """
    law = law or system.dynamics
    for index, noise in zip(
        range(system.steps), law.noise(draws, len(x) // copies, antithetic, wildness), strict=False
    ):
        noise = noise.repeat(copies, 1) if copies > 1 else noise
        with torch.set_grad_enabled(differentiable):
            date = x.new_full((len(x),), index)
            u = act(date, x)
            after = system.carry(law.step(date, system.shown(x), u, noise), x)
        if strict and not after.sum().isfinite():
            system.blame(date, x, u, noise)
        yield Step(index, date, x, u, noise, after)
        x = after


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
    costs: dict[str, Tensor]
    """Each limit's G + sum g dt, (n,)."""

    @property
    def cost(self) -> Tensor:
        """That of a lone limit."""
        return lone(self.costs, "costs")


def earned(system: System, step: Step) -> Tensor:
    """The (n, 1 + K) reward and costs of one step; the last step's include F and G."""
    gain = system.running(step.date, step.x, step.u)
    if not gain.sum().isfinite():
        system.blame(step.date, step.x, step.u)
    if step.index == system.steps - 1:
        gain = gain + system.terminal(step.after)
        if not gain.sum().isfinite():
            system.blame(step.date + 1, step.after)
    return gain


def accrue(system: System, steps: Iterable[Step]) -> tuple[Tensor, Tensor]:
    """The sums of (f, g) dt along paths, (n, 1 + K) in float64, and the final states. Nothing is checked."""
    total: Tensor | float = 0.0
    for step in steps:
        if system.has_running:
            total = total + system.running(step.date, step.x, step.u).double()
    return total + step.after.new_zeros(len(step.after), system.columns, dtype=torch.float64), step.after


def totals(system: System, steps: Iterable[Step]) -> Tensor:
    """The reward and costs of each path, (n, 1 + K) in float64."""
    total: Tensor | float = 0.0
    for step in steps:
        if system.has_running or step.index == system.steps - 1:
            total = total + earned(system, step).double()
    assert isinstance(total, Tensor)
    return total


def record(system: System, act: Act, x: Tensor, draws: Draws) -> Paths:
    steps = list(rollout(system, act, x, draws))
    times = system.clock(torch.arange(system.steps + 1, device=x.device))
    states = torch.stack([x, *(step.after for step in steps)], 1)
    controls = torch.stack([step.u for step in steps], 1)
    reward, *costs = totals(system, steps).to(x).unbind(1)
    return Paths(times, system.shown(states), controls, reward, system.named(costs))


def in_chunks(function: Callable[..., Tensor], *rows: Tensor, size: int = 1024) -> Tensor:
    """Apply a function to a few rows at a time, so that its work stays in cache and its memory bounded."""
    return torch.cat([function(*chunk) for chunk in zip(*(r.split(size) for r in rows), strict=True)])
