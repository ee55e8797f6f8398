"""The frontier from one start: what each budget earns, by simulation and by the networks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.estimate import Array, Estimate, Estimates, as_array
from socc_models.dynamics.functions import REAL
from socc_models.dynamics.system import COSTS, REWARD
from socc_models.evaluation.trial import Trial
from socc_models.solution.calibration import ROUNDING, SURE
from socc_models.solution.plan import FixedPolicy

FRONTIER_POINTS = 9
MIDDLE = FRONTIER_POINTS // 2
CURVE_POINTS = 65
# Where the cost has no weight nothing settles a constraint's threshold, and its bound says nothing.
LEAST_SHARE_WITH_THRESHOLD = 0.08


@dataclass(frozen=True)
class FrontierPoint:
    alpha: Tensor
    outcomes: Tensor
    """(n, 1 + K), the reward and the costs of each path."""

    @staticmethod
    def of(policy: FixedPolicy, starts: Tensor, draws: Draws) -> FrontierPoint:
        """Each column with the critic as control variate, or plain, whichever varies less."""
        adjusted, plain = policy.outcomes(starts, draws).unbind(1)
        return FrontierPoint(policy.weights, adjusted.where(adjusted.std(0) < plain.std(0), plain))

    @staticmethod
    def at(trial: Trial, alpha: Tensor, paths: int) -> FrontierPoint:
        policy = trial.policy(alpha)
        return FrontierPoint.of(policy, trial.starts(policy, paths), trial.draws("frontier"))

    def figure(self, column: int) -> Estimate:
        return Estimate.of(self.outcomes[:, column])


def simulate_frontier(trial: Trial) -> list[FrontierPoint]:
    """From the least cost up. The first point settles what can be met at all, so it gets the most paths."""
    alphas = enumerate(spaced_alphas(trial))
    return [FrontierPoint.at(trial, alpha, trial.fraction(32 if place else 8)) for place, alpha in alphas]


def spaced_alphas(trial: Trial) -> Tensor:
    """Alphas from the boundary to the floor, that the critic expects to lie evenly along the frontier."""
    last = LEAST_SHARE_WITH_THRESHOLD if trial.lead in trial.system.owners else 0
    share = torch.linspace(1, last, CURVE_POINTS, dtype=REAL, device=trial.system.device)
    alpha, critic = trial.alpha(share), trial.solution.networks["control"].critic
    x = trial.full_states(trial.x.repeat(CURVE_POINTS, 1), alpha)
    foreseen = critic(trial.system, torch.zeros_like(share), x, alpha) / trial.scales.span
    # The share keeps the length rising where the frontier is a single point.
    curve = torch.cat([foreseen[:, [REWARD, trial.column]].cummax(0).values, 0.2 * share[:, None]], 1)
    along = np.concatenate([[0], as_array(curve.diff(dim=0).norm(dim=1)).cumsum()])
    return trial.alpha(
        share.new_tensor(np.interp(np.linspace(0, along[-1], FRONTIER_POINTS), along, as_array(share)))
    )


def middle_budget(trial: Trial, points: list[FrontierPoint]) -> float:
    """Halfway along the frontier, but clear of the noise in its least cost."""
    least, dearest = points[0].figure(trial.column), points[-1].figure(trial.column)
    largest = trial.solution.problem.largest_budgets[trial.lead]
    middle = (least.mean + min(dearest.mean, largest)) / 2
    return min(max(middle, least.bound(2 * SURE) + ROUNDING * abs(least.mean)), largest)


def network_value(trial: Trial, budgets: Array) -> Array:
    """V at the start, for budgets (n, K)."""
    return as_array(
        trial.value(trial.x.repeat(len(budgets), 1), torch.as_tensor(budgets, device=trial.x.device))
    )


def value_curve(trial: Trial, frontier: dict[str, Array]) -> tuple[Array, Array]:
    """Budgets from w to the dearest point, crowded near w where V bends most, and V at each."""
    if trial.system.limits > 1:  # the other budgets move too, and are known only at the points
        return frontier["cost"], frontier["network_value"]
    least = float(trial.least_budgets(0.0, trial.x))
    budgets = least + max(frontier["cost"].max() - least, 0) * np.linspace(0, 1, CURVE_POINTS) ** 2
    return budgets, network_value(trial, budgets[:, None])


def frontier_columns(trial: Trial, points: list[FrontierPoint]) -> dict[str, Array]:
    """The cost is the lead's. With several limits each also has a column of its own, "cost: NAME"."""
    figures = [Estimates.of(point.outcomes) for point in points]
    means, errors = np.array([found.mean for found in figures]), np.array([found.stderr for found in figures])
    alphas = torch.stack([point.alpha for point in points])
    each = trial.system.named(means.T[COSTS]) if trial.system.limits > 1 else {}
    return {
        "alpha": as_array(alphas[:, trial.lead]),
        "cost": means[:, trial.column],
        "cost_stderr": errors[:, trial.column],
        "reward": means[:, REWARD],
        "reward_stderr": errors[:, REWARD],
        "network_value": network_value(trial, means[:, COSTS]),
        # The frontier may be vertical at the least cost.
        "shadow_price": np.array([np.nan, *trial.scales.prices(alphas[1:])[:, trial.lead].tolist()]),
    } | {f"cost: {name}": costs for name, costs in each.items()}
