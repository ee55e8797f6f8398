"""The policy's gradient: raise the objective that the critic foresees one step ahead."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import softshrink

from socc_models.batches import Batch
from socc_models.bellman import Ahead, look_ahead
from socc_models.model import COST, REWARD, Model
from socc_models.networks import Network
from socc_models.samples import Draws

LEASH = 3.0  # spreads outside its set beyond which a raw control is pulled back
# A direction is a tie if it moves the cost by less than a share of what it moves the reward: the first
# where g and G give the cost exactly, and the second where the critic's error blurs it.
EXACT_TIE, TIE = 1e-4, 0.04


def policy_loss(
    model: Model, network: Network, batch: Batch, draws: Draws, dither: Tensor | None, ties: Tensor | None
) -> tuple[Tensor, Ahead]:
    """A loss whose gradient improves the policy, and the look-ahead under the controls that were tried."""
    spread = network.scales.control_spread.clamp(min=1e-30)
    raw = network.actor.raw(batch.seen)
    u = tried = model.controls.project(raw.detach())
    if dither is not None:
        noise = draws.normal(*u.shape) * draws.uniform(len(u), 1).square()
        tried = model.controls.project(u.addcmul(dither * spread, noise))
    tried = tried.detach().requires_grad_()
    ahead = look_ahead(
        model, network.critic, batch.date, batch.x, tried, batch.alpha, draws, later=batch.next
    )
    push = slope(ahead.total, tried, batch.objective)
    if ties is not None:
        spans = network.scales.span[:, None]
        all_on_reward = (batch.objective.abs() * spans).sum(0) / spans[REWARD]
        push = push + (slope(ahead.total[REWARD], tried, all_on_reward) - push) @ ties
    # The projection's own gradient is zero outside the set, which would trap a control on its edge.
    push = model.controls.inward(u, push)
    # Out there nothing else holds the raw control, and it would drift too far ever to come back.
    astray = softshrink((raw.detach() - u) / spread, LEASH).clamp_(-1, 1)
    pull = torch.addcmul(-push, astray, (push * spread).abs_().mean() / spread, value=0.2)
    return (raw * pull).sum(), ahead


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
        u = network.actor.read(model, batch.seen)
    u = model.controls.project(u + spread * draws.normal(*u.shape)).requires_grad_()

    def slopes(date: Tensor) -> list[Tensor]:
        ahead = look_ahead(model, network.critic, date, batch.x, u, batch.alpha, draws).total
        mixes = torch.diag(1 / network.scales.span)
        return [(slope(ahead, u, mix[:, None]) * spread).double() for mix in mixes]

    (on_reward, on_cost), last = slopes(batch.date), torch.full_like(batch.date, model.steps - 1)
    tied = torch.ones_like(on_cost[0]).diag()
    for share, felt in ((EXACT_TIE, slopes(last)[COST]), (TIE, on_cost)):
        sizes, turn = torch.linalg.eigh((felt @ tied).T @ (felt @ tied))
        tied = (tied @ turn)[:, sizes < share**2 * (on_reward @ tied @ turn).square().sum(0)]
    return spread[:, None] * (tied @ tied.T).to(spread) / spread if tied.numel() else None
