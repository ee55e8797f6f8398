"""The life insurer of Bouchard, Pham and Gnecco Heredia (arXiv:2607.24114), with the equations and figures
of their code, github.com/KAPhm/optimal_control_alternative_method.

    dS_i = drift_i S_i dt + volatility_i S_i dW_i        dr = (0.03 - r) dt + rate_volatility dW_3
    income = b r + q . (coupon book)                     profit = income + max(-v, 0) . (S - book)
    lapse = 0.02 L + 0.5 (r L - pi profit)
    db = (income - lapse - v . S) dt        dq = v dt        dL = (pi profit - lapse) dt

    Y = b + q . S - L      F = -exp(-Y / 2)      G = -Y      g = 256 sum over z in (Y, b, L) of (0.001 - z)+
"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import Positive, Rate, Steps, Volatility, Years
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.limits import ExpectedShortfall
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem

Pair = Field(min_length=2, max_length=2)
Drifts = Annotated[list[Rate], Pair, Field(description="each asset's mean growth a year; 0.15 is 15 %")]
Volatilities = Annotated[list[Volatility], Pair, Field(description="of each asset, a year")]
Speed = Annotated[float, Field(gt=0, description="the most units of an asset bought or sold a year")]

# The last side is the liability as a share of the assets.
STARTS = Box([0.075, 0.12, 0.01, 0.1, 1.0, 0.8, 0.5], [0.125, 0.28, 0.07, 0.2, 2.0, 1.6, 0.8])
LONG_RATE, BASE_LAPSE, LAPSE_RESPONSE = 0.03, 0.02, 0.5
PENALTY, CUSHION = 256.0, 0.001


def _assets(x: Tensor) -> Tensor:
    return x[:, 3] + (x[:, :2] * x[:, 4:6]).sum(1)


def _sample_starts(n: int, generator: torch.Generator) -> Tensor:
    x = STARTS.sample(n, generator)
    x[:, 6] *= _assets(x)
    return x


class Insurer(Model):
    """A life insurer that trades two assets and shares its profit, as published."""

    kind = "insurer"
    own_limit: ClassVar[str | None] = "published"
    own_limit_words: ClassVar[dict[str, str]] = {"published": "expected penalty less final net worth"}
    watches = "final net worth"

    horizon: Years = 1.0
    steps: Steps = 256
    drift: Drifts = Field([0.15, 0.2])
    volatility: Volatilities = Field([0.05, 0.1])
    rate_volatility: Volatility = Field(0.01, description="of the short rate, a year")
    coupon: Annotated[list[Rate], Pair] = Field([0.03, 0.0], description="a year, as a share of book value")
    book: Annotated[list[Positive], Pair] = Field(
        [0.1, 0.2], description="the book value of a unit of each asset"
    )
    max_speed: Speed = 0.5

    def reward_words(self) -> str:
        return f"utility of {self.watches}"

    def outcome(self, x: Tensor) -> Tensor:
        return _assets(x) - x[:, 6]

    def equations(self) -> Problem:
        book, coupons = Coefficients(self.book), Coefficients(np.multiply(self.coupon, self.book))
        growth, level = Coefficients([*self.drift, -1.0]), Coefficients([0.0, 0.0, LONG_RATE])
        proportional = Coefficients(np.eye(7, 3) * [*self.volatility, 0.0])
        additive = Coefficients(np.eye(7, 3) * [0.0, 0.0, self.rate_volatility])

        def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            market, cash, units, liability = x.split([3, 1, 2, 1], 1)
            prices, rate = market.split([2, 1], 1)
            speeds, share = u.split([2, 1], 1)
            income = torch.addmm(cash * rate, units, coupons.to(x)[:, None])
            credited = share * (income + (speeds.clamp(max=0) * (book.to(x) - prices)).sum(1, keepdim=True))
            lapse = BASE_LAPSE * liability + LAPSE_RESPONSE * (rate * liability - credited)
            inflow = income - lapse - (speeds * prices).sum(1, keepdim=True)
            return torch.cat([level.to(x).addcmul(market, growth.to(x)), inflow, speeds, credited - lapse], 1)

        def penalty(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            guarded = torch.stack([self.outcome(x), x[:, 3], x[:, 6]], 1)
            return PENALTY * (CUSHION - guarded).relu().sum(1)

        return Problem(
            horizon=self.horizon,
            steps=self.steps,
            initial=_sample_starts,
            controls=Box([-self.max_speed, -self.max_speed, 0.85], [self.max_speed, self.max_speed, 1.0]),
            drift=drift,
            diffusion=lambda t, x, u: additive.to(x).addcmul(x[:, :, None], proportional.to(x)),
            reward=lambda x: -(-0.5 * self.outcome(x)).exp(),
            cost=lambda x: -self.outcome(x),
            running_cost=penalty,
            state_names=["price 1", "price 2", "short rate", "cash", "units 1", "units 2", "liability"],
            control_names=["buying speed 1", "buying speed 2", "profit share"],
        )


class InsurerSolvency(Insurer):
    """The life insurer holding bonds and equities, within a limit on its net worth's shortfall."""

    kind = "insurer_solvency"
    own_limit = None

    steps: Steps = 24
    drift: Drifts = Field([0.01, 0.08])
    volatility: Volatilities = Field([0.06, 0.2])
    max_speed: Speed = 1.0

    def equations(self) -> Problem:
        return replace(
            super().equations(),
            cost=ExpectedShortfall(0.19, outcome=self.outcome),
            running_cost=None,
            start=[0.1, 0.2, 0.03, 0.15, 1.5, 1.2, 0.35],
            budget=0.005,
        )


insurer = Insurer.build
insurer_solvency = InsurerSolvency.build
