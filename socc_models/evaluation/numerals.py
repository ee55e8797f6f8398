"""Numbers as a reader wants them: no more digits than are known."""

from __future__ import annotations

import math

from socc_models.dynamics.estimate import Estimate

MOST_DIGITS = 6  # float32 holds no more


def plain(number: float, digits: int = 4) -> str:
    """`digits` significant digits, with thousands separators in place of a modest exponent."""
    rounded = float(f"{number:.{digits}g}") + 0.0
    return f"{rounded:,.0f}" if 10**digits <= abs(rounded) < 1e12 else f"{rounded:,.{digits}g}"


def with_error(estimate: Estimate) -> str:
    """The mean and its standard error, both to the error's second digit."""
    mean, stderr = estimate.mean, estimate.stderr
    if not stderr > abs(mean) * 10**-MOST_DIGITS:
        return plain(mean, MOST_DIGITS)
    places = 1 - math.floor(math.log10(stderr))
    if not -9 <= places <= 7:
        return f"{mean:.{MOST_DIGITS}g} ± {stderr:.2g}"
    return " ± ".join(f"{round(number, places):z,.{max(places, 0)}f}" for number in (mean, stderr))


def percent(share: float) -> str:
    return f"{100 * share:z,.{2 if abs(share) < 0.01 else 1 if abs(share) < 2 else 0}f} %"
