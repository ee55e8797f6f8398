"""The critic network: the reward and the costs to go, as functions of (date, x, alpha)."""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import terminal_names
from socc_models.dynamics.system import System
from socc_models.networks.features import Encoder, Features, state_terms
from socc_models.networks.scales import Scales
from socc_models.networks.trunk import FORMS, Trunk, Weights, new_weights


class Critic(Trunk):
    """(reward, costs) to go = (F, G) + sqrt(time left) (a gated sum of terms).

    The terms are x, its basis functions, 1, F, G and quadratic forms of x. Arguments broadcast: `date` is
    (...), `alpha` is (..., K), and `x` is (..., d).

    A `smooth` critic is for losses that differentiate twice, which would miss the kinks of F and G: it
    sees neither before the horizon, and must learn to meet them there.
    """

    def __init__(self, weights: Weights, scales: Scales, smooth: bool = False) -> None:
        super().__init__(weights, Encoder(scales, dated=not smooth))
        self.smooth, d = smooth, self.states
        # A jump enters as a factor only, where its smoothed slope obeys the product rule.
        continuous = [name not in scales.discontinuous for name in terminal_names(scales.limits)]
        self.unmasked = self.first.new_tensor([1] * (len(self.first) - len(continuous)) + continuous)[:, None]
        term_sizes = self.first.new_tensor(
            [1 / d] * state_terms(d) + [1] * (1 + len(continuous)) + [d**-1.5] * FORMS
        )
        self.sizes = torch.outer(scales.unit, term_sizes).view(-1, 1)

    @staticmethod
    def new(system: System, scales: Scales, width: int, draws: Draws, smooth: bool = False) -> Critic:
        size, terms, encode = (
            system.states + 1,
            state_terms(system.states) + 1 + system.columns,
            Encoder(scales, not smooth),
        )
        each = [new_weights(encode, width, terms, (FORMS, size, size), draws) for _ in range(system.columns)]
        return Critic({**each[0], "last": torch.cat([column["last"] for column in each])}, scales, smooth)

    def forward(self, system: System, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """(..., 1 + K), in the user's units."""
        if self.smooth:
            payoff = self.encode.payoff(system, x).movedim(0, -1)
            return self.unpinned(system, date, x, alpha).where(date[..., None] < system.steps, payoff)
        return self.read(self.encode(system, date, x, alpha)).movedim(0, -1)

    def read(self, seen: Features) -> Tensor:
        """(1 + K, ...), for a critic that is not smooth."""
        return torch.addcmul(seen.payoff, seen.root, self.learnt(seen))

    def unpinned(self, system: System, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """A smooth critic's own output, (..., 1 + K), which need not equal (F, G) at the horizon."""
        moment = self.encode.moment(system.steps + 1, date, alpha)
        usual = self.scales.payoff_mean.expand(*x.shape[:-1], -1)
        seen = self.encode.features(system, moment, x, usual.movedim(-1, 0).contiguous())
        return usual + self.learnt(seen).movedim(0, -1)

    def learnt(self, seen: Features) -> Tensor:
        first = self.first * self.unmasked if self.scales.discontinuous else self.first
        gates = self.outputs(seen, first, self.last * self.sizes)
        affine = seen.standard[self.encode.affine]
        mapped = (self.forms.flatten(0, 1) @ affine.flatten(1)).view(FORMS, *affine.shape)
        terms = torch.cat([seen.standard, (mapped * affine).sum(1)])
        return (gates.view(len(self.scales.span), len(terms), *seen.inputs.shape[1:]) * terms).sum(1)
