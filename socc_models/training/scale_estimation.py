"""Measuring a problem's scales, by random controls and then by short trial solves, so the user sets none."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.functions import REAL, TERMINAL
from socc_models.dynamics.system import COST, REWARD, System
from socc_models.errors import TrainingError
from socc_models.networks.critic import Critic
from socc_models.networks.network import Network
from socc_models.networks.policy import Policy
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import fit_rule, scatter_thresholds
from socc_models.training import pathwise
from socc_models.training.actor_critic import improve_policy
from socc_models.training.job import Job, Log, Target, whole_frontier
from socc_models.training.policy_search import dbg
from socc_models.training.structure import find_calendar, find_discontinuities
from socc_models.training.survey import Survey, check_precision, spread_of, survey

ALPHAS, STARTS, PATHS = 8, 32, 32  # a trial is simulated at so many alphas, from so many starts, so often
MOST_TRIALS = 7
TRIAL_BATCH, TRIAL_RATE = 512, 8e-3  # fast and rough
PATHWISE_SHARE = 0.3  # of a trial's iterations, since a pathwise one takes about three times as long
HEADROOM = 1.4  # the floor spends this many times the room under max_budget
FIRST_FLOOR, HIGHEST_FLOOR = 0.3, 0.6
SHORTEST = 1e-3  # span, as a share of the scatter under random controls
THROWN_OFF = 4.0  # times its own size that random controls may move a state


def new_network(job: Job, scales: Scales, seen: Survey | None = None) -> Network:
    """Under a threshold, its rule begins at the tight one for the paths `seen`."""
    system = job.system
    arguments = system, scales, job.settings.width, job.draws
    network = Network(Critic.new(*arguments), Policy.new(*arguments))
    if system.thresholds and seen is not None:
        x, alpha = job.draws.starts(256), scales.alpha(whole_frontier(job.draws, 256))
        full = system.carry(x, system.tightened(seen.final)[:1])
        network.threshold_rule = fit_rule(system, scales, full, alpha)
    return network


def estimate_scales(job: Job) -> Network:
    """Train briefly, simulate and rescale, until the scales stop changing. Returns the last trial."""
    iterations = min(job.settings.iterations, job.settings.scouting)
    trial = replace(job.but(iterations=iterations, batch=TRIAL_BATCH, learning_rate=TRIAL_RATE), log=Log())
    first, seen = first_guess(job)
    network, warm = new_network(job, first, seen), False
    for _ in range(MOST_TRIALS):
        old = network.scales
        if pathwise.serves(job.system, old) and "dynamics" not in old.discontinuous:
            count = pathwise.iterations_for(trial, PATHWISE_SHARE)
            pathwise.ascend(trial, whole_frontier, network, count, 1.5 * TRIAL_RATE, exploration=1.0)
        else:
            network.threshold_rule = None
            improve_policy(trial, Target(whole_frontier, smoothing=0.5, batches_per_rollout=10), network)
        new, seen, far_enough = rescale(job, network, first)
        settled = warm and far_enough and near(old.span, new.span, 1.5)
        warm = near(old.state_spread, new.state_spread, 2) and near(old.control_spread, new.control_spread, 4)
        warm &= near(old.payoff_spread, new.payoff_spread, 3)
        dbg(
            "trial",
            warm,
            new.span.tolist(),
            new.unit.tolist(),
            new.floor,
            new.state_spread[:3].tolist(),
            new.control_spread[:2].tolist(),
            new.discontinuous,
            new.calendar.shape[1],
            new.levels.shape,
        )
        if warm:  # the inputs keep their meaning, so the weights are worth keeping
            kept = {
                name: getattr(new, name) for name in ("span", "floor", "discontinuous", "threshold_range")
            }
            network = network.copy(
                replace(old, **kept, unit=old.unit if near(old.unit, new.unit, 2.5) else new.unit)
            )
        else:
            network = new_network(job, new, seen)
        if settled and warm:
            break
    return network


def near(old: Tensor, new: Tensor, factor: float) -> bool:
    return bool(((new <= factor * old) & (old <= factor * new)).all())


@torch.no_grad()
def first_guess(job: Job) -> tuple[Scales, Survey]:
    """Scales from random constant controls, made timid enough that they do not throw the state far off."""
    system, draws, n = job.system, job.draws, 2048
    starts, home = draws.starts(n), system.controls.home
    x = torch.nn.functional.pad(starts, (0, system.thresholds))

    def wander(spread: Tensor) -> Survey:
        u = system.controls.project(home + spread * draws.normal(n, len(home)))
        return survey(system, lambda date, x: u, x, draws)

    spread, timid = system.controls.radius / 2, False
    idle = system.shown(wander(0 * spread).final).double()
    size = idle.square().mean(0).sqrt()
    for _ in range(12):
        try:
            moved = (system.shown(wander(spread).final) - idle.mean(0)).square().mean(0).sqrt()
            if not ((moved > THROWN_OFF * size) & (size > 0)).any():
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
        lopsided=system.diffusion.is_lopsided(date, system.shown(x), u, system.shown(state_spread)),
    )


@torch.no_grad()
def rescale(job: Job, network: Network, first: Scales) -> tuple[Scales, Survey, bool]:
    """New scales from the network's paths, those paths, and whether their frontier reaches far enough."""
    system, scales, draws = job.system, network.scales, job.draws
    ladder = scales.alpha(torch.linspace(0, 1, ALPHAS, dtype=REAL, device=system.device))
    alpha = ladder.repeat_interleave(STARTS * PATHS)
    x = network.begin(system, draws.starts(STARTS).repeat_interleave(PATHS, 0).repeat(ALPHAS, 1), alpha)
    act = partial(network.act, system, alpha=alpha)
    seen = survey(system, act, x, draws, copies=ALPHAS)
    totals = seen.totals.view(ALPHAS, STARTS, PATHS, 2)
    span, floor, reached = frontier_extent(system, scales, ladder, totals)
    if system.thresholds:  # training will also see other thresholds than the policy's own
        seen = survey(system, act, scatter_thresholds(system, scales, x, draws), draws)
    new = measure(job, seen, span, floor, 0.3 * scales.control_spread)

    # The range only grows: a policy takes risks right up to any threshold, and so confirms it.
    ends = [threshold_range(system, x[: len(final)], final) for final in seen.final.chunk(ALPHAS)]
    added = (totals.mean(2).flatten(0, 1) - system.terminal(x[::PATHS])).abs().quantile(0.75, 0).to(REAL)
    unit = span if system.thresholds else (2 * added).clamp(0.02 * span, span.maximum(added / 3))
    # A trial whose paths all end on one side of a jump measures nothing, but later paths will cross it.
    discontinuous = tuple(sorted({*scales.discontinuous, *new.discontinuous}))
    least = 0.2 * first.span * span.new_tensor([name in discontinuous for name in TERMINAL])
    least = least.maximum(SHORTEST * first.span)
    # If the whole control set is safe to try, a trial that has stuck in one corner must not shrink the view.
    whole = first.exploration_spread.any() / 4
    return (
        replace(
            new,
            state_spread=new.state_spread.maximum(whole * first.state_spread),
            control_spread=new.control_spread.maximum(whole * first.control_spread),
            exploration_spread=first.exploration_spread.maximum(2 * new.control_spread),
            payoff_spread=new.payoff_spread.maximum(least),
            span=span.maximum(least),
            unit=unit.maximum(least),
            threshold_range=torch.stack(torch.cat([scales.threshold_range, *ends]).aminmax()),
            discontinuous=discontinuous,
            levels=first.levels,
            calendar=first.calendar,
        ),
        seen,
        reached or not floor,
    )


