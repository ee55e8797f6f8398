"""The frontier from one start: what each budget earns, by simulation and by the networks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.functions import REAL
from socc_models.dynamics.system import COST, REWARD
from socc_models.evaluation.trial import Array, Trial, as_array
from socc_models.solution.calibration import ROUNDING, SURE
from socc_models.solution.plan import FixedPolicy

FRONTIER_POINTS = 9
MIDDLE = FRONTIER_POINTS // 2
CURVE_POINTS = 65
# Where the cost has no weight nothing settles a constraint's threshold, and its bound says nothing.
LEAST_SHARE_WITH_THRESHOLD = 0.08


@dataclass(frozen=True)
class FrontierPoint:
    alpha: float
    outcomes: Tensor
    """(n, 2), the reward and the cost of each path."""

    @staticmethod
    def of(policy: FixedPolicy, starts: Tensor, draws: Draws) -> FrontierPoint:
        """Each column with the critic as control variate, or plain, whichever varies less."""
        adjusted, plain = policy.outcomes(starts, draws).unbind(1)
        return FrontierPoint(policy.alpha, adjusted.where(adjusted.std(0) < plain.std(0), plain))

    @property
    def reward(self) -> Estimate:
        return Estimate.of(self.outcomes[:, REWARD])

    @property
    def cost(self) -> Estimate:
        return Estimate.of(self.outcomes[:, COST])


def simulate_frontier(trial: Trial) -> list[FrontierPoint]:
    """From the least cost up. The first point settles what can be met at all, so it gets the most paths."""
    points: list[FrontierPoint] = []
    for alpha in spaced_alphas(trial):
        policy = trial.policy(alpha)
        starts = trial.starts(policy, trial.fraction(32 if points else 8))
        points.append(FrontierPoint.of(policy, starts, trial.draws("frontier")))
    return points


def spaced_alphas(trial: Trial) -> list[float]:
    """Alphas from 1 down to the floor, that the critic expects to lie evenly along the frontier."""
    last = LEAST_SHARE_WITH_THRESHOLD if trial.system.thresholds else 0
    share = torch.linspace(1, last, CURVE_POINTS, dtype=REAL, device=trial.system.device)
    alpha, critic = trial.scales.alpha(share), trial.solution.networks["control"].critic
    x = trial.full_states(trial.x.repeat(CURVE_POINTS, 1), alpha)
    foreseen = (critic(trial.system, torch.zeros_like(alpha), x, alpha) / trial.scales.span).cummax(0).values
    # The share keeps the length rising where the frontier is a single point.
    lengths = torch.cat([foreseen, 0.2 * share[:, None]], 1).diff(dim=0).norm(dim=1)
    along = np.concatenate([[0], as_array(lengths).cumsum()])
    return list(map(float, np.interp(np.linspace(0, along[-1], FRONTIER_POINTS), along, as_array(alpha))))


def middle_budget(trial: Trial, points: list[FrontierPoint]) -> float:
    """Halfway along the frontier, but clear of the noise in its least cost."""
    least, largest = points[0].cost, trial.solution.problem.max_budget
    largest = np.inf if largest is None else largest
    middle = (least.mean + min(points[-1].cost.mean, largest)) / 2
    return min(max(middle, least.bound(2 * SURE) + ROUNDING * abs(least.mean)), largest)


def network_value(trial: Trial, budgets: Array) -> Array:
    """V at the start. A budget below the networks' own w counts as w."""
    x = trial.x.repeat(len(budgets), 1)
    p = torch.as_tensor(budgets, dtype=torch.float64, device=x.device)
    return as_array(trial.solution.value(0.0, x, p.maximum(trial.solution.boundary(0.0, trial.x))))


def value_curve(trial: Trial, points: list[FrontierPoint]) -> tuple[Array, Array]:
    """Budgets from w to the dearest point, crowded near w where V bends most, and V at each."""
    least = float(trial.solution.boundary(0.0, trial.x))
    reach = max(max(point.cost.mean for point in points) - least, 0)
    budgets = least + reach * np.linspace(0, 1, CURVE_POINTS) ** 2
    return budgets, network_value(trial, budgets)


def frontier_columns(trial: Trial, points: list[FrontierPoint]) -> dict[str, Array]:
    cost = np.array([point.cost.mean for point in points])
    return {
        "alpha": np.array([point.alpha for point in points]),
        "cost": cost,
        "cost_stderr": np.array([point.cost.stderr for point in points]),
        "reward": np.array([point.reward.mean for point in points]),
        "reward_stderr": np.array([point.reward.stderr for point in points]),
        "network_value": network_value(trial, cost),
        # The frontier may be vertical at the least cost.
        "shadow_price": np.array([np.nan, *(trial.scales.multiplier(point.alpha) for point in points[1:])]),
    }
