import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from socc_models import Box, CVaR, ExpectedShortfall, ProblemError, ShortfallProbability, Simplex
from socc_models.catalogue import MODELS, battery, fund, hedge, insurer, insurer_solvency, pension, regulator
from socc_models.catalogue.utility import power_utility
from socc_models.dynamics.checks import check_problem

TWO_ASSETS = {"drift": [0.05, 0.1], "volatility": [0.1, 0.3], "correlation": 0.5, "rate": 0.02}
VARIANTS = {name: model.build() for name, model in MODELS.items()} | {
    "long-only fund": fund(**TWO_ASSETS, long_only=True, limit=CVaR(0.95, 1.0)),
    "trading fund": fund(**TWO_ASSETS, trading_cost=0.01, contribution=-0.3, risk_aversion=5),
    "cautious pension": pension(risk_aversion=1),
    "battery with a floor": battery(limit=ExpectedShortfall(150)),
}


def row(*values):
    return torch.tensor([values], dtype=torch.float64)


def at(t):
    return torch.tensor([t], dtype=torch.float64)


def close(actual, expected):
    np.testing.assert_allclose(actual, np.reshape(expected, actual.shape), rtol=1e-5, atol=1e-8)


def starts(problem, n, generator):
    return (problem.initial.sample if isinstance(problem.initial, Box) else problem.initial)(n, generator)


def step(problem, date, x, u, generator):
    t = x.new_full((len(x),), date * problem.dt)
    if problem.transition:
        return problem.transition(t, x, u, problem.noise.draw(len(x), generator).to(x)).view_as(x)
    sigma = problem.diffusion(t, x, u)
    shocks = torch.randn(len(x), sigma.shape[-1], 1, generator=generator, dtype=x.dtype)
    return x + problem.drift(t, x, u) * problem.dt + (sigma @ shocks)[..., 0] * math.sqrt(problem.dt)


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def test_default_fund_is_one_stock_with_a_shortfall_limit():
    problem, x, u = fund(), row(0.95), row(1.2)
    assert (problem.horizon, problem.steps, problem.start, problem.budget) == (2.0, 24, (1.0,), 0.08)
    assert (problem.initial, problem.controls) == (Box([0.9], [1.2]), Box([0.0], [1.5]))
    close(problem.drift(at(0), x, u), 0.06 * 1.2 * 0.95)
    close(problem.diffusion(at(0), x, u), 0.2 * 1.2 * 0.95)
    close(problem.reward(x), 0.95)
    close(problem.cost(x), 0.15)


def test_long_only_fund_has_one_state_and_the_portfolios_variance():
    problem = fund(**TWO_ASSETS, long_only=True, contribution=3, limit=ExpectedShortfall(100))
    x, u = row(100), row(0.5, 0.2, 0.3)
    assert problem.controls == Simplex(3)
    assert problem.control_names == ["asset_1", "asset_2", "cash"]
    close(problem.drift(at(0), x, u), 50 * 0.05 + 20 * 0.1 + 30 * 0.02 + 3)
    close(problem.diffusion(at(0), x, u), math.sqrt(5**2 + 6**2 + 2 * 0.5 * 5 * 6))


def test_trading_cost_is_paid_on_the_change_of_holdings():
    problem = fund(**TWO_ASSETS, trading_cost=0.01, horizon=1, steps=4)
    x, u = row(100, 60, 10), row(0.5, 0.2)
    close(x + problem.drift(at(0), x, u) / 4, [100 + 5.1 / 4 - 0.01 * 20, 50 * 1.0125, 20 * 1.025])
    sigma = problem.diffusion(at(0), x, u)[0]
    close(sigma @ sigma.T, [[91, 40, 51], [40, 25, 15], [51, 15, 36]])


def test_impossible_correlations_are_refused_with_their_eigenvalue():
    with pytest.raises(ProblemError, match=r"eigenvalue -0\.8,"):
        fund(drift=[0.05] * 3, volatility=[0.2] * 3, correlation=(0.9, 0.9, -0.9))


