"""The one training loop. It fits a critic and, in steps 1 and 4, improves the policy against it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from socc_models.batches import Batch, batches
from socc_models.bellman import blame_look_ahead
from socc_models.improvement import find_ties
from socc_models.lesson import Lesson
from socc_models.model import Model
from socc_models.networks import Critic, Network
from socc_models.replay import Capture, Replay
from socc_models.safety import Safety
from socc_models.samples import Draws
from socc_models.settings import Settings
from socc_models.updates import Update

Progress = Callable[[int, int, float], None]  # iterations done, their total, the loss
REPORT_EVERY, TIES_EVERY = 25, 100
DECAY = 1.25  # the learning rate falls as this power of the training that is left
DITHER_UNTIL = 0.7  # of training


@dataclass(frozen=True)
class Job:
    """What a stage is given."""

    model: Model
    draws: Draws
    settings: Settings
    progress: Progress | None = None
    capture: Capture | None = None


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

    def afresh() -> tuple[Iterator[Batch], Update, Callable[..., Tensor]]:
        update = Update(model, draws, network, critic, improve)
        step = Replay(update, job.capture) if job.capture else update
        return batches(model, network, lesson, draws, job.settings["batch"]), update, step

    stream, update, step = afresh()
    safety, history, losses, ties = Safety(update.optimiser.weights), [], [], None
    for iteration in range(1, total + 1):
        batch, done = next(stream), (iteration - 1) / total
        if improve and iteration % TIES_EVERY == 0:
            ties = find_ties(model, network, batch, draws)
        rate = update.optimiser.prepare(job.settings["learning_rate"] * safety.pace * (1 - done) ** DECAY)
        dither = lesson.dither * (1 - done / DITHER_UNTIL)
        loss = float(step(batch, rate, torch.full_like(rate, dither) if dither > 0 else None, ties))
        if safety.retreat_from(loss):
            stream, update, step = afresh()
            continue
        if not math.isfinite(loss):
            blame_look_ahead(model, critic, batch.date, batch.x, update.controls(batch), draws)
        losses.append(loss)
        if len(losses) == REPORT_EVERY or iteration == total:
            history.append((iteration, fmean(losses)))
            losses.clear()
            safety.save(history[-1][1])
            if job.progress:
                job.progress(iteration, total, history[-1][1])
    return history
