"""Finding, by simulation, the member of a family of policies that spends a budget.

An error in the control moves the cost at first order but the frontier only at second. So the networks
are trusted for the direction of the trade-off, and simulation alone for where on it the budget lies.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.system import COST
from socc_models.solution.measurement import Meter, Sample
from socc_models.solution.plan import PlanKey

Family = Callable[[float], PlanKey]
"""Policies whose cost falls as their place rises to 1."""

MARGIN = 1.5  # standard errors by which a plan aims below its budget
# Where the error is large beside the budget the margin is wider: even SURE standard errors above the
# estimate, the cost may pass the budget by only this share of it.
SURE, LEEWAY = 3.0, 0.005
ROUNDING = 1e-6  # of a budget, in float32
ROUGHLY, FINEST = 0.004, 5e-6  # spans of cost within which the first search, and the last, may stop
NEAR_THE_END = (0.995, 0.98, 0.94, 0.85)  # an imperfect policy may cost least a little short of place 1
NEGLIGIBLE = 5e-4  # spans of reward or cost that make no difference to a user
MOST_CHECKS = 3


def margin(stderr: float, budget: float) -> float:
    """How far below the budget an estimate must lie to be known to meet it."""
    return max(MARGIN * stderr, SURE * stderr - LEEWAY * abs(budget)) - ROUNDING * abs(budget)


class Calibration:
    """A search on few paths, the same for every policy, whose error is then measured on many.

    After `settle`, `place` is the policy found, and `cost` and `reward` are its estimates.
    """

    def __init__(self, meter: Meter, family: Family, budget: float, place: float, lowest: float) -> None:
        self.meter, self.family, self.budget, self.place, self.lowest = meter, family, budget, place, lowest
        self.span, self.design = float(meter.answers.scales.span[COST]), meter.first_design
        self._pilots: dict[float, Sample] = {}
        self.move_to(budget, ROUGHLY * self.span)
        design = meter.design(self.key, self.pilot(self.place), budget)
        if not design.verifiable:  # only a policy whose cost is certain can do, and that is the cheapest
            self.place, self.design = 1.0, design
            checked = meter.measure(self.key, design, "check")
            self.cost, self.reward = checked.cost, checked.reward
            return
        if not design.adjusted:
            self._pilots.clear()
            self.design = design
            self.move_to(budget, self.pilot(self.place).cost.stderr)
        self.design = design
        for _ in range(MOST_CHECKS):
            checked = meter.measure(self.key, design, "check")
            if self.settle(checked.cost, checked.reward):
                break

    @property
    def key(self) -> PlanKey:
        return self.family(self.place)

    @property
    def least_budget(self) -> float:
        """A budget that this policy is known to meet."""
        return self.cost.bound(SURE) + ROUNDING * abs(self.cost.mean)

    @property
    def meets_budget(self) -> bool:
        return self.cost.mean + margin(self.cost.stderr, self.budget) <= self.budget

    @property
    def leaves_room(self) -> bool:
        """Whether more of the budget is unspent than caution explains."""
        return self.cost.bound(2 * SURE) + NEGLIGIBLE * self.span < self.budget

    def pilot(self, place: float) -> Sample:
        if place not in self._pilots:
            design = self.design
            self._pilots[place] = self.meter.run(
                self.family(place), design.pilot_paths, design.adjusted, "pilot"
            )
        return self._pilots[place]

    def settle(self, cost: Estimate, reward: Estimate) -> bool:
        """Move to the budget, given good estimates at the present place. Says whether they still hold."""
        before = self.pilot(self.place)
        within = max(cost.stderr / 4, FINEST * self.span, self.design.event / self.design.pilot_paths / 2)
        aim = self.budget - max(margin(cost.stderr, self.budget), 0) - within
        place, self.cost = self.place, cost
        # Where the cost comes in steps, a needless move to a cheaper policy could give up a whole one.
        if cost.mean < aim or not self.meets_budget:
            self.move_to(aim + before.cost.mean - cost.mean, within)
        after = self.pilot(self.place)
        change = Sample(after.best - before.best, after.plain - before.plain)
        self.cost = Estimate(cost.mean + change.cost.mean, cost.stderr)
        self.reward = Estimate(reward.mean + change.reward.mean, reward.stderr)
        holds = self.place == place or (change.cost.stderr <= cost.stderr / 2 and not after.cost_is_rare)
        return holds and (self.meets_budget or self.place == place)

    def move_to(self, level: float, within: float) -> None:
        def excess(place: float) -> float:
            return (self.pilot(place).cost.mean - level) / self.span

        within /= self.span
        self.place = find_root(excess, self.place, self.lowest, within)
        if excess(self.place) > within:
            self.place = min(
                [self.place, *(place for place in NEAR_THE_END if place > self.lowest)], key=excess
            )
            if excess(self.place) < 0:
                self.place = find_root(excess, self.place, self.lowest, within)


def find_root(excess: Callable[[float], float], place: float, lowest: float, within: float) -> float:
    """Where a falling function, of slope near -2, is `within` of zero.

    Failing that it is the nearer end or, across a jump, the side below zero.
    """
    value, stride = excess(place), 0.5
    other, other_value = place, value
    while value * other_value > 0 and abs(value) > within:
        step = math.copysign(max(abs(stride * value), 1e-6), value)  # or float32 would not see it
        ahead = min(max(place + step, lowest), 1.0)
        if ahead == place:
            return place
        other, other_value, place, value = place, value, ahead, excess(ahead)
        slope = (value - other_value) / (place - other)
        stride = min(-1 / slope, 30 * stride) if slope < 0 else 30 * stride
    for _ in range(30):  # the Illinois method, on the bracket just found
        if abs(value) <= within:
            return place
        if abs(place - other) < 1e-7:
            break
        middle = (place * other_value - other * value) / (other_value - value)
        middle_value = excess(middle)
        other, other_value = (place, value) if middle_value * value < 0 else (other, other_value / 2)
        place, value = middle, middle_value
    return place if value < 0 else other
