"""Saving towards a target. With savings X, in years of today's salary, and a share u of them in equities,

dX = (rate X + u X (drift - rate) + contribution exp(salary_growth t)) dt + u X volatility dW.
"""

from __future__ import annotations

from typing import Annotated

from pydantic import Field
from torch import Tensor

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import (
    Listed,
    NonNegative,
    Ordered,
    Rate,
    RiskAversion,
    Steps,
    Volatility,
    Years,
)
from socc_models.catalogue.utility import power_utility, utility_words
from socc_models.problem.limits import ExpectedShortfall
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem


class Pension(Model):
    """Saving for decades in equities and bonds: the largest pot within a limit on missing a target."""

    kind = "pension"
    watches = "savings at retirement"

    horizon: Years = 30.0
    steps: Steps = 30
    savings: Annotated[list[NonNegative], Listed, Ordered] = Field(
        [0.5, 2.0], description="the range of starting savings to solve for, in years of today's salary"
    )
    contribution: float = Field(
        0.15, gt=0, description="paid in during the first year, in the unit of savings"
    )
    salary_growth: float = Field(0.01, ge=-0.2, le=0.2, description="a year after inflation; 0.01 is 1 %")
    rate: Rate = Field(0.01, description="the bonds' return a year after inflation")
    drift: Rate = Field(0.05, description="the equities' mean return a year after inflation")
    volatility: Volatility = Field(0.18, description="of equities, a year")
    risk_aversion: RiskAversion = 0.0

    def reward_words(self) -> str:
        return utility_words(self.risk_aversion, self.watches)

    def money_paid_in(self) -> list[float]:
        return [money + self.contribution * self.horizon for money in self.start or self.savings]

    def equations(self) -> Problem:
        def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            paid_in = self.contribution * (self.salary_growth * t).exp()
            return paid_in[:, None] + self.rate * x + (self.drift - self.rate) * u * x.relu()

        all_paid_in = sum(self.savings) / 2 + self.contribution * self.horizon
        return Problem(
            horizon=self.horizon,
            steps=self.steps,
            initial=Box(self.savings[0], self.savings[1]),
            controls=Box(0.0, 1.0),
            drift=drift,
            diffusion=lambda t, x, u: (self.volatility * u * x.relu())[:, :, None],
            reward=power_utility(self.risk_aversion, unit=all_paid_in),
            cost=ExpectedShortfall(8.0, outcome=self.outcome),
            start=[1.0],
            budget=0.3,
            state_names=["savings"],
            control_names=["equity share"],
        )


pension = Pension.build
