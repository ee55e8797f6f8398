"""The price that a battery trades at: a curve m, plus an error that fades. Time is in hours.

    S' = m(t + dt) + persistence (S - m(t)) + innovation

m is a forecast, or else mean_price + swing cos(2 pi (t - peak) / 24). The innovation is one of a table's,
or else normal: the exact step of dS = dm + reversion (m - S) dt + volatility dW.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from torch import Tensor

from socc_models.catalogue.market import refuse_unused
from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import NonNegative, Positive, Steps
from socc_models.catalogue.phrases import amount, extent, share
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.noise import Empirical, Noise, Normal
from socc_models.problem.statement import MAX_SIZE

TURN = 2 * math.pi / 24
LEAST_FADING = 0.01  # of an error's variance in a step, so that one that never fades has a finite spread

UNUSED = {
    "forecast": ("mean_price", "swing", "peak"),
    "prices": ("reversion", "volatility", "innovations"),
    "innovations": ("reversion", "volatility"),
}
"""The keys that each of these stands in place of."""


def unused_keys(given: Container[str]) -> dict[str, str]:
    """Each with the key that stands in its place."""
    return {key: source for source, keys in UNUSED.items() if source in given for key in keys}


class PowerMarket(Model):
    time_unit = "hour"

    horizon: Positive = Field(24.0, description="hours to the end, from midnight")
    steps: Steps = 24
    mean_price: float = Field(60.0, description="money per MWh; the final charge is worth this too")
    swing: NonNegative = Field(25.0, description="how far the daily curve peaks above the mean, per MWh")
    peak: float = Field(17.0, ge=0, le=24, description="the hour of the daily peak")
    reversion: Positive = Field(0.3, description="the speed of return to the curve, per hour")
    volatility: NonNegative = Field(8.0, description="money per MWh, per root of an hour")
    forecast: list[float] | None = Field(
        None, min_length=1, max_length=MAX_SIZE["steps"], description="the price expected in each step"
    )
    persistence: float | None = Field(
        None, ge=-1, le=1, description="the share of the forecast's error that is left a step later"
    )
    innovations: list[float] | None = Field(
        None, min_length=1, description="what a step may add to the error, each as likely as the others"
    )

    @model_validator(mode="before")
    @classmethod
    def _count_steps(cls, given: dict[str, Any]) -> dict[str, Any]:
        forecast = given.get("forecast")
        is_valid = isinstance(forecast, list) and 0 < len(forecast) <= MAX_SIZE["steps"]
        return {"steps": len(given["forecast"])} | given if is_valid else given

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        refuse_unused(self._given, unused_keys(self._given))
        if (self.persistence is None) != (self.innovations is None):
            raise ValueError(
                'persistence and innovations go together; give both, or learn them with prices = "FILE.csv"'
            )
        if self.innovations and not self.forecast:
            raise ValueError('innovations are the errors of a forecast; add forecast = "FILE.csv"')
        if self.forecast and len(self.forecast) != self.steps:
            raise ValueError(f"the forecast has {len(self.forecast)} prices, so delete steps = {self.steps}")
        return self

    @property
    def _given(self) -> set[str]:
        return {key for key in self.model_fields_set if getattr(self, key) is not None}

    def parameters(self) -> dict[str, Any]:
        unused = unused_keys(self._given)
        return {key: value for key, value in super().parameters().items() if key not in unused}

    def assumptions(self) -> list[str]:
        curve = (
            f"a forecast of {extent(self.forecast, amount)} per MWh"
            if self.forecast
            else f"a daily curve of {amount(self.mean_price)} per MWh, give or take {amount(self.swing)}"
        )
        law = f"resampled from {len(self.innovations):,} past ones" if self.innovations else "normal"
        return [
            f"The price follows {curve}, and is seen only as its step comes.",
            f"Its errors are {law}. {share(self.kept)} of an error is left a step later.",
        ]

    @property
    def dt(self) -> float:
        return self.horizon / self.steps

    @property
    def kept(self) -> float:
        """The share of the error that is left after a step."""
        return math.exp(-self.reversion * self.dt) if self.persistence is None else self.persistence

    @property
    def spread(self) -> float:
        """The error's standard deviation in the long run."""
        if self.innovations is None:
            return self.volatility / math.sqrt(2 * self.reversion)
        return float(np.std(self.innovations)) / math.sqrt(max(1 - self.kept**2, LEAST_FADING))

    @property
    def opening(self) -> float:
        """m(0)"""
        if self.forecast:
            return self.forecast[0]
        return self.mean_price + self.swing * math.cos(TURN * self.peak)

    def curve(self) -> Callable[[Tensor], Tensor]:
        """m, (n,). At the horizon, when nothing is traded, a forecast stays at its last price."""
        if self.forecast is None:
            return lambda t: self.mean_price + self.swing * (TURN * (t - self.peak)).cos()
        table = Coefficients(self.forecast)
        return lambda t: table.to(t)[(t / self.dt).round().long().clamp(0, self.steps - 1)]

    def before_innovation(self) -> Callable[[Tensor, Tensor], Tensor]:
        """From t and this step's price to the next step's, less its innovation; each (n,)."""
        curve, kept, dt = self.curve(), self.kept, self.dt
        return lambda t, price: curve(t + dt) + kept * (price - curve(t))

    def innovation(self) -> tuple[Noise, float]:
        """Its law, as a noise and the factor to multiply that by."""
        if self.innovations is None:
            return Normal(1), self.spread * math.sqrt(1 - self.kept**2)
        return Empirical(self.innovations), 1.0
