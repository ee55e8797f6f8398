"""Polytopes, choices and products: every control is admissible, and the nearest one."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mandate_cases import BRIEF, walk
from scipy.optimize import linprog

from socc_models import Box, Choice, Empirical, Expectation, Normal, Polytope, Simplex, solve
from socc_models.problem.sets import as_controls

CPU = torch.device("cpu")


def random_polytope(seed, size, rows, with_total):
    """Groups that overlap, some with a floor, round a point that is known to be inside."""
    random = np.random.default_rng(seed)
    inside = random.dirichlet(np.ones(size))
    table = (random.random((rows, size)) < 0.4) * random.choice([-1, 1, 1], (rows, 1))
    bounds = table @ inside + random.choice([0, 0.01, 0.1], rows)
    return Polytope(0 * inside, inside + random.random(size) / 4, table, bounds, 1.0 if with_total else None)


@settings(max_examples=20)
@given(
    seed=st.integers(0, 10**6),
    shape=st.sampled_from([(2, 1), (3, 4), (20, 3), (30, 12), (200, 20)]),
    with_total=st.booleans(),
    scale=st.sampled_from([0.03, 1.0, 100.0]),
)
def test_a_projection_is_admissible_and_no_point_of_the_polytope_is_nearer(seed, shape, with_total, scale):
    region = random_polytope(seed, *shape, with_total)
    raw = scale * torch.randn(24, region.size, generator=torch.Generator().manual_seed(seed))
    u = region.on(CPU).project(raw).double().numpy()
    assert (u >= np.array(region.low) - 1e-7).all() and (u <= np.array(region.high) + 1e-7).all()
    assert (u @ np.array(region.rows).T <= np.array(region.bounds) + 1e-5).all()
    assert not with_total or np.allclose(u.sum(1), 1, atol=1e-5, rtol=0)
    total = {"A_eq": np.ones((1, region.size)), "b_eq": [1]} if with_total else {}
    for point, outward in zip(u[:4], raw.numpy() - u, strict=False):  # it is furthest along its own normal
        sides = list(zip(region.low, region.high, strict=True))
        furthest = -linprog(-outward, region.rows, region.bounds, bounds=sides, **total).fun
        assert furthest <= outward @ point + 1e-5 * max(scale, 1)


@pytest.mark.parametrize("raw", [1e30, -1e30, float("inf"), float("nan")])
def test_any_raw_control_becomes_admissible(raw):
    u = Polytope([0] * 3, [0.5] * 3, total=1).on(CPU).project(torch.tensor([[raw, 0.0, -raw]]))
    assert float(u.sum()) == pytest.approx(1, abs=1e-6) and 0 <= u.min() <= u.max() <= 0.5


def test_the_projection_has_its_true_derivative():
    controls = random_polytope(3, 6, 3, with_total=True).on(CPU)
    raw = 0.2 * torch.randn(5, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(controls.project, raw.requires_grad_(), eps=1e-4, atol=1e-3)


def test_a_product_projects_each_part_on_its_own():
    controls = as_controls([Choice([[0, 0], [1, 5]]), Simplex(2), Box(-1, 1)]).on(CPU)
    u = controls.project(torch.tensor([[0.9, 2.4, 3.0, 2.5, -7.0]]))
    assert u[0].tolist() == pytest.approx([1, 5, 0.75, 0.25, -1])
    assert len(controls.corners()) == 8 and torch.equal(
        controls.project(controls.corners()), controls.corners()
    )


def test_capped_weights_are_filled_in_order_of_their_return():
    """With a slack limit the best weights solve a linear programme: 0.4, then 0.1 up to the group's cap."""
    problem = walk(
        Normal(1),
        steps=2,
        controls=Polytope([0] * 4, [0.4] * 4, rows=[[1, 1, 0, 0]], bounds=[0.5], total=1),
        transition=lambda t, x, u, z: x + u @ x.new_tensor([[4.0], [3.0], [2.0], [1.0]]) + 0.1 * z,
        limits={"second": Expectation(running=lambda t, x, u: u[:, 1])},
    )
    solution = solve(problem, effort="quick", settings=BRIEF | {"iterations": 150})
    for budget, weights in ((0.3, [0.4, 0.1, 0.4, 0.1]), (0.05, [0.4, 0.05, 0.4, 0.15])):
        plan = solution.plan([0.0], {"second": budget})
        assert plan.simulate(200).controls.mean((0, 1)).tolist() == pytest.approx(weights, abs=0.01)


def test_a_saver_who_must_choose_finds_the_optimum_of_the_scenario_tree():
    """Birge and Louveaux's tree, with all wealth in the stock or in the bond, against enumeration."""
    returns = torch.tensor([[1.25, 1.14], [1.06, 1.12]], dtype=torch.float64)

    def best(wealth, steps):
        if not steps:
            return wealth - 3 * max(80 - wealth, 0)
        return max(sum(best(wealth * float(r), steps - 1) for r in asset) / 2 for asset in returns.T)

    problem = walk(
        Empirical(returns),
        steps=3,
        initial=Box(55.0, 55.0),
        controls=Choice([[1, 0], [0, 1]]),
        transition=lambda t, x, u, z: x * (u * z).sum(1, keepdim=True),
        limits={"shortfall": lambda x: (80 - x[:, 0]).relu()},
    )
    solution = solve(problem, effort="quick", settings=BRIEF)
    plans = [solution.plan([55.0], budget) for budget in (1.75, 2.0, 2.3, 3.5)]
    assert max(plan.reward.mean - 3 * plan.cost.mean for plan in plans) == pytest.approx(
        best(55.0, 3), abs=0.05
    )
    assert {tuple(u) for u in plans[0].simulate(64).controls.flatten(0, 1).tolist()} <= {(1, 0), (0, 1)}


def test_a_row_on_small_controls_holds_beside_a_huge_control():
    controls = Polytope([0, 0, 0], [1, 1, 1e6], [[1, 1, 0]], [1]).on(CPU)
    assert controls.project(torch.tensor([[0.506, 0.506, 5]]))[0].tolist() == pytest.approx([0.5, 0.5, 5])
