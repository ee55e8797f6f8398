"""Stochastic optimal control under an expectation constraint."""

from socc_models.errors import InfeasibleBudget, ProblemError, TrainingError
from socc_models.limits import CVaR, ExpectedShortfall, MeanSquaredMiss, ShortfallProbability
from socc_models.problem import Problem
from socc_models.sets import Box, Simplex
