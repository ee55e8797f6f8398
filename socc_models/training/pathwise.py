"""The pathwise policy gradient: differentiate the objective through whole simulated paths.

It needs no critic, so none can mislead it, and it resolves any number of jagged dates. It is noisier than the
critic's gradient, and each iteration takes time in proportion to the steps.
"""

from __future__ import annotations

import math
import os

import torch
from torch import Tensor

from socc_models.dynamics.discontinuities import with_smoothed_slope
from socc_models.dynamics.functions import RUNNING
from socc_models.dynamics.rollout import Step, rollout
from socc_models.dynamics.system import System
from socc_models.networks.features import Moment
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import apply_rule, fit_rule, scatter_thresholds
from socc_models.training.exploration import MOST_DATES, Explorer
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
WIDEST, NARROWEST = 0.3, 0.05
FLAT = 1e-3  # of the usual slope
REPORT_EVERY = 10
FEEDBACK = os.environ.get("FB", "1") == "1"


def serves(system: System, scales: Scales) -> bool:
    """Paths do not feel a control's jump to another level."""
    return system.steps <= MOST_STEPS and not scales.levels.numel()


def iterations_for(job: Job, share: float) -> int:
    """A share of the stage's iterations; fewer on long paths, each of which also tells more."""
    return math.ceil(share * job.settings.iterations * min(MOST_DATES / job.system.steps, 1) ** 0.5)


