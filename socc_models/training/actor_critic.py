"""The loop that fits a critic by TD(lambda) and, in steps 1 and 4, improves the policy against it.

All dates form one batch, so no gradient passes through a rollout, and the look-ahead is nearly free of
noise. That makes it fast and exact where the critic is good, and misleading where it is not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from statistics import fmean

import torch
from torch import Tensor

from socc_models.networks.bellman import blame_look_ahead
from socc_models.networks.critic import Critic
from socc_models.networks.network import Network
from socc_models.training.batches import Batch, batches
from socc_models.training.cuda_graph import Replay
from socc_models.training.improvement import find_ties
from socc_models.training.job import Job, Target
from socc_models.training.rollback import Rollback
from socc_models.training.updates import Update

Watch = Callable[[Network, float], bool]
"""Takes the network and the share of training that is done; says whether to go on."""

REPORT_EVERY, TIES_EVERY = 25, 100
INSPECTIONS = 10  # of the policy, in one run
DECAY = 1.25  # the learning rate falls as this power of the training that is left
SMOOTHING_UNTIL = 0.7  # of training


def evaluate_policy(job: Job, target: Target, network: Network, start_from: Critic) -> Critic:
    """A critic for the network's policy, which stays as it is."""
    smooth, scales = job.settings.loss == "pde", start_from.scales
    if smooth == start_from.smooth:
        critic = Critic(start_from.weights, scales, smooth)
    else:
        critic = Critic.new(job.system, scales, len(start_from.second), job.draws, smooth)
    train(job, target, network, critic, improve=False)
    return critic


def improve_policy(job: Job, target: Target, network: Network, watch: Watch | None = None) -> bool:
    """Train the network's policy and critic together, in place. False if `watch` called it off."""
    return train(job, target, network, network.critic, improve=True, watch=watch)


@torch.enable_grad()
def train(
    job: Job, target: Target, network: Network, critic: Critic, improve: bool, watch: Watch | None = None
) -> bool:
    system, draws, total = job.system, job.draws, job.settings.iterations

    def afresh() -> tuple[Iterator[Batch], Update, Callable[..., Tensor]]:
        update = Update(system, draws, network, critic, improve)
        step = Replay(update, job.capture) if job.capture else update
        return batches(system, network, target, draws, job.settings.batch), update, step

    stream, update, step = afresh()
    rollback, losses, ties = Rollback(update.optimiser.weights), [], None
    for iteration in range(1, total + 1):
        batch, done = next(stream), (iteration - 1) / total
        if improve and iteration % TIES_EVERY == 0:
            ties = find_ties(system, network, batch, draws)
        rate = update.optimiser.prepare(job.settings.learning_rate * rollback.pace * (1 - done) ** DECAY)
        smoothing = target.smoothing * (1 - done / SMOOTHING_UNTIL)
        loss = float(step(batch, rate, torch.full_like(rate, smoothing) if smoothing > 0 else None, ties))
        if rollback.retreat_from(loss):
            stream, update, step = afresh()
            continue
        if not math.isfinite(loss):
            blame_look_ahead(system, critic, batch.date, batch.x, update.controls(batch), draws)
        losses.append(loss)
        if len(losses) == REPORT_EVERY or iteration == total:
            job.log.add(len(losses), total - iteration, fmean(losses))
            rollback.save(fmean(losses))
            losses.clear()
        due = iteration % max(total // INSPECTIONS, REPORT_EVERY) == 0 and iteration < total
        if watch and due and not watch(network, iteration / total):
            return False
    return True
