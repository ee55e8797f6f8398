"""Gradient descent through whole paths, for problems whose value is too sharp for a critic to guide by.

Where noise is weak and penalties are steep, this gradient is both exact and quiet. Elsewhere it is noisier
than the critic's, so a short trial decides: the policy keeps only what simulation shows to be a gain.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from socc_models.bellman import outcomes
from socc_models.errors import TrainingError
from socc_models.exploration import begin, date_blocks
from socc_models.lesson import Lesson, Shares
from socc_models.networks import Network
from socc_models.rollout import earned, rollout
from socc_models.soap import Soap
from socc_models.training import Job, fit

WORTHWHILE = 1.5e-3  # the least gain, in the objective's usual size
PATHS, JUDGING_PATHS = 192, 512
TRIAL_SHARE, FULL_SHARE = 0.015, 0.55  # of the stage's iterations


def polish(job: Job, network: Network, shares: Shares) -> Network:
    if network.scales.jumps:  # paths do not feel a jump
        return network
    for share, rate in ((TRIAL_SHARE, 1e-3), (FULL_SHARE, 3e-3)):
        candidate = replace(network.copy(network.scales), history=network.history)
        try:
            descend(job, candidate, shares, math.ceil(share * job.settings["iterations"]), rate)
            if not gains(job, network, candidate, shares):
                return network
        except TrainingError:  # coarse steps can be unstable where the problem's own are not
            return network
        network = candidate
    refit = replace(
        job, settings=job.settings | {"iterations": job.settings["iterations"] // 4 + 1}, progress=None
    )
    return replace(network, critic=fit(refit, Lesson(shares, shake=0.1), network, network.critic).critic)


@torch.enable_grad()
def descend(job: Job, network: Network, shares: Shares, iterations: int, rate: float) -> None:
    model, scales, optimiser = job.model, network.scales, Soap(dict.fromkeys(network.actor.parameters(), 1.0))
    for iteration in range(iterations):
        x, alpha = draw(job, network, shares, PATHS)
        act = partial(network.actor, model, alpha=alpha)
        steps = rollout(model, act, x, job.draws, strides=date_blocks(model), differentiable=True)
        totals = torch.stack([earned(model, step) for step in steps]).sum(0)
        if not totals.requires_grad:
            return
        gradients = torch.autograd.grad(totals, optimiser.weights, -scales.balanced(alpha) / PATHS)
        optimiser.step(gradients, optimiser.prepare(rate * (1 - iteration / iterations)))


def gains(job: Job, old: Network, new: Network, shares: Shares) -> bool:
    """Whether the new policy is better by three standard errors, on the same paths."""
    x, alpha = draw(job, old, shares, JUDGING_PATHS)
    state, totals = job.draws.generator.get_state(), []
    for network in (old, new):
        job.draws.generator.set_state(state)
        totals.append(
            outcomes(
                job.model, old.critic, partial(network.actor, job.model, alpha=alpha), x, alpha, job.draws
            )
        )
    gain = ((totals[1] - totals[0]) * old.scales.balanced(alpha)).sum(1)
    return bool(gain.mean() > WORTHWHILE + 3 * gain.std() / math.sqrt(len(gain)))


def draw(job: Job, network: Network, shares: Shares, n: int) -> tuple[Tensor, Tensor]:
    alpha = network.scales.alpha(shares(job.draws, n))
    return begin(job.model, network, job.draws.starts(n), alpha), alpha
