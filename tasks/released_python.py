"""A Python problem as release 0.1.0 stored it: its sources, and what its functions answered."""

import base64
from collections.abc import Mapping
from typing import Any

import torch

from socc.tasks.files import scratch
from socc.tasks.sources import MAIN, Importer
from socc_models import Problem, ProblemError
from socc_models.dynamics.system import System
from socc_models.solution import identity


def build(stored: Mapping[str, Any]) -> Problem:
    """This runs the stored sources, which read their data files again."""
    problem: Problem = Importer(stored["sources"]).problem(stored["variable"])
    with scratch() as folder:
        (folder / identity.FILE).write_bytes(base64.b64decode(stored["answers"]))
        try:
            identity.check_same_problem(System(problem, torch.device("cpu")), folder)
        except ProblemError as error:
            raise ProblemError(
                f"{stored['sources'][MAIN]['file']} no longer answers as it did when it was solved: data "
                "that it reads has changed, or it draws random numbers without a seed. Solve it again"
            ) from error
    return problem
