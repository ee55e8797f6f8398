"""A problem's scales from the paths of a policy, and how far its frontier reaches."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.functions import REAL
from socc_models.dynamics.system import COSTS, REWARD, System
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import scatter_thresholds
from socc_models.training.first_guess import measure
from socc_models.training.job import Job
from socc_models.training.survey import spread_of, survey

ALPHAS, STARTS, PATHS = 8, 32, 32  # a policy is simulated at so many alphas, from so many starts, so often
HEADROOM = 1.4  # the floor spends this many times the room under max_budget
HIGHEST_FLOOR, FLAT_SLOPE = 0.6, 0.14  # in alpha, and in spans of reward for a span of cost
# No span is shorter than these shares of the scatter between paths: under the least-cost policy, and under
# random controls.
SHORT, SHORTEST = 0.05, 1e-3
COST = 1  # beside the reward, when one limit is looked at


@torch.no_grad()
def rescale(job: Job, network: Network, first: Scales, ends: Tensor) -> tuple[Scales, bool]:
    """New scales from the network's paths, and whether their frontier reaches far enough."""
    system, scales, draws = job.system, network.scales, job.draws
    # A ladder leads from the floor to each limit's own least cost.
    ladders = scales.alpha(
        torch.linspace(0, 1, ALPHAS, dtype=REAL, device=system.device), scales.alone[:, None]
    )
    alpha, rungs = ladders.flatten(0, 1).repeat_interleave(STARTS * PATHS, 0), system.limits * ALPHAS
    x = network.begin(system, draws.starts(STARTS).repeat_interleave(PATHS, 0).repeat(rungs, 1), alpha)
    act = partial(network.act, system, alpha=alpha)
    seen = survey(system, act, x, draws.fork(0, "rescale"), copies=rungs)
    totals = seen.totals.view(system.limits, ALPHAS, STARTS, PATHS, -1).clone()
    # A trial that is stuck must not shorten the frontier: a constant that does better stands in at its end.
    held = ends.repeat_interleave(STARTS * PATHS, 0)
    starts = x.view(rungs, -1, system.states)[[0, *range(ALPHAS - 1, rungs, ALPHAS)]].flatten(0, 1)
    constant = survey(system, lambda *_: held, starts, draws.fork(0, "rescale"), len(ends)).totals
    richest, *cheapest = constant.view(len(ends), STARTS, PATHS, -1)
    if (richest - totals[0, 0])[..., REWARD].mean() > 0.1 * scales.span[REWARD]:
        totals[:, 0] = richest
    for column, (ladder, least) in enumerate(zip(totals, cheapest, strict=True), COSTS.start):
        if (ladder[-1] - least)[..., column].mean() > 0.1 * scales.span[column]:
            ladder[-1] = least
    span, floor, reached = frontier_extent(system, scales, ladders, totals)
    if system.thresholds:  # training will also see other thresholds than the policy's own
        seen = survey(system, act, scatter_thresholds(system, scales, x, draws), draws)
    new = measure(job, seen, span, floor, 0.3 * scales.control_spread)

    # The range only grows: a policy takes risks right up to any threshold, and so confirms it.
    ranges = [system.threshold_range(x[: len(final)], final) for final in seen.final.chunk(rungs)]
    added = (totals.mean(3).flatten(0, 2) - system.terminal(x[::PATHS])).abs().quantile(0.75, 0).to(REAL)
    unit = span if system.thresholds else (2 * added).clamp(0.02 * span, span.maximum(added / 3))
    # A trial whose paths all end on one side of a jump measures nothing, but later paths will cross it.
    discontinuous = tuple(sorted({*scales.discontinuous, *new.discontinuous}))
    least = 0.2 * first.span * span.new_tensor([name in discontinuous for name in system.terminal_names])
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
            threshold_range=torch.stack(torch.cat([scales.threshold_range, *ranges]).aminmax(dim=0)),
            discontinuous=discontinuous,
            levels=first.levels,
            calendar=first.calendar,
            forecast=first.forecast,
        ),
        reached,
    )


class Extent(NamedTuple):
    """Of the frontier along one limit's ladder."""

    span: Tensor
    """(2,): of the reward and of that limit's cost."""
    price: float
    """The limit's shadow price at the floor."""
    reached: bool
    """Whether the ladder reaches max_budget."""


def frontier_extent(
    system: System, scales: Scales, ladders: Tensor, totals: Tensor
) -> tuple[Tensor, tuple[float, ...], bool]:
    """The spans, the floor and whether it is low enough, from totals (K, ALPHAS, STARTS, PATHS, 1 + K)."""
    extents, means, prices = [], totals.mean((2, 3)), scales.prices(ladders)
    for limit, most in enumerate(system.problem.largest_budgets):
        pair = [REWARD, COSTS.start + limit]
        found = extent(totals[limit][..., pair], scales.span[pair], prices[limit, :, limit].tolist(), most)
        if system.limits > 1:  # holding another limit down may drive this cost up
            elsewhere = min(float(means[..., pair[1]].max()), most) - float(means[limit, -1, pair[1]])
            found.span[1].clamp_(min=elsewhere)
        extents.append(found)
    spans = torch.stack([found.span for found in extents])
    span = torch.cat([spans[:, :1].amax(0), spans[:, 1]])
    slopes = [
        found.price * float(cost / span[REWARD]) for found, cost in zip(extents, span[COSTS], strict=True)
    ]
    # A frontier that has gone flat short of max_budget is close to its unconstrained end.
    slopes = [
        s * (found.reached or s > FLAT_SLOPE / system.limits**2)
        for s, found in zip(slopes, extents, strict=True)
    ]
    total = max(1 + sum(slopes), sum(slopes) / HIGHEST_FLOOR)
    far_enough = all(found.reached or not slope for slope, found in zip(slopes, extents, strict=True))
    return span.to(REAL), tuple(slope / total for slope in slopes), far_enough


def extent(totals: Tensor, old_span: Tensor, prices: list[float], most: float) -> Extent:
    """From the reward and one cost along that limit's ladder, (ALPHAS, STARTS, PATHS, 2)."""
    means, cheapest = totals.mean((1, 2)), totals[-1]
    gains = (means - means[-1]).clamp(min=0)
    span, price, reached = gains.amax(0), 0.0, True
    shortest = SHORT * spread_of(cheapest.flatten(0, 1), otherwise=0.0)
    extra = (totals - cheapest)[..., REWARD].unflatten(2, (-1, 2)).mean(3).flatten(1)
    if (extra.mean(1) - 3 * extra.std(1) / math.sqrt(extra.shape[1])).max() < shortest[REWARD] / 2:
        # Risk earns nothing, so the frontier's bold end is arbitrary, and only the least cost counts.
        span = gains[ALPHAS // 2 :].amax(0)
    elif math.isfinite(most):
        # The cheapest start has the most room. Noise alone would make some start look cheap.
        costs = cheapest[..., COST].unflatten(1, (-1, 2)).mean(2)
        between = float((costs.mean(1).var() - costs.var(1).mean() / costs.shape[1]).clamp(min=0).sqrt())
        lead = min(2 * between, float(costs.mean() - costs.mean(1).min()))
        room = max(most - float(costs.mean()) + lead, 0.1 * between)
        span, price = trim(gains, prices, HEADROOM * room)
        reached = float(gains[0, COST]) > 1.1 * room
    # A frontier much shorter than the noise in outcomes cannot set the networks' units.
    span = span.maximum(shortest).maximum(0.02 * old_span)
    return Extent(span.maximum(1e-3 * means[-1].abs()), price, reached)  # nor one that float32 cannot resolve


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
