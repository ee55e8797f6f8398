"""A problem's scales before any training, from constant controls."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.functions import REAL
from socc_models.dynamics.rollout import accrue, in_chunks, rollout
from socc_models.dynamics.system import COSTS, REWARD
from socc_models.errors import TrainingError
from socc_models.networks.constant_controls import MOST_NUMBERS
from socc_models.networks.scales import Scales
from socc_models.training.job import Job
from socc_models.training.structure import find_calendar, find_discontinuities, find_forecast
from socc_models.training.survey import Survey, check_precision, spread_of, survey

FIRST_FLOOR = 0.3  # under max_budget, the sum of the least alpha of the first trial
CORNER_PATHS = 256  # for each; fewer where there are many
STRESS = 2.0  # times the noise, under which a corner that would blow up on rare paths does so on these
THROWN_OFF = 4.0  # times its own size that random controls may move a state
FINEST_MARGIN = 0.05  # of a threshold's spread


class Extremes(NamedTuple):
    """What holding the neutral control and the corners shows."""

    ends: Tensor
    """(1 + K, k): the richest within max_budget, and the cheapest for each limit."""
    safe: bool
    """Whether every one keeps the paths and payoffs finite."""


@torch.no_grad()
def extreme_constants(job: Job) -> Extremes:
    system = job.system
    tried = torch.cat([system.controls.home[None], system.controls.corners()])
    n = 2 * max(min(CORNER_PATHS, 48 * CORNER_PATHS // len(tried)) // 2, 8)
    x = pad(job.draws.starts(n), (0, system.thresholds))

    def means(wildness: float, few: Tensor) -> Tensor:
        u, draws, copies = few.repeat_interleave(n, 0), job.draws.fork(0, "corners"), len(few)
        steps = rollout(
            system,
            lambda *_: u,
            x.repeat(copies, 1),
            draws,
            copies=copies,
            antithetic=True,
            wildness=x.new_tensor(wildness),
            strict=False,
        )
        running, final = accrue(system, steps)
        final = system.tightened(final.view(copies, n, -1)).flatten(0, 1)
        return (running + system.terminal(final)).view(copies, n, -1).mean(1)

    at_once = max(MOST_NUMBERS // (n * system.states * system.noises), 1)
    usual, stressed = (in_chunks(partial(means, scale), tried, size=at_once) for scale in (1.0, STRESS))
    reward, costs, most = usual[:, REWARD], usual[:, COSTS], usual.new_tensor(system.problem.largest_budgets)
    broken = ~(usual + stressed).isfinite().all(1)
    richest = reward.masked_fill(broken | (costs > most).any(1), -math.inf).argmax(0, keepdim=True)
    cheapest = costs.masked_fill(broken[:, None], math.inf).argmin(0)
    return Extremes(tried[torch.cat([richest, cheapest])], not broken.any())


@torch.no_grad()
def first_guess(job: Job, extremes: Extremes) -> tuple[Scales, Survey]:
    """Scales from random constant controls.

    They come from the whole set unless that throws the state far off and no corner is of any use, as when
    wide bounds only stand in for none.
    """
    system, draws, n = job.system, job.draws, 2048
    home, ends = system.controls.home, extremes.ends
    bold = bool((ends != home).any())
    x = pad(draws.starts(n), (0, system.thresholds))

    def wander(spread: Tensor) -> Survey:
        between = home.lerp(
            ends[draws.integers(len(ends), n)], draws.uniform(n, 1).mul(3).sub(1.5).clamp(0, 1)
        )
        u = system.controls.project(between + spread * draws.normal(n, len(home)))
        return survey(system, lambda date, x: u, x, draws)

    spread, timid = system.controls.radius / 2, not extremes.safe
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
    low, high = thresholds = system.threshold_range(x, wander(spread).final)
    x[:, system.visible :] = low.lerp(high, draws.uniform(n, system.thresholds))
    seen = wander(spread)
    check_precision(system, seen)
    floor = tuple(
        FIRST_FLOOR / system.limits * math.isfinite(most) for most in system.problem.largest_budgets
    )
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


def measure(job: Job, seen: Survey, span: Tensor, floor: tuple[float, ...], least_spread: Tensor) -> Scales:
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
        threshold_range=span.new_zeros(2, system.thresholds),
        floor=floor,
        discontinuous=discontinuous,
        levels=levels,
        calendar=span.new_zeros(system.steps + 1, 0),
        forecast=span.new_zeros(0, 0, 0),
        margin_unit=FINEST_MARGIN * state_spread[system.visible :],
        lopsided=system.dynamics.is_lopsided(date, system.shown(x), u, system.shown(state_spread)),
    )
