"""Reading a problem's scales off simulated paths."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from socc_models.checks import jumps
from socc_models.exploration import MOST_DATES
from socc_models.model import REAL, Model
from socc_models.quadrature import has_main_direction
from socc_models.rollout import Act, earned, rollout
from socc_models.scales import Scales
from socc_models.sets import Simplex
from socc_models.training import Job


@dataclass(frozen=True)
class Survey:
    """Simulated paths, at no more than MOST_DATES of their dates."""

    dates: Tensor
    states: Tensor
    controls: Tensor
    final: Tensor
    totals: Tensor

    def some(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """About this many (date, x, u), from all dates."""
        every = max(len(self.dates) // count, 1)
        return self.dates[::every], self.states[::every], self.controls[::every].clone()


def survey(job: Job, act: Act, x: Tensor) -> Survey:
    kept, totals = [], x.new_zeros(len(x), 2)
    for step in rollout(job.model, act, x, job.draws):
        totals += earned(job.model, step)
        if step.index % math.ceil(job.model.steps / MOST_DATES) == 0:
            kept.append((step.date, step.x, step.u))
    dates, states, controls = (torch.cat(column) for column in zip(*kept, strict=True))
    return Survey(dates, states, controls, step.after, totals.double())


def measure(model: Model, seen: Survey, span: Tensor, floor: float, least_spread: Tensor) -> Scales:
    states, payoffs = torch.cat([seen.states, seen.final]), model.terminal(seen.final)
    state_spread = spread_of(states)
    away = (seen.controls - model.controls.home).square().mean(0).sqrt()
    control_spread = seen.controls.std(0).maximum(0.25 * away).maximum(least_spread)
    if isinstance(model.problem.controls, Simplex):
        control_spread = control_spread.amax().expand_as(control_spread).clone()
    return Scales(
        state_mean=states.double().mean(0).to(REAL),
        state_spread=state_spread,
        payoff_mean=payoffs.double().mean(0).to(REAL),
        payoff_spread=spread_of(payoffs, otherwise=0.0).maximum(0.01 * span),
        control_mean=seen.controls.mean(0),
        control_spread=control_spread,
        span=span,
        unit=span,
        threshold_range=span.new_zeros(2),
        floor=floor,
        jumps=find_jumps(model, seen),
        lopsided=has_main_direction(model.motion(*seen.some(256))[1] / state_spread[:, None]),
    )


def spread_of(values: Tensor, otherwise: float = 1.0) -> Tensor:
    """The standard deviation of each column; for a constant column its size, or else `otherwise`."""
    deviation, size = values.double().std(0), values.double().abs().mean(0)
    fallback = (otherwise * size).where(size > 0, otherwise)
    return deviation.where(deviation > 1e-6 * size, fallback).to(REAL)


def find_jumps(model: Model, seen: Survey) -> tuple[str, ...]:
    """F and G may jump in the state, and f and g in the control: those are the gradients that are used."""
    # Twice as far from the mean as paths went, so that a jump just beyond them is found too.
    ends = torch.cat([seen.final, 2 * seen.final - seen.final.mean(0)])
    ends = ends[torch.arange(len(ends), device=ends.device) * 7919 % len(ends)]
    found = [name for name in ("reward", "cost") if jumps(partial(model.final, name), ends)]
    date, x, u = seen.some(2048)
    u[::2] = model.controls.project(2 * u[::2] - u[::2].roll(len(u) // 5, 0))
    found += [
        name for name in ("running_reward", "running_cost") if jumps(partial(model.rate, name, date, x), u)
    ]
    return tuple(found)


def threshold_range(model: Model, starts: Tensor, final: Tensor) -> Tensor:
    """From the best start's median loss to well past the worst start's value at risk, on these paths."""
    assert model.cvar is not None
    at_first, at_last = (model.call("cost", x[:, : model.visible]) for x in (starts, final))
    levels = at_last.new_tensor([min(model.cvar.level, 0.5), 0.5, max(model.cvar.level, 0.6)])
    # A fund keeps all of its lead at the start, and a state that reverts to a mean little of it.
    lead = at_first - at_first.mean()
    kept = (lead * (at_last - at_last.mean())).sum() / lead.square().sum()
    lead = lead * kept.nan_to_num(0, 0, 0) * (lead.std() > 1e-5 * at_first.abs().mean())
    lowest, median, at_risk = (at_last - lead).quantile(levels)
    return torch.stack([lead.min() + lowest, lead.max() + at_risk + 0.3 * (at_risk - median)])
