"""Each trained network against its closed form."""

import pytest
import torch
from solver_cases import Tracking

from socc_models import Solution
from socc_models.settings import stage_settings
from socc_models.stages import run_stage

X = torch.cartesian_prod(torch.linspace(-0.3, 0.4, 5), torch.linspace(0.0, 0.5, 5))
each_date = pytest.mark.parametrize("t", [0.0, 0.5, 0.875])


def rms(values):
    return float(values.square().mean().sqrt())


@each_date
def test_step_1_is_the_least_cost_control_with_ties_broken_by_reward(tracking, t):
    assert rms(tracking.boundary_control(t, X) - Tracking(t).control(X, 0.0)) < 0.02


@each_date
def test_step_2_is_the_boundary(tracking, t):
    assert rms(tracking.boundary(t, X) - Tracking(t).boundary(X)) < 0.003


@each_date
def test_step_3_is_the_value_on_the_boundary(tracking, t):
    assert rms(tracking.boundary_value(t, X) - Tracking(t).boundary_value(X)) < 0.01


@pytest.mark.parametrize("t", [0.0, 0.5])
def test_step_4_is_the_control_and_the_budgets_integrand(tracking, t):
    exact = Tracking(t)
    p = exact.boundary(X) + 0.2
    u, a = tracking.control(t, X, p)
    wanted = exact.control(X, exact.aim(X, p))
    next_mean = X[:, 0] + wanted[:, 0] / Tracking.steps
    slope = 2 * Tracking(t + 1 / Tracking.steps).gain * next_mean
    assert rms(u - wanted) < 0.03
    assert rms(a - Tracking.noise * torch.stack([slope, 0 * slope], 1)) < 0.01


@pytest.mark.parametrize("t", [0.0, 0.5])
@pytest.mark.parametrize("slack", [0.05, 0.3])
def test_step_5_is_the_value(tracking, t, slack):
    p = Tracking(t).boundary(X) + slack
    assert rms(tracking.value(t, X, p) - Tracking(t).value(X, p)) < 0.01


def test_a_plan_spends_its_budget_and_earns_the_value(tracking):
    start, exact = torch.tensor([[0.2, 0.0]]), Tracking(0.0)
    plan = tracking.plan(start[0], 0.5)
    assert plan.cost.mean == pytest.approx(0.5, abs=6 * plan.cost.stderr + 2e-4)
    assert plan.reward.mean == pytest.approx(float(exact.value(start, 0.5)), abs=0.003)
    assert plan.shadow_price == pytest.approx(float(0.5 / exact.aim(start, 0.5)), rel=0.05)
    assert float(plan.remaining(0.0, start)) == pytest.approx(0.5, abs=1e-4)
    plain = plan.simulate(40_000, seed=1).cost
    assert float(plain.mean()) == pytest.approx(plan.cost.mean, abs=4 * float(plain.std()) / 200)


def test_the_pde_losses_reach_the_same_answers(tracking):
    """They start from nothing and solve the continuous PDE, so they are held to less."""
    settings = stage_settings("quick", overrides={"loss": "pde", "iterations": 1200, "learning_rate": 0.01})
    results = {"samples": tracking.system.samples(0), **tracking.networks}
    for name in ("boundary", "boundary_value", "value"):
        results[name] = run_stage(name, Tracking.problem, results, settings[name], "cpu")
        assert results[name].critic.smooth
    solution, exact = Solution(Tracking.problem, results, device="cpu"), Tracking(0.5)
    p = exact.boundary(X) + 0.2
    assert rms(solution.boundary(0.5, X) - exact.boundary(X)) < 0.01
    assert rms(solution.boundary_value(0.5, X) - exact.boundary_value(X)) < 0.04
    assert rms(solution.value(0.5, X, p) - exact.value(X, p)) < 0.05
