"""Returns in place of prices. They jump about a level, where prices wander."""

import re
from datetime import date

import numpy as np
from numpy.typing import NDArray

from socc_models.errors import ProblemError

Array = NDArray[np.float64]


def growth(table: Array, headings: str, years: float) -> Array | None:
    """1 + return for a table (assets, dates) of returns over steps of `years`, and None for one of prices."""
    table = np.where(np.isin(table, (-99.99, -999)), np.nan, table)  # Kenneth French's marks for none
    if not (columns := [c for c in (c[np.isfinite(c)] for c in table) if len(c) > 3 and np.ptp(c)]):
        return None
    level, spread, count = np.array([(np.median(c), c.std(), len(c)) for c in columns]).T
    # Von Neumann's ratio, of ranks so that one wrong price cannot sway it: 2 for returns, near 0 for prices.
    jumps = np.array(
        [np.diff(r).var() / r.var() for r in (c.argsort(stable=True).argsort() for c in columns)]
    )
    signed = (jumps > 0.7) & (abs(level) < 2 * spread) & [(c < 0).mean() > 0.1 for c in columns]
    if signed.any() and (signed | (level < spread[signed].max())).all():
        if re.search(r"(?<!\d)%|percent", headings) or np.nanmin(table) <= -1:
            return 1 + table / 100
        if spread.max() < years**0.5 or "fraction" in headings:  # a volatility under 100 % a year
            return 1 + table
        raise ProblemError("it holds returns of no clear unit; put 'percent' or 'fraction' in a heading")
    if "price" in headings or jumps.max() < 1 or (abs(level - 1) > np.minimum(2 * spread + years, 0.3)).any():
        return None
    if "return" in headings or ((jumps > 1.3) & (count > 30) & (spread > 0.002)).any():
        return table
    if (table[:, 0] == 1).all():  # the growth of 1
        return None
    raise ProblemError("its numbers near 1 could be prices or returns; put 'price' or 'return' in a heading")


def compounded(factors: Array, rows: list[int]) -> Array:
    """Prices from 1 on the date before each asset's first return."""
    known = np.isfinite(factors)
    if (resumed := (known[:, 1:] & ~known[:, :-1] & (known.cumsum(1)[:, :-1] > 0)).any(0)).any():
        raise ProblemError(f"row {rows[resumed.argmax()]} lacks a return; give it, or give prices instead")
    return np.where(known | np.c_[known[:, 1:], known[:, -1]], np.nancumprod(factors, 1), np.nan)


def step_back(days: list[date], years: float) -> date:
    import pandas as pd

    step = pd.DateOffset(months=round(12 * years)) if years > 0.07 else pd.Timedelta(days=round(365 * years))
    step = pd.offsets.BDay() if years < 0.005 and all(day.weekday() < 5 for day in days) else step
    day = pd.Timedelta(days=1 if years > 0.07 else 0)  # so that a month's end stays one
    return date.fromordinal((pd.Timestamp(days[0]) + day - step - day).toordinal())
