"""Measuring a policy's reward and cost from one start, on as many paths as its budget needs."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.rollout import accrue, in_chunks, rollout, totals
from socc_models.dynamics.system import COST, REWARD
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


class Design(NamedTuple):
    """How to measure."""

    paths: int
    pilot_paths: int
    adjusted: bool = True
    """Whether the critic serves as control variate."""
    event: float = 0.0
    """The size of a rare cost that sets the number of paths."""
    verifiable: bool = True
    """False if the budget is too small for any affordable number of paths to show that it is met."""


@dataclass(frozen=True)
class Sample:
    """(n, 2) rewards and costs."""

    best: Tensor
    """Each column by whichever estimator varies less."""
    plain: Tensor
    unseen: float = 0.0
    """The cost of one more rare event. A sample without any says little about how often they come."""

    @property
    def reward(self) -> Estimate:
        return Estimate.of(self.best[:, REWARD])

    @property
    def cost(self) -> Estimate:
        found = Estimate.of(self.best[:, COST])
        return Estimate(found.mean, math.hypot(found.stderr, self.unseen / len(self.best)))

    @property
    def cost_is_rare(self) -> bool:
        costs = self.plain[:, COST]
        return float((costs > costs.min()).double().mean()) < RARE


@dataclass(frozen=True)
class Meter:
    answers: Answers
    streams: Streams
    start: Tensor
    """(1, d)"""
    most_paths: int

    @property
    def first_design(self) -> Design:
        paths = min(max(self.most_paths // 12, PILOT_PATHS // 2), PILOT_PATHS)
        # Across a jump, the same noise no longer keeps the paths of two policies together.
        paths = min(paths * (4 if self.answers.scales.discontinuous else 1), self.most_paths)
        return Design(paths, paths)

    def run(self, key: PlanKey, paths: int, adjusted: bool, purpose: str, use: str = "calibration") -> Sample:
        """The same purpose meets the same noise."""
        system, policy = self.answers.system, FixedPolicy(self.answers, key)
        x = policy.full_state(self.start).expand(paths, -1)
        draws = self.streams(use).fork(0, purpose).enough_for(paths * system.steps)
        if not adjusted:
            plain = in_chunks(
                lambda rows: totals(system, rollout(system, policy.control, rows.clone(), draws)),
                x,
                size=ROWS_AT_ONCE,
            )
            return Sample(plain, plain)
        quiet, plain = policy.outcomes(x.clone(), draws).unbind(1)
        better = quiet.std(0) < plain.std(0)
        return Sample(quiet.where(better, plain), plain)

    def measure(self, key: PlanKey, design: Design, purpose: str, use: str = "calibration") -> Sample:
        """`run`, with an error bar that allows for rare events."""
        sample = self.run(key, design.paths, design.adjusted, purpose, use)
        return replace(sample, unseen=self.event_size(key)) if self.may_hide_events(sample) else sample

    def may_hide_events(self, sample: Sample) -> bool:
        """A jump in the cost can be rare even where every path pays something."""
        return sample.cost_is_rare or bool({"cost", "running_cost"} & set(self.answers.scales.discontinuous))

    def event_size(self, key: PlanKey) -> float:
        """What a path that incurs a rare cost adds, E[c^2] / E[c]; 0 if even stress leaves it fixed."""
        system, policy = self.answers.system, FixedPolicy(self.answers, key)
        x = policy.full_state(self.start).repeat(min(STRESS_PATHS, self.most_paths), 1)
        draws, scale = self.streams("calibration").fork(0, "stress"), x.new_tensor(STRESS)
        running, final = accrue(
            system, rollout(system, policy.control, x, draws, noise_scale=scale, strict=False)
        )
        costs = running[:, COST] + system.final("cost", final)
        costs = costs[costs.isfinite()]
        excess = costs - costs.min() if len(costs) else costs
        return float((excess.square().sum() / excess.sum()).nan_to_num(0))

    def design(self, key: PlanKey, pilot: Sample, budget: float) -> Design:
        """The cheaper estimator, and the paths that bring its error down to what the effort seeks."""
        system, most, first = self.answers.system, self.most_paths, self.first_design
        wanted = PRECISION * float(self.answers.scales.span[COST]) / math.sqrt(most)
        adjusted, plain = (float(costs[:, COST].var()) / wanted**2 for costs in (pilot.best, pilot.plain))
        design = Design(math.ceil(min(max(adjusted, most / 6, first.paths), most)), first.paths)
        if adjusted > most and plain < PLAIN_PER_ADJUSTED * adjusted:
            design = Design(
                math.ceil(min(plain, PLAIN_PER_ADJUSTED * most)), PLAIN_PER_ADJUSTED * first.paths, False
            )
        if self.may_hide_events(pilot) and (size := self.event_size(key)):
            room, affordable = budget - float(pilot.plain[:, COST].min()), MOST_STEPS // system.steps
            needed = HITS * size / room if room > 0 else 0
            if needed > design.paths:
                paths = math.ceil(min(needed, affordable))
                return Design(paths, paths // PLAIN_PER_ADJUSTED, False, size, needed < HOPELESS * affordable)
        return design
