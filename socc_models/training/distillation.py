"""Carrying a policy over to other scales, so that rescaling never loses what training has found."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from socc_models.dynamics.system import COSTS
from socc_models.networks.critic import Critic
from socc_models.networks.network import Network
from socc_models.networks.policy import Policy
from socc_models.networks.scales import Scales, onto_simplex
from socc_models.networks.threshold import fit_rule
from socc_models.training.exploration import explore
from socc_models.training.job import Job, whole_frontier
from socc_models.training.soap import Soap

POINTS, BATCH = 16384, 512
MOST_ITERATIONS, RATE = 150, 1.5e-2
OVERSHOOT = 0.5  # spreads by which a raw control may stay outside its set; more would only slow its return


def new_network(job: Job, scales: Scales) -> Network:
    arguments = job.system, scales, job.settings.width, job.draws
    return Network(Critic.new(*arguments), Policy.new(*arguments))


def same_multiplier(alpha: Tensor, scales: Scales, other: Scales) -> Tensor:
    """The alphas that mean under `other` what these mean under `scales`."""
    weights = scales.weights(alpha).abs() * other.span
    return onto_simplex(weights[:, COSTS] / weights.sum(1, keepdim=True), alpha.new_tensor(other.floor))


@torch.enable_grad()
def distil(job: Job, teacher: Network, scales: Scales) -> Network:
    """New networks under these scales, whose policy imitates the teacher's on the teacher's paths."""
    system, draws, student = job.system, job.draws, new_network(job, scales)
    alpha = scales.scattered(whole_frontier(draws, POINTS // min(system.steps, 32)), draws)
    taught = same_multiplier(alpha, scales, teacher.scales)
    with torch.no_grad():
        dates, states, _ = explore(system, teacher, taught, draws, strength=0.5)
        if system.thresholds:
            starts = teacher.begin(system, draws.starts(len(alpha)), taught)
            student = replace(student, threshold_rule=fit_rule(system, scales, starts, alpha))
    optimiser = Soap(dict.fromkeys(student.actor.parameters(), 1.0))
    iterations, spread = min(job.settings.iterations, MOST_ITERATIONS), scales.control_spread.clamp(min=1e-30)
    for iteration in range(iterations):
        when, path = draws.integers(len(dates), BATCH), draws.integers(len(alpha), BATCH)
        at = system, dates[when], states[when, path]
        with torch.no_grad():
            wanted = teacher.actor.propose(teacher.actor.encode(*at, taught[path]))
            inside = system.controls.project(wanted.raw)
            aim = inside + (wanted.raw - inside).clamp(-OVERSHOOT * spread, OVERSHOOT * spread)
        raw, logits = student.actor.propose(student.actor.encode(*at, alpha[path]))
        loss = torch.nn.functional.huber_loss(raw / spread, aim / spread)
        if logits is not None and wanted.logits is not None:
            loss = loss + (logits.softmax(2) - wanted.logits.softmax(2)).square().sum(2).mean()
        gradients = torch.autograd.grad(loss, optimiser.weights)
        optimiser.step(gradients, optimiser.prepare(RATE * (1 - iteration / iterations)))
    return student
