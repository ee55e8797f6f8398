"""The one training loop. It fits a critic and, in steps 1 and 4, improves the policy against it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from socc_models.batches import Batch, batches
from socc_models.bellman import blame_look_ahead, look_ahead
from socc_models.improvement import find_ties, policy_gradient
from socc_models.lesson import Lesson
from socc_models.losses import euler_loss, pde_loss
from socc_models.model import Model
from socc_models.networks import Critic, Network
from socc_models.safety import Safety
from socc_models.samples import Draws
from socc_models.settings import Settings
from socc_models.soap import Soap

Progress = Callable[[int, int, float], None]  # iterations done, their total, the loss
REPORT_EVERY, TIES_EVERY = 25, 100
POLICY_PACE = 0.5  # the policy learns more slowly than the critic that it follows
DITHER_UNTIL = 0.7  # of training


@dataclass(frozen=True)
class Job:
    """What a stage is given."""

    model: Model
    draws: Draws
    settings: Settings
    progress: Progress | None = None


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
def train(
    job: Job, lesson: Lesson, network: Network, critic: Critic, improve: bool
) -> list[tuple[int, float]]:
    model, draws, total = job.model, job.draws, job.settings["iterations"]
    safety = Safety([*critic.parameters(), *(network.actor.parameters() if improve else ())])

    def afresh() -> tuple[Iterator[Batch], Soap, Soap]:
        stream = batches(
            model, network, lesson.shares, draws, job.settings["batch"], lesson.per_rollout, lesson.shake
        )
        return stream, Soap(critic.parameters()), Soap(network.actor.parameters())

    stream, fitting, acting = afresh()
    history, losses, ties = [], [], None
    for iteration in range(1, total + 1):
        batch = next(stream)
        if improve:
            if iteration % TIES_EVERY == 0:
                ties = find_ties(model, network, batch, draws)
            dither = lesson.dither * max(1 - iteration / total / DITHER_UNTIL, 0)
            u, ahead = policy_gradient(model, network, batch, draws, dither, ties)
            loss = euler_loss(model, lesson, critic, batch, u, ahead)
        else:
            u, loss = fitting_loss(job, lesson, network, critic, batch)
        if safety.retreat_from(loss.item()):
            stream, fitting, acting = afresh()
            continue
        if not loss.isfinite():
            blame_look_ahead(model, critic, batch.date, batch.x, u, draws)
        loss.backward()
        rate = job.settings["learning_rate"] * safety.pace * schedule(iteration, total, fitting.count)
        fitting.step(rate)
        acting.step(rate * POLICY_PACE)
        losses.append(loss.item())
        if len(losses) == REPORT_EVERY or iteration == total:
            history.append((iteration, fmean(losses)))
            losses.clear()
            safety.save(history[-1][1])
            if job.progress:
                job.progress(iteration, total, history[-1][1])
    return history


def fitting_loss(
    job: Job, lesson: Lesson, network: Network, critic: Critic, batch: Batch
) -> tuple[Tensor, Tensor]:
    """The network's controls, and the critic's loss under them."""
    with torch.no_grad():
        u = network.actor(job.model, batch.date, batch.x, batch.alpha)
    if critic.smooth:
        return u, pde_loss(job.model, lesson, critic, batch, u)
    with torch.no_grad():
        ahead = look_ahead(job.model, critic, batch.date, batch.x, u, batch.alpha, job.draws)
    return u, euler_loss(job.model, lesson, critic, batch, u, ahead)


def schedule(iteration: int, total: int, steps_taken: int) -> float:
    """The share of the full learning rate: the optimiser warms up, then it goes straight down to nothing."""
    return min((steps_taken + 1) / 20, 1) * (1 - (iteration - 1) / total)
