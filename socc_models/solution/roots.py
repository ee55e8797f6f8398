"""Where simulated costs meet their budgets: along a line of policies, or among the weights of several limits.

Each evaluation is a simulation, and the costs may come in steps or never reach the budget at all. So both
searches start from the networks' guess, and end at the best place that they have seen.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import torch

from socc_models.dynamics.estimate import Array
from socc_models.networks.scales import onto_simplex

MOST_STEPS, FIRST_RADIUS, NUDGE = 14, 0.1, 0.004  # of Newton's method; the last two are in alpha
CAUTION = 1e-3  # damps the moves that the costs hardly feel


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
    if abs(value) <= within:
        return place
    from scipy.optimize import brentq  # slow to import

    below = []

    def miss(at: float) -> float:
        """Brent's method stops at an exact zero, and ends on either side of a jump."""
        if (found := excess(at)) <= within:
            below.append(at)
        return found * (abs(found) > within)

    brentq(miss, place, other, xtol=1e-7, maxiter=30, disp=False)
    return below[-1]


class Complementarity:
    """The alpha at which each limit either spends its budget, or has room and no more than its lowest weight.

    That is a zero of  alpha - projection(alpha + excess(alpha)).  If the budgets cannot all be met, the zero
    lies on the boundary, where the limits that conflict are overspent by equal shares of their spans.
    Newton's method finds it, with slopes from simulation on common paths and Broyden's updates.
    """

    def __init__(self, lowest: Array) -> None:
        self.lowest = lowest
        self.slopes: Array | None = None

    def project(self, alpha: Array) -> Array:
        return onto_simplex(torch.from_numpy(alpha), torch.from_numpy(self.lowest)).numpy()

    def residual(self, alpha: Array, excess: Array) -> Array:
        return alpha - self.project(alpha + excess)

    def solve(self, excess: Callable[[Array], Array], alpha: Array, within: Array) -> Array:
        """`excess` gives each limit's overspend in spans."""
        here, radius, fresh = excess(alpha), FIRST_RADIUS, False
        for _ in range(MOST_STEPS):
            residual = self.residual(alpha, here)
            if (np.abs(residual) <= within).all() or radius < 1e-5:
                break
            if self.slopes is None:
                self.slopes, fresh = self._measure_slopes(excess, alpha, here), True
            tried = self._step(alpha, here, self.slopes, radius)
            if np.abs(move := tried - alpha).max() < 1e-5 and fresh:
                break
            there = excess(tried)
            self.slopes += np.outer(there - here - self.slopes @ move, move) / (move @ move + 1e-16)
            if np.linalg.norm(self.residual(tried, there)) < 0.98 * np.linalg.norm(residual):
                alpha, here, radius, fresh = tried, there, max(radius, 2 * np.abs(move).max()), False
            elif fresh:
                radius = np.abs(move).max() / 2
            else:
                self.slopes = None
        return alpha

    def _measure_slopes(self, excess: Callable[[Array], Array], alpha: Array, here: Array) -> Array:
        """On the boundary no weight can simply rise, so the nudges then start from just inside it."""
        sizes = NUDGE + 0.05 * alpha
        if alpha.sum() + sizes.max() > 1:
            alpha = self.project(alpha * (1 - sizes.max()) / alpha.sum())
            here = excess(alpha)
        return np.column_stack([(excess(alpha + nudge) - here) / nudge.max() for nudge in np.diag(sizes)])

    def _step(self, alpha: Array, here: Array, slopes: Array, radius: float) -> Array:
        """The zero of the linear model, or the nearest to it within the radius."""
        from scipy.optimize import least_squares  # slow to import

        def misses(move: Array) -> Array:
            tried = self.project(alpha + move)
            return np.concatenate(
                [self.residual(tried, here + slopes @ (tried - alpha)), alpha + move - tried, CAUTION * move]
            )

        return self.project(alpha + least_squares(misses, 0 * alpha, bounds=(-radius, radius), gtol=1e-14).x)
