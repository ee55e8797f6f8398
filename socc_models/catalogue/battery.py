"""A battery that trades each step at that step's price S, which it sees only then. Time is in hours.

    f = S (e outflow - inflow / e) - wear_cost outflow        F = final_price Q
    g = (inflow + outflow) / (2 capacity), which counts full cycles

`power_market` has the law of S, and `store` the books. Without a forecast it is a diffusion.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from socc_models.catalogue.parameters import Listed, NonNegative, Ordered, Positive
from socc_models.catalogue.phrases import amount, extent, share
from socc_models.catalogue.power_market import PowerMarket
from socc_models.catalogue.store import Store
from socc_models.errors import ProblemError
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem

Charges = Annotated[list[NonNegative], Listed, Ordered]
# How many standard deviations of the error the first price may lie from its curve. Real errors have spikes.
NORMAL_SPREADS, LEARNED_SPREADS = 2, 3
ROUNDING = 1e-9  # of the capacity
IDLE = 0.005  # of the power: a smaller flow is reported as none

FILE_KEYS = """\
To trade on a forecast of your own, delete horizon, steps, mean_price, swing and peak (docs/battery.md).
forecast = "tomorrow.csv" # a time and a price in each row, such as every hour or quarter-hour
day = 2025-03-14          # if the file holds more: the day to trade, or [first, last]
To learn its errors, delete reversion and volatility too.
prices = "history.csv"    # a time, the price and its forecast in each row
learn_until = 2024-12-31  # the last day to learn from; all before the forecast if left out
persistence = 0.8         # the share of an error that is left a step later; learned if left out
price_column = "price"    # where the headings leave a doubt; forecast_column likewise
day_first = true          # where dates such as 01/02/2025 leave a doubt"""


