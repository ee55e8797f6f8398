"""Quantile hedging. A share u of wealth X is kept in a Black-Scholes stock S until the next date:

    d ln X = (rate + u (drift - rate) - (u volatility)^2 / 2) dt + u volatility dW
    d ln S = (drift - volatility^2 / 2) dt + volatility dW
    G = 1{X < the option's payoff}        F = ln X

The states are the logarithms, whose Euler steps are exact: wealth stays above 0 at any leverage.
The least capital that covers the option with probability q is the least X with w(0, ln X, ln S) <= 1 - q.
"""

from __future__ import annotations

import math
from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import (
    Listed,
    Ordered,
    Positive,
    Rate,
    Steps,
    Volatility,
    Years,
    spelling,
)
from socc_models.problem.limits import ShortfallProbability, first_state
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem

LARGEST_LOG = 40.0  # its exponential, squared, is finite in float32


class Hedge(Model):
    """Covering an option with a given probability, on less capital than a full hedge takes."""

    kind = "hedge"
    watches = "final wealth less the option's payoff"

    option: Annotated[Literal["put", "call"], BeforeValidator(spelling)] = Field(
        "put", description='"put" or "call", European'
    )
    spot: Positive = Field(100.0, description="the stock's price today")
    strike: Positive = Field(100.0, description="in the unit of spot")
    drift: Rate = Field(0.1, description="the stock's mean return a year; 0.1 is 10 %")
    volatility: Volatility = Field(0.2, gt=0, description="of the stock, a year")
    rate: Rate = Field(0.0, description="earned on cash and paid on loans, a year")
    horizon: Years = 1.0
    steps: Steps = 16
    leverage: float = Field(
        20.0, gt=0, le=1000, description="the largest position, long or short, over wealth"
    )
    capital: Annotated[list[Positive], Listed, Ordered] = Field(
        [1.0, 10.0], description="the range of starting wealth to solve for, in the unit of spot"
    )

    def reward_words(self) -> str:
        return "logarithm of final wealth"

    def outcome(self, x: Tensor) -> Tensor:
        wealth, price = x.clamp(max=LARGEST_LOG).exp().unbind(1)
        return wealth - (self.strike - price if self.option == "put" else price - self.strike).relu()

    def equations(self) -> Problem:
        def shares(u: Tensor) -> Tensor:
            """The stock is itself a portfolio, with share 1."""
            return torch.nn.functional.pad(u, (0, 1), value=1.0)

        def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            share = shares(u)
            return self.rate + share * (self.drift - self.rate - self.volatility**2 / 2 * share)

        low, high, log_spot = (math.log(money) for money in (*self.capital, self.spot))
        return Problem(
            horizon=self.horizon,
            steps=self.steps,
            initial=Box([low, log_spot], [high, log_spot]),
            controls=Box(-self.leverage, self.leverage),
            drift=drift,
            diffusion=lambda t, x, u: self.volatility * shares(u)[:, :, None],
            reward=first_state,
            cost=ShortfallProbability(0.0, outcome=self.outcome),
            start=[math.log(5.0), log_spot],
            budget=0.2,
            state_names=["log wealth", "log price"],
            control_names=["stock share"],
        )


hedge = Hedge.build
