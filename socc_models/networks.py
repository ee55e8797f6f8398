"""The two kinds of network: a policy u(t, x, alpha), and a critic for the reward and cost to go.

Arguments broadcast: `date` and `alpha` are (...), and `x` is (..., d).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from socc_models.checks import with_blurred_slope
from socc_models.model import REAL, Model
from socc_models.samples import Draws
from socc_models.scales import Scales

WAVES = 6  # cosines of the date
FORMS = 3  # linear maps in a policy, and quadratic forms in a critic
BLUR = 0.001  # the least half-width over which a jump is differenced, in spreads
Weights = Mapping[str, Tensor]


def new_weights(
    model: Model, width: int, plain: int, gates: int, form: tuple[int, ...], draws: Draws
) -> Weights:
    """A trunk with `plain` outputs and `gates` that multiply the forms. It starts as the zero function."""
    context = draws.normal(4 + WAVES, width) * 0.5
    context[4:] *= 0.2
    states = draws.normal(model.states + 2, width) * 0.5
    states[:-2] /= model.states**0.25
    states[-2:] *= 0.3
    return {
        "first": torch.cat([context, states]),
        "second": draws.normal(width, width) * 1.4 / math.sqrt(width),
        "third": draws.normal(width, width) * 1.4 / math.sqrt(width),
        "last": pad(draws.normal(width, gates) / math.sqrt(width), (plain, 0)),
        "forms": context.new_zeros(form),
    }


class Trunk(nn.Module):
    """Three hidden layers on the date, alpha, the state, and F and G, which bring their kinks with them."""

    def __init__(self, weights: Weights, scales: Scales) -> None:
        super().__init__()
        self.scales = scales
        self.first, self.second, self.third, self.last, self.forms = (
            nn.Parameter(weights[name].detach().clone())
            for name in ("first", "second", "third", "last", "forms")
        )
        states = len(scales.state_mean)
        # An optimiser's noise adds up over the states, so each one counts less when there are many.
        self.gain = self.first.new_tensor([states**-0.75] * states + [1.0, 1.0])
        self.waves = math.pi * torch.arange(2, WAVES + 2, dtype=REAL, device=self.first.device)

    def hidden(self, left: Tensor, alpha: Tensor, z: Tensor, payoff: Tensor) -> Tensor:
        """`left` is the share of the horizon still to go; z and payoff are standardised."""
        left, alpha = torch.broadcast_tensors(left, alpha)
        slack = (1 - alpha) / (1 - self.scales.floor)
        basics = torch.stack([torch.ones_like(left), 3 * left - 1.5, 3 * left.sqrt() - 2, 4 * slack - 2], -1)
        context = torch.cat([basics, (left[..., None] * self.waves).cos()], -1)
        state = torch.cat([z, payoff], -1)
        state = state * self.gain * (1 + state.square() / 25).rsqrt()  # far states saturate
        on_context, on_state = self.first.split([context.shape[-1], state.shape[-1]])
        layer = silu(context @ on_context + state @ on_state)
        return silu(silu(layer @ self.second) @ self.third) @ self.last

    def standard_payoff(self, payoff: Tensor) -> Tensor:
        return ((payoff - self.scales.payoff_mean) / self.scales.payoff_spread).clamp(-1e6, 1e6)


class Policy(Trunk):
    """u = the projection of (trunk + gated linear maps of x) onto the control set."""

    @staticmethod
    def new(model: Model, scales: Scales, width: int, draws: Draws) -> Policy:
        k = model.controls.size
        return Policy(new_weights(model, width, k, FORMS, (model.states, FORMS * k), draws), scales)

    def raw(self, model: Model, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """The control before projection, for x (n, d)."""
        z, payoff = self.scales.standard(x), self.standard_payoff(model.terminal(x)).nan_to_num()
        outputs = self.hidden((model.steps - date) / model.steps, alpha, z, payoff)
        plain, gates = outputs.split([model.controls.size, FORMS], -1)
        linear = (z @ self.forms).unflatten(-1, (FORMS, -1))
        shift = plain + (gates[..., None] * linear).sum(-2) / model.states**0.5
        return torch.addcmul(self.scales.control_mean, self.scales.control_spread, shift)

    def forward(self, model: Model, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        return model.controls.project(self.raw(model, date, x, alpha))


class Critic(Trunk):
    """(reward, cost) to go = (F, G) + sqrt(time left) (gated sum of 1, F, G and quadratic forms of x).

    A `smooth` critic is for losses that differentiate twice, which would miss the kinks of F and G: it
    sees neither before the horizon, and must learn to meet them there.
    """

    def __init__(self, weights: Weights, scales: Scales, smooth: bool = False) -> None:
        super().__init__(weights, scales)
        self.smooth = smooth
        self.continuous = self.first.new_tensor([name not in scales.jumps for name in ("reward", "cost")])

    @staticmethod
    def new(model: Model, scales: Scales, width: int, draws: Draws, smooth: bool = False) -> Critic:
        size = model.states + 1
        return Critic(new_weights(model, width, 6, 2 * FORMS, (FORMS, size, size), draws), scales, smooth)

    def forward(self, model: Model, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """(..., 2), in the user's units."""
        payoff, left = self.payoff(model, x), (model.steps - date) / model.steps
        if self.smooth:
            early = self.unpinned(model, date, x, alpha)
        else:
            finite = payoff.nan_to_num()  # F and G need only be defined where paths end
            added = self.learnt(left, x, alpha, self.standard_payoff(finite))
            early = torch.addcmul(finite, left.sqrt()[..., None], added)
        return early.where(left[..., None] > 0, payoff)

    def unpinned(self, model: Model, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """A smooth critic's own output, which need not equal (F, G) at the horizon."""
        left = (model.steps + 1 - date) / (model.steps + 1)
        return self.scales.payoff_mean + self.learnt(left, x, alpha, x.new_zeros(*x.shape[:-1], 2))

    def learnt(self, left: Tensor, x: Tensor, alpha: Tensor, payoff: Tensor) -> Tensor:
        z = self.scales.standard(x)
        # A jump enters as a factor only, where its blurred slope obeys the product rule.
        gates = self.hidden(left, alpha, z, payoff * self.continuous if self.scales.jumps else payoff)
        lifted = pad(z, (0, 1), value=1.0)
        mapped = (lifted @ self.forms.transpose(0, 1).flatten(1)).unflatten(-1, (FORMS, -1))
        forms: Tensor = (mapped * lifted[..., None, :]).sum(-1) / z.shape[-1] ** 1.5
        terms = torch.cat([lifted[..., -1:], payoff, forms], -1)
        by_column: Tensor = gates.unflatten(-1, (-1, 2)).mT
        return (by_column * terms[..., None, :]).sum(-1) * self.scales.unit

    def payoff(self, model: Model, x: Tensor) -> Tensor:
        """(F, G). A jump's slope is blurred over part of the spread along x's first axis: the landings."""
        flat, width = x.reshape(-1, x.shape[-1]), BLUR * self.scales.state_spread
        if self.scales.jumps and x.requires_grad:
            width = (width + 0.3 * x.detach().std(0, correction=0)).expand_as(x).reshape_as(flat)
        columns = [
            with_blurred_slope(partial(model.final, name), flat, width)
            if name in self.scales.jumps
            else model.final(name, flat)
            for name in ("reward", "cost")
        ]
        return torch.stack(columns, -1).view(*x.shape[:-1], 2)


@dataclass
class Network:
    """What a stage trains. Steps 1 and 4 train a policy beside their critic."""

    critic: Critic
    policy: Policy | None = None
    reach: Tensor | None = None
    """(N + 1, 2, d): the lowest and highest states that the policy's paths visit at each date."""
    history: list[tuple[int, float]] = field(default_factory=list)

    @property
    def scales(self) -> Scales:
        return self.critic.scales

    @property
    def actor(self) -> Policy:
        assert self.policy is not None
        return self.policy

    def copy(self, scales: Scales) -> Network:
        """The same weights of a critic and a policy, to train on under these scales."""
        critic, policy = (dict(part.named_parameters()) for part in (self.critic, self.actor))
        return Network(Critic(critic, scales), Policy(policy, scales))
