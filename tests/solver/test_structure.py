"""What calling a problem's functions shows: the levels of its controls, and its calendar."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from solver_cases import effort_problem
from solver_jobs import first_scales, job_for

from socc_models import Box


def scales_of(**changes):
    return first_scales(job_for(effort_problem(**{"steps": 4} | changes)))


def test_a_smooth_problem_has_no_levels_and_no_calendar():
    scales = scales_of(steps=48, drift=lambda t, x, u: u.abs() * (0.5 * t).exp()[:, None])
    assert (scales.discontinuous, scales.levels.numel(), scales.calendar.numel()) == ((), 0, 0)


@settings(max_examples=8)
@given(threshold=st.floats(-1.5, 1.5))
def test_levels_lie_just_either_side_of_a_switch_in_the_drift(threshold):
    scales = scales_of(drift=lambda t, x, u: (u > threshold).to(x))
    offsets = scales.levels[0].double() - threshold
    assert scales.discontinuous == ("dynamics",)
    assert ((offsets > 0) & (offsets < 1e-3)).any() and ((offsets < 0) & (offsets > -1e-3)).any()
    assert (float(scales.levels.min()), float(scales.levels.max())) == (-2, 2)


def test_only_the_control_that_pays_a_fee_has_levels():
    scales = scales_of(
        controls=Box([0.0, 0.0], [1.0, 1.0]),
        drift=lambda t, x, u: u.sum(1),
        running_cost=lambda t, x, u: u[:, 0] ** 2 + (u[:, 1] > 0),
    )
    assert scales.discontinuous == ("running_cost",)
    assert scales.levels[0].isnan().all() and (scales.levels[1] == 0).any()


def test_a_dead_zone_has_levels_beyond_it():
    scales = scales_of(drift=lambda t, x, u: (u - 1).relu())
    assert scales.discontinuous == () and (scales.levels > 1).any()


def test_a_discontinuity_in_the_state_gives_no_levels():
    scales = scales_of(cost=lambda x: x[:, 0] < 0)
    assert (scales.discontinuous, scales.levels.numel()) == (("cost",), 0)


@pytest.mark.parametrize("function", ["running_reward", "running_cost", "drift"])
@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_the_calendar_holds_a_jagged_series_and_its_sum_to_go(function, unit):
    series = unit * torch.rand(48, generator=torch.Generator().manual_seed(0))
    changes = {function: lambda t, x, u: series[(48 * t).round().long()] * u[:, 0]}
    calendar = scales_of(steps=48, **changes).calendar
    assert calendar.shape == (49, 2)
    varying = series - series.mean()
    for column, wanted in zip(calendar[:-1].T, (varying, varying.flip(0).cumsum(0).flip(0)), strict=True):
        assert abs(float(torch.stack([column, wanted]).corrcoef()[0, 1])) > 0.999
