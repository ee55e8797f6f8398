"""Measuring a problem's scales, by random controls and then by short trial solves, so the user sets none."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import fit_rule
from socc_models.training import pathwise
from socc_models.training.actor_critic import improve_policy
from socc_models.training.distillation import distil, new_network
from socc_models.training.first_guess import extreme_constants, first_guess
from socc_models.training.job import Job, Log, Target, whole_frontier
from socc_models.training.rescaling import rescale

MOST_TRIALS = 8
TRIAL_BATCH, TRIAL_RATE = 512, 8e-3  # fast and rough
PATHWISE_TRIAL = pathwise.Round(share=0.4, pace=1.5, exploration=1.0, closed_loop=False)
SAME, SETTLED = 1.5, 2.0  # factors within which scales keep their weights, and end the trials
COLLAPSED, PATIENCE = (
    0.2,
    2,
)  # so many trials may find both spans below this share of the last, and be ignored
OUTGROWN = 4.0  # times a span, beyond which a trained policy is carried over to new scales


class ScaleEstimation:
    """Scales from random controls at first, and then from the paths of whatever policy training has found."""

    def __init__(self, job: Job) -> None:
        extremes = extreme_constants(job)
        self.job, self.ends = job, extremes.ends
        self.first, self.seen = first_guess(job, extremes)

    def by_trials(self) -> Network:
        """Train briefly, simulate and rescale, until the scales stop changing. Returns the last trial."""
        job, system = self.job, self.job.system
        iterations = min(job.settings.iterations, job.settings.scouting)
        trial = replace(
            job.but(iterations=iterations, batch=TRIAL_BATCH, learning_rate=TRIAL_RATE), log=Log()
        )
        network, patience = new_network(job, self.first), PATIENCE
        if system.thresholds:
            x, alpha = job.draws.starts(256), self.first.scattered(whole_frontier(job.draws, 256), job.draws)
            tight = system.carry(x, system.tightened(self.seen.final)[:1])
            network.threshold_rule = fit_rule(system, self.first, tight, alpha)
        for number in range(MOST_TRIALS):
            old = network.scales
            if pathwise.serves(system, old) and "dynamics" not in old.discontinuous:
                pathwise.ascend(trial, whole_frontier, network, PATHWISE_TRIAL)
            else:
                network.threshold_rule = None
                improve_policy(trial, Target(whole_frontier, smoothing=0.5, batches_per_rollout=10), network)
            new, far_enough = rescale(job, network, self.first, self.ends)
            # A frontier that seems to be a point may only be one that training has yet to find.
            if patience and (new.span < COLLAPSED * old.span).all():
                patience -= 1
                continue
            network = adopt(job, network, new)
            if number and far_enough and fits(old, new, SETTLED) and near(old.span, new.span, SAME):
                break
        return network

    def revised(self, network: Network) -> Network | None:
        """The network under new scales, if its frontier has outgrown those that it was trained under."""
        new, _ = rescale(self.job, network, self.first, self.ends)
        if (new.span <= OUTGROWN * network.scales.span).all():
            return None
        return distil(self.job, network, new)


def fits(old: Scales, new: Scales, factor: float) -> bool:
    """Whether the networks' inputs and outputs keep their sizes, within a factor."""
    shift = ((new.state_mean - old.state_mean) / old.state_spread).abs().max()
    spreads = ("state_spread", "control_spread", "payoff_spread")
    return bool(shift < factor - 1) and all(
        near(getattr(old, name), getattr(new, name), factor) for name in spreads
    )


def adopt(job: Job, network: Network, new: Scales) -> Network:
    old = network.scales
    if not fits(old, new, SAME):
        return distil(job, network, new)
    changed = {name: getattr(new, name) for name in ("span", "floor", "discontinuous", "threshold_range")}
    return network.copy(
        replace(old, **changed, unit=old.unit if near(old.unit, new.unit, SETTLED) else new.unit)
    )


def near(old: Tensor, new: Tensor, factor: float) -> bool:
    return bool(((new <= factor * old) & (old <= factor * new)).all())
