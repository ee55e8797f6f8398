"""Stochastic optimal control under an expectation constraint."""

from typing import TYPE_CHECKING

from socc_models.dynamics.estimate import Estimate
from socc_models.errors import InfeasibleBudget, ProblemError, TrainingError
from socc_models.problem.limits import CVaR, ExpectedShortfall, MeanSquaredMiss, ShortfallProbability
from socc_models.problem.sets import Box, Simplex
from socc_models.problem.statement import Problem
from socc_models.solution.plan import Plan
from socc_models.solution.solution import Solution

if TYPE_CHECKING:
    from socc_models.stages import solve

__all__ = [
    "Box",
    "CVaR",
    "Estimate",
    "ExpectedShortfall",
    "InfeasibleBudget",
    "MeanSquaredMiss",
    "Plan",
    "Problem",
    "ProblemError",
    "ShortfallProbability",
    "Simplex",
    "Solution",
    "TrainingError",
    "solve",
]


def __getattr__(name: str) -> object:
    """`solve` is imported on first use, so that a program which only asks never loads the trainer."""
    if name != "solve":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from socc_models.stages import solve

    return solve
