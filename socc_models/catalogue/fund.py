"""A fund of correlated assets and cash. With wealth X, weights u and money at risk y = u max(X, 0),

    dX = (rate X + y . (drift - rate) + contribution) dt + y . dR - trading_cost |y - held| + payments,

where dR are the assets' surprises. Without trading costs only the sum y . dR matters. If it is normal, one
state and one noise serve any number of assets. With them, the money held in each asset is a state too.

Other returns than normal ones, and a running maximum, make no diffusion. The fund is then a transition.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from socc_models.catalogue.ledger import Ledger
from socc_models.catalogue.market import Market, Returns
from socc_models.catalogue.parameters import Listed, Ordered, Positive, Rate, RiskAversion, Steps, Years
from socc_models.catalogue.payments import Payment, paid_in_each_step
from socc_models.catalogue.phrases import amount, extent, share
from socc_models.catalogue.utility import power_utility, utility_words
from socc_models.catalogue.weights import Group, Weight, check_long_only, control_set
from socc_models.errors import ProblemError
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.limits import Expectation, ExpectedShortfall
from socc_models.problem.noise import Normal
from socc_models.problem.sets import MOST_ROWS, Box, Controls
from socc_models.problem.statement import Problem, StressLaw

USUAL_WEIGHTS = (0.0, 1.5)
NEAR_RUIN = 0.01  # of the least starting wealth

TABLES = """\
Bounds on the sum of some weights; "cash" may be one of them. Repeat the table for each group.
[[group]]
assets = ["stock"]
max = 0.45                # and min

A payment in, or below 0 out. Repeat the table for each.
[[payment]]
time = 0.5                # years from now
amount = -0.02
every = 0.5               # years; optional, as is until"""


