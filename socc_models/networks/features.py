"""What the networks see of a point (date, x, alpha). A policy and its critic share it.

Features run along the *first* axis: torch is several times slower on a short last axis.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.discontinuities import with_smoothed_slope
from socc_models.dynamics.system import System
from socc_models.networks.scales import Scales

WAVES = 6  # cosines of the date
CONTEXT = 3 + WAVES  # with the time left, its root and the sum of alpha
MOST_EMBEDDED = 256  # dates that have a learned vector of their own; beyond that, neighbours share one
SATURATION = 6.0  # spreads at which the hidden layers stop telling far states apart
# A jump's slope is smoothed over a share of the scatter of the points, but at least a share of the spread.
SMOOTHING, LEAST_SMOOTHING = 0.3, 0.001
FEW_STATES, MANY_STATES = 8, 48  # beyond which the sigmoid basis is thinned, and left out, to save time


def sigmoids_for(states: int) -> int:
    """Basis functions along each state's axis. Hidden layers resolve one state, but not each of several."""
    if not 1 < states <= MANY_STATES:
        return 0
    return 6 if states <= FEW_STATES else 4


def state_terms(states: int) -> int:
    """The states and their basis functions."""
    return states * (1 + sigmoids_for(states))


def smooth_in_time(left: Tensor) -> Tensor:
    """(3 + WAVES, n): the functions of the time left that every network can express with ease."""
    waves = math.pi * left.new_tensor(range(2, WAVES + 2))[:, None]
    return torch.cat([torch.stack([left**0, left, left.sqrt()]), (waves * left).cos()])


class Moment(NamedTuple):
    """A date and an alpha."""

    context: Tensor
    """(CONTEXT + calendar + detail of alpha, ...)"""
    root: Tensor
    """(...), the square root of the share of the horizon still to go."""
    row: Tensor
    """(...), the date's row in a table of embeddings."""
    forecast: Tensor
    """(2 or 0, d, ...): the date's row of `Scales.forecast`."""


class Features(NamedTuple):
    inputs: Tensor
    """(context + margins + d + 2 + K, ...), for the hidden layers."""
    standard: Tensor
    """(state_terms + 2 + K, ...): the sigmoid basis, and the standardised state, 1, F and each G."""
    payoff: Tensor
    """(1 + K, ...): F and G at the forecast final state; 0 where they are undefined before the horizon."""
    root: Tensor
    row: Tensor


