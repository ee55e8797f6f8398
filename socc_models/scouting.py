"""Short trial solves that measure a problem's scales, so that the user sets none."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from socc_models.bellman import outcomes
from socc_models.errors import TrainingError
from socc_models.exploration import begin
from socc_models.lesson import Lesson, whole_frontier
from socc_models.model import COST, REAL, REWARD
from socc_models.networks import Critic, Network, Policy
from socc_models.scales import Scales
from socc_models.survey import Survey, measure, spread_of, survey, threshold_range
from socc_models.threshold import scatter_thresholds
from socc_models.training import Job, improve

RUNGS, PATHS = 8, 256  # alphas that a trial is simulated at, and paths for each
MOST_TRIALS = 7
HEADROOM = 1.4  # the floor spends this many times the room under max_budget


def new_network(job: Job, scales: Scales) -> Network:
    arguments = job.model, scales, job.settings["width"], job.draws
    return Network(Critic.new(*arguments), Policy.new(*arguments))


def scout(job: Job) -> Network:
    """Train briefly, simulate and rescale, until the scales stop changing. Returns the last trial."""
    brief = {"iterations": min(job.settings["iterations"], job.settings["scouting"]), "batch": 512}
    trial = replace(job, settings=job.settings | brief | {"learning_rate": 8e-3}, progress=None)
    lesson = Lesson(whole_frontier, dither=0.5, per_rollout=10)
    first = first_guess(job)
    network, warm = new_network(job, first), False
    for _ in range(MOST_TRIALS):
        old = improve(trial, lesson, network).scales
        new, far_enough = rescale(job, network)
        new = leave_room_for_jumps(new, first)
        settled = warm and far_enough and near(old.span, new.span, 1.5)
        warm = near(old.state_spread, new.state_spread, 2) and near(old.control_spread, new.control_spread, 4)
        warm &= near(old.payoff_spread, new.payoff_spread, 3) and near(old.unit, new.unit, 2.5)
        if warm:  # the inputs keep their meaning, so the weights are worth keeping
            kept = replace(
                old, span=new.span, floor=new.floor, jumps=new.jumps, threshold_range=new.threshold_range
            )
            network = network.copy(kept)
        else:
            network = new_network(job, new)
        if settled and warm:
            break
    return network


def leave_room_for_jumps(scales: Scales, first: Scales) -> Scales:
    """A trial whose paths all end on one side of a jump measures nothing, but later paths will cross it."""
    jumping = first.span.new_tensor([name in scales.jumps for name in ("reward", "cost")])
    least = 0.2 * first.span * jumping
    return replace(
        scales,
        span=scales.span.maximum(least),
        unit=scales.unit.maximum(least),
        payoff_spread=scales.payoff_spread.maximum(least),
    )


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
        thresholds = threshold_range(model, x, seen.final)
        x[:, -1] = thresholds[0].lerp(thresholds[1], draws.uniform(n))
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
    if not model.cvar and (totals.std(0) > 2 * seen.totals.std(0)).any():  # the critic only adds noise
        totals = seen.totals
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
    span = span.maximum(1e-3 * means[-1].abs())  # nor can one that float32 does not resolve
    tilt = price * float(span[COST] / span[REWARD])
    # A frontier that has gone flat short of max_budget is close to its unconstrained end.
    floor = min(tilt / (1 + tilt), 0.6) if reached or tilt > 0.14 else 0.0
    new = measure(model, seen, span.to(REAL), floor, 0.3 * scales.control_spread)
    new = replace(new, jumps=tuple(sorted({*scales.jumps, *new.jumps})))
    if model.cvar:
        # The range only grows: a policy takes risks right up to any threshold, and so confirms it.
        ends = [scales.threshold_range]
        ends += [threshold_range(model, x[:PATHS], final) for final in seen.final.split(PATHS)]
        new = replace(new, threshold_range=torch.stack(torch.cat(ends).aminmax()))
    else:
        added = (totals - model.terminal(x)).abs().quantile(0.75, 0).to(REAL)
        new = replace(new, unit=(2 * added).clamp(0.02 * new.span, new.span.maximum(added / 3)))
    return new, reached or not floor


def trim(gains: Tensor, prices: list[float], room: float) -> tuple[Tensor, float]:
    """The spans and the multiplier at which the cost is `room` above the least."""
    top = float(gains[0, COST])
    if top <= room:
        # The extra cost grows at most as the inverse square of the multiplier, and more slowly far out.
        return gains.amax(0), prices[0] * max(top / room if room else 0, 0.25) ** 0.75
    root_costs = gains[:, COST].flip(0).cummax(0).values.sqrt().tolist()
    reward = np.interp(math.sqrt(room), root_costs, gains[:, REWARD].flip(0).tolist())
    inverse = np.interp(
        math.sqrt(room), root_costs, [1 / max(price, prices[1] / 4) for price in prices[::-1]]
    )
    return gains.new_tensor([reward, room]), float(1 / inverse)
