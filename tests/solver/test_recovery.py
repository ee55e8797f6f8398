"""Training survives settings that make it run away."""

import pytest
import torch
from solver_cases import effort_problem

from socc_models import Box, solve
from socc_models.training.rollback import MOST_RETREATS, Rollback


@pytest.mark.parametrize("surge", [1e3, float("inf"), float("nan")])
def test_a_surge_restores_earlier_weights_a_limited_number_of_times(surge):
    weight = torch.zeros(2)
    rollback = Rollback([weight])
    assert not rollback.retreat_from(1e-3)
    weight += 1
    assert not rollback.retreat_from(0.5)
    assert [rollback.retreat_from(surge) for _ in range(MOST_RETREATS + 1)] == [True] * MOST_RETREATS + [
        False
    ]
    assert weight.tolist() == [0, 0]
    assert rollback.pace < 0.1


def test_a_wide_box_on_controlled_volatility_finds_the_frontier():
    """dX = u (0.08 dt + 0.2 dW), G = (x - 1.1)^2: Markowitz's frontier, in closed form."""
    problem = effort_problem(
        initial=Box([0.9], [1.1]),
        controls=Box([-500.0], [500.0]),
        drift=lambda t, x, u: 0.08 * u,
        diffusion=lambda t, x, u: 0.2 * u[:, :, None],
        cost=lambda x: (x[:, 0] - 1.1) ** 2,
        running_cost=None,
        max_budget=0.1,
    )
    kept = (1 + 0.16 / 8) ** -8
    best = 1.1 - 0.1 * kept + ((1 - kept) * (0.09 - 0.01 * kept)) ** 0.5
    plan = solve(problem, effort="quick", device="cpu").plan([1.0], 0.09)
    assert plan.reward.mean == pytest.approx(best, abs=0.001)
