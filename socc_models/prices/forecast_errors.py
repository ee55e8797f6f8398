"""The law of a forecast's errors, learned from history. With error = price - forecast,

    error' = persistence error + innovation.

The persistence is the slope of least absolute deviations. The innovations are all that it leaves unexplained,
as they came: none is trimmed, so they keep the spikes, and their mean keeps the forecast's bias.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from socc_models.errors import ProblemError
from socc_models.prices.curve import follows, period
from socc_models.prices.estimates import Array

FEWEST_PAIRS = 100  # with fewer, the persistence is in doubt by some 0.1, and no tail is seen


class ErrorLaw(NamedTuple):
    persistence: float
    innovations: list[float]


def learn_errors(
    times: Sequence[datetime], errors: Sequence[float], persistence: float | None = None
) -> ErrorLaw:
    """From the error in each period. Periods on both sides of a gap make no pair."""
    step = period(times) if len(times) > 1 else None
    places = [i for i, pair in enumerate(pairwise(times)) if step and follows(*pair, step)]
    if len(places) < FEWEST_PAIRS:
        raise ProblemError(
            f"it has {len(places)} pairs of successive periods to learn from, and it takes {FEWEST_PAIRS}"
        )
    now, later = np.array(errors)[places], np.array(errors)[1:][places]
    persistence = _median_slope(now, later) if persistence is None else persistence
    return ErrorLaw(persistence, (later - persistence * now).tolist())


def _median_slope(now: Array, later: Array) -> float:
    """Least squares would follow the few spikes, which fade faster than ordinary errors do."""
    from scipy.optimize import minimize_scalar  # slow to import

    def deviation(slope: float) -> float:
        rest = later - slope * now
        return float(np.abs(rest - np.median(rest)).mean())

    if np.allclose(now, now[0]):
        return 0.0
    return round(float(minimize_scalar(deviation, bounds=(-1, 1), method="bounded").x), 4)
