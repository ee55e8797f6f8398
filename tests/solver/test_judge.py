"""Simulation as the judge of training, on policies that hold one control."""

import math
from dataclasses import replace

import pytest
import torch
from solver_cases import effort_problem
from solver_jobs import first_scales, job_for

from socc_models.training.judge import VERDICT, Judge
from socc_models.training.scale_estimation import new_network


@pytest.fixture(scope="module")
def job():
    """Paths stop being finite at u = -2."""
    return job_for(effort_problem(steps=4, drift=lambda t, x, u: u.where(u > -2, math.nan)))


@pytest.fixture(scope="module")
def holding():
    """With spans of 1 and alpha = 1 / 2, J = (u - u^2) / 2, which is greatest at u = 1 / 2."""
    sound, ones = job_for(effort_problem(steps=4)), torch.ones(2)
    scales = replace(first_scales(sound), span=ones, unit=ones, control_spread=torch.zeros(1))
    return lambda u: new_network(sound, replace(scales, control_mean=torch.tensor([u])))


@pytest.fixture
def judge(job, holding):
    return Judge(job, lambda draws, n: torch.full((n,), 0.5), holding(0.2))


def held(judge):
    return pytest.approx(float(judge.best.scales.control_mean))


def test_a_lead_is_the_gain_in_the_objective_on_the_same_paths(judge, holding):
    lead = judge.lead(holding(0.5), VERDICT)
    assert (lead.mean, lead.stderr) == pytest.approx((0.125 - 0.08, 0), abs=1e-6)


def test_the_best_is_kept_and_a_worse_one_rejected(judge, holding):
    assert [judge.offer(holding(u))[0] for u in (0.0, 0.4, 0.3, 0.5, 1.0)] == [
        False,
        True,
        False,
        True,
        False,
    ]
    assert not judge.offer(holding(0.4), benefit_of_doubt=True)[0]
    assert held(judge) == 0.5


def test_a_tie_needs_the_benefit_of_the_doubt(judge, holding):
    assert not judge.offer(holding(0.2))[0]
    assert judge.offer(holding(0.2), benefit_of_doubt=True)[0]


def test_a_policy_whose_paths_blow_up_is_rejected(judge, holding):
    kept, lead = judge.offer(holding(-2.0), benefit_of_doubt=True)
    assert (kept, lead.mean, held(judge)) == (False, -math.inf, 0.2)


def test_further_training_does_not_touch_the_best(judge, holding):
    network = holding(0.5)
    judge.offer(network)
    with torch.no_grad():
        for weight in network.actor.parameters():
            weight.fill_(math.nan)
    assert all(weight.isfinite().all() for weight in judge.best.actor.parameters())


def test_training_is_called_off_when_it_trails_twice_running(judge, holding):
    assert [judge.watch(holding(u), done=0.5) for u in (1.5, 0.5, 1.5, 1.5)] == [True, True, True, False]
    assert held(judge) == 0.5


def test_training_may_trail_by_more_early_on(judge, holding):
    assert [judge.watch(holding(0.15), done) for done in (0.1, 0.2, 0.9, 0.95)] == [True, True, True, False]
