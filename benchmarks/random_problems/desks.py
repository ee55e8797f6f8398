"""Two jobs of a trading desk: selling a block, and hedging a sold option."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy.stats import norm
from torch import Tensor

from benchmarks.random_problems.case import CVAR, MISS, SHORTFALL, Case, Policy, Risk, zero
from benchmarks.random_problems.dice import Dice
from socc_models import Box, Problem


def block_sale(dice: Dice, steps: int) -> Case:
    """Sell a share u of the position q at each date, at a loss of impact_i (u q)^2, and the rest at the end.

    Impact is least at the open and the close. The limit is on the variance,
    sum volatility^2 dt ((1 - u) q)^2, or on the profit itself, which is then a second state.
    """
    block, days, volatility = dice.money(), dice.pick(1.0, 2.0, 5.0), dice.uniform(0.008, 0.03)
    dt, even_loss = days / steps, dice.log_uniform(0.001, 0.01)
    volume = 1 + dice.uniform(0, 2) * np.linspace(-1, 1, steps + 1) ** 2
    impact = even_loss * volume.sum() / volume / block
    impacts = torch.from_numpy(impact)

    def slippage(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return -impacts.to(x)[(t / dt + 0.01).long().clamp(0, steps)] * (u[:, 0] * x[:, 0]).square() / dt

    def closing(x: Tensor) -> Tensor:
        return -float(impact[-1]) * x[:, 0].square()

    def schedule(aversion: float) -> Policy:
        """Almgren and Chriss's optimum, by the recursion for the loss to go, a q^2."""
        a, shares = impact[-1], np.zeros(steps)
        for date in reversed(range(steps)):
            waiting = a + aversion * impact.mean()
            shares[date] = waiting / (impact[date] + waiting)
            a = impact[date] * shares[date]
        return lambda date, x: x.new_full((len(x), 1), shares[date])

    def rules() -> list[Policy]:
        return [schedule(aversion) for aversion in (0, *np.geomspace(0.3 / steps**2, 30, 20))]

    (low, high), fills = dice.around(block, 0.2 * block), dice.pick(0.0, 0.0, 0.02)
    problem = Problem(
        horizon=days,
        steps=steps,
        initial=Box([low], [high]),
        controls=Box([0.0], [1.0]),
        drift=lambda t, x, u: -u * x / dt,
        diffusion=lambda t, x, u: (fills / math.sqrt(dt) * u * (1 - u) * x)[:, :, None],
        reward=closing,
        running_reward=slippage,
        cost=zero,
        running_cost=lambda t, x, u: (volatility * (1 - u[:, 0]) * x[:, 0]).square(),
    )
    if dice.chance(0.7):
        return Case(problem, [block], f"{'little' if fills else 'no'} noise, money {block:g}", rules=rules)

    spread = block * volatility * math.sqrt(days / 3)
    risk = dice.risk(-even_loss * block - spread, spread, lambda x: x[:, 1] + closing(x), (SHORTFALL, CVAR))
    problem = replace(
        problem,
        initial=Box([low, 0.0], [high, 0.0]),
        drift=lambda t, x, u: torch.stack([-u[:, 0] * x[:, 0] / dt, slippage(t, x, u)], 1),
        diffusion=lambda t, x, u: torch.stack([0 * u, volatility * (1 - u) * x[:, :1]], 1),
        reward=risk.outcome,
        running_reward=None,
        cost=risk.limit(),
        running_cost=None,
    )
    return Case(problem, [block, 0.0], f"price risk, money {block:g}", risk, rules)


def option_book(dice: Dice, steps: int) -> Case:
    """A sold option, hedged with u units of the stock. The states are the price and the hedge's worth."""
    spot, years, volatility = dice.money(), dice.uniform(0.05, 0.5), dice.uniform(0.12, 0.4)
    side, growth = dice.pick(1, -1), dice.pick(0.0, dice.uniform(0.04, 0.12), dice.uniform(0.04, 0.12))
    width = volatility * math.sqrt(years)
    strike = spot * math.exp(width * dice.uniform(-0.6, 0.6))
    d = math.log(spot / strike) / width + width / 2
    premium = float(side * (spot * norm.cdf(side * d) - strike * norm.cdf(side * (d - width))))

    def profit(x: Tensor) -> Tensor:
        return x[:, 1] - (side * (x[:, 0] - strike)).relu()

    def exposures(x: Tensor, u: Tensor) -> Tensor:
        return torch.cat([x[:, :1], u * x[:, :1]], 1)

    def delta(extra: float, date: int, x: Tensor) -> Tensor:
        left = width * math.sqrt(1 - date / steps)
        moneyness = (x[:, :1].clamp(min=1e-9 * spot) / strike).log() / left + left / 2
        return torch.clamp(side * torch.special.ndtr(side * moneyness) + extra, -1.25, 1.25)

    kind = dice.pick(MISS, MISS, SHORTFALL, CVAR)
    risk = Risk(kind, 0.0, width * spot / math.sqrt(steps), profit)
    low, high = dice.around(premium, 0.1 * premium)
    # A desk would never carry more than about the risk of the naked option.
    ceiling = {MISS: (0.6 * width * spot) ** 2, SHORTFALL: 0.25 * width * spot, CVAR: 1.5 * width * spot}[
        kind
    ]
    problem = Problem(
        horizon=years,
        steps=steps,
        initial=Box([spot, low], [spot, high]),
        controls=Box([-1.25], [1.25]),
        drift=lambda t, x, u: growth * exposures(x, u),
        diffusion=lambda t, x, u: volatility * exposures(x, u)[:, :, None],
        reward=profit,
        cost=risk.limit(),
        max_budget=ceiling,
    )
    rules: list[Policy] = [partial(delta, extra) for extra in (0, 0.03, 0.07, 0.15, 0.3, 0.45, 0.6, 0.9)]
    words = f"{'call' if side > 0 else 'put'}, drift {growth:.2g}, money {spot:g}"
    return Case(problem, [spot, premium], words, risk, lambda: rules)
