"""Stochastic optimal control under an expectation constraint."""

from typing import TYPE_CHECKING

from socc_models.dynamics.estimate import Estimate
from socc_models.errors import InfeasibleBudget, ProblemError, TrainingError
from socc_models.problem.limits import (
    CVaR,
    Expectation,
    ExpectedShortfall,
    MeanSquaredMiss,
    ShortfallProbability,
)
from socc_models.problem.noise import Empirical, Normal, Sampled, Scenarios
from socc_models.problem.sets import Box, Choice, Polytope, Simplex
from socc_models.problem.statement import Problem
from socc_models.solution.plan import Plan
from socc_models.solution.solution import Solution

if TYPE_CHECKING:
    from socc_models.stages import solve

__all__ = [
    "Box",
    "CVaR",
    "Choice",
    "Empirical",
    "Estimate",
    "Expectation",
    "ExpectedShortfall",
    "InfeasibleBudget",
    "MeanSquaredMiss",
    "Normal",
    "Plan",
    "Polytope",
    "Problem",
    "ProblemError",
    "Sampled",
    "Scenarios",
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
