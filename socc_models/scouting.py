"""Short trial solves that measure a problem's scales, so that the user sets none."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from socc_models.batches import MOST_DATES, begin, whole_frontier
from socc_models.bellman import outcomes
from socc_models.checks import jumps
from socc_models.errors import TrainingError
from socc_models.model import COST, REAL, REWARD, Model
from socc_models.networks import Critic, Network, Policy
from socc_models.rollout import Act, earned, rollout
from socc_models.scales import Scales
from socc_models.sets import Simplex
from socc_models.threshold import scatter_thresholds
from socc_models.training import Job, Lesson, improve
from socc_models.tune import T

RUNGS, PATHS = 8, 256  # alphas that a trial is simulated at, and paths for each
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


def scout(job: Job) -> Network:
    """Train briefly, simulate and rescale, until the scales stop changing. Returns the last trial."""
    brief = {"iterations": min(job.settings["iterations"], job.settings["scouting"]), "batch": 512}
    trial = replace(job, settings=job.settings | brief | {"learning_rate": T("slr", 1.5e-2)}, progress=None)
    lesson = Lesson(whole_frontier, dither=0.5, per_rollout=10, fade=T("sfade", 0.9))
    network, warm = new_network(job, first_guess(job)), False
    for _ in range(MOST_TRIALS):
        old = improve(trial, lesson, network).scales
        new, far_enough = rescale(job, network)
        if T("v", 0):
            print("scout", warm, new.span.tolist(), new.floor, new.state_spread[:3].tolist(), new.unit.tolist(), new.threshold_range.tolist(), new.jumps, network.history[-1])
        settled = warm and far_enough and near(old.span, new.span, 1.5)
        warm = near(old.state_spread, new.state_spread, 2) and near(old.control_spread, new.control_spread, 4)
        warm &= near(old.payoff_spread, new.payoff_spread, 3) and near(old.unit, new.unit, 3)
        if warm:  # the inputs keep their meaning, so the weights are worth keeping
            kept = replace(old, span=new.span, floor=new.floor, jumps=new.jumps, threshold_range=new.threshold_range)
            network = network.copy(kept)
        else:
            network = new_network(job, new)
        if settled and warm:
            break
    return network


def near(old: Tensor, new: Tensor, factor: float) -> bool:
    return bool(((new <= factor * old) & (old <= factor * new)).all())


def first_guess(job: Job) -> Scales:
    """Scales from random controls, made timid enough that they do not throw the state far off."""
    model, draws, n = job.model, job.draws, RUNGS * PATHS
    x, home = draws.starts(n), model.controls.home
    if model.cvar:
        x = torch.cat([x, model.call("cost", x)[:, None]], 1)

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
    seen, thresholds = wander(spread), spread.new_zeros(2)
    if model.cvar:
        thresholds = threshold_range(model, seen.final)
        x[:, -1] = torch.lerp(*thresholds, draws.uniform(n))
        seen = wander(spread)
    span = spread_of(seen.totals)
    scales = measure(model, seen, span, 0.0 if model.problem.max_budget is None else 0.3, spread)
    return replace(scales, control_mean=home, control_spread=spread, threshold_range=thresholds)


@torch.no_grad()
def rescale(job: Job, network: Network) -> tuple[Scales, bool]:
    """New scales from the network's paths, and whether their frontier reaches as far as it must."""
    model, scales = job.model, network.scales
    ladder = scales.alpha(torch.linspace(0, 1, RUNGS, dtype=REAL, device=model.device))
    alpha = ladder.repeat_interleave(PATHS)
    x = begin(model, network, job.draws.starts(PATHS).repeat(RUNGS, 1), alpha)
    act = partial(network.actor, model, alpha=alpha)
    seen = survey(job, act, scatter_thresholds(scales, x, job.draws) if model.cvar else x)
    totals = outcomes(model, network.critic, act, x, alpha, job.draws)
    means = totals.view(RUNGS, PATHS, 2).mean(1)
    gains = (means - means[-1]).clamp(min=0)
    span, price, reached = gains.amax(0), 0.0, True
    if model.problem.max_budget is not None:
        least = network.critic(model, 0 * alpha, x, alpha)[-PATHS:, COST]
        room = float(model.problem.max_budget - means[-1, COST] + (least.mean() - least.quantile(0.02)))
        prices = [scales.multiplier(rung) for rung in ladder.tolist()]
        room = max(room, 0.1 * float(least.std()))
        span, price = trim(gains, prices, HEADROOM * room)
        reached = float(gains[0, COST]) > 1.1 * room
    # A frontier much shorter than the noise in outcomes cannot set the networks' units.
    span = span.maximum(0.05 * spread_of(seen.totals[-PATHS:], otherwise=0.0)).maximum(0.02 * scales.span)
    tilt = price * float(span[COST] / span[REWARD])
    # A frontier that has gone flat short of max_budget is close to its unconstrained end.
    floor = min(tilt / (1 + tilt), 0.6) if reached or tilt > 0.08 else 0.0
    new = measure(model, seen, span.to(REAL), floor, 0.3 * scales.control_spread)
    if model.cvar:
        # The range only grows: a policy takes risks right up to its threshold, so confirms any that it is given.
        ends = [scales.threshold_range, *(threshold_range(model, final) for final in seen.final.split(PATHS))]
        new = replace(new, threshold_range=torch.stack(torch.cat(ends).aminmax()))
    added = (totals - model.terminal(x)).abs().median(0).values.to(REAL)
    added = new.span * T('cu', 1.0) if model.cvar else added
    return replace(new, unit=(3 * added).clamp(0.02 * new.span, new.span.maximum(added / 3))), reached or not floor