@torch.enable_grad()
def ascend(
    job: Job, shares: Shares, network: Network, iterations: int, rate: float, exploration: float
) -> None:
    """Train the network's policy, and its rule for thresholds, in place."""
    system, draws, scales = job.system, job.draws, network.scales
    paces: dict[Tensor, float] = dict.fromkeys(network.actor.parameters(), 1.0)
    if system.thresholds:
        if network.threshold_rule is None:
            alpha = scales.alpha(whole_frontier(draws, 2048))
            network.threshold_rule = fit_rule(
                system, scales, network.begin(system, draws.starts(2048), alpha), alpha
            )
        paces[network.threshold_rule.requires_grad_()] = RULE_PACE
    optimiser = Soap(paces)
    most = MOST_NUMBERS // (system.steps * system.states * (8 + system.noises))
    paths = max(min(job.settings.batch // 3, most // 2), 8)
    for iteration in range(iterations):
        done = iteration / iterations
        alpha = scales.alpha(shares(draws, paths)).repeat_interleave(2)
        strength = exploration * max(1 - done / EXPLORING_UNTIL, 0)
        loss = surrogate(job, network, alpha, strength, WIDEST * (NARROWEST / WIDEST) ** done)
        gradients = torch.autograd.grad(loss, optimiser.weights, allow_unused=True, materialize_grads=True)
        optimiser.step(gradients, optimiser.prepare(rate * (1 - done)))
        if (iteration + 1) % REPORT_EVERY == 0:
            job.log.add(REPORT_EVERY, iterations - iteration - 1)
    if network.threshold_rule is not None:
        network.threshold_rule = network.threshold_rule.detach()


def surrogate(job: Job, network: Network, alpha: Tensor, exploration: float, smoothing: float) -> Tensor:
    """A loss whose gradient is that of -J, on an antithetic pair of paths for each pair of alphas."""
    system, draws, scales, policy = job.system, job.draws, network.scales, network.actor
    n, encode = len(alpha), policy.encode
    x = starts = draws.starts(n // 2).repeat_interleave(2, 0)
    ruled = draws.uniform(n, 1) >= SCATTERED
    if network.threshold_rule is not None:
        starts = apply_rule(system, scales, network.threshold_rule, x, alpha)
        x = starts.detach().where(ruled, scatter_thresholds(system, scales, starts.detach(), draws))
    disturb = Explorer(system, scales, draws, n, exploration)
    moments = encode.moment(system.steps, torch.arange(system.steps, device=x.device).to(x)[:, None], alpha)
    each_date = map(Moment, moments.context.unbind(1), moments.root, moments.row)

    def act(date: Tensor, x: Tensor) -> Tensor:
        with torch.set_grad_enabled(FEEDBACK):
            u = policy.read(
                system,
                encode.features(
                    next(each_date), x, encode.payoff(system, x.detach() if scales.discontinuous else x)
                ),
            )
            u = disturb(date, u) if exploration else u
        return u if u.requires_grad else u.requires_grad_()

    steps = list(rollout(system, act, x, draws, antithetic=True, differentiable=True, strict=False))
    date, states = (
        torch.cat(column) for column in zip(*((step.date, step.x) for step in steps), strict=True)
    )
    final = steps[-1].after
    payoffs = encode.payoff(system, final, smoothing).T + running(
        system, scales, steps, date, states, smoothing
    )
    weights, controls = scales.balanced(alpha) / n, [step.u for step in steps]
    slopes = gradient((payoffs * weights).sum(), controls + [step.after for step in steps])
    ascent, costate = torch.cat(slopes[: len(steps)]), torch.cat(slopes[len(steps) :])
    # The policy did not choose the random controls, and a path that blew up teaches nothing.
    own = (date.view(-1, n) >= disturb.random_until) & payoffs.isfinite().all(1)
    rows = own.flatten().nonzero()[:, 0]
    if len(rows) > MOST_POINTS:
        rows = rows[torch.randperm(len(rows), generator=draws.generator, device=rows.device)[:MOST_POINTS]]
    raw, _ = policy.propose(encode(system, date[rows], states.detach()[rows], alpha[rows % n]))
    taken = Step(
        0,
        date,
        states,
        torch.cat(controls),
        *map(torch.cat, zip(*((s.noise, s.after) for s in steps), strict=True)),
    )
    ascent = tamed(ascent[rows], scales)
    size = (ascent * scales.control_spread).norm(dim=1)
    flat = size <= FLAT * size.mean()
    if flat.any():
        ascent[flat] += off_the_plateau(job, scales, taken, costate, weights, rows[flat])
    loss = ascent_loss(system, scales, raw, ascent)
    if network.threshold_rule is None:
        return loss
    # By the envelope theorem, the policy's own response to its threshold adds nothing to this gradient.
    bound = system.final("cost", system.carry(system.shown(final.detach()), starts))
    counted = ruled[:, 0] & (disturb.random_until == 0) & bound.isfinite()
    return loss + bound[counted].sum() / (n * scales.state_spread[-1])


def gradient(total: Tensor, inputs: list[Tensor]) -> list[Tensor]:
    """Zero where there is none, or none that is finite."""
    live = [tensor for tensor in inputs if tensor.requires_grad and total.requires_grad]
    found = torch.autograd.grad(total, live, allow_unused=True, materialize_grads=True) if live else ()
    slopes = dict(zip(live, found, strict=True))
    return [
        slopes[tensor].nan_to_num(0, 0, 0) if tensor in slopes else torch.zeros_like(tensor)
        for tensor in inputs
    ]


@torch.no_grad()
def off_the_plateau(
    job: Job, scales: Scales, taken: Step, costate: Tensor, weights: Tensor, rows: Tensor
) -> Tensor:
    """A slope for rows whose control does nothing, as an order to sell does to an empty store.

    It is the secant to a random control, where that has the greater Hamiltonian: the payoff of the step plus
    its move valued at the costate. It leads to the plateau's edge, where the true slope takes over.
    """
    system, (date, x, u, noise) = (
        job.system,
        (part[rows] for part in (taken.date, taken.x, taken.u, taken.noise)),
    )
    tried = system.controls.project(u + scales.exploration_spread * job.draws.normal(*u.shape))
    move = system.dynamics.step(date, system.shown(x), tried, noise) - system.shown(taken.after[rows])
    payoff = (system.running(date, x, tried) - system.running(date, x, u)) * weights[rows % len(weights)]
    gain = (payoff.sum(1) + (move * system.shown(costate[rows])).sum(1)).nan_to_num(0, 0, 0).relu()
    spread = scales.control_spread.clamp(min=1e-30)
    stride = (tried - u) / spread
    return gain[:, None] * stride / spread / stride.square().sum(1, keepdim=True).clamp(min=1e-6)


def running(
    system: System, scales: Scales, steps: list[Step], date: Tensor, x: Tensor, smoothing: float
) -> Tensor:
    """The sums of (f, g) dt, (n, 2), in one call for all dates: on so few paths a call's overhead dominates."""
    if not system.has_running:
        return x.new_zeros(())
    point = torch.cat([x, torch.cat([step.u for step in steps])], 1)
    width = smoothing * torch.cat([scales.state_spread, scales.control_spread])

    def rate(name: str) -> Tensor:
        def at(point: Tensor) -> Tensor:
            return system.rate(name, date, *point.tensor_split([system.states], 1))

        return with_smoothed_slope(at, point, width) if name in scales.discontinuous else at(point)

    return torch.stack([rate(name).view(len(steps), -1).sum(0) for name in RUNNING], 1) * system.dt


def tamed(ascent: Tensor, scales: Scales) -> Tensor:
    """The slopes (n, k), less the excess of the odd one whose path has amplified it beyond all others."""
    size = (ascent * scales.control_spread).norm(dim=1, keepdim=True)
    if not len(size):
        return ascent
    large = size.flatten().kthvalue(math.ceil(0.99 * len(size))).values
    return ascent * (10 * large / size).nan_to_num(1, 1).clamp(max=1) if large > 0 else ascent
