"""Gradient descent through whole paths, for problems whose value is too sharp for a critic to guide by.

Where noise is weak and penalties are steep, this gradient is both exact and quiet. Elsewhere it is noisier
than the critic's, so short trials decide: the policy keeps only what simulation shows to be a gain.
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
from socc_models.rollout import Act, rollout
from socc_models.soap import Soap
from socc_models.training import Job, fit

PATHS, JUDGING_PATHS = 320, 1024
# A round's share of the stage's iterations and its rate; for a trial, also the gain in the objective's
# usual size without which polishing ends there.
TRIALS, FULL = ((0.02, 1e-3, 1e-4), (0.06, 2e-3, 1e-3)), (0.45, 4e-3)
WORTH_A_FULL_ROUND = 4e-3  # after a smaller gain in the trials, it adds little for its time


def polish(job: Job, network: Network, lesson: Lesson) -> Network:
    if network.scales.jumps:  # paths do not feel a jump
        return network
    shares = lesson.shares

    def attempt(start: Network, share: float, rate: float, rival: Network) -> tuple[Network, float]:
        candidate = replace(start.copy(start.scales), history=start.history)
        try:
            descend(job, candidate, shares, math.ceil(share * job.settings["iterations"]), rate)
            return candidate, sure_gain(job, rival, candidate, shares)
        except TrainingError:  # coarse steps can be unstable where the problem's own are not
            return candidate, -math.inf

    best = network
    for share, rate, worthwhile in TRIALS:
        best, gain = attempt(best, share, rate, network)
        if not gain > worthwhile:
            return network
    if gain > WORTH_A_FULL_ROUND:
        polished, gain = attempt(best, *FULL, best)
        best = polished if gain > 0 else best
    refit = replace(
        job, settings=job.settings | {"iterations": job.settings["iterations"] // 4 + 1}, progress=None
    )
    return replace(best, critic=fit(refit, replace(lesson, shake=0.1), best, best.critic).critic)


@torch.enable_grad()
def descend(job: Job, network: Network, shares: Shares, iterations: int, rate: float) -> None:
    model, scales, optimiser = job.model, network.scales, Soap(dict.fromkeys(network.actor.parameters(), 1.0))
    for iteration in range(iterations):
        x, alpha = draw(job, network, shares, PATHS)
        totals = coarse_totals(job, partial(network.actor, model, alpha=alpha), x)
        if not totals.requires_grad:
            return
        gradients = torch.autograd.grad(totals, optimiser.weights, -scales.balanced(alpha) / PATHS)
        optimiser.step(gradients, optimiser.prepare(rate * (1 - iteration / iterations)))


def coarse_totals(job: Job, act: Act, x: Tensor) -> Tensor:
    """The (reward, cost) of a path from each start, a block of dates at a step. It is differentiable."""
    model, strides = job.model, date_blocks(job.model)
    steps = list(rollout(model, act, x, job.draws, strides=strides, differentiable=True))
    # One call for all dates, since on so few paths an operation's overhead outweighs its work.
    points = map(torch.cat, zip(*((step.date, step.x, step.u) for step in steps), strict=True))
    running = x.new_tensor(strides) @ model.running(*points).view(len(steps), -1)
    return running.view(-1, 2) + model.terminal(steps[-1].after)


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