def threshold_range(model: Model, final: Tensor) -> Tensor:
    """From the median loss to well past the value at risk, on these paths."""
    assert model.cvar is not None
    losses = model.call("cost", final[:, : model.visible])
    median, at_risk = losses.quantile(losses.new_tensor([0.5, max(model.cvar.level, 0.6)]))
    lowest = median.minimum(losses.quantile(model.cvar.level))
    return torch.stack([lowest, at_risk + 0.3 * (at_risk - median)])


def trim(gains: Tensor, prices: list[float], room: float) -> tuple[Tensor, float]:
    """The spans and the multiplier at which the cost is `room` above the least."""
    top = float(gains[0, COST])
    if top <= room:
        # The extra cost grows at most as the inverse square of the multiplier, and more slowly far out.
        return gains.amax(0), prices[0] * max(top / room if room else 0, 0.25) ** 0.75
    root_costs = gains[:, COST].flip(0).cummax(0).values.sqrt().tolist()
    reward = np.interp(math.sqrt(room), root_costs, gains[:, REWARD].flip(0).tolist())
    inverse = np.interp(math.sqrt(room), root_costs, [1 / max(price, prices[1] / 4) for price in prices[::-1]])
    return gains.new_tensor([reward, room]), float(1 / inverse)


def measure(model: Model, seen: Survey, span: Tensor, floor: float, least_spread: Tensor) -> Scales:
    states, payoffs = torch.cat([seen.states, seen.final]), model.terminal(seen.final)
    away = (seen.controls - model.controls.home).square().mean(0).sqrt()
    control_spread = seen.controls.std(0).maximum(0.25 * away).maximum(least_spread)
    if isinstance(model.problem.controls, Simplex):
        control_spread = control_spread.amax().expand_as(control_spread).clone()
    state_mean, state_spread = states.double().mean(0).to(REAL), spread_of(states)
    payoff_mean = payoffs.double().mean(0).to(REAL)
    return Scales(
        state_mean, state_spread, payoff_mean, spread_of(payoffs), seen.controls.mean(0), control_spread,
        span, span, span.new_zeros(2), floor, find_jumps(model, seen),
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
