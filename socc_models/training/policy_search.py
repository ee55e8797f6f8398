"""How steps 1 and 4 find their policy: two methods in turn, with simulation to choose between them.

1. Actor-critic training, which is called off if the critic leads the policy astray.
2. Pathwise gradients, for as long as they gain. Where they do, later stages rely on them alone.
3. A comparison with the best constant controls. A policy that trails them starts again from them.
"""

from __future__ import annotations

from dataclasses import replace
from enum import Enum, auto
from functools import partial

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.errors import TrainingError
from socc_models.networks.constant_controls import ConstantSearch
from socc_models.networks.network import Network
from socc_models.networks.policy import Policy
from socc_models.training import pathwise
from socc_models.training.actor_critic import evaluate_policy, improve_policy
from socc_models.training.job import Job, Target
from socc_models.training.judge import SURE, Judge
from socc_models.training.pathwise import Round

LEAD = Round(share=0.08, pace=2.0, exploration=1.0, closed_loop=False)  # far enough to judge a critic by
MAIN = Round(share=0.3, pace=2.0, exploration=0.4, closed_loop=False)
PROBE = Round(share=0.03, pace=0.25, exploration=0.0, closed_loop=True)  # is there anything left to gain?
FURTHER = Round(share=0.2, pace=1.0, exploration=0.1, closed_loop=True)
WARM_UP, REFIT = 0.08, 0.3  # shares of the iterations in which a critic catches up with its policy
WORTH_A_ROUND, WORTH_ANOTHER = 5e-4, 5e-3  # gains in spans: of the probe, and of the last round
STILL_FAR = 0.05  # the same for the first long round, which always gains much
SENSITIVE = 0.015  # spans that a probe loses, beyond which actor-critic training goes on more gently
ANNEALING = Round(share=0.7, pace=0.3, exploration=0.25, closed_loop=False)
STEP_ONE = 0.7  # of the length of a round
MOST_ROUNDS = 3
POOR, FAILED = 0.02, 0.1  # spans by which a policy may trail a constant control before a restart, and at last
COMPARED_STARTS, COMPARED_PATHS = 4, 512


class Outcome(Enum):
    """Of actor-critic training."""

    KEPT = auto()
    EDGED_OUT = auto()
    MISLED = auto()


