"""A problem's scales before any training, from constant controls."""

from __future__ import annotations

import math
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.functions import REAL
from socc_models.dynamics.rollout import accrue, rollout
from socc_models.dynamics.system import System
from socc_models.errors import TrainingError
from socc_models.networks.constant_controls import MOST_CORNERS
from socc_models.networks.scales import Scales
from socc_models.training.job import Job
from socc_models.training.structure import find_calendar, find_discontinuities, find_forecast
from socc_models.training.survey import Survey, check_precision, spread_of, survey

FIRST_FLOOR = 0.3  # under max_budget, the least alpha of the first trial
THROWN_OFF = 4.0  # times its own size that random controls may move a state
FINEST_MARGIN = 0.05  # of a threshold's spread


@torch.no_grad()
def extreme_constants(job: Job) -> Tensor:
    """(2, k): of the neutral control and the corners, the richest within max_budget, and the cheapest."""
    system, n = job.system, 256
    tried = torch.cat([system.controls.home[None], system.controls.corners()[-MOST_CORNERS:]])
    x, u = (
        pad(job.draws.starts(n), (0, system.thresholds)).repeat(len(tried), 1),
        tried.repeat_interleave(n, 0),
    )
    steps = rollout(system, lambda *_: u, x, job.draws, copies=len(tried), antithetic=True, strict=False)
    running, final = accrue(system, steps)
    final = system.tightened(final.view(len(tried), n, -1)).flatten(0, 1)
    reward, cost = (running + system.terminal(final)).view(len(tried), n, 2).mean(1).unbind(1)
    broken, most = ~(reward + cost).isfinite(), system.problem.max_budget
    beyond = broken if most is None else broken | (cost > most)
    return tried[
        torch.stack(
            [reward.masked_fill(beyond, -math.inf).argmax(), cost.masked_fill(broken, math.inf).argmin()]
        )
    ]


@torch.no_grad()
def first_guess(job: Job, ends: Tensor) -> tuple[Scales, Survey]:
    """Scales from random constant controls.

    They come from the whole set unless that throws the state far off and no corner is of any use, as when
    wide bounds only stand in for none.
    """
    system, draws, n = job.system, job.draws, 2048
    home, bold = system.controls.home, bool((ends != system.controls.home).any())
    x = pad(draws.starts(n), (0, system.thresholds))

    def wander(spread: Tensor) -> Survey:
        between = home.lerp(ends[draws.integers(2, n)], draws.uniform(n, 1).mul(3).sub(1.5).clamp(0, 1))
        u = system.controls.project(between + spread * draws.normal(n, len(home)))
        return survey(system, lambda date, x: u, x, draws)

    spread, timid = system.controls.radius / 2, False
    idle = system.shown(survey(system, lambda date, x: home.repeat(n, 1), x, draws).final).double()
    size = idle.square().mean(0).sqrt()
    for _ in range(12):
        try:
            moved = (system.shown(wander(spread).final) - idle.mean(0)).square().mean(0).sqrt()
            if bold or not ((moved > THROWN_OFF * size) & (size > 0)).any():
                break
        except TrainingError:  # if overflow was not the cause, the last survey raises it again
            pass
        spread, timid = spread / 3, True
    low, high = thresholds = threshold_range(system, x, wander(spread).final)
    x[:, system.visible :] = low.lerp(high, draws.uniform(n, system.thresholds))
    seen = wander(spread)
    check_precision(system, seen)
    floor = 0.0 if system.problem.max_budget is None else FIRST_FLOOR
    scales = measure(job, seen, spread_of(seen.totals), floor, spread)
    return replace(
        scales,
        control_mean=home,
        control_spread=spread,
        exploration_spread=0 * spread if timid else 2 * system.controls.radius,
        threshold_range=thresholds,
        calendar=find_calendar(system, seen, scales.state_spread, draws),
        forecast=find_forecast(system, seen, scales.state_spread, draws),
    ), seen


def threshold_range(system: System, starts: Tensor, final: Tensor) -> Tensor:
    return system.constraint.threshold_range(*(system.call("cost", system.shown(x)) for x in (starts, final)))


def measure(job: Job, seen: Survey, span: Tensor, floor: float, least_spread: Tensor) -> Scales:
    system = job.system
    states, payoffs = torch.cat([seen.states, seen.final]), system.terminal(seen.final)
    state_spread = spread_of(states)
    away = (seen.controls - system.controls.home).square().mean(0).sqrt()
    control_spread = system.controls.units(seen.controls.std(0).maximum(away / 4).maximum(least_spread))
    discontinuous, levels = find_discontinuities(system, seen, state_spread, job.draws)
    date, x, u = seen.some(256, job.draws)
    return Scales(
        state_mean=states.double().mean(0).to(REAL),
        state_spread=state_spread,
        payoff_mean=payoffs.double().mean(0).to(REAL),
        payoff_spread=spread_of(payoffs, otherwise=0.0).maximum(0.01 * span),
        control_mean=seen.controls.mean(0),
        control_spread=control_spread,
        exploration_spread=control_spread,
        span=span,
        unit=span,
        threshold_range=span.new_zeros(2),
        floor=floor,
        discontinuous=discontinuous,
        levels=levels,
        calendar=span.new_zeros(system.steps + 1, 0),
        forecast=span.new_zeros(0, 0, 0),
        margin_unit=FINEST_MARGIN * state_spread[system.visible :],
        lopsided=system.diffusion.is_lopsided(date, system.shown(x), u, system.shown(state_spread)),
    )
