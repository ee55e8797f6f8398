"""A fund's figures, from the value V of one unit on each of n + 1 dates that span T years.

return = (V_n / V_0)^(1 / T) - 1        volatility = sd(V_i / V_(i-1)) sqrt(n / T)
max_drawdown = max_i (1 - V_i / max_(j <= i) V_j)
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import date

import numpy as np

from socc_models.prices.estimates import DAYS_A_YEAR, Array


def performance(values: Mapping[date, float], traded: float, weights: Array) -> dict[str, float]:
    """`traded` sums the money traded over wealth, and `weights` are the assets' after each trade."""
    years, worth = (max(values) - min(values)).days / DAYS_A_YEAR, np.array(list(values.values()))
    alive = worth[:-1] > 0
    moves, growth = worth[1:][alive] / worth[:-1][alive], worth[-1] / worth[0]
    return {
        "return": float(growth ** (1 / years) - 1),
        "total_return": float(growth - 1),
        "volatility": float(moves.std(ddof=1)) * math.sqrt(len(alive) / years)
        if len(moves) > 1
        else math.nan,
        "max_drawdown": float(drawdowns(worth).max()),
        "turnover": traded / years,
        "largest_weight": float(np.abs(weights).max()),
    }


def drawdowns(worth: Array) -> Array:
    return 1 - worth / np.maximum.accumulate(worth)
