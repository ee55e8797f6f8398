"""The policy's gradient: raise the objective that the critic foresees one step ahead."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import softshrink

from socc_models.batches import Batch, balance
from socc_models.bellman import look_ahead
from socc_models.model import COST, REWARD, Model
from socc_models.networks import Network
from socc_models.samples import Draws

LEASH = 3.0  # spreads outside its set beyond which a raw control is pulled back
TIE = 0.04  # a direction is a tie if it moves the cost by less than this share of what it moves the reward


def policy_gradient(
    model: Model, network: Network, batch: Batch, draws: Draws, dither: float, ties: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Leave the gradient in the policy's weights; return the controls tried and their look-ahead."""
    scales = network.scales
    raw = network.actor.raw(model, batch.date, batch.x, batch.alpha)
    u = tried = model.controls.project(raw.detach())
    if dither:
        noise = draws.normal(*u.shape) * draws.uniform(len(u), 1).square()
        tried = model.controls.project(u + dither * scales.control_spread * noise)
    tried = tried.clone().requires_grad_()
    ahead = look_ahead(model, network.critic, batch.date, batch.x, tried, batch.alpha, draws)
    push = slope(ahead, tried, scales.weights(batch.alpha))
    if ties is not None:
        push = push + (slope(ahead, tried, scales.weights(0 * batch.alpha)) - push) @ ties
    # The projection's own gradient is zero outside the set, which would trap a control on its edge.
    push = model.controls.inward(u, push) * (batch.weight * balance(scales, batch.alpha))[:, None]
    # Out there nothing else holds the raw control, and it would drift too far ever to come back.
    spread = scales.control_spread.clamp(min=1e-30)
    astray = softshrink((raw.detach() - u) / spread, LEASH).clamp(-1, 1)
    push = push - 0.2 * (push * spread).abs().mean() * astray / spread
    torch.autograd.backward(raw, push * (-model.steps / len(u)))
    return tried.detach(), ahead.detach()


def slope(ahead: Tensor, u: Tensor, mix: Tensor) -> Tensor:
    """The gradient in u of mix . ahead, (n, k)."""
    if not ahead.requires_grad:
        return torch.zeros_like(u)
    (found,) = torch.autograd.grad(
        ahead, u, mix.expand_as(ahead), retain_graph=True, allow_unused=True, materialize_grads=True
    )
    return found.nan_to_num(0, 0, 0)


def find_ties(model: Model, network: Network, batch: Batch, draws: Draws) -> Tensor | None:
    """The (k, k) projection of gradients onto the directions of control that the cost is indifferent to.

    Near the boundary the reward's pull along them is weaker than the critic's error, so they follow
    the reward alone.
    """
    spread = network.scales.control_spread.clamp(min=1e-30)
    with torch.no_grad():
        u = network.actor(model, batch.date, batch.x, batch.alpha)
    u = model.controls.project(u + spread * draws.normal(*u.shape)).requires_grad_()
    ahead = look_ahead(model, network.critic, batch.date, batch.x, u, batch.alpha, draws)
    slopes = [(slope(ahead, u, mix) * spread).double() for mix in torch.diag(1 / network.scales.span)]
    on_cost, directions = torch.linalg.eigh(slopes[COST].T @ slopes[COST])
    tied = directions[:, on_cost < TIE**2 * (slopes[REWARD] @ directions).square().sum(0)].to(u.dtype)
    return spread[:, None] * (tied @ tied.T) / spread if tied.numel() else None
