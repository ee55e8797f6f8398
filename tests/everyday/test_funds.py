"""Funds under limits on their tails, against all cash and the best fixed mix."""

import numpy as np
import pytest

from benchmarks.plain_simulation import hold, reward_within, simulate
from socc_models import CVaR, InfeasibleBudget, ShortfallProbability, solve
from socc_models.catalogue import fund

MARKETS = {
    "equities and bonds": {
        "drift": [0.075, 0.035],
        "volatility": [0.17, 0.06],
        "correlation": 0.1,
        "rate": 0.02,
    },
    "six stocks": {
        "drift": [0.13, 0.12, 0.125, 0.19, 0.15, 0.14],
        "volatility": [0.22, 0.24, 0.23, 0.35, 0.39, 0.28],
        "correlation": 0.3,
        "rate": 0.03,
    },
}


@pytest.fixture(scope="module", params=MARKETS)
def endowment(request):
    """It pays out 4 a year from 100, and loses 0.2 % of each trade."""
    market = MARKETS[request.param]
    problem = fund(
        **market,
        long_only=True,
        horizon=5,
        steps=20,
        wealth=[90, 110],
        contribution=-4,
        trading_cost=0.002,
        limit=CVaR(0.95, reference=100),
    )
    return solve(problem, effort="quick"), [100.0] + [0.0] * len(market["drift"])


def equal_weights(share, assets):
    return hold([share / assets] * assets + [1 - share])


def test_an_endowment_with_trading_costs_meets_its_cvar_and_beats_fixed_mixes(endowment):
    solution, start = endowment
    problem, mixes = solution.problem, (equal_weights(s, len(start) - 1) for s in np.linspace(0, 0.6, 13))
    figures = [simulate(problem, start, mix, paths=10_000) for mix in mixes]
    best_mix = max(reward.mean for reward, cost in figures if cost.mean <= 20)
    assert reward_within(problem, start, solution.plan(start, 20.0).act, 20.0) > best_mix


def test_an_endowments_least_cvar_is_at_most_that_of_cash(endowment):
    solution, start = endowment
    _, cash = simulate(solution.problem, start, equal_weights(0, len(start) - 1), paths=2)
    with pytest.raises(InfeasibleBudget) as refusal:
        solution.plan(start, -50.0)
    least = refusal.value.least_budget
    assert least <= cash.mean + 1e-3
    reward_within(solution.problem, start, solution.plan(start, least).act, least)


def test_a_cvar_budget_below_zero_is_met_where_cash_earns_interest():
    problem = fund(rate=0.02, horizon=1, steps=12, limit=CVaR(0.95, reference=1))
    plan = solve(problem, effort="quick").plan([1.0], -0.01)
    assert reward_within(problem, [1.0], plan.act, -0.01) > (1 + 0.02 / 12) ** 12


def test_a_shortfall_of_one_in_ten_thousand_is_no_commoner_than_that():
    problem = fund(steps=6, limit=ShortfallProbability(0.9))
    plan = solve(problem, effort="quick").plan([1.0], 1e-4)
    assert reward_within(problem, [1.0], plan.act, 1e-4, paths=1_000_000) > 1.005
