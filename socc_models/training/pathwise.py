"""The pathwise policy gradient: differentiate the objective through whole simulated paths.

It needs no critic, so none can mislead it, and it resolves any number of jagged dates. It is noisier than the
critic's gradient, and each iteration takes time in proportion to the steps.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from socc_models.dynamics.discontinuities import with_smoothed_slope
from socc_models.dynamics.rollout import Step, rollout
from socc_models.dynamics.system import System
from socc_models.networks.constant_controls import with_slope
from socc_models.networks.features import Moment
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import apply_rule, fit_rule, scatter_thresholds
from socc_models.training.exploration import MOST_DATES, RANDOM_SHARE, Explorer
from socc_models.training.improvement import ascent_loss
from socc_models.training.job import Job, Shares, whole_frontier
from socc_models.training.soap import Soap

MOST_STEPS = 512  # beyond which whole paths are too slow to train on
MOST_NUMBERS = 2**25  # of states and diffusions that autograd holds
MOST_POINTS = 8192  # of the paths, from which the weights' gradient is taken
EXPLORING_UNTIL = 0.6  # of a run
SCATTERED = 0.2  # the share of paths whose threshold is not the rule's
RULE_PACE = 3.0  # the rule is linear, and must keep up with the policy
# A jump's slope is smoothed over this share of the paths' scatter: widely at first, then ever less.
WIDEST, NARROWEST = 0.3, 0.02
HOMEWARD = 0.1  # of the usual slope
FLAT = 0.05  # the share of a secant below which a slope counts as none
REPORT_EVERY = 10


class Round(NamedTuple):
    """One run of pathwise training."""

    share: float
    """Of the stage's iterations."""
    pace: float
    """The learning rate, over the stage's."""
    exploration: float
    closed_loop: bool
    """Whether the gradient passes through the policy's own later reactions, which makes it exact.

    Without them it is Pontryagin's: zero at the same optimum, half the work, and often quieter.
    """


def serves(system: System, scales: Scales) -> bool:
    """Paths do not feel a control's jump to another level."""
    return system.steps <= MOST_STEPS and not scales.levels.numel()


