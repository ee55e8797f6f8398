"""Stochastic optimal control under an expectation constraint."""

from socc_models.errors import InfeasibleBudget, ProblemError, TrainingError
from socc_models.limits import CVaR, ExpectedShortfall, MeanSquaredMiss, ShortfallProbability
from socc_models.plan import Estimate, Plan
from socc_models.problem import Problem
from socc_models.sets import Box, Simplex
from socc_models.solution import Solution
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
