"""Finding, by simulation, the member of a family of policies that spends a budget.

An error in the control moves the cost at first order but the frontier only at second. So the networks
are trusted for the direction of the trade-off, and simulation alone for where on it the budget lies.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from socc_models.dynamics.estimate import Array, Estimate, Estimates
from socc_models.solution.measurement import Meter, Sample
from socc_models.solution.plan import PlanKey
from socc_models.solution.roots import Complementarity, find_root

Family = Callable[[Array], PlanKey]
"""Policies by their place: a line along which costs fall as it rises to 1, or a weight for each limit."""

MARGIN = 1.5  # standard errors by which a plan aims below its budget
# Where the error is large beside the budget the margin is wider: even SURE standard errors above the
# estimate, the cost may pass the budget by only this share of it.
SURE, LEEWAY = 3.0, 0.005
ROUNDING = 1e-6  # of a budget, in float32
ROUGHLY, FINEST = 0.004, 5e-6  # spans of cost within which the first search, and the last, may stop
FINEST_OF_SEVERAL = 1e-4
NEAR_THE_END = (0.995, 0.98, 0.94, 0.85)  # an imperfect policy may cost least a little short of place 1
NEGLIGIBLE = 5e-4  # spans of reward or cost that make no difference to a user
MOST_CHECKS = 3


def margin(stderr: Array, budgets: Array) -> Array:
    """How far below its budget each estimate must lie to be known to meet it."""
    return np.maximum(MARGIN * stderr, SURE * stderr - LEEWAY * np.abs(budgets)) - ROUNDING * np.abs(budgets)


class Calibration:
    """A search on few paths, the same for every policy, whose error is then measured on many.

    After `settle`, `place` is the policy found, and `costs` and `reward` are its estimates.
    """

    def __init__(self, meter: Meter, family: Family, budgets: Array, place: Array, lowest: Array) -> None:
        self.meter, self.family, self.budgets, self.place, self.lowest = meter, family, budgets, place, lowest
        self.spans, self.design, self._weights = meter.spans, meter.first_design, Complementarity(lowest)
        self._pilots: dict[tuple[float, ...], Sample] = {}
        self.move_to(budgets, ROUGHLY * self.spans)
        design = meter.design(self.key, self.pilot(self.place), budgets)
        if design.unverifiable:  # only a policy whose cost is certain can do, and that is the cheapest
            self.place, self.design = np.eye(len(place))[design.unverifiable[0] % len(place)], design
            checked = meter.measure(self.key, design, "check")
            self.costs, self.reward = checked.costs, checked.reward
            return
        if not design.adjusted and design != self.design:
            self._pilots.clear()
            self.design = design
            self.move_to(budgets, self.pilot(self.place).costs.stderr + FINEST * self.spans)
        self.design = design
        for _ in range(MOST_CHECKS):
            checked = meter.measure(self.key, design, "check")
            if self.settle(checked.costs, checked.reward):
                break

    @property
    def key(self) -> PlanKey:
        return self.family(self.place)

    @property
    def least_budgets(self) -> Array:
        """Budgets that this policy is known to meet."""
        return self.costs.bound(SURE) + ROUNDING * np.abs(self.costs.mean)

    @property
    def overspend(self) -> Array:
        """Above 0 for each limit that is not known to be met."""
        return self.costs.mean + margin(self.costs.stderr, self.budgets) - self.budgets

    @property
    def meets_budgets(self) -> bool:
        return bool((self.overspend <= 0).all())

    @property
    def leaves_room(self) -> NDArray[np.bool_]:
        """Whether more of each budget is unspent than caution explains."""
        return self.costs.bound(2 * SURE) + NEGLIGIBLE * self.spans < self.budgets

    def pilot(self, place: Array) -> Sample:
        if (at := tuple(place)) not in self._pilots:
            design = self.design
            self._pilots[at] = self.meter.run(
                self.family(place), design.pilot_paths, design.adjusted, "pilot"
            )
        return self._pilots[at]

    def settle(self, costs: Estimates, reward: Estimate) -> bool:
        """Move to the budgets, given good estimates at the present place. Says whether they still hold."""
        before, one_event = self.pilot(self.place), self.design.events / self.design.pilot_paths
        finest = FINEST if len(self.place) == 1 else FINEST_OF_SEVERAL
        within = np.maximum(np.maximum(costs.stderr / 4, finest * self.spans), one_event / 2)
        aim = self.budgets - np.maximum(margin(costs.stderr, self.budgets), 0) - within
        place, self.costs = self.place, costs
        # Where the cost comes in steps, a needless move to a cheaper policy could give up a whole one.
        if (costs.mean < aim).any() or not self.meets_budgets:
            self.move_to(aim + before.costs.mean - costs.mean, within)
        after, stayed = self.pilot(self.place), bool((self.place == place).all())
        change = Sample(after.best - before.best, after.plain - before.plain)
        self.costs = Estimates(costs.mean + change.costs.mean, costs.stderr)
        self.reward = Estimate(reward.mean + change.reward.mean, reward.stderr)
        known = (change.costs.stderr <= costs.stderr / 2) & ~after.rare
        return stayed or bool((known | (self.leaves_room & (len(known) > 1))).all() and self.meets_budgets)

    def move_to(self, levels: Array, within: Array) -> None:
        def excess(place: Array) -> Array:
            return (self.pilot(place).costs.mean - levels) / self.spans

        within = within / self.spans
        if len(self.place) == 1:
            self.place = np.array(
                [
                    along_line(
                        lambda at: max(excess(np.array([at]))), self.place[0], self.lowest[0], min(within)
                    )
                ]
            )
            return
        found = self._weights.solve(excess, self.place, within)
        if (excess(found) > within).any():  # give up a little reward, if that is what it takes
            safest = self._weights.project(found / max(found.sum(), 1e-9) + np.maximum(excess(found), 0))

            def towards(share: float) -> Array:
                return found + share * (safest - found)

            found = towards(along_line(lambda at: max(excess(towards(at))), 0.0, 0.0, min(within)))
        self.place = found


def along_line(excess: Callable[[float], float], place: float, lowest: float, within: float) -> float:
    """The place up to 1 where the greatest overspend is zero, or else least."""
    first, place = place, find_root(excess, place, lowest, within)
    if excess(place) > within:
        place = min([place, first, *(near for near in NEAR_THE_END if near > lowest)], key=excess)
        if excess(place) < 0:
            return find_root(excess, place, lowest, within)
    return place