def test_a_correlation_of_one_adds_volatilities():
    problem = fund(drift=np.array([0.05, 0.1]), volatility=(0.1, 0.3), correlation=np.ones((2, 2)))
    close(problem.diffusion(at(0), row(1), row(1, 1)), 0.4)


def test_stress_scenarios_move_wealth_by_their_own_returns(generator):
    history = [[0.1, -0.2], [-0.1, 0.4]]
    problem = fund(**TWO_ASSETS, drift_error=[0.02, 0.04], history=history, history_period=1, steps=1)
    x, u = torch.ones(200_000, 1), torch.full((200_000, 2), 0.5)
    lower, historical = (law(x[:, 0], x, u, generator) for law in problem.scenarios.values())
    deviation = math.sqrt(2 * (0.05**2 + 0.15**2 + 0.05 * 0.15))
    assert lower.mean() == pytest.approx(1 + 2 * 0.045, abs=4 * deviation / math.sqrt(len(x)))
    assert lower.std() == pytest.approx(deviation, rel=0.01)
    close(historical.unique(), [(1.21 + 0.64) / 2, (0.99 + 1.12) / 2, (0.81 + 1.96) / 2])


@given(st.floats(0, 10))
def test_utility_is_finite_rising_and_concave_through_ruin(risk_aversion):
    values = power_utility(risk_aversion, unit=1e6)(torch.linspace(-1e6, 3e6, 201).double()[:, None])
    slopes = values.diff()
    assert values.float().isfinite().all() and (slopes > 0).all()
    assert (slopes.diff() <= 1e-9 * slopes[:-1]).all()


def test_utility_is_the_power_or_the_logarithm():
    close(power_utility(3, unit=2)(row(4)), 2 * (1 + (2**-2 - 1) / -2))
    close(power_utility(1, unit=2)(row(4)), 2 * (1 + math.log(2)))


def test_pension_contributions_grow_with_salary():
    problem, x, u = pension(), row(4), row(0.5)
    close(problem.drift(at(10), x, u), 0.15 * math.exp(0.1) + 2 * 0.01 + 2 * 0.05)
    close(problem.diffusion(at(10), x, u), 2 * 0.18)


def test_regulator_pulls_each_state_towards_the_one_before():
    problem, x, u = regulator(dimension=3), row(1, 2, 4), row(0, 1, -1)
    close(problem.drift(at(0), x, u), [0.2 + 1.5, 0.4 - 0.5 + 1, 0.8 - 1 - 1])
    close(problem.reward(x), -7)
    close(problem.running_cost(at(0), x, u), 2 / 3)


def test_insurer_against_a_hand_calculation():
    problem, x, u = insurer(), row(0.12, 0.25, 0.05, 0.1, 1.5, 1.0, 0.4), row(0.3, -0.2, 0.9)
    income = 0.1 * 0.05 + 1.5 * 0.03 * 0.1
    credited = 0.9 * (income + 0.2 * (0.25 - 0.2))
    lapse = 0.02 * 0.4 + 0.5 * (0.05 * 0.4 - credited)
    cash = income - lapse - (0.3 * 0.12 - 0.2 * 0.25)
    close(problem.drift(at(0), x, u), [0.018, 0.05, -0.02, cash, 0.3, -0.2, credited - lapse])
    close(problem.diffusion(at(0), x, u), np.eye(7, 3) * [0.006, 0.025, 0.01])
    close(problem.cost(x), -0.13)
    close(problem.reward(x), -math.exp(-0.065))
    overdrawn = row(0.12, 0.25, 0.05, -0.1, 1.5, 1.0, 0.4)
    close(problem.running_cost(at(0), overdrawn, u), 256 * (0.071 + 0.101))
    close(insurer_solvency().cost(x), insurer_solvency().cost.floor - 0.13)


