"""The one training loop. It fits a critic to a policy and, in steps 1 and 4, improves the policy against it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.batches import Batch, Shares, balance, batches
from socc_models.bellman import blame_look_ahead, look_ahead, pde_residual
from socc_models.improvement import find_ties, policy_gradient
from socc_models.model import Model
from socc_models.networks import Critic, Network
from socc_models.samples import Draws
from socc_models.settings import Settings
from socc_models.soap import Soap
from socc_models.tune import T

Progress = Callable[[int, int, float], None]  # iterations done, their total, the loss
REPORT_EVERY, TIES_EVERY = 25, 100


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
    tilt: float = 0.5
    per_rollout: int = 32
    fade: float = T("fade", 0.8)


def fit(job: Job, lesson: Lesson, upstream: Network, start_from: Critic) -> Network:
    """A critic for the upstream policy, which stays as it is."""
    smooth = job.settings.get("loss") == "pde"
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
    history, losses, ties = [], [], None
    for iteration, batch in zip(range(1, total + 1), stream, strict=False):
        done = iteration / total
        if improve:
            if iteration % TIES_EVERY == 0:
                ties = find_ties(model, network, batch, draws)
                if T("v", 0) > 1: print(iteration, ties)
            dither = lesson.dither * max(1 - done / T("dend", 0.7), 0)
            u, ahead = policy_gradient(model, network, batch, draws, dither, ties)
        else:
            with torch.no_grad():
                u = network.actor(model, batch.date, batch.x, batch.alpha)
                ahead = None if critic.smooth else look_ahead(model, critic, batch.date, batch.x, u, batch.alpha, draws)
        loss = pde_loss(job, lesson, critic, batch, u) if ahead is None else euler_loss(job, lesson, critic, batch, u, ahead)
        if not loss.isfinite():
            blame_look_ahead(model, critic, batch.date, batch.x, u, draws)
        loss.backward()  # type: ignore[no-untyped-call]
        rate = job.settings["learning_rate"] * schedule(iteration, total)
        fitting.step(rate)
        acting.step(rate * T("prate", 0.7))
        losses.append(loss.detach())
        if len(losses) == REPORT_EVERY or iteration == total:
            history.append((iteration, float(torch.stack(losses).mean())))
            losses.clear()
            if job.progress:
                job.progress(iteration, total, history[-1][1])
    return history


def schedule(iteration: int, total: int) -> float:
    """The share of the full learning rate: a short warm-up, then straight down to nothing."""
    return min(iteration / 20, 1) * (1 - (iteration - 1) / total)


def euler_loss(job: Job, lesson: Lesson, critic: Critic, batch: Batch, u: Tensor, ahead: Tensor) -> Tensor:
    """Regress the critic on itself plus the residuals further down its path, with those held fixed.

    Their plain sum is the critic's whole error; fading it trades a little of that for less noise.
    """
    value = critic(job.model, batch.date, batch.x, batch.alpha)
    with torch.no_grad():
        order = torch.arange(len(batch.block), dtype=value.dtype, device=value.device)
        calm = torch.ones_like(batch.alpha)
        if T("calm", 15.0):
            size = ((value - job.model.terminal(batch.x)).abs() + job.model.running(batch.date, batch.x, u).abs() * job.model.steps / 4)
            size = (size * mixes(lesson, critic, batch.alpha).abs()).sum((0, 2))
            calm = 1 / (1 + (size / (T("calm", 15.0) * size.median() + T('calm0', 0.3))) ** 2) ** T("calmp", 1.0)
        fading = (lesson.fade ** (order - order[:, None]).abs()).triu() * batch.block
        target = value + (fading @ ((ahead - value) * calm[:, None]).view(len(order), -1)).view(-1, 2)
        if lesson.edge:
            pinned = (batch.alpha == 1).nonzero()[:, 0]
            if len(pinned):
                target[pinned] = lesson.edge(batch.date[pinned], batch.x[pinned])
    errors = ((value - target) * mixes(lesson, critic, batch.alpha)).sum(-1)
    return (errors.square().sum(0) * batch.weight).mean()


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
    return (errors.square().sum(0) * batch.weight).mean()


def mixes(lesson: Lesson, critic: Critic, alpha: Tensor) -> Tensor:
    """(1 or 2, n, 2): the combinations of reward and cost that are fitted. J counts most."""
    unit = critic.scales.unit
    if lesson.column is not None:
        return torch.diag(1 / unit)[lesson.column].expand(1, len(alpha), 2)
    objective = critic.scales.weights(alpha) * balance(critic.scales, alpha)[:, None]
    return torch.stack([objective, (lesson.tilt / unit).expand(len(alpha), 2)])
