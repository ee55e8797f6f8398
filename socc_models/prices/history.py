"""A price history: the dates on which every asset has a price, and why the other rows were left out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from socc_models.errors import ProblemError
from socc_models.prices.dates import read_dates
from socc_models.prices.numbers import read_prices
from socc_models.prices.sheet import read_sheet


@dataclass(frozen=True)
class History:
    assets: list[str]
    dates: list[date]
    """Oldest first."""
    rows: list[int]
    """Where each date stands in the file."""
    prices: NDArray[np.float64]
    """(dates, assets)"""
    left_out: dict[str, list[int]]
    """The file's other rows, by reason."""
    notes: list[str]


def read_history(path: Path, day_first: bool | None = None, assets: Sequence[str] | None = None) -> History:
    """No price is ever filled in: carrying one forward would invent a return of zero."""
    sheet = read_sheet(path, assets)
    dates = read_dates(sheet.dates, day_first)
    columns = read_prices(sheet.columns, sheet.delimiter)
    notes = list(sheet.notes)
    left_out: dict[str, list[int]] = defaultdict(list, {"no date": sheet.undated} if sheet.undated else {})

    first_rows: dict[date, int] = {}
    for row, day in dates.items():
        if first_rows.setdefault(day, row) != row:
            _merge_repeat(columns, day, first_rows[day], row)
            left_out["a repeat of an earlier row"].append(row)
    for name in [name for name, prices in columns.items() if len(set(prices.values())) < 2]:
        notes.append(f"Left out the column {name!r}: it has fewer than two different prices.")
        del columns[name]
    if not columns:
        raise ProblemError("no column has two different prices; expected a row a date and a column an asset")

    used: dict[date, int] = {}
    for day, row in sorted(first_rows.items()):
        if absent := [name for name, prices in columns.items() if row not in prices]:
            more = f" and {len(absent) - 3} more" if len(absent) > 3 else ""
            left_out[f"no price for {', '.join(absent[:3])}{more}"].append(row)
        else:
            used[day] = row
    if len(used) < (needed := len(columns) + 4):
        shortest = min(columns, key=lambda name: len(columns[name]))
        raise ProblemError(
            f"only {len(used)} dates have a price for every asset, and {len(columns)} assets need "
            f"{needed}; add dates, or drop assets ({shortest!r} has the fewest, {len(columns[shortest])})"
        )
    table = np.array([[prices[row] for prices in columns.values()] for row in used.values()])
    by_reason = {reason: sorted(rows) for reason, rows in left_out.items()}
    return History(list(columns), list(used), list(used.values()), table, by_reason, notes)


def _merge_repeat(columns: dict[str, dict[int, float]], day: date, first: int, repeat: int) -> None:
    for name, prices in columns.items():
        if repeat in prices and prices.setdefault(first, prices[repeat]) != prices[repeat]:
            raise ProblemError(
                f"the date {day} appears twice with two prices for {name!r}: "
                f"{prices[first]} in row {first} and {prices[repeat]} in row {repeat}; "
                "keep one row a date, with a column for each asset"
            )
