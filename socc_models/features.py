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

from socc_models.checks import with_blurred_slope
from socc_models.model import Model
from socc_models.scales import Scales

WAVES = 6  # cosines of the date
CONTEXT = 3 + WAVES
SATURATION = 6.0  # spreads at which the hidden layers stop telling far states apart
BLUR = 0.001  # the least half-width over which a jump is differenced, in spreads
FEW_BENT, MOST_BENT = 8, 48  # states beyond which soft steps are thinned, and left out, to save time


def bends_for(states: int) -> int:
    """Soft steps along each state's axis. The hidden layers resolve one state, but not each of several."""
    if not 1 < states <= MOST_BENT:
        return 0
    return 6 if states <= FEW_BENT else 4


def state_terms(states: int) -> int:
    """The states and their soft steps."""
    return states * (1 + bends_for(states))


class Moment(NamedTuple):
    """A date and an alpha."""

    context: Tensor
    """(CONTEXT, ...)"""
    root: Tensor
    """(...), the square root of the share of the horizon still to go."""


class Features(NamedTuple):
    inputs: Tensor
    """(CONTEXT + d + 3, ...), for the hidden layers."""
    standard: Tensor
    """(state_terms + 3, ...): the soft steps, the standardised state, 1, and the standardised F and G."""
    payoff: Tensor
    """(2, ...): F and G, or 0 where they are not defined before the horizon."""
    root: Tensor


class Encoder:
    def __init__(self, scales: Scales) -> None:
        self.scales, states, like = scales, len(scales.state_mean), scales.span
        self.waves = math.pi * like.new_tensor(range(2, WAVES + 2))[:, None]
        # The time left, its root and alpha, each stretched to about [-2, 2].
        reach = 4 / (1 - scales.floor)
        self.offset, self.stretch = like.new_tensor([[-1.5, -2, reach - 2], [3, 3, -reach]])[..., None]
        self.mean = torch.cat([scales.state_mean, like.new_zeros(1), scales.payoff_mean])[:, None]
        self.spread = torch.cat([scales.state_spread, like.new_ones(1), scales.payoff_spread])[:, None]
        # A lone state needs fine detail; with many, the optimiser's noise adds up, so each counts less.
        each = (1 + 2 / states) * states**-0.75
        gain = SATURATION * like.new_tensor([each] * states + [max(each, 1), 1, 1])[:, None]
        self.lowest, self.height, self.steepness = -gain, 2 * gain, like.new_tensor(2 / SATURATION)
        # Evenly spaced within two spreads of the mean, and each about as wide as that spacing.
        bends = bends_for(states)
        self.knees = like.new_tensor([1.2 * (bends - 1 - 2 * i) for i in range(bends)])[:, None, None]
        self.sharpness, self.foot = 0.6 * bends, like.new_tensor(-1.0)

    def moment(self, steps: int, date: Tensor, alpha: Tensor) -> Moment:
        left, alpha = torch.broadcast_tensors((steps - date) / steps, alpha)
        root = left.sqrt()
        lines = torch.addcmul(self.offset, self.stretch, torch.stack([left, root, alpha]).view(3, -1))
        context = torch.cat([lines, (self.waves * left.flatten()).cos()])
        return Moment(context.view(CONTEXT, *left.shape), root)

    def payoff(self, model: Model, x: Tensor) -> Tensor:
        """(F, G), (2, ...). A jump's slope is blurred over part of the spread along x's first axis."""
        flat, jumps = x.reshape(-1, x.shape[-1]), self.scales.jumps if x.requires_grad else ()
        if jumps:
            spread = (x - x.mean(0)).detach().square().mean(0).sqrt()  # torch's std is slow along this axis
            width = (BLUR * self.scales.state_spread + 0.3 * spread).expand_as(x).reshape_as(flat)
        columns = [
            with_blurred_slope(partial(model.final, name), flat, width)
            if name in jumps
            else model.final(name, flat)
            for name in ("reward", "cost")
        ]
        return torch.stack(columns).view(2, *x.shape[:-1])

    def features(self, moment: Moment, x: Tensor, payoff: Tensor) -> Features:
        """The moment's shape and x's, less its last axis, broadcast together."""
        shape = np.broadcast_shapes(moment.root.shape, x.shape[:-1])
        own = (1,) * (len(shape) + 1 - x.dim()) + x.shape[:-1]
        payoff = payoff.view(2, *own)
        finite = payoff.nan_to_num(0, 0, 0)  # F and G need only be defined where paths end
        columns = x.reshape(-1, x.shape[-1]).T
        raw = torch.cat([columns, columns.new_ones(1, columns.shape[1]), finite.flatten(1)])
        standard = (raw - self.mean) / self.spread
        standard.detach().clamp_(-1e6, 1e6)  # against overflow only, so the gradient need not know
        # A tanh, but sigmoid is the faster kernel.
        squashed = torch.addcmul(self.lowest, self.height, (standard * self.steepness).sigmoid())
        context = moment.context.view(CONTEXT, *(1,) * (len(shape) - moment.root.dim()), *moment.root.shape)
        inputs = torch.cat([part.expand(-1, *shape) for part in (context, squashed.view(len(raw), *own))])
        if len(self.knees):
            steps = torch.add(self.knees, standard[:-3], alpha=self.sharpness).sigmoid_()
            standard = torch.cat([self.foot.add(steps.flatten(0, 1), alpha=2), standard])
        return Features(
            inputs, standard.view(len(standard), *own), finite.where(moment.root > 0, payoff), moment.root
        )

    def __call__(self, model: Model, date: Tensor, x: Tensor, alpha: Tensor) -> Features:
        return self.features(self.moment(model.steps, date, alpha), x, self.payoff(model, x))
