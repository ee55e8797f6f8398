"""Simulation as the judge of training: it compares policies on the same paths, and keeps the best so far."""

from __future__ import annotations

import logging
import math
from functools import partial

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.rollout import in_chunks, rollout, totals
from socc_models.errors import TrainingError
from socc_models.networks.network import Network
from socc_models.training.exploration import MOST_DATES
from socc_models.training.job import Job, Shares

logger = logging.getLogger(__name__)

GLANCE, VERDICT = 4, 32  # paths in a comparison, as multiples of the batch
SURE = 2.0  # standard errors
# Training is called off when it trails the best by this many spans twice running. Early on, while the
# learning rate is high, it is allowed to trail by more.
LATE_LAG, EARLY_LAG = 0.003, 0.08


class Judge:
    """`best` is the best network that it has been shown. A lead is in the objective J, in spans."""

    def __init__(self, job: Job, shares: Shares, network: Network) -> None:
        self.job, self.shares, self.warnings = job, shares, 0
        self._accept(network)

    def _accept(self, network: Network) -> None:
        self.best = network.copy()
        self._scores: dict[int, Tensor] = {}

    @torch.no_grad()
    def score(self, network: Network, size: int) -> Tensor:
        """J on each antithetic pair of paths. Every network meets the same starts, alphas and noise."""
        system, settings = self.job.system, self.job.settings
        pairs = max(int(size * settings.batch * min(MOST_DATES / system.steps, 1) ** 0.5) // 2, 32)
        draws = self.job.draws.fork(settings.seed, f"judge {size}").part(held_out=True)
        alpha = network.scales.scattered(self.shares(draws, pairs), draws).repeat_interleave(2, 0)

        def objective(x: Tensor, alpha: Tensor) -> Tensor:
            act, x = partial(network.act, system, alpha=alpha), network.begin(system, x, alpha)
            return (
                totals(system, rollout(system, act, x, draws, antithetic=True))
                * network.scales.relative(alpha)
            ).sum(1)

        return (
            in_chunks(objective, draws.starts(pairs).repeat_interleave(2, 0), alpha, size=4096)
            .view(-1, 2)
            .mean(1)
        )

    def lead(self, network: Network, size: int) -> Estimate:
        """What the network adds to the best so far; -inf if its paths blow up."""
        try:
            score = self.score(network, size)
        except TrainingError:
            return Estimate(-math.inf, 0.0)
        try:
            if size not in self._scores:
                self._scores[size] = self.score(self.best, size)
        except TrainingError:  # on paths that it had not met before
            return Estimate(math.inf, 0.0)
        blocks = self.job.draws.part(held_out=True).shocks.blocks  # of paths; a score is a pair of them
        return Estimate.of(score - self._scores[size], blocks // math.gcd(blocks, 2))

    def offer(self, network: Network, benefit_of_doubt: bool = False) -> tuple[bool, Estimate]:
        """Keep the network if it is surely better or, with the benefit of the doubt, not surely worse."""
        lead = self.lead(network, VERDICT)
        kept = lead.bound(SURE) >= 0 if benefit_of_doubt else lead.bound(-SURE) > 0
        logger.debug(
            "after %d iterations a lead of %s was %s", self.job.log.done, lead, "kept" if kept else "dropped"
        )
        if kept:
            self._accept(network)
        return kept, lead

    def watch(self, network: Network, done: float) -> bool:
        """Look at a network in training, keep it if it is the best, and say whether it is worth going on."""
        lead = self.lead(network, GLANCE)
        if lead.bound(-2 * SURE) > 0:
            self._accept(network)
        lagging = lead.bound(SURE) < -(LATE_LAG + EARLY_LAG * (1 - done))
        self.warnings = self.warnings + 1 if lagging else 0
        return self.warnings < 2