class Fund(Market):
    """A fund of correlated assets and cash: the most final wealth, or utility, within a risk limit."""

    kind = "fund"
    watches = "final wealth"
    file_keys = (*Market.file_keys, "prices", "day_first", "shrink")
    more_limits: ClassVar[dict[str, str]] = {
        "turnover": "money traded over wealth, a year, the first purchase included",
        "max_drawdown": "the mean of each path's largest fall from a peak; 0.1 is 10 %",
    }
    own_limit_words: ClassVar[dict[str, str]] = {
        "turnover": "expected turnover a year",
        "max_drawdown": "expected maximum drawdown",
    }
    example_tables = TABLES

    rate: Rate = Field(0.0, description="earned on cash and paid on loans, a year")
    horizon: Years = 2.0
    steps: Steps = 24
    wealth: Annotated[list[Positive], Listed, Ordered] = Field(
        [0.9, 1.2], description="the range of starting wealth to solve for, in any unit of money"
    )
    long_only: bool = Field(False, description="true: weights in the assets and cash are >= 0 and sum to 1")
    weights: Annotated[list[Weight], Listed, Ordered] = Field(
        list(USUAL_WEIGHTS), description="the range of each asset's share of wealth; cash is the rest"
    )
    min_weight: Annotated[list[Weight], Listed] | None = Field(
        None, description="in place of the low end of weights: one number, or one for each asset"
    )
    max_weight: Annotated[list[Weight], Listed] | None = Field(
        None, description="in place of the high end of weights, likewise; 0.3 is 30 %"
    )
    group: Annotated[list[Group], Listed] | None = Field(
        None, max_length=MOST_ROWS // 2, description="tables of assets, with a min or max share of wealth"
    )
    contribution: float = Field(0.0, description="money paid in a year; below 0, withdrawn")
    payment: Annotated[list[Payment], Listed] | None = Field(
        None, description="tables of a time in years and an amount, and optionally every and until"
    )
    trading_cost: float = Field(0.0, ge=0, le=0.2, description="the share lost of each amount traded")
    holdings: Annotated[list[float], Listed] | None = Field(
        None,
        description="with a trading cost or a limit on turnover: money in each asset at the start; "
        "all is cash if left out",
    )
    risk_aversion: RiskAversion = 0.0

    @model_validator(mode="after")
    def _check_holdings(self) -> Self:
        self.check_each_asset("holdings")
        return self

    def money_paid_in(self) -> list[float]:
        wealth = self.start[:1] if self.start else self.wealth
        scheduled = float(paid_in_each_step(self.payment or (), self.horizon, self.steps).clip(min=0).sum())
        return [money + max(self.contribution, 0) * self.horizon + scheduled for money in wealth]

    def reward_words(self) -> str:
        return utility_words(self.risk_aversion, self.watches)

    def assumptions(self) -> list[str]:
        low, high = self._ranges()
        cost = f"costs {share(self.trading_cost)} of each amount traded" if self.trading_cost else "is free"
        rules = f"Each weight is at least {extent(low)} and at most {extent(high)}"
        rules += ", and nothing is borrowed" * self.long_only
        rules += "; groups of assets have bounds too" * bool(self.group)
        said = [*super().assumptions(), f"Cash earns {share(self.rate)} a year. Trading {cost}.", f"{rules}."]
        if self.contribution:
            way = "paid in" if self.contribution > 0 else "withdrawn"
            said.append(f"{amount(abs(self.contribution))} a year is {way}.")
        if self.payment:
            paid = paid_in_each_step(self.payment, self.horizon, self.steps)
            flows = (amount(float(money.clip(min=0).sum())) for money in (paid, -paid))
            said.append("Scheduled payments bring in {} and take out {}.".format(*flows))
        if self.risk_aversion:
            said.append(f"The utility is a power, with a risk aversion of {self.risk_aversion:g}.")
        return said

    def whole_start(self, start: list[float], usual: Sequence[float]) -> list[float]:
        """Wealth alone will do, since the other states have only one start."""
        return [*start, *usual[1:]] if len(start) == 1 else start

    def held(self, state: Sequence[float]) -> Sequence[float]:
        """The money in each asset before trading; where that is no state, the starting holdings."""
        ledger = self.ledger()
        return state[1 : ledger.accounts] or self.holdings or [0.0] * ledger.assets

    def own_constraint(self, kind: str, usual: Problem) -> Expectation:
        ledger = self.ledger()
        return (
            Expectation(running=ledger.turnover) if kind == "turnover" else Expectation(ledger.max_drawdown)
        )

    def equations(self) -> Problem:
        names, ledger = self.asset_names, self.ledger()
        others = self._other_states(ledger)
        starts = [start for _, start in others]

        def stepping(returns: Returns) -> StressLaw:
            return lambda t, x, u, generator: ledger.step(t, x, u, returns(x, generator))

        return Problem(
            horizon=self.horizon,
            steps=self.steps,
            initial=Box([self.wealth[0], *starts], [self.wealth[1], *starts]),
            controls=self._controls(),
            **self._motion(ledger),
            reward=power_utility(self.risk_aversion, unit=sum(self.wealth) / 2),
            cost=ExpectedShortfall(1.1, outcome=self.outcome),
            start=[1.0, *starts],
            budget=0.08,
            state_names=["wealth", *(name for name, _ in others)],
            control_names=[*names, "cash"] if self.long_only else names,
            scenarios={label: stepping(law) for label, law in self.stressed_returns(ledger.dt).items()},
        )

    def ledger(self) -> Ledger:
        kinds = list((self.limits or {}).values())
        paid = paid_in_each_step(self.payment or (), self.horizon, self.steps)
        return Ledger(
            assets=len(self.asset_names),
            horizon=self.horizon,
            steps=self.steps,
            rate=self.rate,
            contribution=self.contribution,
            trading_cost=self.trading_cost,
            payments=Coefficients(paid) if self.payment else None,
            has_holdings=bool(self.trading_cost) or "turnover" in kinds,
            has_drawdown="max_drawdown" in kinds,
            least_wealth=NEAR_RUIN * self.wealth[0],
        )

    def _other_states(self, ledger: Ledger) -> list[tuple[str, float]]:
        """The name and start of each state after wealth, in the ledger's order."""
        held = zip(self.asset_names, self.holdings or [0.0] * ledger.assets, strict=True)
        return [
            *((f"held in {name}", money) for name, money in held if ledger.has_holdings),
            *((name, 0.0) for name in ("drawdown", "max drawdown") if ledger.has_drawdown),
            *zip(self.signals or (), self.signal_starts or (), strict=True),
        ]

    def _controls(self) -> Controls:
        return control_set(self.asset_names, *self._ranges(), self.group or (), self.long_only)

    def _ranges(self) -> tuple[list[float], list[float]]:
        """Each asset's least and greatest weight."""
        low, high = self._bound("min_weight", 0), self._bound("max_weight", 1)
        if self.long_only:
            low, high = [max(least, 0.0) for least in low], [min(most, 1.0) for most in high]
        return low, high

    def _bound(self, key: str, end: int) -> list[float]:
        """One end of each asset's range."""
        given: list[float] | None = getattr(self, key)
        if given is None:
            return [self.weights[end]] * len(self.asset_names)
        if self.weights[end] != USUAL_WEIGHTS[end]:
            raise ProblemError(f"{key} and weights = {self.weights} both set that end of the range; keep one")
        if self.long_only:
            check_long_only(key, given)
        if len(given) == 1:
            return given * len(self.asset_names)
        self.check_each_asset(key)
        return given

    def _motion(self, ledger: Ledger) -> dict[str, Any]:
        """The Problem's fields that move the state."""
        if noise := self.tabled_returns(ledger.dt):
            return {"transition": ledger.step, "noise": noise}
        if not ledger.has_drawdown:
            return self._diffusion(ledger)
        returns = self.normal_returns(self.drift, ledger.dt)
        return {
            "transition": lambda t, x, u, z: ledger.step(t, x, u, returns(z)),
            "noise": Normal(ledger.assets),
        }

    def _diffusion(self, ledger: Ledger) -> dict[str, Any]:
        dt, means, loadings = ledger.dt, Coefficients(self.drift), Coefficients(self.loadings())
        excess = Coefficients([[mean - self.rate] for mean in self.drift])

        def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            if ledger.has_holdings or self.payment:
                return ledger.change(t, x, u, means.to(x) * dt) / dt
            gain = ledger.at_risk(x, u) @ excess.to(x)
            return gain + (self.rate * x + self.contribution) if self.rate or self.contribution else gain

        def diffusion(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            if ledger.has_holdings:
                each = ledger.at_risk(x, u)[:, :, None] * loadings.to(x)
                return torch.cat([each.sum(1, keepdim=True), each], 1)
            exposure = (ledger.at_risk(x, u) @ loadings.to(x))[:, None]
            return exposure if ledger.assets == 1 else torch.linalg.vector_norm(exposure, dim=2, keepdim=True)

        return {"drift": drift, "diffusion": diffusion}


fund = Fund.build
