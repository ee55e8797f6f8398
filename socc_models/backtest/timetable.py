"""Where the steps of consecutive mandates fall among the dates that have prices."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import batched, count, pairwise
from statistics import median_low

import pandas as pd

from socc_models.errors import ProblemError
from socc_models.prices.estimates import DAYS_A_YEAR

LONGEST_CLOSURE = 14  # days; a market's holidays are shorter, so a longer gap is missing data
ROUNDING = 0.01  # of a month, so that 0.0833 years is one


@dataclass(frozen=True)
class Step:
    dates: Sequence[date]
    """The date of the decision, and every later one up to the next decision."""
    due: date
    """The step's end, which is after its last date if the prices stop first."""


@dataclass(frozen=True)
class Period:
    """The part of a mandate that has prices."""

    steps: Sequence[Step]
    complete: bool

    @property
    def start(self) -> date:
        return self.steps[0].dates[0]

    @property
    def end(self) -> date:
        return self.steps[-1].dates[-1]


def periods(dates: Sequence[date], horizon: float, steps: int) -> list[Period]:
    """Mandates of `horizon` years from the first date to the last. Each starts on the day that one ends."""
    _check_spacing(dates, DAYS_A_YEAR * horizon / steps)
    return [
        Period(own, complete=len(own) == steps and own[-1].due <= dates[-1])
        for own in batched(_steps(dates, horizon / steps), steps)
    ]


def _steps(dates: Sequence[date], dt: float) -> Iterator[Step]:
    """Each ends on the first date at or after its end in the calendar, so that no rounding builds up."""
    # Monthly prices come a few days early when the month is short, or ends on a weekend.
    early, first = timedelta(median_low((b - a).days for a, b in pairwise(dates)) // 4), 0
    for done in count(1):
        due = _later(dates[0], done, dt)
        last = bisect_left(dates, due - early)
        yield Step(dates[first : last + 1], dates[last] if last < len(dates) else due)
        if (first := last) >= len(dates) - 1:
            return


def _later(day: date, steps: int, dt: float) -> date:
    if not (months := round(12 * dt)) or abs(12 * dt - months) > ROUNDING:
        return day + timedelta(round(steps * dt * DAYS_A_YEAR))
    later: date = (day + pd.DateOffset(months=steps * months)).date()
    return later


def _check_spacing(dates: Sequence[date], days: float) -> None:
    """Steps that share a date would trade again and again at one price."""
    if (usual := (dates[-1] - dates[0]).days / (len(dates) - 1)) > 1.2 * days:
        raise ProblemError(
            f"a step lasts {days:.3g} days, but the prices are {usual:.3g} days apart; "
            "lower steps, or give more frequent prices"
        )
    for before, after in pairwise(dates):
        if (after - before).days > max(2 * days, LONGEST_CLOSURE):
            raise ProblemError(
                f"no date between {before} and {after} has a price for every asset, and a step lasts "
                f"{days:.3g} days; fill the gap, or keep it out with --since or --until"
            )
