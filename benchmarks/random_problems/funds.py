"""The built-in models of investment."""

from __future__ import annotations

import math

import numpy as np
from torch import Tensor

from benchmarks.random_problems.case import CVAR, MISS, PROBABILITY, SHORTFALL, Case, Risk
from benchmarks.random_problems.dice import Dice
from socc_models import catalogue


def fund(dice: Dice, steps: int) -> Case:
    fee = dice.log_uniform(5e-4, 0.01) if dice.chance(0.45) else dice.pick(0.0, 0.0, 0.0, 1e-9)
    most = 3 if dice.steps > 60 else 8 if fee and dice.steps > 24 else 20
    assets = 1 if dice.chance(0.15) else dice.count(2, most)
    money, rate = dice.money(), dice.pick(0.0, dice.uniform(0.005, 0.04))
    years = dice.log_uniform(0.5, min(10, dice.steps))
    volatility = dice.rng.uniform(0.05 if assets > 1 else 0.12, 0.32, assets)
    drift = rate + volatility * dice.rng.uniform(0.15, 0.45, assets)
    exposure = dice.rng.uniform(0.1, 0.85, assets)  # to one common factor, so any number of assets is valid
    correlation = np.outer(exposure, exposure) + np.diag(1 - exposure**2)
    long_only, leverage = dice.chance(0.5), dice.uniform(1, 2.5)
    weights = [dice.pick(0.0, 0.0, -0.4) * leverage / assets, leverage / assets]
    paid_in = money * dice.pick(0.0, 0.0, dice.uniform(0.02, 0.1), -dice.uniform(0.02, 0.05))
    held = [dice.pick(0.0, 0.6) * money / assets] * assets if fee else []

    cash = money
    for _ in range(dice.steps):
        cash += (rate * cash + paid_in) * years / dice.steps
    spread = 0.12 * math.sqrt(years) * (money + cash) / 2
    risk = dice.risk(cash, spread, reference=money)
    # With leverage the unconstrained optimum risks far more than any investor would accept.
    gap = risk.mark - cash
    ceilings = {SHORTFALL: max(gap, 0) + 0.5 * spread, CVAR: gap + 2.5 * spread, MISS: gap**2 + 4 * spread**2}
    capped = (not long_only and leverage > 1.5) or risk.kind == MISS
    problem = catalogue.fund(
        drift=drift.tolist(),
        volatility=volatility.tolist(),
        correlation=correlation.tolist(),
        rate=rate,
        horizon=years,
        steps=steps,
        wealth=dice.around(money, 0.1 * money),
        long_only=long_only,
        weights=[0.0, 1.0] if long_only else weights,
        contribution=paid_in,
        trading_cost=fee,
        holdings=held or None,
        risk_aversion=dice.pick(0.0, 0.0, 0.0, 1.0, 3.0),
        limit=risk.limit(built_in=True),
        start=[money, *held],
        max_budget=ceilings.get(risk.kind) if capped else None,
    )
    words = f"{assets} assets, {'long-only' if long_only else 'box'}, fee {fee:.1g}, money {money:g}"
    return Case(problem, [money, *held], words, risk)


def pension(dice: Dice, steps: int) -> Case:
    salary, years = dice.money(), dice.uniform(10, 40) if dice.steps > 8 else dice.uniform(5, 12)
    savings, paid_in = salary * dice.pick(0.0, dice.uniform(0.5, 4)), salary * dice.uniform(0.08, 0.2)
    rate, growth = dice.uniform(0, 0.02), dice.uniform(0, 0.02)
    bonds, dt = savings, years / dice.steps
    for date in range(dice.steps):
        bonds += (rate * bonds + paid_in * math.exp(growth * date * dt)) * dt
    risk = dice.risk(1.05 * bonds, 0.07 * math.sqrt(years) * bonds)
    problem = catalogue.pension(
        horizon=years,
        steps=steps,
        savings=dice.around(savings, 0.4 * savings) if savings else [0.0, salary],
        contribution=paid_in,
        salary_growth=growth,
        rate=rate,
        drift=rate + dice.uniform(0.025, 0.05),
        volatility=dice.uniform(0.14, 0.22),
        risk_aversion=dice.pick(0.0, 0.0, 2.0),
        limit=risk.limit(built_in=True),
        start=[savings],
        max_budget=(risk.mark - bonds) ** 2 + 4 * risk.spread**2 if risk.kind == MISS else None,
    )
    return Case(problem, [savings], f"{years:.0f} years, money {salary:g}", risk)


def hedge(dice: Dice, steps: int) -> Case:
    spot, years, volatility = dice.money(), dice.uniform(0.25, 1), dice.uniform(0.15, 0.35)
    option, strike = dice.pick("put", "call"), spot * dice.uniform(0.97, 1.03)
    side = 1 if option == "call" else -1
    premium = 0.4 * volatility * math.sqrt(years) * spot + side * (spot - strike) / 2  # near the money
    capital = premium * dice.uniform(0.5, 1.0)

    def surplus(x: Tensor) -> Tensor:
        wealth, price = x.clamp(max=40).exp().unbind(1)
        return wealth - (side * (price - strike)).relu()

    start = [math.log(capital), math.log(spot)]
    problem = catalogue.hedge(
        option=option,
        spot=spot,
        strike=strike,
        drift=dice.uniform(0.04, 0.1),
        volatility=volatility,
        rate=dice.uniform(0, 0.03),
        horizon=years,
        steps=steps,
        leverage=dice.pick(5.0, 10.0, 20.0),
        capital=dice.around(capital, 0.3 * capital),
        start=start,
    )
    return Case(problem, start, f"{option}, money {spot:g}", Risk(PROBABILITY, 0.0, premium, surplus))


def _net_worth(x: Tensor) -> Tensor:
    return x[:, 3] + x[:, 0] * x[:, 4] + x[:, 1] * x[:, 5] - x[:, 6]


def _balance_sheet(dice: Dice) -> tuple[list[float], float]:
    """A start among the insurer's usual ones, and its net worth."""
    x = dice.rng.uniform([0.085, 0.15, 0.02, 0.12, 1.2, 0.95], [0.115, 0.25, 0.06, 0.18, 1.8, 1.45]).tolist()
    assets, owed = x[3] + x[0] * x[4] + x[1] * x[5], dice.uniform(0.55, 0.75)
    return [*x, owed * assets], (1 - owed) * assets


def insurer(dice: Dice, steps: int) -> Case:
    start, _ = _balance_sheet(dice)
    problem = catalogue.insurer(
        steps=steps,
        drift=[dice.uniform(0.03, 0.15), dice.uniform(0.06, 0.2)],
        volatility=[dice.uniform(0.04, 0.08), dice.uniform(0.1, 0.2)],
        max_speed=dice.uniform(0.3, 1),
    )
    return Case(problem, start, "the published cost")


def insurer_solvency(dice: Dice, steps: int) -> Case:
    start, worth = _balance_sheet(dice)
    risk = dice.risk(worth, 0.03, _net_worth, kinds=(SHORTFALL, PROBABILITY, CVAR))
    problem = catalogue.insurer_solvency(
        steps=steps,
        drift=[dice.uniform(0.01, 0.04), dice.uniform(0.06, 0.1)],
        volatility=[dice.uniform(0.04, 0.08), dice.uniform(0.15, 0.25)],
        max_speed=dice.uniform(0.7, 2),
        limit=risk.limit(built_in=True),
        start=start,
    )
    return Case(problem, start, f"net worth {worth:.2f}", risk)
