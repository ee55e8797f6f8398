"""What the solver asks of a limit and of a set of controls."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from socc_models import Box, CVaR, Simplex
from socc_models.problem.limits import Expectation

CPU = torch.device("cpu")
samples = st.lists(st.floats(-100, 100), min_size=1, max_size=40).map(
    lambda losses: torch.tensor(losses, dtype=torch.float64)
)
levels = st.floats(0.01, 0.99)


def rows(corners):
    return sorted(map(tuple, corners.tolist()))


def test_cvar_charges_the_threshold_and_the_excess_over_it():
    charged = CVaR(0.9).bound(torch.tensor([-1.0, 2.0, 2.5]), torch.tensor([[2.0]]))
    assert charged.tolist() == pytest.approx([2, 2, 7])


@given(losses=samples, level=levels)
def test_the_tight_threshold_gives_the_mean_of_the_worst_losses(losses, level):
    limit, tail = CVaR(level), (1 - level) * len(losses)
    shares = np.clip(tail - np.arange(len(losses)), 0, 1) / tail
    worst = float(shares @ losses.sort(descending=True).values.numpy())
    assert float(limit.bound(losses, limit.tight(losses)).mean()) == pytest.approx(worst, abs=1e-8)


@given(losses=samples, level=levels, threshold=st.floats(-200, 200))
def test_every_other_threshold_overstates_cvar(losses, level, threshold):
    limit = CVaR(level)
    tight, other = (limit.bound(losses, z) for z in (limit.tight(losses), losses.new_tensor([[threshold]])))
    assert tight.mean() <= other.mean() + 1e-8


def test_each_sample_in_a_batch_gets_its_own_threshold():
    losses = torch.arange(10.0) + torch.tensor([[0.0], [100.0]])
    z = CVaR(0.75).tight(losses)
    assert z.tolist() == [[[7]], [[107]]]
    assert CVaR(0.75).bound(losses, z).mean(1).tolist() == pytest.approx([8.2, 108.2])


def test_a_plain_cost_has_no_threshold():
    limit, costs = Expectation(lambda x: x[:, 0]), torch.arange(6.0).view(2, 3)
    assert limit.tight(costs).shape == (2, 1, 0)
    assert torch.equal(limit.bound(costs, limit.tight(costs)), costs)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_a_small_box_lists_all_its_corners(size):
    sides = [(-1.0 - axis, 2.0 * axis) for axis in range(size)]
    assert rows(Box(*zip(*sides, strict=True)).on(CPU).corners()) == sorted(itertools.product(*sides))


def test_a_large_box_lists_its_two_ends_and_each_control_alone():
    expected = torch.cat([torch.eye(20), torch.zeros(1, 20), torch.ones(1, 20)])
    assert rows(Box([0.0] * 20, [1.0] * 20).on(CPU).corners()) == rows(expected)


def test_the_corners_of_a_simplex_hold_one_asset_each():
    assert rows(Simplex(3).on(CPU).corners()) == rows(torch.eye(3))


@pytest.mark.parametrize("region", [Simplex(3), Box([-1.0, 0.5, 2.0], [1.0, 0.5, 3.0])], ids=str)
@given(numbers=st.lists(st.floats(-5, 5), min_size=6, max_size=6))
def test_projection_keeps_admissible_controls_and_an_inward_step_stays_admissible(region, numbers):
    controls, (raw, direction) = region.on(CPU), torch.tensor(numbers).view(2, 1, 3)
    u = controls.project((8 * raw).round() / 8)  # on an edge, or well clear of it
    for point in (controls.home[None], controls.corners(), u, u + 1e-3 * controls.inward(u, direction)):
        torch.testing.assert_close(controls.project(point), point, atol=2e-6, rtol=0)