def search(job: Job, target: Target, network: Network, untrained: bool = False) -> Network:
    """The best policy found from this one, with a critic that values it."""
    if network.constants is None:
        alpha = network.scales.ladders([0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1.0])
        network = replace(
            network, constants=constant_search(job, network).along_frontier(alpha, COMPARED_PATHS // 4)
        )
    found = train(job, target, network, untrained)
    if not job.insists:
        return found
    shortfall, constant = behind_constants(job, found)
    if shortfall > POOR:
        judge = Judge(job, target.shares, found)
        judge.offer(train(job.share(1.5), target, restarted(job, found, constant), untrained=True))
        found = judge.best
        if (shortfall := behind_constants(job, found)[0]) > FAILED:
            raise TrainingError(
                f"training failed: after a restart, the policy still trails a constant control by "
                f"{100 * shortfall:.0f} % of the frontier's span. Narrow the controls or the starts, set "
                "max_budget, or undo any change to the learning rate"
            )
    return found


def train(job: Job, target: Target, network: Network, untrained: bool) -> Network:
    judge = Judge(job, target.shares, network)
    if not pathwise.serves(job.system, network.scales):
        if actor_critic(job, target, judge, warm_up=False) is Outcome.KEPT:
            return judge.best
        actor_critic(job.but(learning_rate=job.settings.learning_rate / 3), target, judge, warm_up=True)
        return refitted(job, target, judge.best)

    def attempt(kind: Round) -> Estimate:
        candidate = judge.best.copy()
        pathwise.ascend(job, target.shares, candidate, kind)
        return judge.offer(candidate, benefit_of_doubt=kind is not PROBE)[1]

    if untrained:
        attempt(LEAD)
    outcome = Outcome.MISLED if network.last_gain else actor_critic(job, target, judge, warm_up=untrained)
    # Step 4 trains on from step 1, so step 1 need not go as far.
    effort = STEP_ONE if untrained else 1.0
    main = 0.0 if outcome is Outcome.KEPT else attempt(MAIN._replace(share=effort * MAIN.share)).mean
    gain = attempt(PROBE)
    if gain.bound(-SURE) > WORTH_A_ROUND or abs(main) > (STILL_FAR if untrained else WORTH_ANOTHER):
        outcome, closed_loop = Outcome.MISLED, gain.mean > 0
        for number in range(MOST_ROUNDS if job.insists else 1):
            gain = attempt(
                FURTHER._replace(
                    share=effort * FURTHER.share, pace=FURTHER.pace / 2**number, closed_loop=closed_loop
                )
            )
            if gain.bound(SURE) < -WORTH_A_ROUND and not number:  # a sharp policy can make one kind useless
                closed_loop = not closed_loop
            elif gain.bound(-SURE) < WORTH_ANOTHER:
                break
    if outcome is Outcome.KEPT and gain.bound(SURE) < -SENSITIVE and job.insists:
        # If the probe's small noise costs so much, so does what is left of the optimiser's own.
        gentle = job.share(ANNEALING.share).but(learning_rate=ANNEALING.pace * job.settings.learning_rate)
        actor_critic(
            gentle, replace(target, smoothing=0.0, exploration=ANNEALING.exploration), judge, warm_up=False
        )
    if outcome is Outcome.KEPT:  # after so small a change, the critic still fits
        return judge.best
    last_gain = (
        Estimate(max(gain.mean, 0), gain.stderr) if outcome is Outcome.MISLED and job.insists else None
    )
    return replace(refitted(job.share(effort), target, judge.best), last_gain=last_gain)


def actor_critic(job: Job, target: Target, judge: Judge, warm_up: bool) -> Outcome:
    candidate = judge.best.copy()
    try:
        if warm_up:
            candidate.critic = evaluate_policy(job.share(WARM_UP), target, candidate, candidate.critic)
        candidate.threshold_rule, judge.warnings = None, 0
        if not improve_policy(job, target, candidate, judge.watch):
            return Outcome.MISLED
    except TrainingError:  # if the problem's own functions are the cause, the next simulation says so again
        return Outcome.MISLED
    kept, lead = judge.offer(candidate, benefit_of_doubt=True)
    if kept:
        return Outcome.KEPT
    if lead.mean < -WORTH_A_ROUND:
        return Outcome.MISLED
    if (
        judge.best.threshold_rule is not None or not job.system.thresholds
    ):  # else its own critic is part of it
        judge.best.critic = candidate.critic
    return Outcome.EDGED_OUT


def refitted(job: Job, target: Target, network: Network) -> Network:
    on_policy = replace(target, exploration=0.1)
    return replace(network, critic=evaluate_policy(job.share(REFIT), on_policy, network, network.critic))


def restarted(job: Job, network: Network, constant: Tensor) -> Network:
    """New weights, that begin by holding this control."""
    scales = replace(network.scales, control_mean=constant)
    policy = Policy.new(job.system, scales, len(network.critic.second), job.draws)
    return replace(network.copy(scales), policy=policy, last_gain=None)


def constant_search(job: Job, network: Network) -> ConstantSearch:
    draws = job.draws.fork(job.settings.seed, "constants")
    return ConstantSearch(job.system, network.scales, draws.starts(COMPARED_STARTS), draws)


@torch.no_grad()
def lead_over_constants(
    job: Job, network: Network, alpha: Tensor, judged_at: Tensor
) -> tuple[Estimate, Tensor]:
    """The lead in J of the policy at alpha over the best of the network's constants, and that constant."""
    assert network.constants is not None
    system, search = job.system, constant_search(job, network)
    x = search.starts.repeat_interleave(COMPARED_PATHS, 0)
    alphas = alpha.expand(len(x), -1)
    act, paths = partial(network.act, system, alpha=alphas), search.common_paths(COMPARED_PATHS)
    own = search.run(act, network.begin(system, x, alphas), 1, paths)
    weights = network.scales.relative(judged_at).double()
    leads = (own - search.hold(network.constants, COMPARED_PATHS)) @ weights
    best = leads.mean(1).nan_to_num(torch.inf).argmin()
    return Estimate.of(leads[best], paths.shocks.blocks), network.constants[best]


def behind_constants(job: Job, network: Network) -> tuple[float, Tensor]:
    """The most by which the policy surely trails a constant control along the frontier, and that control."""
    alphas = network.scales.ladders([0.1, 0.5, 0.8, 0.98])
    leads = [lead_over_constants(job, network, alpha, alpha) for alpha in alphas]
    lead, constant = min(leads, key=lambda found: found[0].bound(SURE))
    return -lead.bound(SURE), constant
