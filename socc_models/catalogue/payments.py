"""Money that enters or leaves a fund on a schedule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from socc_models.catalogue.parameters import Table
from socc_models.errors import ProblemError

ROUNDING = 0.01  # of a step or an interval, so that 0.0833 and 0.6667 both fall on a month's end


class Payment(Table):
    """`amount` at `time`, in years, and again after each `every` years up to `until` or the horizon."""

    time: float
    amount: float
    every: float | None = Field(None, ge=0.001)
    until: float | None = None

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if self.time <= 0:
            raise ValueError(f"time = {self.time:g} must be above 0; add what is paid today to the wealth")
        if self.until is not None and self.every is None:
            raise ValueError("until ends a repeated payment; add every, in years, or delete it")
        if self.until is not None and self.until < self.time:
            raise ValueError(f"until = {self.until:g} is before time = {self.time:g}; swap them")
        return self

    def times(self, horizon: float) -> NDArray[np.float64]:
        if self.every is None:
            return np.array([self.time])
        repeats = math.floor(((self.until or horizon) - self.time) / self.every + ROUNDING)
        return self.time + self.every * np.arange(max(repeats, 0) + 1.0)


def paid_in_each_step(payments: Sequence[Payment], horizon: float, steps: int) -> NDArray[np.float64]:
    """(steps,). A payment is made at the end of the step in which it falls."""
    paid, dt = np.zeros(steps), horizon / steps
    for place, payment in enumerate(payments):
        if (last := payment.until or payment.time) > horizon + ROUNDING * dt:
            raise ProblemError(
                f"payment[{place}] reaches {last:g} years, but horizon = {horizon:g}; "
                "end it sooner, or lengthen the horizon"
            )
        ends = np.ceil(payment.times(horizon) / dt - ROUNDING).clip(1, steps)
        np.add.at(paid, ends.astype(int) - 1, payment.amount)
    return paid
