"""Measuring a problem's scales, by random controls and then by short trial solves, so the user sets none."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.functions import REAL, TERMINAL
from socc_models.dynamics.rollout import accrue, rollout
from socc_models.dynamics.system import COST, REWARD, System
from socc_models.errors import TrainingError
from socc_models.networks.constant_controls import MOST_CORNERS
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import fit_rule, scatter_thresholds
from socc_models.training import pathwise
from socc_models.training.actor_critic import improve_policy
from socc_models.training.distillation import distil, new_network
from socc_models.training.job import Job, Log, Target, whole_frontier
from socc_models.training.policy_search import dbg
from socc_models.training.structure import find_calendar, find_discontinuities, find_forecast
from socc_models.training.survey import Survey, check_precision, spread_of, survey

ALPHAS, STARTS, PATHS = 8, 32, 32  # a trial is simulated at so many alphas, from so many starts, so often
MOST_TRIALS = 8
SAME, SETTLED = 1.5, 2.0  # factors within which scales keep their weights, and end the trials
COLLAPSED, PATIENCE = (
    0.2,
    2,
)  # so many trials may find both spans below this share of the last, and be ignored
SHORT = 0.05  # of the scatter between paths
OUTGROWN = 4.0  # times a span
TRIAL_BATCH, TRIAL_RATE = 512, 8e-3  # fast and rough
PATHWISE_TRIAL = pathwise.Round(share=0.4, pace=1.5, exploration=1.0, closed_loop=False)
HEADROOM = 1.4  # the floor spends this many times the room under max_budget
FIRST_FLOOR, HIGHEST_FLOOR = 0.3, 0.6
SHORTEST = 1e-3  # span, as a share of the scatter under random controls
FINEST_MARGIN = 0.05  # of a threshold's spread
THROWN_OFF = 4.0  # times its own size that random controls may move a state


class ScaleEstimation:
    """Scales from random controls at first, and then from the paths of whatever policy training has found."""

    def __init__(self, job: Job) -> None:
        self.job, self.ends = job, extreme_constants(job)
        self.first, self.seen = first_guess(job, self.ends)

    def by_trials(self) -> Network:
        """Train briefly, simulate and rescale, until the scales stop changing. Returns the last trial."""
        job, system = self.job, self.job.system
        iterations = min(job.settings.iterations, job.settings.scouting)
        trial = replace(
            job.but(iterations=iterations, batch=TRIAL_BATCH, learning_rate=TRIAL_RATE), log=Log()
        )
        network, patience = new_network(job, self.first), PATIENCE
        if system.thresholds:
            x, alpha = job.draws.starts(256), self.first.alpha(whole_frontier(job.draws, 256))
            tight = system.carry(x, system.tightened(self.seen.final)[:1])
            network.threshold_rule = fit_rule(system, self.first, tight, alpha)
        for number in range(MOST_TRIALS):
            old = network.scales
            if pathwise.serves(system, old) and "dynamics" not in old.discontinuous:
                pathwise.ascend(trial, whole_frontier, network, PATHWISE_TRIAL)
            else:
                network.threshold_rule = None
                improve_policy(trial, Target(whole_frontier, smoothing=0.5, batches_per_rollout=10), network)
            new, far_enough = rescale(job, network, self.first, self.ends)
            dbg(
                "trial",
                fits(old, new, SAME),
                new.span.tolist(),
                new.unit.tolist(),
                new.floor,
                new.state_spread[:3].tolist(),
                new.control_spread[:2].tolist(),
                new.discontinuous,
                new.calendar.shape[1],
                new.levels.shape,
            )
            # A frontier that seems to be a point may only be one that training has yet to find.
            if patience and (new.span < COLLAPSED * old.span).all():
                patience -= 1
                continue
            network = adopt(job, network, new)
            if number and far_enough and fits(old, new, SETTLED) and near(old.span, new.span, SAME):
                break
        return network

    def revised(self, network: Network) -> Network | None:
        """The network under new scales, if its frontier has outgrown those that it was trained under."""
        new, _ = rescale(self.job, network, self.first, self.ends)
        dbg("revised", new.span.tolist(), network.scales.span.tolist())
        if (new.span <= OUTGROWN * network.scales.span).all():
            return None
        return distil(self.job, network, new)


def fits(old: Scales, new: Scales, factor: float) -> bool:
    """Whether the networks' inputs and outputs keep their sizes, within a factor."""
    shift = ((new.state_mean - old.state_mean) / old.state_spread).abs().max()
    spreads = ("state_spread", "control_spread", "payoff_spread")
    return bool(shift < factor - 1) and all(
        near(getattr(old, name), getattr(new, name), factor) for name in spreads
    )