def frontier_extent(
    system: System, scales: Scales, ladder: Tensor, totals: Tensor
) -> tuple[Tensor, float, bool]:
    """The spans, the floor and whether max_budget is reached, from totals (ALPHAS, STARTS, PATHS, 2)."""
    means, cheapest = totals.mean((1, 2)), totals[-1]
    gains = (means - means[-1]).clamp(min=0)
    span, price, reached = gains.amax(0), 0.0, True
    if system.problem.max_budget is not None:
        # The cheapest start has the most room. Noise alone would make some start look cheap.
        costs = cheapest[..., COST].unflatten(1, (-1, 2)).mean(2)
        between = float((costs.mean(1).var() - costs.var(1).mean() / costs.shape[1]).clamp(min=0).sqrt())
        lead = min(2 * between, float(costs.mean() - costs.mean(1).min()))
        room = max(system.problem.max_budget - float(costs.mean()) + lead, 0.1 * between)
        span, price = trim(gains, [scales.multiplier(alpha) for alpha in ladder.tolist()], HEADROOM * room)
        reached = float(gains[0, COST]) > 1.1 * room
    # A frontier much shorter than the noise in outcomes cannot set the networks' units.
    span = span.maximum(0.05 * spread_of(cheapest.flatten(0, 1), otherwise=0.0)).maximum(0.02 * scales.span)
    span = span.maximum(1e-3 * means[-1].abs())  # nor can one that float32 does not resolve
    slope = price * float(span[COST] / span[REWARD])
    # A frontier that has gone flat short of max_budget is close to its unconstrained end.
    floor = min(slope / (1 + slope), HIGHEST_FLOOR) if reached or slope > 0.14 else 0.0
    return span.to(REAL), floor, reached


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
