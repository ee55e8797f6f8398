"""A fund of correlated assets and cash. With wealth X, weights u and money at risk y = u max(X, 0),

    dX = (rate X + y . (drift - rate) + contribution) dt + y . dR - trading_cost |y - held|,

where dR are the assets' surprises. Without trading costs only the sum y . dR matters. It is normal, so one
state and one noise serve any number of assets. With them, the money held in each asset is a state too.
"""

from __future__ import annotations

from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from socc_models.catalogue.market import Market, Returns
from socc_models.catalogue.parameters import Listed, Ordered, Positive, Rate, RiskAversion, Steps, Years
from socc_models.catalogue.utility import power_utility
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.limits import ExpectedShortfall
from socc_models.problem.sets import Box, Simplex
from socc_models.problem.statement import Problem, StressLaw


class Fund(Market):
    """A fund of correlated assets and cash: the most final wealth, or utility, within a risk limit."""

    kind = "fund"
    watches = "final wealth"
    file_keys = (*Market.file_keys, "prices", "day_first", "shrink")

    rate: Rate = Field(0.0, description="earned on cash and paid on loans, a year")
    horizon: Years = 2.0
    steps: Steps = 24
    wealth: Annotated[list[Positive], Listed, Ordered] = Field(
        [0.9, 1.2], description="the range of starting wealth to solve for, in any unit of money"
    )
    long_only: bool = Field(False, description="true: weights in the assets and cash are >= 0 and sum to 1")
    weights: Annotated[list[Annotated[float, Field(ge=-20, le=20)]], Listed, Ordered] = Field(
        [0.0, 1.5],
        description="unless long_only: the range of each asset's share of wealth; cash is the rest",
    )
    contribution: float = Field(0.0, description="money paid in a year; below 0, withdrawn")
    trading_cost: float = Field(0.0, ge=0, le=0.2, description="the share lost of each amount traded")
    holdings: Annotated[list[float], Listed] | None = Field(
        None, description="with a trading cost: money in each asset at the start; all is cash if left out"
    )
    risk_aversion: RiskAversion = 0.0

    @model_validator(mode="after")
    def _check_holdings(self) -> Self:
        self.check_each_asset("holdings")
        return self

    def money_paid_in(self) -> list[float]:
        wealth = self.start[:1] if self.start else self.wealth
        return [money + max(self.contribution, 0) * self.horizon for money in wealth]

    def equations(self) -> Problem:
        names, dt = self.asset_names, self.horizon / self.steps
        count = len(names)
        held = (self.holdings or [0.0] * count) if self.trading_cost else []
        means, loadings = Coefficients(self.drift), Coefficients(self.loadings())
        excess = Coefficients([[mean - self.rate] for mean in self.drift])

        def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            if held:
                return self._change(x, u, means.to(x) * dt) / dt
            gain = self._at_risk(x, u) @ excess.to(x)
            return gain + (self.rate * x + self.contribution) if self.rate or self.contribution else gain

        def diffusion(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            if held:
                each = self._at_risk(x, u)[:, :, None] * loadings.to(x)
                return torch.cat([each.sum(1, keepdim=True), each], 1)
            exposure = (self._at_risk(x, u) @ loadings.to(x))[:, None]
            return exposure if count == 1 else torch.linalg.vector_norm(exposure, dim=2, keepdim=True)

        def stepping(returns: Returns) -> StressLaw:
            return lambda t, x, u, generator: x + self._change(x, u, returns(x, generator))

        low, high = self.weights
        return Problem(
            horizon=self.horizon,
            steps=self.steps,
            initial=Box([self.wealth[0], *held], [self.wealth[1], *held]),
            controls=Simplex(count + 1) if self.long_only else Box([low] * count, [high] * count),
            drift=drift,
            diffusion=diffusion,
            reward=power_utility(self.risk_aversion, unit=sum(self.wealth) / 2),
            cost=ExpectedShortfall(1.1, outcome=self.outcome),
            start=[1.0, *held],
            budget=0.08,
            state_names=["wealth", *(f"held in {name}" for name in names if held)],
            control_names=[*names, "cash"] if self.long_only else names,
            scenarios={label: stepping(law) for label, law in self.stressed_returns(dt).items()},
        )

    def _at_risk(self, x: Tensor, u: Tensor) -> Tensor:
        """Money in each asset after trading. A ruined fund holds none."""
        wealth = x[:, :1] if self.trading_cost else x
        return (u[:, :-1] if self.long_only else u) * wealth.relu()

    def _change(self, x: Tensor, u: Tensor, returns: Tensor) -> Tensor:
        """The state's move over one step in which the assets earn `returns`."""
        dt, at_risk = self.horizon / self.steps, self._at_risk(x, u)
        gains = at_risk * returns
        cash = x[:, :1] - at_risk.sum(1, keepdim=True)
        wealth = gains.sum(1, keepdim=True) + (self.rate * cash + self.contribution) * dt
        if not self.trading_cost:
            return wealth
        trades = at_risk - x[:, 1:]
        return torch.cat([wealth - self.trading_cost * trades.abs().sum(1, keepdim=True), trades + gains], 1)


fund = Fund.build
