"""Networks 2, 3 and 5 against simulation, at the start and averaged over all the starts."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.functions import REAL, draw_starts
from socc_models.dynamics.samples import derive_seed
from socc_models.dynamics.system import COSTS, REWARD
from socc_models.evaluation.frontier import MIDDLE, FrontierPoint
from socc_models.evaluation.trial import COST, Trial
from socc_models.networks.threshold import GRID
from socc_models.solution.plan import PlanKey, packed

COLUMNS = {"boundary": COST, "boundary_value": REWARD, "value": REWARD}
ON_THE_BOUNDARY = ("boundary", "boundary_value")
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
    least = points[0].outcomes[:, [REWARD, trial.column]]
    ends = edge(trial, trial.x).expand_as(least)
    found = {name: Agreement.of(ends[:, COLUMNS[name]], least[:, COLUMNS[name]]) for name in ON_THE_BOUNDARY}
    return found | {"value": value_agreement(trial, trial.x, points[MIDDLE])}


def over_starts(trial: Trial, middle_alpha: Tensor) -> dict[str, Agreement]:
    def simulate(alpha: Tensor, n: int) -> tuple[Tensor, FrontierPoint]:
        x, policy = fresh_starts(trial, n, "simulated"), trial.solution.policy(PlanKey(packed(alpha)))
        return x, FrontierPoint.of(policy, trial.full_states(x, alpha), trial.draws("starts"))

    x, cheapest = simulate(trial.cheapest, trial.fraction(2))
    ends, least = edge(trial, x), cheapest.outcomes[:, [REWARD, trial.column]]
    # Where a limit has a threshold, each query searches two grids for it.
    batches = max(STARTS_PER_PATH // (2 * GRID if trial.system.thresholds else trial.system.limits), 1)
    size = min(trial.asked_paths, MOST_STARTS_AT_ONCE)
    many = torch.cat([edge(trial, fresh_starts(trial, size, f"many {i}")) for i in range(batches)])
    found = {
        name: Agreement.of(
            ends[:, COLUMNS[name]], least[:, COLUMNS[name]], Estimate.of(many[:, COLUMNS[name]])
        )
        for name in ON_THE_BOUNDARY
    }
    return found | {"value": value_agreement(trial, *simulate(middle_alpha, trial.fraction(32)))}


def value_agreement(trial: Trial, x: Tensor, point: FrontierPoint) -> Agreement:
    """V at the budgets that the point's policy is expected to spend, from one start or one for each path.

    What it really spends differs a little, so its reward is moved along the frontier to those budgets.
    """
    critic, full = trial.solution.networks["value"].critic, trial.full_states(x, point.alpha)
    foreseen = critic(trial.system, x.new_zeros(len(x)), full, point.alpha)[:, COSTS]
    budgets = foreseen.maximum(trial.least_budgets(0.0, x))
    simulated = point.outcomes[:, REWARD] + (budgets - point.outcomes[:, COSTS]) @ trial.scales.prices(
        point.alpha
    )
    return Agreement.of(trial.value(x, budgets).expand_as(simulated), simulated)


def edge(trial: Trial, x: Tensor) -> Tensor:
    """The lead's (B, w) at time 0, (n, 2)."""
    answers, date = trial.solution.answers, x.new_zeros(len(x))
    return answers.edge(date, answers.cheapest_start(date, x, trial.lead), trial.cheapest)[
        :, [REWARD, trial.column]
    ]


def fresh_starts(trial: Trial, n: int, purpose: str) -> Tensor:
    """New draws, since the stored starts are too few to pin down a mean."""
    seed = derive_seed(trial.seed, f"evaluation: starts, {purpose}")
    return draw_starts(trial.solution.problem, n, seed).to(trial.system.device, REAL)