def test_insurer_that_never_trades_has_the_published_cost(generator):
    problem = insurer()
    x = starts(problem, 20_000, generator).float()
    u, penalty = torch.tensor([0, 0, 0.85]).repeat(len(x), 1), 0
    for date in range(problem.steps):
        x = step(problem, date, x, u, generator)
        penalty += problem.running_cost(None, x, u) * problem.dt
    cost = problem.cost(x) + penalty
    assert cost.mean() == pytest.approx(-0.2679, abs=3 * cost.std().item() / math.sqrt(len(x)))


def test_battery_loses_energy_both_ways_and_counts_cycles():
    problem, x = battery(efficiency=0.81), row(50, 0.5)
    close(problem.running_reward(at(0), x, row(1)), -50 / 0.9)
    close(problem.running_reward(at(0), x, row(-1)), 50 * 0.5 * 0.9)
    close(problem.running_cost(at(0), x, row(-1)), 0.5 / 8)
    close(problem.drift(at(17), row(85, 0), row(-1)), [25 * (math.cos(math.pi / 12) - 1), 0])


@given(st.floats(0, 4), st.floats(-1, 1), st.integers(1, 100))
def test_battery_charge_stays_between_empty_and_full(charge, share, steps):
    problem = battery(steps=steps)
    flow = problem.drift(at(0), row(60, charge), row(share))[0, 1]
    assert -1e-9 <= charge + flow * problem.dt <= 4 + 1e-9 and abs(flow) <= 1


def test_hedge_steps_are_those_of_a_constant_share():
    problem, x = hedge(), row(5, 90).log()
    close(problem.drift(at(0), x, row(-3)), [-0.3 - 0.18, 0.08])
    close(problem.diffusion(at(0), x, row(-3)), [-0.6, 0.2])
    close(problem.cost(torch.tensor([[9.0, 90], [11, 90], [1e-30, 101]]).log()), [1, 0, 0])
    close(hedge(option="call").cost(torch.tensor([[9.0, 110], [1, 90]]).log()), [1, 0])


def test_a_new_limit_watches_the_models_outcome_and_drops_the_old_budget():
    problem = battery(limit=ShortfallProbability(200))
    assert (problem.running_cost, problem.budget) == (None, None)
    close(problem.cost(torch.tensor([[0.0, 2, 70], [0, 2, 90]])), [1, 0])
    assert fund(limit=ExpectedShortfall(1.1)).budget == 0.08


def test_two_limits_are_refused_by_name():
    with pytest.raises(ProblemError, match=r"95 % CVaR.* and 'expected shortfall below 1'"):
        fund(limit=[CVaR(0.95), ExpectedShortfall(1.0)])


@pytest.mark.parametrize("name", VARIANTS)
def test_models_pass_the_solvers_checks_and_stay_finite_under_extreme_controls(name, generator):
    problem = VARIANTS[name]
    check_problem(problem)
    x, u = starts(problem, 256, generator).float(), problem.controls.sample(256, generator).float()
    if isinstance(problem.controls, Box):
        u[0], u[1] = torch.tensor(problem.controls.low), torch.tensor(problem.controls.high)
    u.requires_grad_()
    for date in range(problem.steps):
        x = step(problem, date, x, u, generator)
    (slope,) = torch.autograd.grad((problem.reward if problem.drift else problem.cost.loss)(x).sum(), u)
    assert x.isfinite().all() and slope.isfinite().all() and slope.any()


@pytest.mark.parametrize("name", VARIANTS)
def test_models_follow_their_arguments_device(name):
    problem = VARIANTS[name]
    sizes = (), (len(problem.state_names),), (problem.controls.size,)
    t, x, u = (torch.empty(5, *size, device="meta") for size in sizes)
    if problem.transition:
        answers = problem.transition(t, x, u, u), problem.running_reward(t, x, u), problem.reward(x)
    else:
        answers = problem.drift(t, x, u), problem.diffusion(t, x, u), problem.reward(x)
    assert {answer.device.type for answer in answers} == {"meta"}
