"""Yearly drifts and covariances from prices at uneven dates.

Log returns r_i over spans d_i, which sum to T years, are taken as N(m d_i, C d_i):

    m = sum r_i / T        C = sum (r_i - m d_i)(r_i - m d_i)' / (T - sum d_i^2 / T)
    drift = m + diag(C) / 2

Dividing by calendar time needs no convention for the days in a year, and a gap counts for its true length.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from socc_models.prices.history import History

Array = NDArray[np.float64]

DAYS_A_YEAR = 365.25
FREQUENCIES = {
    "daily": 1,
    "weekly": 7,
    "fortnightly": 14,
    "monthly": 30.4,
    "quarterly": 91.3,
    "yearly": 365.25,
}
MAX_BLOCKS = 400


@dataclass(frozen=True)
class Estimates:
    frequency: str
    years: float
    sample_drift: Array
    drift_error: Array
    volatility: Array
    volatility_error: Array
    correlation: Array
    correlation_error: Array
    shrinkage: float
    """The weight that the Bayes-Stein drifts give to `shrunk_towards`."""
    shrunk_towards: float
    blocks: Array
    """Simple returns over consecutive stretches of `block_years`, for the bootstrap."""
    block_years: float


def estimate(history: History) -> Estimates:
    days = np.array(history.dates, dtype="datetime64[D]")
    gaps = np.diff(days).astype(float)
    usual_gap, years = float(np.median(gaps)), float(gaps.sum() / DAYS_A_YEAR)
    # Where markets close at weekends, Friday to Monday is one day.
    ticks = np.busday_count(days[:-1], days[1:]).astype(float) if np.is_busday(days).all() else gaps
    spans = ticks * years / ticks.sum()

    returns = np.diff(np.log(history.prices), axis=0)
    log_drift = returns.sum(0) / years
    surprises = returns - spans[:, None] * log_drift
    covariance = surprises.T @ surprises / (years - spans @ spans / years)
    volatility = np.sqrt(np.diag(covariance))
    scale = volatility.clip(min=1e-12)
    correlation = (covariance / np.outer(scale, scale)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)

    # From the squared surprises' own scatter, since fat tails make the normal formula far too small.
    variance_error = np.linalg.norm(surprises**2 - spans[:, None] * volatility**2, axis=0) / years
    drift = log_drift + volatility**2 / 2
    return Estimates(
        _frequency(usual_gap),
        years,
        drift,
        np.hypot(volatility / math.sqrt(years), variance_error / 2),
        volatility,
        variance_error / (2 * scale),
        correlation,
        (1 - correlation**2) * math.sqrt(spans @ spans) / years,
        *_bayes_stein(drift, covariance, years, len(returns)),
        *_blocks(history.prices, spans),
    )


def _frequency(usual_gap: float) -> str:
    names = (name for name, days in FREQUENCIES.items() if abs(usual_gap / days - 1) < 0.15)
    return next(names, f"every {usual_gap:g} days")


def _bayes_stein(drift: Array, covariance: Array, years: float, count: int) -> tuple[float, float]:
    """Jorion's (1986) weight on a common drift, and that drift: the least-variance portfolio's.

    A lone asset has no others to learn from, so its target is 0.
    """
    assets = len(drift)
    precision = np.linalg.pinv(covariance, rcond=1e-10, hermitian=True) * (count - assets - 2) / (count - 1)
    target = precision.sum(0) @ drift / precision.sum() if assets > 1 and precision.sum() > 0 else 0.0
    distance = years * (drift - target) @ precision @ (drift - target)
    return float((assets + 2) / (assets + 2 + distance)), float(target)


def _blocks(prices: Array, spans: Array) -> tuple[Array, float]:
    """At most MAX_BLOCKS returns that end on the last date, less those that a gap makes far too long."""
    length = math.ceil(len(spans) / MAX_BLOCKS)
    ends = np.arange(len(spans) % length, len(prices), length)
    lengths = np.diff(np.concatenate([[0], spans.cumsum()])[ends])
    regular = lengths <= 2.5 * np.median(lengths)
    returns = prices[ends[1:]] / prices[ends[:-1]] - 1
    return returns[regular], float(lengths[regular].mean())
