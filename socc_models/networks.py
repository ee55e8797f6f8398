"""The two kinds of network: a policy u(t, x, alpha), and a critic for the reward and cost to go.

Arguments broadcast: `date` and `alpha` are (...), and `x` is (..., d).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from socc_models.features import CONTEXT, WAVES, Encoder, Features, state_terms
from socc_models.model import Model
from socc_models.samples import Draws
from socc_models.scales import Scales

FORMS = 3  # linear maps in a policy, and quadratic forms in a critic
FEW_STATES = 8  # as many as the hidden layers can resolve by themselves
Weights = Mapping[str, Tensor]


def new_weights(model: Model, width: int, plain: int, form: tuple[int, ...], draws: Draws) -> Weights:
    """A trunk with `plain` outputs and a gate for each form. It starts as the zero function."""
    sizes = [1.0] * (CONTEXT - WAVES) + [0.2] * WAVES + [model.states**-0.25] * model.states + [1, 0.3, 0.3]
    first = draws.normal(len(sizes), width)
    return {
        "first": first * first.new_tensor(sizes)[:, None] / 2,
        "second": draws.normal(width, width) * 1.4 / math.sqrt(width),
        "third": draws.normal(width, width) * 1.4 / math.sqrt(width),
        "last": pad(draws.normal(FORMS, width) / math.sqrt(width), (0, 0, plain, 0)),
        "forms": first.new_zeros(form),
    }


class Trunk(nn.Module):
    """Three hidden layers on the date, alpha, the state, and F and G, which bring their kinks with them."""

    def __init__(self, weights: Weights, scales: Scales) -> None:
        super().__init__()
        self.scales, self.encode, self.states = scales, Encoder(scales), len(scales.state_mean)
        self.first, self.second, self.third, self.last, self.forms = (
            nn.Parameter(weights[name].detach().clone())
            for name in ("first", "second", "third", "last", "forms")
        )

    def forget(self, rate: Tensor) -> None:
        """Decay the hidden layers' hold on many states, so that the forms take over all that they can."""
        if self.states > FEW_STATES:
            self.first.detach()[CONTEXT:].mul_(1 - rate * (0.5 * (1 - FEW_STATES / self.states)))

    def outputs(self, inputs: Tensor, first: Tensor, last: Tensor) -> Tensor:
        """(outputs, points), through these first and last layers."""
        layer = silu(inputs.flatten(1).T @ first)
        return last @ silu(silu(layer @ self.second) @ self.third).T


class Policy(Trunk):
    """u = the projection of (trunk + gated linear maps of x and its soft steps) onto the control set."""

    @staticmethod
    def new(model: Model, scales: Scales, width: int, draws: Draws) -> Policy:
        k, columns = model.controls.size, state_terms(model.states)
        return Policy(new_weights(model, width, k, (FORMS * k, columns), draws), scales)

    def raw(self, seen: Features) -> Tensor:
        """The control before projection, (n, k)."""
        k = len(self.scales.control_mean)
        plain, gates = self.outputs(seen.inputs, self.first, self.last).split([k, FORMS])
        linear = (self.forms @ seen.standard[:-3]).view(FORMS, k, -1)
        shift = plain.add((gates[:, None] * linear).sum(0), alpha=self.states**-0.5)
        return torch.addcmul(self.scales.control_mean, self.scales.control_spread, shift.T.contiguous())

    def read(self, model: Model, seen: Features) -> Tensor:
        return model.controls.project(self.raw(seen))

    def forward(self, model: Model, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        return self.read(model, self.encode(model, date, x, alpha))


class Critic(Trunk):
    """(reward, cost) to go = (F, G) + sqrt(time left) (a gated sum of terms).

    The terms are x, its soft steps, 1, F, G and quadratic forms of x.
    A `smooth` critic is for losses that differentiate twice, which would miss the kinks of F and G: it
    sees neither before the horizon, and must learn to meet them there.
    """

    def __init__(self, weights: Weights, scales: Scales, smooth: bool = False) -> None:
        super().__init__(weights, scales)
        self.smooth, d = smooth, self.states
        # A jump enters as a factor only, where its blurred slope obeys the product rule.
        continuous = [name not in scales.jumps for name in ("reward", "cost")]
        self.unmasked = self.first.new_tensor([1] * (len(self.first) - 2) + continuous)[:, None]
        term_sizes = self.first.new_tensor([1 / d] * state_terms(d) + [1] * 3 + [d**-1.5] * FORMS)
        self.sizes = torch.outer(scales.unit, term_sizes).view(-1, 1)

    @staticmethod
    def new(model: Model, scales: Scales, width: int, draws: Draws, smooth: bool = False) -> Critic:
        size, terms = model.states + 1, state_terms(model.states) + 3
        reward, cost = (new_weights(model, width, terms, (FORMS, size, size), draws) for _ in range(2))
        return Critic({**reward, "last": torch.cat([reward["last"], cost["last"]])}, scales, smooth)

    def forward(self, model: Model, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """(..., 2), in the user's units."""
        if self.smooth:
            payoff = self.encode.payoff(model, x).movedim(0, -1)
            return self.unpinned(model, date, x, alpha).where(date[..., None] < model.steps, payoff)
        return self.read(self.encode(model, date, x, alpha)).movedim(0, -1)

    def read(self, seen: Features) -> Tensor:
        """(2, ...), for a critic that is not smooth."""
        return torch.addcmul(seen.payoff, seen.root, self.learnt(seen))

    def unpinned(self, model: Model, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """A smooth critic's own output, (..., 2), which need not equal (F, G) at the horizon."""
        moment = self.encode.moment(model.steps + 1, date, alpha)
        usual = self.scales.payoff_mean.expand(*x.shape[:-1], 2)
        return usual + self.learnt(
            self.encode.features(moment, x, usual.movedim(-1, 0).contiguous())
        ).movedim(0, -1)

    def learnt(self, seen: Features) -> Tensor:
        first = self.first * self.unmasked if self.scales.jumps else self.first
        gates = self.outputs(seen.inputs, first, self.last * self.sizes)
        lifted = seen.standard[-3 - self.states : -2]
        mapped = (self.forms.flatten(0, 1) @ lifted.flatten(1)).view(FORMS, *lifted.shape)
        terms = torch.cat([seen.standard, (mapped * lifted).sum(1)])
        return (gates.view(2, len(terms), *seen.inputs.shape[1:]) * terms).sum(1)


@dataclass
class Network:
    """What a stage trains. Steps 1 and 4 train a policy beside their critic."""

    critic: Critic
    policy: Policy | None = None
    reach: Tensor | None = None
    """(N + 1, 2, d): the lowest and highest states that the policy's paths visit at each date."""
    history: list[tuple[int, float]] = field(default_factory=list)
    plan_paths: int = 0
    """Step 4's: the most paths that a plan simulates, so that its margin matches the policy's error."""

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
