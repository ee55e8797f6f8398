"""The frontier from one start: what each budget earns, by simulation and by the networks."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.system import COST, REAL, REWARD
from socc_models.evaluation.trial import Array, Trial, as_array
from socc_models.solution.plan import Estimate

RUNGS = 9
MIDDLE = RUNGS // 2
CURVE_POINTS = 65


@dataclass(frozen=True)
class Rung:
    alpha: float
    outcomes: Tensor
    """(n, 2), from FixedPolicy.outcomes"""

    @property
    def reward(self) -> Estimate:
        return Estimate.of(self.outcomes[:, REWARD])

    @property
    def cost(self) -> Estimate:
        return Estimate.of(self.outcomes[:, COST])


def simulate_frontier(trial: Trial) -> list[Rung]:
    """From the least cost up. The first rung settles what can be met at all, so it gets the most paths."""
    rungs: list[Rung] = []
    for alpha in spaced_alphas(trial):
        policy = trial.policy(alpha)
        starts = trial.starts(policy, trial.fraction(32 if rungs else 8))
        rungs.append(Rung(alpha, policy.outcomes(starts, trial.draws("frontier"))))
    return rungs


def spaced_alphas(trial: Trial) -> list[float]:
    """Alphas from 1 down to the floor, that the critic expects to lie evenly along the frontier."""
    # Where the cost has no weight nothing settles a CVaR limit's threshold, and its bound says nothing.
    share = torch.linspace(
        1, 0.08 if trial.system.cvar else 0, CURVE_POINTS, dtype=REAL, device=trial.system.device
    )
    alpha, critic = trial.scales.alpha(share), trial.solution.networks["control"].critic
    x = trial.full_states(trial.x.repeat(CURVE_POINTS, 1), alpha)
    foreseen = (critic(trial.system, torch.zeros_like(alpha), x, alpha) / trial.scales.span).cummax(0).values
    # The share keeps the length rising where the frontier is a single point.
    lengths = torch.cat([foreseen, 0.2 * share[:, None]], 1).diff(dim=0).norm(dim=1)
    along = np.concatenate([[0], as_array(lengths).cumsum()])
    return list(map(float, np.interp(np.linspace(0, along[-1], RUNGS), along, as_array(alpha))))


def middle_budget(trial: Trial, rungs: list[Rung]) -> float:
    """Halfway along the frontier, but clear of the noise in its least cost."""
    least, largest = rungs[0].cost, trial.solution.problem.max_budget
    largest = np.inf if largest is None else largest
    middle = (least.mean + min(rungs[-1].cost.mean, largest)) / 2
    return min(max(middle, least.mean + 3 * least.stderr), largest)


def network_value(trial: Trial, budgets: Array) -> Array:
    """V at the start. A budget below the networks' own w counts as w."""
    x = trial.x.repeat(len(budgets), 1)
    p = torch.as_tensor(budgets, dtype=torch.float64, device=x.device)
    return as_array(trial.solution.value(0.0, x, p.maximum(trial.solution.boundary(0.0, trial.x))))


def value_curve(trial: Trial, rungs: list[Rung]) -> tuple[Array, Array]:
    """Budgets from w to the dearest rung, crowded near w where V bends most, and V at each."""
    least = float(trial.solution.boundary(0.0, trial.x))
    reach = max(max(rung.cost.mean for rung in rungs) - least, 0)
    budgets = least + reach * np.linspace(0, 1, CURVE_POINTS) ** 2
    return budgets, network_value(trial, budgets)


def frontier_columns(trial: Trial, rungs: list[Rung]) -> dict[str, Array]:
    cost = np.array([rung.cost.mean for rung in rungs])
    return {
        "alpha": np.array([rung.alpha for rung in rungs]),
        "cost": cost,
        "cost_stderr": np.array([rung.cost.stderr for rung in rungs]),
        "reward": np.array([rung.reward.mean for rung in rungs]),
        "reward_stderr": np.array([rung.reward.stderr for rung in rungs]),
        "network_value": network_value(trial, cost),
        # The frontier may be vertical at the least cost.
        "shadow_price": np.array([np.nan, *(trial.scales.multiplier(rung.alpha) for rung in rungs[1:])]),
    }
