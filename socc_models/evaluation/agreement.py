"""Networks 2, 3 and 5 against simulation, at the start and averaged over all the starts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.functions import REAL, draw_starts
from socc_models.dynamics.samples import derive_seed
from socc_models.dynamics.system import COST, REWARD
from socc_models.evaluation.frontier import MIDDLE, FrontierPoint
from socc_models.evaluation.trial import Trial
from socc_models.networks.threshold import GRID
from socc_models.solution.plan import PlanKey

COLUMNS = {"boundary": COST, "boundary_value": REWARD, "value": REWARD}
STARTS_PER_PATH = 40  # a start costs one call of a network, and a path several for each step
MOST_STARTS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Agreement:
    network: float
    simulated: Estimate
    error: Estimate
    """The network less simulation, start by start, so that the spread of the starts drops out."""

    @staticmethod
    def of(network: Tensor, simulated: Tensor, everywhere: Estimate | None = None) -> Agreement:
        """`everywhere` is the network's mean over more starts than were simulated."""
        error, mean = Estimate.of(network - simulated), everywhere or Estimate.of(network)
        simulated_mean = Estimate(mean.mean - error.mean, math.hypot(mean.stderr, error.stderr))
        return Agreement(mean.mean, simulated_mean, error)


def at_start(trial: Trial, points: list[FrontierPoint]) -> dict[str, Agreement]:
    least, middle = points[0].outcomes, points[MIDDLE]
    ends = edge(trial, trial.x).expand(len(least), 2)
    return {
        "boundary": Agreement.of(ends[:, COST], least[:, COST]),
        "boundary_value": Agreement.of(ends[:, REWARD], least[:, REWARD]),
        "value": value_agreement(trial, trial.x, middle),
    }


def over_starts(trial: Trial, middle_alpha: float) -> dict[str, Agreement]:
    def simulate(alpha: float, n: int) -> tuple[Tensor, FrontierPoint]:
        x, policy = fresh_starts(trial, n, "simulated"), trial.solution.policy(PlanKey(alpha))
        return x, FrontierPoint.of(policy, trial.full_states(x, alpha), trial.draws("starts"))

    x, least = simulate(1.0, trial.fraction(2))
    ends = edge(trial, x)
    # Where the constraint has a threshold, each query searches two grids for it.
    batches = max(STARTS_PER_PATH // (2 * GRID if trial.system.thresholds else 1), 1)
    size = min(trial.paths, MOST_STARTS_AT_ONCE)
    many = torch.cat([edge(trial, fresh_starts(trial, size, f"many {i}")) for i in range(batches)])
    found = {
        name: Agreement.of(ends[:, column], least.outcomes[:, column], Estimate.of(many[:, column]))
        for name, column in (("boundary", COST), ("boundary_value", REWARD))
    }
    return found | {"value": value_agreement(trial, *simulate(middle_alpha, trial.fraction(32)))}


def value_agreement(trial: Trial, x: Tensor, point: FrontierPoint) -> Agreement:
    """V at the budget that the point's policy is expected to spend, from one start or one for each path.

    What it really spends differs a little, so its reward is moved along the frontier to that budget.
    """
    solution, alpha = trial.solution, x.new_full((len(x),), point.alpha)
    critic, full = solution.networks["value"].critic, trial.full_states(x, alpha)
    budget = critic(trial.system, torch.zeros_like(alpha), full, alpha)[:, COST].maximum(
        solution.boundary(0.0, x)
    )
    reward, cost = point.outcomes.unbind(1)
    simulated = reward + trial.scales.multiplier(point.alpha) * (budget - cost)
    return Agreement.of(solution.value(0.0, x, budget).expand_as(simulated), simulated)


def edge(trial: Trial, x: Tensor) -> Tensor:
    return torch.stack([trial.solution.boundary_value(0.0, x), trial.solution.boundary(0.0, x)], 1)


def fresh_starts(trial: Trial, n: int, purpose: str) -> Tensor:
    """New draws, since the stored starts are too few to pin down a mean."""
    seed = derive_seed(trial.seed, f"evaluation: starts, {purpose}")
    return draw_starts(trial.solution.problem, n, seed).to(trial.system.device, REAL)
