import pytest

from socc_models import solve
from socc_models.catalogue import fund
from socc_models.evaluation import evaluate
from socc_models.settings import stage_settings


@pytest.fixture(scope="session")
def evaluated():
    def run(solution, progress=None, **settings):
        return evaluate(solution, stage_settings()["evaluation"] | settings, progress)

    return run


@pytest.fixture(scope="session")
def briefly():
    """Solves with too little training for a good policy, where what is tested must not need one."""

    def run(problem, iterations=200):
        settings = {"iterations": iterations, "batch": min(64 * problem.steps, 256)}
        return solve(problem, effort="quick", device="cpu", settings=settings)

    return run


@pytest.fixture(scope="session")
def fund_solution():
    """The estimated gap is only as good as the critic of step 5."""
    return solve(fund(drift_error=[0.03]), effort="quick", device="cpu", settings={"value.iterations": 900})


@pytest.fixture(scope="session")
def fund_evaluation(evaluated, fund_solution):
    return evaluated(fund_solution)


@pytest.fixture(scope="session")
def infeasible_evaluation(evaluated, fund_solution):
    return evaluated(fund_solution, budget=0.02, paths=64)