class Encoder:
    def __init__(self, scales: Scales, dated: bool = True) -> None:
        """Unless `dated`, it sees only what is smooth in the date and the state."""
        self.scales, states, like = scales, len(scales.state_mean), scales.span
        self.calendar = scales.calendar.T.contiguous()[: None if dated else 0]
        self.context_size = CONTEXT + len(self.calendar) + 2 * scales.limits * (scales.limits > 1)
        self.embedded = min(len(scales.calendar), MOST_EMBEDDED) if len(self.calendar) else 0
        self.forecast = scales.forecast.movedim(0, -1).contiguous()[: None if dated else 0]
        self.margins = len(scales.margin_unit) if dated else 0
        # Rows of `Features.standard`: the state; the state and 1; the state and its basis functions.
        terms = state_terms(states)
        self.state, self.affine = slice(terms - states, terms), slice(terms - states, terms + 1)
        self.basis = slice(terms)

        self.waves = math.pi * like.new_tensor(range(2, WAVES + 2))[:, None]
        # The time left, its root and alpha, each stretched to about [-2, 2].
        reach = 4 / (1 - sum(scales.floor))
        self.offset, self.stretch = like.new_tensor([[-1.5, -2, reach - 2], [3, 3, -reach]])[..., None]
        self.mean = torch.cat([scales.state_mean, like.new_zeros(1), scales.payoff_mean])[:, None]
        self.spread = torch.cat([scales.state_spread, like.new_ones(1), scales.payoff_spread])[:, None]
        # A lone state needs fine detail; with many, the optimiser's noise adds up, so each counts less.
        each = (1 + 2 / states) * states**-0.75
        gain = SATURATION * like.new_tensor([each] * states + [max(each, 1)] + [1] * len(like))[:, None]
        self.lowest, self.height, self.steepness = -gain, 2 * gain, like.new_tensor(2 / SATURATION)
        # Evenly spaced within two spreads of the mean, and each about as wide as that spacing.
        count = sigmoids_for(states)
        self.centres = like.new_tensor([1.2 * (count - 1 - 2 * i) for i in range(count)])[:, None, None]
        self.sharpness, self.foot = 0.6 * count, like.new_tensor(-1.0)

    def moment(self, steps: int, date: Tensor, alpha: Tensor) -> Moment:
        forecast = (
            self.forecast[..., date.long()] if self.forecast.numel() else date.new_zeros(0, 0, *date.shape)
        )
        date, weight = torch.broadcast_tensors(date, alpha.sum(-1))
        left = (steps - date) / steps
        root, row = left.sqrt(), date
        lines = torch.addcmul(self.offset, self.stretch, torch.stack([left, root, weight]).view(3, -1))
        parts = [lines, (self.waves * left.flatten()).cos()]
        if self.embedded:
            parts.append(self.calendar.index_select(1, date.flatten().long()))
            row = date.long() * self.embedded // (steps + 1)
        if self.scales.limits > 1:  # the roots resolve small weights, which often do most of the work
            each = alpha.expand(*left.shape, -1).reshape(-1, self.scales.limits).T
            parts += [3 * each - 1, 3 * each.sqrt() - 1.5]
        return Moment(torch.cat(parts).view(self.context_size, *left.shape), root, row, forecast)

    def payoff(self, system: System, x: Tensor, smoothing: float = SMOOTHING) -> Tensor:
        """(F, G), (1 + K, ...). A jump is smoothed over a share of the scatter along x's first axis."""
        flat = x.reshape(-1, x.shape[-1])
        jumping = set(self.scales.discontinuous if x.requires_grad and smoothing else ()).intersection(
            system.terminal_names
        )
        if jumping:
            scatter = (x - x.mean(0)).detach().square().mean(0).sqrt()  # torch's std is slow along this axis
            width = LEAST_SMOOTHING * self.scales.state_spread + smoothing * scatter
        columns = [
            with_smoothed_slope(partial(system.final, name), flat, width.expand_as(x).reshape_as(flat))
            if name in jumping
            else system.final(name, flat)
            for name in system.terminal_names
        ]
        return torch.stack(columns).view(len(columns), *x.shape[:-1])

    def features(
        self,
        system: System,
        moment: Moment,
        x: Tensor,
        payoff: Tensor | None = None,
        smoothing: float = SMOOTHING,
    ) -> Features:
        """The moment broadcasts with x, less its last axis. `payoff` stands in for F and G."""
        shape, ahead = np.broadcast_shapes(moment.root.shape, x.shape[:-1]), x
        if payoff is None and len(moment.forecast):
            ahead = torch.addcmul(moment.forecast[1].movedim(0, -1), moment.forecast[0].movedim(0, -1), x)
            x = x.expand_as(ahead)
        payoff = self.payoff(system, ahead, smoothing) if payoff is None else payoff
        own = (1,) * (len(shape) + 1 - x.dim()) + x.shape[:-1]
        payoff = payoff.view(len(payoff), *own)
        finite = payoff.nan_to_num(0, 0, 0)  # F and G need only be defined where paths end
        columns = x.reshape(-1, x.shape[-1]).T
        raw = torch.cat([columns, columns.new_ones(1, columns.shape[1]), finite.flatten(1)])
        standard = (raw - self.mean) / self.spread
        standard.detach().clamp_(-1e6, 1e6)  # against overflow only, so the gradient need not know
        # A tanh, but sigmoid is the faster kernel.
        squashed = torch.addcmul(self.lowest, self.height, (standard * self.steepness).sigmoid())
        context = moment.context.view(
            self.context_size, *(1,) * (len(shape) - moment.root.dim()), *moment.root.shape
        )
        parts = [context, squashed.view(len(raw), *own)]
        if self.margins:
            margin = system.margins(ahead.reshape(-1, x.shape[-1]))
            # Fine near 0, where the bound has its kink, and coarse far from it.
            parts.insert(
                1, (margin / self.scales.margin_unit).nan_to_num(0, 0, 0).asinh().T.reshape(-1, *own) / 2
            )
        inputs = torch.cat([part.expand(-1, *shape) for part in parts])
        if len(self.centres):
            basis = torch.add(self.centres, standard[: len(columns)], alpha=self.sharpness).sigmoid_()
            standard = torch.cat([self.foot.add(basis.flatten(0, 1), alpha=2), standard])
        payoff = finite.where(moment.root > 0, payoff)
        return Features(inputs, standard.view(len(standard), *own), payoff, moment.root, moment.row)

    def __call__(self, system: System, date: Tensor, x: Tensor, alpha: Tensor) -> Features:
        return self.features(system, self.moment(system.steps, date, alpha), x)
