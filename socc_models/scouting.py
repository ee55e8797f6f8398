"""Short trial solves that measure a problem's scales, so that the user sets none."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from socc_models.batches import MOST_DATES, begin, whole_frontier
from socc_models.checks import jumps
from socc_models.errors import TrainingError
from socc_models.model import COST, REAL, REWARD, Model
from socc_models.networks import Critic, Network, Policy
from socc_models.rollout import Act, earned, rollout
from socc_models.scales import Scales
from socc_models.sets import Simplex
from socc_models.training import Job, Lesson, improve
from socc_models.tune import T

RUNGS, PATHS = 8, 384  # alphas that a trial is simulated at, and paths for each
MOST_TRIALS = 7
HEADROOM = 1.4  # the floor spends this many times the room under max_budget


@dataclass(frozen=True)
class Survey:
    """Simulated paths, at no more than MOST_DATES of their dates."""

    dates: Tensor
    states: Tensor
    controls: Tensor
    final: Tensor
    totals: Tensor


def survey(job: Job, act: Act, x: Tensor) -> Survey:
    kept, totals = [], x.new_zeros(len(x), 2)
    for step in rollout(job.model, act, x, job.draws):
        totals += earned(job.model, step)
        if step.index % math.ceil(job.model.steps / MOST_DATES) == 0:
            kept.append((step.date, step.x, step.u))
    dates, states, controls = (torch.cat(column) for column in zip(*kept, strict=True))
    return Survey(dates, states, controls, step.after, totals.double())


def new_network(job: Job, scales: Scales) -> Network:
    arguments = job.model, scales, job.settings["width"], job.draws
    return Network(Critic.new(*arguments), Policy.new(*arguments))


def scout(job: Job) -> Scales:
    """Train briefly, simulate and rescale, until the scales stop changing."""
    scales = first_guess(job)
    brief = {"iterations": min(job.settings["iterations"], job.settings["scouting"]), "batch": 512}
    trial = replace(job, settings=job.settings | brief | {"learning_rate": T("slr", 1e-2)}, progress=None)
    for count in range(MOST_TRIALS):
        network = improve(trial, Lesson(whole_frontier, dither=1.0, per_rollout=10), new_network(job, scales))
        before, scales = scales, rescale(job, network)
        if T("v", 0):
            print("scout", count, scales.span.tolist(), scales.floor, scales.state_spread[:3].tolist(), scales.control_spread[:3].tolist(), scales.jumps, network.history[-1])
        ratios = torch.cat([scales.span / before.span, scales.state_spread / before.state_spread])
        if count and ratios.log().abs().max() < math.log(1.8) and abs(scales.floor - before.floor) < 0.1:
            break
    return scales


def first_guess(job: Job) -> Scales:
    """Scales from random controls, made timid enough that they do not throw the state far off."""
    model, draws, n = job.model, job.draws, RUNGS * PATHS
    x, home = draws.starts(n), model.controls.home
    if model.cvar:
        x = torch.cat([x, model.cvar.loss(x).reshape(-1, 1)], 1)

    def wander(spread: Tensor) -> Survey:
        u = model.controls.project(home + spread * draws.normal(n, len(home)))
        return survey(job, lambda date, x: u, x)

    spread = model.controls.radius / 2
    idle = wander(0 * spread).final.double()
    size = idle.square().mean(0).sqrt()
    for _ in range(12):
        try:
            moved = (wander(spread).final - idle.mean(0)).square().mean(0).sqrt()
            if not ((moved > 4 * size) & (size > 0)).any():
                break
        except TrainingError:  # if overflow was not the cause, the last survey raises it again
            pass
        spread = spread / 3
    seen = wander(spread)
    span = spread_of(seen.totals)
    scales = measure(model, seen, span, 0.0 if model.problem.max_budget is None else 0.3, spread, rungs=1)
    return replace(scales, control_mean=home, control_spread=spread)


def rescale(job: Job, network: Network) -> Scales:
    model, scales = job.model, network.scales
    ladder = scales.alpha(torch.linspace(0, 1, RUNGS, dtype=REAL, device=model.device))
    alpha = ladder.repeat_interleave(PATHS)
    x = begin(model, network, job.draws.starts(PATHS).repeat(RUNGS, 1), alpha)
    seen = survey(job, partial(network.actor, model, alpha=alpha), x)
    with torch.no_grad():
        foreseen = network.critic(model, 0 * alpha, x, alpha).double().view(RUNGS, PATHS, 2)
    totals = seen.totals.view(RUNGS, PATHS, 2)
    # Simulation is unbiased but noisy; the critic is believed as far as simulation allows.
    noise = 2 * (totals - foreseen).std(1) / math.sqrt(PATHS)
    means = foreseen.mean(1).clamp(totals.mean(1) - noise, totals.mean(1) + noise)
    gains = (means - means[-1]).clamp(min=0)
    span, price = gains.amax(0), 0.0
    if model.problem.max_budget is not None:
        least = foreseen[-1, :, COST]
        room = float(model.problem.max_budget - means[-1, COST] + (least.mean() - least.quantile(0.02)))
        prices = [scales.multiplier(rung) for rung in ladder.tolist()]
        span, price = trim(gains, prices, HEADROOM * max(room, 0.1 * float(least.std())))
    # A frontier much shorter than the noise in outcomes cannot set the networks' units.
    span = span.maximum(0.05 * spread_of(totals[-1], otherwise=0.0)).maximum(0.02 * scales.span)
    tilt = price * float(span[COST] / span[REWARD])
    floor = min(tilt / (1 + tilt), 0.6) if tilt > 0.05 else 0.0
    return measure(model, seen, span.to(REAL), floor, 0.3 * scales.control_spread, RUNGS)


def trim(gains: Tensor, prices: list[float], room: float) -> tuple[Tensor, float]:
    """The spans and the multiplier at which the cost is `room` above the least."""
    top = float(gains[0, COST])
    if top <= room:
        # Near the boundary the extra cost goes as the inverse square of the multiplier.
        return gains.amax(0), prices[0] * max(math.sqrt(top / room) if room else 0, 0.2)
    root_costs = gains[:, COST].flip(0).cummax(0).values.sqrt().tolist()
    reward = np.interp(math.sqrt(room), root_costs, gains[:, REWARD].flip(0).tolist())
    inverse = np.interp(math.sqrt(room), root_costs, [1 / max(price, prices[1] / 4) for price in prices[::-1]])
    return gains.new_tensor([reward, room]), float(1 / inverse)


def measure(model: Model, seen: Survey, span: Tensor, floor: float, least_spread: Tensor, rungs: int) -> Scales:
    states, payoffs = torch.cat([seen.states, seen.final]), model.terminal(seen.final)
    away = (seen.controls - model.controls.home).square().mean(0).sqrt()
    control_spread = seen.controls.std(0).maximum(0.25 * away).maximum(least_spread)
    if isinstance(model.problem.controls, Simplex):
        control_spread = control_spread.amax().expand_as(control_spread).clone()
    state_mean, state_spread = states.double().mean(0).to(REAL), spread_of(states)
    thresholds = span.new_zeros(2)
    if model.cvar:
        losses = model.call("cost", seen.final[:, :-1])
        at_risk = losses.view(rungs, -1).quantile(model.cvar.level, dim=1)
        by_start = spread_of(model.call("cost", seen.states[: len(losses), :-1]), otherwise=0.0)
        margin = 2 * by_start + (0.5 if rungs > 1 else 2) * spread_of(losses)
        thresholds = torch.stack([at_risk.min() - margin, at_risk.max() + margin])
        state_mean[-1], state_spread[-1] = thresholds.mean(), thresholds.diff()[0] / 4
    payoff_mean = payoffs.double().mean(0).to(REAL)
    return Scales(
        state_mean, state_spread, payoff_mean, spread_of(payoffs), seen.controls.mean(0), control_spread,
        span, thresholds, floor, find_jumps(model, seen),
    )  # fmt: skip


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
    every = max(len(seen.dates) // 2048, 1)
    date, x, u = seen.dates[::every], seen.states[::every], seen.controls[::every].clone()
    u[::2] = model.controls.project(2 * u[::2] - u[::2].roll(len(u) // 5, 0))
    found += [name for name in ("running_reward", "running_cost") if jumps(partial(model.rate, name, date, x), u)]
    return tuple(found)
