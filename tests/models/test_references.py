import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import norm

from benchmarks.problems import Case
from benchmarks.references import (
    continuous_least_capital,
    cvar_on_grid,
    hedge_on_grid,
    regulator_value,
    riccati,
    solve_on_grid,
    stretched_grid,
)
from socc_models import Box, CVaR, ExpectedShortfall, Problem, ShortfallProbability
from socc_models.catalogue import fund, pension
from socc_models.catalogue.hedge import Hedge
from socc_models.catalogue.regulator import Regulator

# dX = u dt + 0.2 dW with effort u^2, for which V(0, 0, p) = min(sqrt(p), 2)
STEERING = Problem(
    horizon=1.0,
    steps=8,
    initial=Box(0, 0),
    controls=Box(-2, 2),
    drift=lambda t, x, u: u,
    diffusion=lambda t, x, u: x.new_full((1, 1), 0.2),
    reward=lambda x: x[:, 0],
    cost=lambda x: 0 * x[:, 0],
    running_cost=lambda t, x, u: u[:, 0] ** 2,
)
LINE = np.linspace(-3, 3, 201)


def test_riccati_in_one_step_by_hand():
    model = Regulator(dimension=1, steps=1, growth=0.2, noise=0.3)
    u = -1.2 * 2 / (1 + 3)
    reward, cost = riccati(model, [2.0], multiplier=3)
    assert (reward.item(), cost.item()) == pytest.approx((-4 - (2.4 + u) ** 2 - 0.09, u**2))


def test_riccati_without_control_is_the_models_own_second_moment():
    model = Regulator(dimension=3, noise=0.0, running_weight=0.0)
    problem, x = model.problem(), torch.tensor([[1.0, -2.0, 0.5]])
    expected = riccati(model, x.numpy(), multiplier=1e12)[0].item()
    for _ in range(problem.steps):
        x = x + problem.drift(None, x, 0 * x) * problem.dt
    assert problem.reward(x).item() == pytest.approx(expected, rel=1e-5)


def test_grid_agrees_with_riccati():
    model = Regulator(dimension=1, steps=8, max_control=2.0)
    grid = solve_on_grid(model.problem(), LINE, controls=81)
    for date, budget in ((0, 0.1), (0, 0.4), (5, 0.2)):
        assert grid.value(1.0, budget, date) == pytest.approx(
            regulator_value(model, [1.0], budget, date), rel=2e-3
        )


def test_grid_frontier_is_the_square_root():
    grid = solve_on_grid(STEERING, LINE)
    assert grid.value(0, [-0.1, 0.25, 1, 10]) == pytest.approx([-np.inf, 0.5, 1, 2], abs=5e-3)


def test_grid_follows_coefficients_in_time():
    grid = solve_on_grid(replace(STEERING, drift=lambda t, x, u: u * t[:, None]), LINE)
    assert grid.value(0, 0.25) == pytest.approx(math.sqrt(0.25 * np.mean((np.arange(8) / 8) ** 2)), rel=5e-3)


@pytest.mark.parametrize(
    ("limit", "least"),
    [
        (ShortfallProbability(0.01), norm.cdf(-0.95)),
        (ExpectedShortfall(0.01), 0.2 * (norm.pdf(0.95) - 0.95 * norm.cdf(-0.95))),
    ],
)
def test_grid_boundary_at_a_jump_and_a_kink_between_its_points(limit, least):
    grid = solve_on_grid(replace(STEERING, cost=limit, running_cost=None), LINE, multipliers=[1.0])
    assert grid.boundary(-1.8) == pytest.approx(least, rel=2e-3)


def test_cvar_of_one_normal_step():
    problem = fund(steps=1, horizon=1.0, limit=CVaR(0.95, reference=1.0))
    tail = 0.2 * norm.pdf(norm.ppf(0.95)) / 0.05 - 0.06
    grid, thresholds = stretched_grid(-1, 3, 1, 0.3, 61), np.linspace(0.1, 0.2, 11)
    reward, threshold = cvar_on_grid(problem, grid, 1.0, [0.2], thresholds, np.geomspace(0.05, 0.6, 200), 151)
    assert reward - 1 == pytest.approx(0.06 * 0.2 / tail, rel=5e-3)
    assert threshold == pytest.approx(0.2 / tail * (0.2 * norm.ppf(0.95) - 0.06), abs=0.01)


@pytest.mark.parametrize(
    ("problem", "states"),
    [(fund(), stretched_grid(0, 6, 1.1, 0.2, 101)), (pension(), stretched_grid(0, 100, 5, 3, 101))],
    ids=["fund", "pension"],
)
def test_default_limits_bind(problem, states):
    costs, _ = solve_on_grid(problem, states, multipliers=[1.0]).frontier(problem.start[0])
    assert 1.2 * costs[0] < problem.budget < 0.8 * costs[-1]


def test_continuous_quantile_hedge_has_the_known_prices():
    prices = [continuous_least_capital(Hedge(), q) for q in (0.5, 0.8, 0.9, 0.95, 1)]
    assert prices == pytest.approx([0, 0.738, 2.558, 4.286, 7.966], abs=5e-4)


@pytest.mark.parametrize("steps", [1, 8])
@pytest.mark.parametrize(("option", "side"), [("put", -1), ("call", 1)])
def test_hedge_grid_without_trading_needs_the_payoffs_quantile(steps, option, side):
    quantile = side * (100 * math.exp(0.08 + side * 0.2 * norm.ppf(0.9)) - 100)
    grid = hedge_on_grid(Hedge(option=option, steps=steps, leverage=1e-6))
    assert grid.least_capital(0.9) == pytest.approx(quantile, rel=3e-3)


def test_hedge_grid_falls_towards_the_continuous_bound_and_its_default_limit_binds():
    coarse, usual = hedge_on_grid(Hedge(steps=8, leverage=5.0)), hedge_on_grid(Hedge())
    for q in (0.8, 0.9, 0.95):
        assert continuous_least_capital(Hedge(), q) < usual.least_capital(q) < coarse.least_capital(q)
    problem = Hedge().problem()
    assert usual.least_capital(1 - problem.budget) < math.exp(problem.start[0])
    # With no limit the share is Kelly's 2.5, and 5 (S / 100)^2.5 exp(-0.075) < 100 - S wherever S < 95.
    assert norm.cdf((math.log(0.95) - 0.08) / 0.2) > problem.budget


def test_copies_share_one_budget():
    """Two copies spend alike, so steady pushes of 0.2 and 0.6 fall short of sqrt(p) at their mean effort."""
    judge = Case(STEERING, [0.0, 0.5], LINE, np.geomspace(0.1, 100, 61), copies=2).judge()
    start, budget = judge.starts[0], 0.2
    assert np.interp(budget, *judge.frontier(start)) == pytest.approx(0.25 + math.sqrt(budget), abs=5e-3)
    even, uneven = (
        judge.score(lambda t, x, pushes=pushes: x.new_tensor(pushes).expand_as(x), start, budget)
        for pushes in ([math.sqrt(budget)] * 2, [0.2, 0.6])
    )
    assert even.error == pytest.approx(0, abs=0.05)
    assert uneven.gap == pytest.approx(judge.distance(start, 0.25 + 0.4, budget), abs=1e-3)
    assert uneven.gap > 0.5
