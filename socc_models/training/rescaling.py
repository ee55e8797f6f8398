"""A problem's scales from the paths of a policy, and how far its frontier reaches."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.functions import REAL, TERMINAL
from socc_models.dynamics.system import COST, REWARD, System
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import scatter_thresholds
from socc_models.training.first_guess import measure, threshold_range
from socc_models.training.job import Job
from socc_models.training.survey import spread_of, survey

ALPHAS, STARTS, PATHS = 8, 32, 32  # a policy is simulated at so many alphas, from so many starts, so often
HEADROOM = 1.4  # the floor spends this many times the room under max_budget
HIGHEST_FLOOR, FLAT_SLOPE = 0.6, 0.14  # in alpha, and in spans of reward for a span of cost
# No span is shorter than these shares of the scatter between paths: under the least-cost policy, and under
# random controls.
SHORT, SHORTEST = 0.05, 1e-3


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
        # Risk earns nothing, so the frontier's bold end is arbitrary, and only the least cost counts.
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
    floor = min(slope / (1 + slope), HIGHEST_FLOOR) if reached or slope > FLAT_SLOPE else 0.0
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
