import pytest
from solver_cases import BRIEF, Tracking, effort_problem

from socc_models import solve


@pytest.fixture(scope="session")
def tracking():
    return solve(Tracking.problem, effort="quick", device="cpu")


@pytest.fixture(scope="session")
def spending():
    return solve(effort_problem(), settings=BRIEF, device="cpu")
