"""The one training loop. It fits a critic to a policy and, in steps 1 and 4, improves the policy against it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.batches import Batch, Shares, batches
from socc_models.bellman import blame_look_ahead, look_ahead, pde_residual
from socc_models.model import Model
from socc_models.networks import Critic, Network
from socc_models.samples import Draws
from socc_models.settings import Settings
from socc_models.soap import Soap
from socc_models.tune import T

Progress = Callable[[int, int, float], None]  # iterations done, their total, the loss
REPORT_EVERY = 25


@dataclass(frozen=True)
class Job:
    """What a stage is given."""

    model: Model
    draws: Draws
    settings: Settings
    progress: Progress | None = None


@dataclass(frozen=True)
class Lesson:
    """What sets one step's training apart from another's."""

    shares: Shares
    column: int | None = None
    """Fit only the reward or only the cost."""
    edge: Callable[[Tensor, Tensor], Tensor] | None = None
    """The (reward, cost) at (date, x) that the critic must meet at alpha = 1."""
    dither: float = 0.0
    """Noise on the control early on, in spreads, so that it feels past flat stretches and kinks."""
    boldness: float = T("bold", 0.5)
    per_rollout: int = 32


def fit(job: Job, lesson: Lesson, upstream: Network, start_from: Critic) -> Network:
    """A critic for the upstream policy, which stays as it is."""
    smooth = job.settings["loss"] == "pde"
    critic = Critic(dict(start_from.named_parameters()), start_from.scales, smooth)
    if smooth != start_from.smooth:
        critic = Critic.new(job.model, critic.scales, len(critic.second), job.draws, smooth)
    return Network(critic, history=train(job, lesson, upstream, critic, improve=False))


def improve(job: Job, lesson: Lesson, network: Network) -> Network:
    """Train the network's policy and critic together, in place."""
    network.history += train(job, lesson, network, network.critic, improve=True)
    return network


@torch.enable_grad()
def train(job: Job, lesson: Lesson, network: Network, critic: Critic, improve: bool) -> list[tuple[int, float]]:
    model, draws, total = job.model, job.draws, job.settings["iterations"]
    stream = batches(model, network, lesson.shares, draws, job.settings["batch"], lesson.per_rollout, lesson.boldness)
    fitting, acting = Soap(critic.parameters()), Soap(network.actor.parameters())
    history, losses = [], []
    for iteration, batch in zip(range(1, total + 1), stream, strict=False):
        done = iteration / total
        if improve:
            u, ahead = policy_gradient(job, network, batch, lesson.dither * max(1 - done / T("dend", 0.7), 0))
        else:
            with torch.no_grad():
                u = network.actor(model, batch.date, batch.x, batch.alpha)
                ahead = None if critic.smooth else look_ahead(model, critic, batch.date, batch.x, u, batch.alpha, draws)
        loss = pde_loss(job, lesson, critic, batch, u) if ahead is None else euler_loss(job, lesson, critic, batch, ahead)
        if not loss.isfinite():
            blame_look_ahead(model, critic, batch.date, batch.x, u, draws)
        loss.backward()  # type: ignore[no-untyped-call]
        rate = job.settings["learning_rate"] * min(iteration / 20, 1) * (1.002 - done) ** T("lrpow", 1.0)
        fitting.step(rate)
        acting.step(rate * T("prate", 0.5))
        losses.append(loss.detach())
        if len(losses) == REPORT_EVERY or iteration == total:
            history.append((iteration, float(torch.stack(losses).mean())))
            losses.clear()
            if job.progress:
                job.progress(iteration, total, history[-1][1])
    return history


def policy_gradient(job: Job, network: Network, batch: Batch, dither: float) -> tuple[Tensor, Tensor]:
    """Leave in the policy's weights the gradient of -E[J one step ahead]; return u and that look-ahead."""
    model, scales = job.model, network.scales
    raw = network.actor.raw(model, batch.date, batch.x, batch.alpha)
    u = tried = model.controls.project(raw.detach())
    if dither:
        noise = job.draws.normal(*u.shape) * job.draws.uniform(len(u), 1).square()
        tried = model.controls.project(u + dither * scales.control_spread * noise)
    tried = tried.clone().requires_grad_()
    ahead = look_ahead(model, network.critic, batch.date, batch.x, tried, batch.alpha, job.draws)
    if ahead.requires_grad:
        mix = scales.weights(batch.alpha) * tail_weight(network.critic, batch.x) * (model.steps / len(u))
        (push,) = torch.autograd.grad(ahead, tried, mix, allow_unused=True, materialize_grads=True)
        # The projection's own gradient is zero outside the set, which would trap a control on its edge.
        raw.backward(-model.controls.inward(u, push.nan_to_num(0, 0, 0)))  # type: ignore[no-untyped-call]
    return tried.detach(), ahead.detach()


def euler_loss(job: Job, lesson: Lesson, critic: Critic, batch: Batch, ahead: Tensor) -> Tensor:
    """Regress the critic on itself plus the residuals further down its path, with those held fixed.

    Their plain sum is the critic's whole error; fading it trades a little of that for less noise.
    """
    value = critic(job.model, batch.date, batch.x, batch.alpha)
    with torch.no_grad():
        order = torch.arange(len(batch.block), dtype=value.dtype, device=value.device)
        fading = (T("fade", 0.8) ** (order - order[:, None]).abs()).triu() * batch.block
        target = value + (fading @ (ahead - value).view(len(order), -1)).view(-1, 2)
        if lesson.edge:
            pinned = (batch.alpha == 1).nonzero()[:, 0]
            if len(pinned):
                target[pinned] = lesson.edge(batch.date[pinned], batch.x[pinned])
    errors = ((value - target) * mixes(lesson, critic, batch.alpha)).sum(-1)
    return (errors.square().sum(0) * tail_weight(critic, batch.x)[:, 0]).mean()


def pde_loss(job: Job, lesson: Lesson, critic: Critic, batch: Batch, u: Tensor) -> Tensor:
    """The slides' loss: the squared PDE residual, plus the squared miss of the boundary conditions."""
    model, mix = job.model, mixes(lesson, critic, batch.alpha)
    residuals = [pde_residual(model, critic, batch.date, batch.x, u, batch.alpha, row) for row in mix]
    horizon = torch.full_like(batch.date, model.steps)
    misses = [critic.unpinned(model, horizon, batch.x, batch.alpha) - model.terminal(batch.x)]
    if lesson.edge:
        with torch.no_grad():
            edge = lesson.edge(batch.date, batch.x)
        misses.append((critic(model, batch.date, batch.x, batch.alpha) - edge) * (batch.alpha == 1)[:, None])
    errors = torch.cat([torch.stack(residuals) * model.problem.horizon, *((m * mix).sum(-1) for m in misses)])
    return (errors.square().sum(0) * tail_weight(critic, batch.x)[:, 0]).mean()


def mixes(lesson: Lesson, critic: Critic, alpha: Tensor) -> Tensor:
    """(1 or 2, n, 2): the combinations of reward and cost that are fitted. J counts most."""
    span = critic.scales.span
    if lesson.column is not None:
        return torch.diag(1 / span)[lesson.column].expand(1, len(alpha), 2)
    return torch.stack([critic.scales.weights(alpha), (T("tilt", 0.2) / span).expand(len(alpha), 2)])


def tail_weight(critic: Critic, x: Tensor) -> Tensor:
    """(n, 1) weights that keep rare far states from swamping a batch. They move no optimum."""
    return 1 / (1 + critic.scales.standard(x).square().mean(1, keepdim=True) / 4) ** T("tail", 1.0)
