"""The two strategies that a mandate's solve chooses: the plan, and the best constant control."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.backtest.desk import Policy, holding
from socc_models.evaluation.trial import Trial
from socc_models.problem.statement import Budgets
from socc_models.settings import USUAL_PATHS, EvaluationSettings
from socc_models.solution.plan import PlanKey
from socc_models.solution.queries import as_mandate
from socc_models.solution.solution import Solution

PLAN, BEST_CONSTANT = "plan", "best_constant"


@dataclass(frozen=True)
class Strategies:
    start: Sequence[float]
    plan: Policy
    constant: Sequence[float]
    covers: Callable[[float, Tensor], Tensor] | None = None
    """Whether the plan was trained near a state. None if it needs no training."""

    @staticmethod
    def of(
        solution: Solution,
        start: Sequence[float],
        budget: Budgets,
        key: PlanKey | None,
        constant: Sequence[float] | None,
        seed: int,
    ) -> Strategies:
        """From an evaluation's plan and best constant. With no plan, both hold `nearest_constant`."""
        constant = constant or nearest_constant(solution, start, budget, seed)
        if key is None:
            return Strategies(start, holding(constant), constant)
        covers = solution.covers if key.constant is None else None
        return Strategies(start, solution.policy(key).act, constant, covers)


@torch.no_grad()
def nearest_constant(solution: Solution, start: Sequence[float], budget: Budgets, seed: int) -> list[float]:
    """The best constant control found within the budgets, or else the one whose worst overspend is least."""
    trial = Trial(solution, EvaluationSettings(seed=seed, paths=USUAL_PATHS, start=start, budget=budget))
    search, scales, paths = trial.constant_search(), solution.scales, trial.fraction(2)
    budgets = torch.as_tensor(as_mandate(solution.system, budget), device=solution.system.device)
    _, best, _ = search.within_budget(
        scales.control_mean[None], scales.ladders([0.5])[-1], budgets, lambda u: search.hold(u, paths).mean(1)
    )
    return list(best.tolist())
