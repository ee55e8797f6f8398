"""Trying a solution on paths that it has never seen."""

from socc_models.evaluation.result import Evaluation
from socc_models.evaluation.run import evaluate

__all__ = ["Evaluation", "evaluate"]
