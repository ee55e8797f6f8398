"""Policy improvement: from the slope of the objective in the control to a loss for the policy's weights."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import softplus, softshrink

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.system import COSTS, REWARD, System
from socc_models.networks.bellman import Ahead, look_ahead
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.training.batches import Batch
from socc_models.training.structure import EVEN_LEVELS

# A raw control more than so many spreads outside its set is pulled back, by this share of the usual slope.
LEASH, PULL = 3.0, 0.2
# A direction is a tie if it moves the cost by less than a share of what it moves the reward: the first
# where g and G give the cost exactly, and the second where the critic's error blurs it.
EXACT_TIE, TIE = 1e-4, 0.04


def ascent_loss(system: System, scales: Scales, raw: Tensor, ascent: Tensor) -> Tensor:
    """A loss whose descent moves the raw controls (n, k) along `ascent`, the objective's slope in u."""
    spread = scales.control_spread.clamp(min=1e-30)
    u = system.controls.project(raw.detach())
    # The projection's own gradient is zero outside the set, which would trap a control on its edge.
    ascent = system.controls.inward(u, ascent)
    # Out there nothing else holds the raw control, and it would drift too far ever to come back.
    astray = softshrink((raw.detach() - u) / spread, LEASH).clamp_(-1, 1)
    return (raw * torch.addcmul(-ascent, astray, (ascent * spread).abs_().mean() / spread, value=PULL)).sum()


def policy_loss(
    system: System,
    network: Network,
    batch: Batch,
    draws: Draws,
    smoothing: Tensor | None,
    ties: Tensor | None,
) -> tuple[Tensor, Ahead]:
    """A loss that raises the objective which the critic foresees one step ahead, and that look-ahead."""
    scales, policy = network.scales, network.actor
    raw, logits = policy.propose(batch.seen)
    continuous = system.controls.project(raw.detach())
    if smoothing is not None:
        noise = draws.normal(*raw.shape) * draws.uniform(len(raw), 1).square()
        continuous = system.controls.project(continuous.addcmul(smoothing * scales.control_spread, noise))

    def attempt(u: Tensor) -> tuple[Ahead, Tensor]:
        u = u.detach().requires_grad_()
        ahead = look_ahead(
            system,
            network.critic,
            batch.date,
            batch.x,
            u,
            batch.alpha,
            draws,
            later=batch.next,
            own=batch.noise,
        )
        ascent = slope(ahead.total, u, batch.objective)
        if ties is not None:
            all_on_reward = (batch.objective.abs() * scales.span[:, None]).sum(0) / scales.span[REWARD]
            ascent = ascent + (slope(ahead.total[REWARD], u, all_on_reward) - ascent) @ ties
        return ahead, ascent

    if logits is None:
        ahead, ascent = attempt(continuous)
        return ascent_loss(system, scales, raw, ascent), ahead

    # A slope says nothing of the far side of a jump. So one control tries another option, and the logits
    # learn which of the two does better, in proportion to how much.
    chosen = logits.detach().argmax(2)
    other, changed = another_option(logits.detach(), chosen, system.controls.leaders, draws)
    (ahead, ascent), (beside, ascent_beside) = (
        attempt(policy.take(system, continuous, o)) for o in (chosen, other)
    )
    advantage = ((beside.total - ahead.total).detach() * batch.objective).sum(0).nan_to_num(0, 0, 0)
    preference = (logits.gather(2, other[..., None]) - logits.gather(2, chosen[..., None])).sum((1, 2))
    ranking = (advantage.abs() * softplus(-advantage.sign() * preference)).sum()
    chosen, other, changed = (each[:, system.controls.leaders] for each in (chosen, other, changed))
    ascent = ascent * (chosen == 0) + ascent_beside * (changed & (other == 0))
    # A level inside the range is only a rough value. Where one beats the continuous value, that follows it
    # out of its local optimum, and can then refine it.
    level, spread = policy.take(system, continuous, chosen), scales.control_spread.clamp(min=1e-30)
    rough = changed & (other == 0) & (chosen > 1) & (chosen < EVEN_LEVELS)
    towards = (level - continuous) / spread
    secant = (-advantage).relu()[:, None] * towards / (towards.square() + 0.01) / spread
    return ascent_loss(system, scales, raw, ascent + rough * secant) + ranking, ahead


def another_option(logits: Tensor, chosen: Tensor, leaders: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
    """The options (n, k) with one of them changed at random, and where. Close rivals come up most."""
    options = logits.shape[2]
    gumbel = -(-draws.uniform(*logits.shape).clamp(min=1e-9).log()).log()
    behind = (logits - logits.amax(2, keepdim=True)).clamp(min=-2.0).masked_fill(logits.isinf(), -torch.inf)
    behind[..., 0].zero_()  # the continuous value learns only when it is tried
    taken = torch.arange(options, device=chosen.device) == chosen[..., None]
    controls = torch.arange(len(leaders), device=leaders.device)
    pick = (
        (behind + gumbel)
        .masked_fill(taken | (leaders != controls)[:, None], -torch.inf)
        .flatten(1)
        .argmax(1, keepdim=True)
    )
    changed = controls == pick // options
    return (pick % options).where(changed, chosen), changed


def slope(ahead: Tensor, u: Tensor, mix: Tensor) -> Tensor:
    """The gradient in u of mix . ahead, (n, k)."""
    if not ahead.requires_grad:
        return torch.zeros_like(u)
    (found,) = torch.autograd.grad(
        ahead, u, mix.expand_as(ahead), retain_graph=True, allow_unused=True, materialize_grads=True
    )
    return found.nan_to_num(0, 0, 0)


def find_ties(system: System, network: Network, batch: Batch, draws: Draws) -> Tensor | None:
    """The (k, k) projection of gradients onto the directions of control that no cost is sensitive to.

    Near the boundary the reward's pull along them is weaker than the critic's error, so they follow
    the reward alone.
    """
    if network.scales.levels.numel():  # between its jumps such a control only looks indifferent
        return None
    spread = network.scales.control_spread.clamp(min=1e-30)
    with torch.no_grad():
        u = network.actor.read(system, batch.seen)
    u = system.controls.project(u + spread * draws.normal(*u.shape)).requires_grad_()

    def slopes(date: Tensor) -> tuple[Tensor, Tensor]:
        """Of the reward, and of all the costs in one list."""
        ahead = look_ahead(
            system, network.critic, date, batch.x, u, batch.alpha, draws, own=batch.noise
        ).total
        each = [
            (slope(ahead, u, mix[:, None]) * spread).double() for mix in torch.diag(1 / network.scales.span)
        ]
        return each[REWARD], torch.cat(each[COSTS])

    (on_reward, on_cost), last = slopes(batch.date), torch.full_like(batch.date, system.steps - 1)
    tied = torch.ones_like(on_cost[0]).diag()
    for share, felt in ((EXACT_TIE, slopes(last)[1]), (TIE, on_cost)):
        sizes, turn = torch.linalg.eigh((felt @ tied).T @ (felt @ tied))
        tied = (tied @ turn)[:, sizes < share**2 * (on_reward @ tied @ turn).square().sum(0)]
    return spread[:, None] * (tied @ tied.T).to(spread) / spread if tied.numel() else None