def adopt(job: Job, network: Network, new: Scales) -> Network:
    old = network.scales
    if not fits(old, new, SAME):
        return distil(job, network, new)
    changed = {name: getattr(new, name) for name in ("span", "floor", "discontinuous", "threshold_range")}
    return network.copy(
        replace(old, **changed, unit=old.unit if near(old.unit, new.unit, SETTLED) else new.unit)
    )


def near(old: Tensor, new: Tensor, factor: float) -> bool:
    return bool(((new <= factor * old) & (old <= factor * new)).all())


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


@torch.no_grad()
def rescale(job: Job, network: Network, first: Scales, ends: Tensor) -> tuple[Scales, bool]:
    """New scales from the network's paths, and whether their frontier reaches far enough."""
    system, scales, draws = job.system, network.scales, job.draws
    ladder = scales.alpha(torch.linspace(0, 1, ALPHAS, dtype=REAL, device=system.device))
    alpha = ladder.repeat_interleave(STARTS * PATHS)
    x = network.begin(system, draws.starts(STARTS).repeat_interleave(PATHS, 0).repeat(ALPHAS, 1), alpha)
    act = partial(network.act, system, alpha=alpha)
    seen = survey(system, act, x, draws.fork(0, "rescale"), copies=ALPHAS)
    totals = seen.totals.view(ALPHAS, STARTS, PATHS, 2).clone()
    # A trial that is stuck must not shorten the frontier: a constant that does better stands in at its end.
    held, starts = (
        ends.repeat_interleave(STARTS * PATHS, 0),
        x.view(ALPHAS, -1, system.states)[[0, -1]].flatten(0, 1),
    )
    richest, cheapest = survey(system, lambda *_: held, starts, draws.fork(0, "rescale"), 2).totals.view(
        2, STARTS, PATHS, 2
    )
    if (richest - totals[0])[..., REWARD].mean() > 0.1 * scales.span[REWARD]:
        totals[0] = richest
    if (totals[-1] - cheapest)[..., COST].mean() > 0.1 * scales.span[COST]:
        totals[-1] = cheapest
    span, floor, reached = frontier_extent(system, scales, ladder, totals)
    if system.thresholds:  # training will also see other thresholds than the policy's own
        seen = survey(system, act, scatter_thresholds(system, scales, x, draws), draws)
    new = measure(job, seen, span, floor, 0.3 * scales.control_spread)

    # The range only grows: a policy takes risks right up to any threshold, and so confirms it.
    ranges = [threshold_range(system, x[: len(final)], final) for final in seen.final.chunk(ALPHAS)]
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
            control_spread=new.control_spread.maximum(2 * whole * first.control_spread),
            exploration_spread=first.exploration_spread.maximum(2 * new.control_spread),
            payoff_spread=new.payoff_spread.maximum(least),
            span=span.maximum(least),
            unit=unit.maximum(least),
            threshold_range=torch.stack(torch.cat([scales.threshold_range, *ranges]).aminmax()),
            discontinuous=discontinuous,
            levels=first.levels,
            calendar=first.calendar,
            forecast=first.forecast,
        ),
        reached or not floor,
    )


def frontier_extent(
    system: System, scales: Scales, ladder: Tensor, totals: Tensor
) -> tuple[Tensor, float, bool]:
    """The spans, the floor and whether max_budget is reached, from totals (ALPHAS, STARTS, PATHS, 2)."""
    means, cheapest = totals.mean((1, 2)), totals[-1]
    gains = (means - means[-1]).clamp(min=0)
    span, price, reached = gains.amax(0), 0.0, True
    shortest = SHORT * spread_of(cheapest.flatten(0, 1), otherwise=0.0)
    extra = (totals - cheapest)[..., REWARD].unflatten(2, (-1, 2)).mean(3).flatten(1)
    if (extra.mean(1) - 3 * extra.std(1) / math.sqrt(extra.shape[1])).max() < shortest[REWARD] / 2:
        # Risk earns nothing, so the bold end of the frontier is arbitrary, and the least cost is all that counts.
        span = gains[ALPHAS // 2 :].amax(0)
    elif system.problem.max_budget is not None:
        # The cheapest start has the most room. Noise alone would make some start look cheap.
        costs = cheapest[..., COST].unflatten(1, (-1, 2)).mean(2)
        between = float((costs.mean(1).var() - costs.var(1).mean() / costs.shape[1]).clamp(min=0).sqrt())
        lead = min(2 * between, float(costs.mean() - costs.mean(1).min()))
        room = max(system.problem.max_budget - float(costs.mean()) + lead, 0.1 * between)
        span, price = trim(gains, [scales.multiplier(alpha) for alpha in ladder.tolist()], HEADROOM * room)
        reached = float(gains[0, COST]) > 1.1 * room
    # A frontier much shorter than the noise in outcomes cannot set the networks' units.
    span = span.maximum(shortest).maximum(0.02 * scales.span)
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
