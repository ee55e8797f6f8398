"""The policy network, u(date, x, alpha)."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.system import System
from socc_models.networks.features import Encoder, Features, state_terms
from socc_models.networks.scales import Scales
from socc_models.networks.trunk import FORMS, Trunk, Weights, new_weights

LOGIT_GAIN = 8.0  # a choice should be sharp long before the weights are large


class Proposal(NamedTuple):
    raw: Tensor
    """(n, k): the continuous control, before projection."""
    logits: Tensor | None
    """(n, k, 1 + L): each control's preference for its continuous value, and then for each of its levels."""


class Policy(Trunk):
    """u = the projection of (trunk + gated linear maps of x and its basis functions) onto the control set.

    No continuous function can switch a pump on. So where the problem jumps in a control, that control may
    take one of a few levels in place of its continuous value.
    """

    def __init__(self, weights: Weights, scales: Scales) -> None:
        super().__init__(weights, Encoder(scales))
        self.unavailable = scales.levels.isnan()

    @staticmethod
    def new(system: System, scales: Scales, width: int, draws: Draws) -> Policy:
        k, columns = system.controls.size, state_terms(system.states)
        plain = k + scales.levels.numel()
        return Policy(new_weights(Encoder(scales), width, plain, (FORMS * k, columns), draws), scales)

    def propose(self, seen: Features) -> Proposal:
        scales = self.scales
        k, levels = scales.levels.shape
        plain, logits, gates = self.outputs(seen, self.first, self.last).split([k, k * levels, FORMS])
        linear = (self.forms @ seen.standard[self.encode.basis]).view(FORMS, k, -1)
        shift = plain.add((gates[:, None] * linear).sum(0), alpha=self.states**-0.5)
        raw = torch.addcmul(scales.control_mean, scales.control_spread, shift.T.contiguous())
        if not levels:
            return Proposal(raw, None)
        logits = LOGIT_GAIN * logits.T.unflatten(1, (k, levels))
        return Proposal(raw, pad(logits.masked_fill(self.unavailable, -math.inf), (1, 0)))

    def take(self, system: System, continuous: Tensor, options: Tensor) -> Tensor:
        """The controls (n, k) for these options (n, k), where 0 is the continuous value."""
        menu = torch.cat([continuous[..., None], self.scales.levels.expand(len(options), -1, -1)], 2)
        return menu.gather(2, options[:, system.controls.leaders, None])[..., 0]

    def read(self, system: System, seen: Features) -> Tensor:
        raw, logits = self.propose(seen)
        u = system.controls.project(raw)
        return u if logits is None else self.take(system, u, logits.nan_to_num(-math.inf).argmax(2))

    def forward(self, system: System, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """(n, k), from date (n,), x (n, d) and alpha (n, K)."""
        return self.read(system, self.encode(system, date, x, alpha))
