"""Gradient descent through whole paths, for problems whose value is too sharp for a critic to guide by.

Where noise is weak and penalties are steep, this gradient is both exact and quiet. Elsewhere it is noisier
than the critic's, so short trials decide: the policy keeps only what simulation shows to be a gain.
"""

from __future__ import annotations

import math
from contextlib import suppress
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

PATHS, JUDGING_PATHS = 320, 1024
# A round's share of the stage's iterations and its rate; for a trial, also the gain in the objective's
# usual size without which the full round is not worth its time.
TRIALS, FULL = ((0.02, 1e-3, 1e-4), (0.06, 2e-3, 1e-3)), (0.6, 4e-3)


def polish(job: Job, network: Network, lesson: Lesson) -> Network:
    if network.scales.jumps:  # paths do not feel a jump
        return network
    shares = lesson.shares

    def attempt(start: Network, share: float, rate: float, rival: Network, least: float) -> Network | None:
        candidate = replace(start.copy(start.scales), history=start.history)
        with suppress(TrainingError):  # coarse steps can be unstable where the problem's own are not
            descend(job, candidate, shares, math.ceil(share * job.settings["iterations"]), rate)
            if sure_gain(job, rival, candidate, shares) > least:
                return candidate
        return None

    best = network
    for share, rate, worthwhile in TRIALS:
        if not (better := attempt(best, share, rate, network, worthwhile)):
            return network
        best = better
    best = attempt(best, *FULL, best, 0.0) or best
    refit = replace(
        job, settings=job.settings | {"iterations": job.settings["iterations"] // 4 + 1}, progress=None
    )
    return replace(best, critic=fit(refit, replace(lesson, shake=0.1), best, best.critic).critic)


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


def sure_gain(job: Job, old: Network, new: Network, shares: Shares) -> float:
    """What the new policy adds to the objective on the same paths, less two standard errors."""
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
    return float(gain.mean() - 2 * gain.std() / math.sqrt(len(gain)))


def draw(job: Job, network: Network, shares: Shares, n: int) -> tuple[Tensor, Tensor]:
    alpha = network.scales.alpha(shares(job.draws, n))
    return begin(job.model, network, job.draws.starts(n), alpha), alpha
