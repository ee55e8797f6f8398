"""How steps 2, 3 and 5 fit their critic: to a policy that stays as it is, until simulation agrees with it."""

from __future__ import annotations

import math
from functools import partial

import torch

from socc_models.dynamics.rollout import in_chunks
from socc_models.errors import TrainingError
from socc_models.networks.bellman import outcomes
from socc_models.networks.critic import Critic
from socc_models.networks.network import Network
from socc_models.training.actor_critic import evaluate_policy
from socc_models.training.job import Job, Target

GROUPS, PATHS = 4, 256  # stretches of the frontier in which the error is measured, and paths in each
POOR, FAILED = 0.04, 0.25  # errors, in spans, that call for another attempt, and for a refusal after the last
MOST_ATTEMPTS, PROGRESS = 3, 0.7  # an attempt that leaves more than this share of the error has stalled


def fit(job: Job, target: Target, upstream: Network) -> Network:
    """The attempt that agrees best with simulation. Each further one goes on more slowly from the best."""
    best, least = (job.earlier or upstream).critic, math.inf
    for attempt in range(MOST_ATTEMPTS):
        slower = job.but(learning_rate=job.settings.learning_rate / 2**attempt)
        critic = evaluate_policy(slower, target, upstream, best)
        # Pham's PDE loss solves the continuous problem, which simulation of N steps cannot confirm.
        if critic.smooth or not job.insists:
            return Network(critic)
        found = error(job, target, upstream, critic)
        stalled = found > PROGRESS * least
        if found < least:
            best, least = critic, found
        if least <= POOR or (stalled and least <= FAILED):
            break
    if least > FAILED:
        raise TrainingError(
            f"training failed: after {MOST_ATTEMPTS} attempts, a value network still differs from "
            f"simulation by {100 * least:.0f} % of the frontier's span. Narrow the controls or the starts, "
            "set max_budget, or undo any change to the learning rate"
        )
    return Network(best)


@torch.no_grad()
def error(job: Job, target: Target, upstream: Network, critic: Critic) -> float:
    """The critic's largest sure bias at the starts, over the span or else the paths' scatter."""
    system, scales, draws = job.system, upstream.scales, job.draws.fork(job.settings.seed, "critic's error")
    alpha = scales.scattered(target.shares(draws, GROUPS * PATHS), draws)
    alpha = alpha[alpha[:, 0].argsort()]
    x = in_chunks(partial(upstream.begin, system), draws.starts(len(alpha)), alpha)
    adjusted, plain = outcomes(
        system, critic, partial(upstream.act, system, alpha=alpha), x, alpha, draws
    ).unbind(1)
    foreseen = critic(system, x.new_zeros(len(x)), x, alpha)
    yardstick = scales.span.maximum(scales.unit).maximum((plain - foreseen).std(0).to(x) / 4)
    misses = (foreseen - adjusted) / yardstick
    if target.columns is None:
        misses = (misses * scales.weights(alpha) * scales.span).sum(1, keepdim=True)
    misses = misses[:, target.columns or slice(None)].unflatten(0, (GROUPS, PATHS))
    return float((misses.mean(1).abs() - 3 * misses.std(1) / math.sqrt(PATHS)).max())
