"""A solve that begins from the solution of another problem."""

import pytest
import torch
from solver_cases import BRIEF, TINY, effort_problem

from socc_models import Box, ProblemError, solve


@pytest.fixture(scope="module")
def earlier():
    return solve(effort_problem(), settings=BRIEF, device="cpu")


def weights(solution):
    return [weight for network in solution.networks.values() for weight in network.critic.parameters()]


def iterations(solution):
    return sum(network.history[-1][0] for network in solution.networks.values())


def test_a_problem_that_has_moved_a_little_is_solved_in_few_iterations(earlier):
    """With a drift of 1.1 u, V(0, 0, p) = 1.1 sqrt(p)."""
    before = [weight.clone() for weight in weights(earlier)]
    moved = effort_problem(drift=lambda t, x, u: 1.1 * u)
    solution = solve(moved, settings=BRIEF, device="cpu", warm_start=earlier)
    assert float(solution.value(0.0, [0.0], 1.0)) == pytest.approx(1.1, abs=0.03)
    assert solution.plan([0.0], 1.0).reward.mean == pytest.approx(1.1, abs=0.01)
    assert iterations(solution) < iterations(earlier) / 3
    torch.testing.assert_close(weights(earlier), before, atol=0, rtol=0)


UNLIKE = {
    "other units": effort_problem(reward=lambda x: 1000 * x[:, 0]),
    "another control": effort_problem(controls=Box([-2.0, 0.0], [2.0, 1.0]), drift=lambda t, x, u: u[:, :1]),
}


@pytest.mark.parametrize("name", UNLIKE)
def test_a_start_that_does_not_suit_gives_the_cold_solve(earlier, name):
    settings = TINY | {"batch": 32}
    cold, warm = (solve(UNLIKE[name], settings=settings, device="cpu", warm_start=s) for s in (None, earlier))
    torch.testing.assert_close(weights(warm), weights(cold), atol=0, rtol=0)


def test_a_warm_start_must_be_a_solution():
    with pytest.raises(ProblemError, match="warm_start must be a Solution, got a str"):
        solve(effort_problem(), warm_start="yesterday")
