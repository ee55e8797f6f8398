"""Measuring a policy's reward and costs from one start, on as many paths as its budget needs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from socc_models.dynamics.estimate import Array, Estimate, Estimates, as_array
from socc_models.dynamics.rollout import accrue, in_chunks, rollout, totals
from socc_models.dynamics.samples import SCENARIO_SHARES
from socc_models.dynamics.system import COSTS, REWARD
from socc_models.solution.answers import Answers
from socc_models.solution.plan import ROWS_AT_ONCE, FixedPolicy, PlanKey, Streams

PILOT_PATHS = 1024
PRECISION = 0.025  # the standard error sought in the cost, in spans, times the root of the most paths
PLAIN_PER_ADJUSTED = 8  # plain paths that take as long as one with the critic as control variate
RARE = 0.1  # a cost is rare if a smaller share of paths incurs it
HITS = 100  # paths that must incur a rare cost, for a standard error of a tenth of it
MOST_STEPS = 2**25  # of all the paths in one measurement of a rare cost
HOPELESS = 20  # times those steps: the budget would then allow only five events
STRESS, STRESS_PATHS = 3.0, 4096  # a multiple of the noise, under which even a rare cost shows
FRONTIER_SHARES = (0.05, 0.15, 0.25, 0.35, 0.45, 0.55, 0.7, 0.85, 1.0)


class Design(NamedTuple):
    """How to measure."""

    paths: int
    pilot_paths: int
    adjusted: bool = True
    """Whether the critic serves as control variate."""
    events: Array | float = 0.0
    """For each limit, the size of a rare cost that sets the number of paths."""
    unverifiable: tuple[int, ...] = ()
    """The limits whose budget is too small for any affordable number of paths to show that it is met."""


@dataclass(frozen=True)
class Sample:
    """(n, 1 + K) rewards and costs."""

    best: Tensor
    """Each column by whichever estimator varies less."""
    plain: Tensor
    blocks: int = 1
    unseen: Array | float = 0.0
    """Each cost of one more rare event. A sample without any says little about how often they come."""

    @property
    def reward(self) -> Estimate:
        return Estimate.of(self.best[:, REWARD], self.blocks)

    @property
    def costs(self) -> Estimates:
        found = Estimates.of(self.best[:, COSTS], self.blocks)
        return Estimates(found.mean, np.hypot(found.stderr, self.unseen / len(self.best)))

    @property
    def hits(self) -> Array:
        """How many paths incur each cost."""
        costs = self.plain[:, COSTS]
        return as_array((costs > costs.amin(0)).sum(0))

    @property
    def rare(self) -> NDArray[np.bool_]:
        return self.hits < RARE * len(self.plain)


@dataclass(frozen=True)
class Meter:
    answers: Answers
    streams: Streams
    start: Tensor
    """(1, d)"""
    most_paths: int

    @property
    def spans(self) -> Array:
        return as_array(self.answers.scales.span[COSTS])

    @property
    def jumps(self) -> NDArray[np.bool_]:
        """Whether each cost is discontinuous."""
        jumping = [name.removeprefix("running_") for name in self.answers.scales.discontinuous]
        return np.isin(self.answers.system.terminal_names[COSTS], jumping)

    @property
    def first_design(self) -> Design:
        if math.isfinite(existing := self.streams("calibration").shocks.paths):
            return Design(int(existing), int(min(existing, PLAIN_PER_ADJUSTED * PILOT_PATHS)), False)
        paths = min(max(self.most_paths // 12, PILOT_PATHS // 2), PILOT_PATHS)
        # Across a jump, the same noise no longer keeps the paths of two policies together.
        paths = min(paths * (4 if self.answers.scales.discontinuous else 1), self.most_paths)
        return Design(paths, paths)

    def run(self, key: PlanKey, paths: int, adjusted: bool, purpose: str, use: str = "calibration") -> Sample:
        """The same purpose meets the same noise. No path of a table of scenarios counts twice."""
        system, policy, stream = self.answers.system, FixedPolicy(self.answers, key), self.streams(use)
        x = policy.full_state(self.start).expand(int(min(paths, stream.shocks.paths)), -1)
        draws = stream.fork(0, purpose).enough_for(paths * system.steps)
        if not adjusted:
            plain = in_chunks(
                lambda rows: totals(system, rollout(system, policy.control, rows.clone(), draws)),
                x,
                size=ROWS_AT_ONCE,
            )
            return Sample(plain, plain, stream.shocks.blocks)
        quiet, plain = policy.outcomes(x.clone(), draws).unbind(1)
        better = quiet.std(0) < plain.std(0)
        return Sample(quiet.where(better, plain), plain, stream.shocks.blocks)

    def frontier(self, limit: int, others: Tensor) -> Array:
        """A quick look at the reward and one limit's cost, (points, 2), as that limit is tightened."""
        system, network, design = self.answers.system, self.answers.networks["control"], self.first_design
        alphas = network.scales.tightening(limit, others, others.new_tensor(FRONTIER_SHARES))
        starts = network.begin(system, self.start.repeat(len(alphas), 1), alphas)
        keys = map(PlanKey.of, alphas, starts[:, system.visible :])
        means = [
            self.run(key, design.paths, design.adjusted, "frontier", "test").best.mean(0) for key in keys
        ]
        return np.array([as_array(mean[[REWARD, COSTS.start + limit]]) for mean in means])

    def measure(self, key: PlanKey, design: Design, purpose: str, use: str = "calibration") -> Sample:
        """`run`, with an error bar that allows for rare events."""
        sample = self.run(key, design.paths, design.adjusted, purpose, use)
        # Stress overstates an event, and matters the less the more of them the sample has met itself.
        doubt = np.where(self.jumps, 1, HITS / np.maximum(sample.hits, HITS))
        return replace(sample, unseen=doubt * self.event_sizes(key, sample))

    def event_sizes(self, key: PlanKey, sample: Sample) -> Array:
        """What a path that incurs a rare cost adds, E[c^2] / E[c]; 0 if it is common, or fixed under stress.

        A jump in a cost can be rare even where every path pays something.
        """
        system, hidden = self.answers.system, sample.rare | self.jumps
        if not hidden.any():
            return np.zeros(system.limits)
        # Stress can only repeat a table's own rows, and its one crash may be among any of its paths.
        uses = SCENARIO_SHARES if system.dynamics.remembers else ["calibration"]
        costs = torch.cat([self.stressed_costs(key, use) for use in uses])
        excess = (costs - costs.amin(0)).nan_to_num(0, 0, 0)
        return hidden * as_array((excess.square().sum(0) / excess.sum(0)).nan_to_num(0))

    def stressed_costs(self, key: PlanKey, use: str) -> Tensor:
        system, policy = self.answers.system, FixedPolicy(self.answers, key)
        x = policy.full_state(self.start).repeat(min(STRESS_PATHS, self.most_paths), 1)
        draws, scale = self.streams(use).fork(0, "stress"), x.new_tensor(STRESS)
        running, final = accrue(
            system, rollout(system, policy.control, x, draws, wildness=scale, strict=False)
        )
        return (running + system.terminal(final))[:, COSTS].nan_to_num(math.inf, math.inf, math.inf)

    def design(self, key: PlanKey, pilot: Sample, budgets: Array) -> Design:
        """The cheaper estimator, and the paths that bring its error down to what the effort seeks."""
        most, design, existing = self.most_paths, self.first_design, self.streams("calibration").shocks.paths
        if design.adjusted:
            wanted = PRECISION * self.spans / math.sqrt(most)
            adjusted, plain = (
                max(as_array(c[:, COSTS].var(0)) / wanted**2) for c in (pilot.best, pilot.plain)
            )
            design = design._replace(paths=math.ceil(min(max(adjusted, most / 6, design.paths), most)))
            if adjusted > most and plain < PLAIN_PER_ADJUSTED * adjusted:
                paths = math.ceil(min(plain, PLAIN_PER_ADJUSTED * most))
                design = Design(paths, PLAIN_PER_ADJUSTED * design.pilot_paths, False)
        sizes, room = self.event_sizes(key, pilot), budgets - as_array(pilot.plain[:, COSTS].amin(0))
        needed = HITS * sizes / np.where(room > 0, room, np.inf)
        # Stress overstates an event. Where the pilot met it often, as in a CVaR tail, its count serves.
        counted = (pilot.hits >= HITS / 10) & ~self.jumps
        needed = np.where(
            counted, np.minimum(needed, HITS * len(pilot.plain) / np.maximum(pilot.hits, 1)), needed
        )
        if needed.max() <= design.paths:
            return design
        affordable = min(MOST_STEPS // self.answers.system.steps, existing)
        paths, hopeless = (
            math.ceil(min(needed.max(), affordable)),
            np.flatnonzero(needed >= HOPELESS * affordable),
        )
        pilot_paths = paths // PLAIN_PER_ADJUSTED if math.isinf(existing) else paths
        return Design(paths, pilot_paths, False, sizes * (needed > design.paths), tuple(hopeless.tolist()))
