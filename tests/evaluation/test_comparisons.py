"""The best constant control, hard CVaR and scenarios, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize
from scipy.stats import norm

from socc_models import Box, CVaR, Problem, ProblemError, ShortfallProbability, Solution
from socc_models.catalogue import fund

DRIFT, VOLATILITY = np.linspace(0.03, 0.11, 20), np.linspace(0.15, 0.4, 20)
COVARIANCE = np.outer(VOLATILITY, VOLATILITY) * (0.3 + 0.7 * np.eye(20))


def normal_cvar(weights):
    """At 95 %, of the loss over one step of a year."""
    return norm.pdf(norm.ppf(0.95)) / 0.05 * np.sqrt(weights @ COVARIANCE @ weights) - DRIFT @ weights


@pytest.fixture(scope="module")
def twenty_assets(evaluated, briefly):
    problem = fund(
        drift=DRIFT,
        volatility=VOLATILITY,
        correlation=0.3,
        long_only=True,
        horizon=1.0,
        steps=1,
        limit=CVaR(0.95, reference=1.0),
        budget=0.2,
    )
    return evaluated(briefly(problem))


def test_the_best_constant_mix_under_a_cvar_limit_is_markowitzs(twenty_assets):
    best = optimize.minimize(
        lambda weights: -DRIFT @ weights,
        np.full(20, 0.02),
        bounds=[(0, 1)] * 20,
        constraints={"type": "ineq", "fun": lambda weights: [0.2 - normal_cvar(weights), 1 - weights.sum()]},
    )
    found, weights = twenty_assets.constant, np.array(twenty_assets.constant.control)
    assert found.meets_limit and weights.min() >= 0 and weights.sum() == pytest.approx(1, abs=1e-5)
    risk, gain = normal_cvar(weights[:-1]), DRIFT @ weights[:-1]
    assert risk == pytest.approx(0.2, rel=0.05)
    assert gain / risk == pytest.approx(-best.fun / 0.2, rel=0.02)
    assert found.risk.mean == pytest.approx(risk, abs=4 * found.risk.stderr)
    assert found.reward.mean == pytest.approx(1 + gain, abs=4 * found.reward.stderr + 1e-5)


def test_the_hard_cvar_is_given_beside_the_bound(twenty_assets):
    hard, bound = twenty_assets.simulated.risk, twenty_assets.plan.cost
    exact = normal_cvar(np.array(twenty_assets.first_control[:-1]))
    assert hard.mean == pytest.approx(exact, abs=4 * hard.stderr)
    assert exact < bound.mean + 4 * bound.stderr


def test_the_best_constant_under_a_probability_limit_is_the_quantiles(evaluated, briefly):
    problem = Problem(
        horizon=1.0,
        steps=4,
        initial=Box([0.0], [0.0]),
        controls=Box([-1.0], [1.0]),
        drift=lambda t, x, u: u,
        diffusion=lambda t, x, u: x.new_full((1, 1), 0.2),
        reward=lambda x: -x[:, 0],
        cost=ShortfallProbability(0.0),
    )
    found = evaluated(briefly(problem), budget=0.1).constant
    assert found.control == pytest.approx([0.2 * norm.ppf(0.9)], abs=0.02)
    assert found.risk.mean == pytest.approx(norm.cdf(-found.control[0] / 0.2), abs=4 * found.risk.stderr)


def test_the_plan_beats_the_best_constant_on_the_fund(fund_evaluation):
    found = fund_evaluation.constant
    exact = (1 + 0.06 * found.control[0] / 12) ** 24
    assert found.reward.mean == pytest.approx(exact, abs=4 * found.reward.stderr)
    assert found.risk.mean == pytest.approx(0.08, abs=0.003)
    lead = fund_evaluation.plan.reward.mean - exact
    assert found.extra_reward.mean == pytest.approx(lead, abs=4 * found.extra_reward.stderr)
    assert found.advantage.mean > 0.04


def test_it_says_when_no_constant_meets_the_limit(evaluated, fund_solution):
    found = evaluated(fund_solution, budget=0.06, paths=2048)
    assert not found.constant.meets_limit and found.constant.risk.mean > 0.07
    assert any("No constant control" in note for note in found.summary()["notes"])


def test_lower_drifts_lower_the_reward_and_break_the_limit(fund_evaluation):
    stressed = fund_evaluation.scenarios["drifts one standard error lower"]
    assert 1.02 < stressed.reward.mean < fund_evaluation.plan.reward.mean - 0.03
    assert stressed.risk.mean > 0.08 + 4 * stressed.risk.stderr
    assert any("broken with drifts one" in warning for warning in fund_evaluation.summary()["warnings"])


def test_a_scenario_replaces_the_euler_step_and_a_bad_one_is_named(evaluated, fund_solution):
    def under(transition):
        problem = replace(fund_solution.problem, scenarios={"decay": transition})
        return evaluated(Solution(problem, fund_solution.networks, device="cpu"), budget=0.02, paths=64)

    found = under(lambda t, x, u, generator: 0.99 * x).scenarios["decay"]
    assert (found.reward.mean, found.risk.mean) == pytest.approx((0.99**24, 1.1 - 0.99**24), abs=1e-5)
    with pytest.raises(ProblemError, match=r"'decay' returned shape \(64,\).*\(64, 1\)"):
        under(lambda t, x, u, generator: x[:, 0])