class Battery(PowerMarket):
    """A battery that trades a mean-reverting daily price: the most profit within a budget of cycles."""

    kind = "battery"
    own_limit = "cycles"
    own_limit_words: ClassVar[dict[str, str]] = {"cycles": "expected number of full cycles"}
    watches = "cash earned plus the worth of the final charge; cash is then a third state"
    file_keys = (
        *PowerMarket.file_keys,
        *("day", "prices", "learn_until", "price_column", "forecast_column", "day_first"),
    )
    example_keys = FILE_KEYS

    capacity: Positive = Field(4.0, description="MWh")
    power: Positive = Field(1.0, description="the fastest change of charge, in MW")
    efficiency: float = Field(0.85, gt=0, le=1, description="the share of energy that a round trip returns")
    wear_cost: NonNegative | None = Field(None, description="money per MWh taken out of the battery")
    initial_charge: Charges | None = Field(
        None, description="MWh at the start, or a range [low, high] to solve for; any if left out"
    )
    initial_price: Annotated[list[float], Listed, Ordered] | None = Field(
        None, description="the first step's price, or a range; those near the curve if left out"
    )
    final_charge: Charges | None = Field(
        None, description="MWh that it must hold at the end, or a range [low, high]; any if left out"
    )
    final_price: float | None = Field(
        None, description="what a MWh left at the end is worth; mean_price if left out, or 0 with a forecast"
    )

    @model_validator(mode="after")
    def _check_charges(self) -> Self:
        for key in ("initial_charge", "final_charge"):
            if (ends := getattr(self, key)) and ends[1] > self.capacity:
                raise ValueError(
                    f"{key} reaches {ends[1]:g} MWh; expected at most capacity = {self.capacity:g}"
                )
        return self

    def parameters(self) -> dict[str, Any]:
        """The order is that of stored runs, whose identity depends on it."""
        given = super().parameters()
        first = [*given][: [*given].index("steps") + 1]
        return {key: given[key] for key in (*first, "capacity", "power", "efficiency")} | given

    def outcome_words(self) -> str:
        return "profit"

    def reward_words(self) -> str:
        return self.outcome_words()

    def action_words(self, start: Sequence[float], control: Sequence[float]) -> str:
        x, u = (torch.tensor([row], dtype=torch.float64, device="cpu") for row in (start, control))
        flow = float(self.store().flow(x.new_zeros(1), x, u))
        if abs(flow) < IDLE * self.power:
            return "Neither charge nor discharge in the first step."
        return f"{'Charge' if flow > 0 else 'Discharge'} at {abs(flow):,.4g} MW in the first step."

    def assumptions(self) -> list[str]:
        wear = f" Wear costs {amount(self.wear_cost)} per MWh taken out." if self.wear_cost else ""
        end = f"It must end with {extent(self.final_charge, amount)} MWh. " if self.final_charge else ""
        return [
            *super().assumptions(),
            f"The battery holds {amount(self.capacity)} MWh and moves {amount(self.power)} MW, and a round "
            f"trip returns {share(self.efficiency)}.{wear}",
            f"{end}Profit counts {amount(self._final_price)} for each MWh left.",
        ]

    @property
    def _final_price(self) -> float:
        usual = 0.0 if self.forecast else self.mean_price
        return usual if self.final_price is None else self.final_price

    def worth_of_charge(self, x: Tensor) -> Tensor:
        return self._final_price * x[:, 1]

    def outcome(self, x: Tensor) -> Tensor:
        return x[:, 2] + self.worth_of_charge(x)

    def store(self) -> Store:
        """Its books, which can also be stepped along real prices."""
        return Store(
            horizon=self.horizon,
            dt=self.dt,
            capacity=self.capacity,
            power=self.power,
            efficiency=self.efficiency,
            wear_cost=self.wear_cost,
            final_charge=self.final_charge,
        )

    def equations(self) -> Problem:
        store, cash = self.store(), [0.0] if self.outcome_is_watched else []
        reach = (LEARNED_SPREADS if self.innovations else NORMAL_SPREADS) * self.spread
        prices = self.initial_price or (self.opening - reach, self.opening + reach)
        low, high = ([*ends, *cash] for ends in zip(prices, self._initial_charges(store), strict=True))
        return Problem(
            horizon=self.horizon,
            steps=self.steps,
            initial=Box(low, high),
            controls=Box(-1.0, 1.0),
            **(self._transition(store) if self.forecast else self._diffusion(store, len(low))),
            reward=self.outcome if cash else self.worth_of_charge,
            running_reward=None if cash else store.earnings,
            cost=lambda x: x.new_zeros(len(x)),
            running_cost=store.cycles,
            budget=0.6,
            state_names=["price", "charge", *("cash" for _ in cash)],
            control_names=["charging"],
        )

    def _initial_charges(self, store: Store) -> list[float]:
        least, most = map(float, store.charges_in_reach(torch.zeros((), dtype=torch.float64, device="cpu")))
        low, high = self.initial_charge or (least, most)
        if max(least - low, high - most) > ROUNDING * self.capacity:
            raise ProblemError(
                f"at power = {self.power:g}, final_charge can be reached in {self.horizon:g} hours only from "
                f"{least:g} to {most:g} MWh; keep initial_charge within that"
            )
        return [low, high]

    def _transition(self, store: Store) -> dict[str, Any]:
        ahead, (noise, scale) = self.before_innovation(), self.innovation()
        return {
            "transition": lambda t, x, u, z: store.step(t, x, u, ahead(t, x[:, 0]) + scale * z[:, 0]),
            "noise": noise,
        }

    def _diffusion(self, store: Store, states: int) -> dict[str, Any]:
        """With the price's exact mean and variance over a step, since Euler's diverge at reversion dt > 2."""
        ahead, dt = self.before_innovation(), self.dt
        noise = Coefficients([[self.spread * math.sqrt((1 - self.kept**2) / dt)], *[[0.0]] * (states - 1)])

        def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            price = x[:, 0]
            return torch.stack([(ahead(t, price) - price) / dt, *store.rates(t, x, u)], 1)

        return {"drift": drift, "diffusion": lambda t, x, u: noise.to(x)}


battery = Battery.build
