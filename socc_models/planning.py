"""Finding the alpha that spends a budget, by simulation.

An error in the control moves the cost at first order but the frontier only at second. So the networks
are trusted for the direction of the trade-off, and simulation alone for where on it the budget lies.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from torch import Tensor

from socc_models.errors import InfeasibleBudget
from socc_models.model import COST
from socc_models.plan import Estimate, FixedPolicy, Plan, PlanKey

if TYPE_CHECKING:
    from socc_models.solution import Solution

PILOT_PATHS = 1024
PRECISION = 0.025  # the standard error sought in the cost, in spans, times the root of the most paths
FINEST = 5e-6  # spans of cost that float32 can still tell apart
MARGIN = 1.5  # standard errors by which a plan aims below its budget
TOLERANCE = 5e-4  # how far, in spans, a budget may lie below the least cost found and count as equal to it


def make_plan(solution: Solution, start: Tensor, budget: float, guess: PlanKey, most_paths: int) -> Plan:
    span, floor = float(solution.scales.span[COST]), solution.scales.floor
    lowest = max(floor - 0.08, 0.0)  # a start that is unusually cheap may need a little less than the floor
    pilot_paths = min(max(most_paths // 12, PILOT_PATHS // 2), PILOT_PATHS)
    # Across a jump, the same noise no longer keeps the paths of two alphas together.
    pilot_paths = min(pilot_paths * (4 if solution.scales.jumps else 1), most_paths)
    x = FixedPolicy(solution, guess).full_state(start)

    def simulate(alpha: float, paths: int, samples: str, purpose: str) -> Tensor:
        policy = FixedPolicy(solution, guess._replace(alpha=alpha))
        return policy.outcomes(x.repeat(paths, 1), solution.draws(samples).seeded(0, purpose))

    @cache
    def pilot(alpha: float) -> Estimate:
        """On the same paths for every alpha, so that it is a smooth function to search on."""
        return Estimate.of(simulate(alpha, pilot_paths, "calibration", "pilot")[:, COST])

    def search(level: float, alpha: float, within: float) -> float:
        return find_root(lambda a: (pilot(a).mean - level) / span, alpha, lowest, within)

    alpha = search(budget, guess.alpha, within=0.004)
    needed = most_paths * pilot_paths * (pilot(alpha).stderr / (PRECISION * span)) ** 2
    paths = math.ceil(min(max(needed, most_paths / 6, pilot_paths), most_paths))
    checked = Estimate.of(simulate(alpha, paths, "calibration", "check")[:, COST])
    pilot_error = pilot(alpha).mean - checked.mean
    rounding, within = 1e-6 * abs(budget), max(checked.stderr / 4, FINEST * span)
    aim = budget + rounding - MARGIN * checked.stderr - within
    alpha = search(aim + pilot_error, alpha, within / span)
    cost = pilot(alpha).mean - pilot_error
    tolerance = 2 * checked.stderr + TOLERANCE * span + rounding
    if cost > budget + tolerance:
        raise InfeasibleBudget(budget, cost)
    spent = alpha > lowest or cost > aim - tolerance
    foreseen = solution.networks["control"].critic(solution.model, x.new_zeros(1), x, x.new_full((1,), alpha))
    unspent = 0.0 if spent else budget - cost
    key = PlanKey(alpha, guess.threshold, budget - unspent - float(foreseen[0, COST]), unspent)
    # Where the cost is still rising at the last alpha trained, a bolder policy would use what is unspent.
    binding = spent or (lowest > 0 and pilot(lowest).mean - pilot(floor).mean > TOLERANCE * span)
    return Plan(solution, key, start, budget, binding, simulate(alpha, max(paths // 3, 64), "test", "plan"))


def find_root(excess: Callable[[float], float], alpha: float, lowest: float, within: float) -> float:
    """Where a falling function of alpha, of slope near -2, is `within` of zero; else the nearer end."""
    value, stride = excess(alpha), 0.5
    other, other_value = alpha, value
    while value * other_value > 0 and abs(value) > within:
        ahead = min(max(alpha + stride * value, lowest), 1.0)
        if ahead == alpha:
            return alpha
        other, other_value, alpha, value = alpha, value, ahead, excess(ahead)
        slope = (value - other_value) / (alpha - other)
        stride = min(-1 / slope, 30 * stride) if slope < 0 else 30 * stride
    for _ in range(30):  # the Illinois method, on the bracket just found
        if abs(value) <= within:
            return alpha
        middle = (alpha * other_value - other * value) / (other_value - value)
        middle_value = excess(middle)
        other, other_value = (alpha, value) if middle_value * value < 0 else (other, other_value / 2)
        alpha, value = middle, middle_value
    return alpha if value < 0 else other