@torch.enable_grad()
def ascend(job: Job, shares: Shares, network: Network, kind: Round) -> None:
    """Train the network's policy, and its rule for thresholds, in place."""
    system, draws, scales = job.system, job.draws, network.scales
    # Long paths get fewer iterations, since each tells more.
    iterations = math.ceil(kind.share * job.settings.iterations * min(MOST_DATES / system.steps, 1) ** 0.5)
    rate = kind.pace * job.settings.learning_rate
    paces: dict[Tensor, float] = dict.fromkeys(network.actor.parameters(), 1.0)
    if system.thresholds:
        if network.threshold_rule is None:
            alpha = scales.scattered(whole_frontier(draws, 2048), draws)
            network.threshold_rule = fit_rule(
                system, scales, network.begin(system, draws.starts(2048), alpha), alpha
            )
        paces[network.threshold_rule.requires_grad_()] = RULE_PACE
    optimiser, widest = Soap(paces), max(WIDEST * kind.exploration, NARROWEST)
    most = MOST_NUMBERS // (system.steps * system.states * (8 + system.noises))
    paths = max(min(job.settings.batch // 3, most // 2), 8)
    for iteration in range(iterations):
        done = iteration / iterations
        alpha = scales.scattered(shares(draws, paths), draws).repeat_interleave(2, 0)
        now = kind._replace(exploration=kind.exploration * max(1 - done / EXPLORING_UNTIL, 0))
        loss = surrogate(job, network, alpha, now, widest * (NARROWEST / widest) ** done)
        gradients = torch.autograd.grad(loss, optimiser.weights, allow_unused=True, materialize_grads=True)
        optimiser.step(gradients, optimiser.prepare(rate * (1 - done)))
        if (iteration + 1) % REPORT_EVERY == 0:
            job.log.add(REPORT_EVERY, iterations - iteration - 1)
    if network.threshold_rule is not None:
        network.threshold_rule = network.threshold_rule.detach()


def surrogate(job: Job, network: Network, alpha: Tensor, kind: Round, smoothing: float) -> Tensor:
    """A loss whose gradient is that of -J, on an antithetic pair of paths for each pair of alphas."""
    system, draws, scales, policy = job.system, job.draws, network.scales, network.actor
    n, encode = len(alpha), policy.encode
    x = starts = draws.starts(n // 2).repeat_interleave(2, 0)
    ruled = draws.uniform(n, 1) >= SCATTERED
    if network.threshold_rule is not None:
        starts = apply_rule(system, scales, network.threshold_rule, x, alpha)
        x = starts.detach().where(ruled, scatter_thresholds(system, scales, starts.detach(), draws))
    disturb = Explorer(system, scales, draws, n, kind.exploration, RANDOM_SHARE)
    moments = encode.moment(system.steps, torch.arange(system.steps, device=x.device).to(x)[:, None], alpha)
    each_date = map(Moment, moments.context.unbind(1), moments.root, moments.row, moments.forecast.unbind(2))

    def act(date: Tensor, x: Tensor) -> Tensor:
        with torch.set_grad_enabled(kind.closed_loop):
            u = policy.read(system, encode.features(system, next(each_date), x, smoothing=0.0))
            u = disturb(date, u) if kind.exploration else u
        return u if u.requires_grad else u.requires_grad_()

    steps = list(rollout(system, act, x, draws, antithetic=True, differentiable=True, strict=False))
    path, final = joined(steps), steps[-1].after
    payoffs = encode.payoff(system, final, smoothing).T + running(system, scales, path, smoothing)
    weights = scales.balanced(alpha) / n
    slopes = gradient((payoffs * weights).sum(), [step.u for step in steps] + [step.after for step in steps])
    ascent, costate = torch.cat(slopes[: len(steps)]), torch.cat(slopes[len(steps) :])

    rows = payoffs.isfinite().all(1).repeat(len(steps)).nonzero()[:, 0]  # a path that blew up teaches nothing
    if len(rows) > MOST_POINTS:
        rows = rows[torch.randperm(len(rows), generator=draws.generator, device=rows.device)[:MOST_POINTS]]
    raw, _ = policy.propose(encode(system, path.date[rows], path.x.detach()[rows], alpha[rows % n]))
    ascent, random = tamed(ascent[rows], scales), path.date[rows] < disturb.random_until[rows % n]
    if any(system.controls.separable):
        # Nothing else keeps a control that does nothing from drifting deep into its plateau.
        idle = (
            (ascent == 0)
            & ~scales.on_boundary(alpha)[rows % n, None]
            & (x.new_tensor(system.controls.separable) > 0)
        )
        spread = scales.control_spread.clamp(min=1e-30)
        homeward = ((system.controls.home - raw.detach()) / spread).clamp(-1, 1) / spread
        ascent = ascent + HOMEWARD * (ascent * spread).abs().mean() * homeward * idle
    if random.any():  # there the slope belongs to another control than the policy's
        own, at = system.controls.project(raw.detach()[random]), rows[random]
        tried = Step(0, *(part.detach()[at] for part in (path.date, path.x, path.u, path.noise, path.after)))
        ascent[random] = (
            off_the_plateau(system, scales, own, tried, costate[at], weights[at % n]) / RANDOM_SHARE
        )
    loss = ascent_loss(system, scales, raw, ascent)
    if network.threshold_rule is None:
        return loss
    # By the envelope theorem, the policy's own response to its threshold adds nothing to this gradient.
    ends = system.carry(system.shown(final.detach()), starts)
    bounds = torch.stack([system.final(name, ends) for name in system.thresholded], 1)
    counted = ruled[:, 0] & (disturb.random_until == 0) & bounds.isfinite().all(1)
    return loss + (bounds[counted].sum(0) / (n * scales.state_spread[system.visible :])).sum()


def gradient(total: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """Zero where there is none, or none that is finite."""
    live = [tensor for tensor in inputs if tensor.requires_grad and total.requires_grad]
    found = torch.autograd.grad(total, live, allow_unused=True, materialize_grads=True) if live else ()
    slopes = dict(zip(live, found, strict=True))
    return [
        slopes[tensor].nan_to_num(0, 0, 0) if tensor in slopes else torch.zeros_like(tensor)
        for tensor in inputs
    ]


def off_the_plateau(
    system: System, scales: Scales, own: Tensor, tried: Step, costate: Tensor, weights: Tensor
) -> Tensor:
    """A slope for the policy's own controls where they do nothing, like selling from an empty store.

    It is the secant to the random control that was tried, if that has the greater Hamiltonian: the payoff of
    the step, plus its move valued at the costate. It leads to the edge, where the true slope resumes.
    """

    def hamiltonian(u: Tensor) -> Tensor:
        move = system.dynamics.step(tried.date, system.shown(tried.x), u, tried.noise) - system.shown(tried.x)
        return (system.running(tried.date, tried.x, u) * weights).sum(1) + (move * system.shown(costate)).sum(
            1
        )

    spread = scales.control_spread.clamp(min=1e-30)
    value, slope = with_slope(hamiltonian, own)
    gain, stride = (hamiltonian(tried.u) - value).nan_to_num(0, 0, 0), (tried.u - own) / spread
    # On a plateau the slope explains next to none of the gain.
    gain = gain * (gain > (slope * spread).norm(dim=1) * stride.norm(dim=1) / FLAT)
    secant: Tensor = gain[:, None] * stride / stride.square().sum(1, keepdim=True).clamp(min=1e-6)
    return secant / spread


def joined(steps: list[Step]) -> Step:
    """All steps as one, for single calls: on so few paths a call's overhead outweighs its work."""
    return Step(0, *map(torch.cat, zip(*((s.date, s.x, s.u, s.noise, s.after) for s in steps), strict=True)))


def running(system: System, scales: Scales, path: Step, smoothing: float) -> Tensor:
    """The sums of (f, g) dt along joined steps, (n, 1 + K)."""
    if not system.has_running:
        return path.x.new_zeros(())
    point = torch.cat([path.x, path.u], 1)
    width = smoothing * torch.cat([scales.state_spread, scales.control_spread])

    def rate(name: str) -> Tensor:
        def at(point: Tensor) -> Tensor:
            return system.rate(name, path.date, *point.tensor_split([system.states], 1))

        return with_smoothed_slope(at, point, width) if name in scales.discontinuous else at(point)

    return (
        torch.stack([rate(name).view(system.steps, -1).sum(0) for name in system.running_names], 1)
        * system.dt
    )


def tamed(ascent: Tensor, scales: Scales) -> Tensor:
    """The slopes (n, k), less the excess of the odd one whose path has amplified it beyond all others."""
    size = (ascent * scales.control_spread).norm(dim=1, keepdim=True)
    if not len(size):
        return ascent
    large = size.flatten().kthvalue(math.ceil(0.99 * len(size))).values
    return ascent * (10 * large / size).nan_to_num(1, 1).clamp(max=1) if large > 0 else ascent
