"""A price history: the dates on which every asset has a price, and why the other rows were left out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from socc_models.errors import ProblemError
from socc_models.prices.assets import choose, in_percent, without_quotes
from socc_models.prices.dates import read_dates
from socc_models.prices.numbers import bad_cell, read_prices
from socc_models.prices.returns import compounded, growth, step_back
from socc_models.prices.sheet import Column, read_sheet

SLIP = 8  # a price that moves by this factor and then back is in another unit, or has lost its decimal mark
SPARE_DATES = 4  # beyond one for each asset, so that the covariance's inverse has a mean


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
    every, delimiter, others = read_sheet(path)
    columns = {column.name: column for column in choose(every, assets)}
    numbers = read_prices({name: column.cells for name, column in columns.items()}, delimiter)
    repeats: set[int] = set()
    row_of = {name: _rows_by_date(c, numbers[name], day_first, repeats) for name, c in columns.items()}
    days = sorted(set().union(*row_of.values()))
    years = float(np.median([(b - a).days for a, b in pairwise(days)] or 1)) / 365
    series = {
        name: np.array([numbers[name].get(row_of[name].get(day, 0), np.nan) for day in days])
        for name in columns
        if len(set(numbers[name].values())) > 1
    }
    if not (names := list(series) if assets else without_quotes(series, years)):
        raise ProblemError("no column has two different prices; expected a row a date and a column an asset")
    offered = columns.values() if assets or len(columns[names[0]].cells) < len(every[0].cells) else every
    unused = [c.name for c in offered if c.name and all(c.cells is not columns[n].cells for n in names)]
    notes = [f"Not taken as assets: {', '.join(map(repr, unused))}."] if unused else []
    rows = [next(of[day] for of in row_of.values() if day in of) for day in days]
    table, percent = np.array([series[name] for name in names]), any(in_percent(columns[n]) for n in names)
    if (factors := growth(table, " ".join(names).lower() + " %" * percent, years)) is not None:
        notes.append("The numbers are simple returns, which were compounded into prices.")
        if np.isfinite(factors[:, 0]).all():  # the first return starts from a date that the file lacks
            days, rows = [step_back(days, years), *days], [min(rows) - 1, *rows]
            factors = np.c_[np.full(len(names), np.nan), factors]
        table = compounded(factors, rows)
    elif percent:
        raise ProblemError("its percentages do not rise and fall as returns do; give prices, not yields")
    for name, prices in zip(names, table, strict=True):
        _check_prices(columns[name], prices, [row_of[name].get(day, 0) for day in days])

    left_out = defaultdict(list, {"outside the table": others, "a repeat of an earlier row": [*repeats]})
    for step in np.flatnonzero(~(used := np.isfinite(table).all(0))):
        absent = [name for name, price in zip(names, table[:, step], strict=True) if np.isnan(price)]
        more = f" and {len(absent) - 3} more" if len(absent) > 3 else ""
        left_out[f"no price for {', '.join(absent[:3])}{more}"].append(rows[step])
    if len(steps := np.flatnonzero(used)) < (fewest := len(names) + SPARE_DATES):
        raise ProblemError(
            f"only {len(steps)} dates have a price for every asset, and {len(names)} assets need "
            f"{fewest}; add dates, or drop assets ({names[np.isnan(table).sum(1).argmax()]!r} first)"
        )
    by_reason = {reason: sorted(set(rows)) for reason, rows in left_out.items() if rows}
    return History(names, [days[i] for i in steps], [rows[i] for i in steps], table.T[used], by_reason, notes)


def _rows_by_date(
    column: Column, prices: dict[int, float], day_first: bool | None, repeats: set[int]
) -> dict[date, int]:
    rows: dict[date, int] = {}
    cells = {row: cell for row, cell in column.dates.items() if cell or row in prices}
    for row, day in read_dates(cells, day_first).items():
        if (first := rows.setdefault(day, row)) != row:
            repeats.add(row)
        if row in prices and prices.setdefault(first, prices[row]) != prices[row]:
            why = "keep" if cells[first] == cells[row] else "these are prices within a day, and a fund takes"
            raise ProblemError(
                f"the date {day} appears twice with two prices for {column.name!r}: {prices[first]} in row "
                f"{first} and {prices[row]} in row {row}; {why} one price a date, such as the last"
            )
    return rows


def _check_prices(column: Column, prices: NDArray[np.float64], every_row: list[int]) -> None:
    prices, rows = prices[known := np.isfinite(prices)], np.array(every_row)[known].tolist()
    if (prices <= 0).any():
        why = "but a price cannot be zero, negative or infinite; empty the cell, or name the --assets"
        raise bad_cell(row := rows[(prices <= 0).argmax()], column.name, column.cells[row], why)
    moves = np.diff(np.log(prices))
    leaps = np.flatnonzero(abs(moves) > np.log(SLIP))
    slips = [a + 1 for a, b in pairwise(leaps) if abs(moves[a] + moves[b]) < np.log(2)]
    slips += [a and a + 1 for a in leaps if a in (0, len(moves) - 1) and abs(moves[a]) > 2 * np.log(SLIP)]
    for step in slips:
        times = prices[step] / prices[abs(step - 1)]
        why = f"{times:.3g} times the price beside it; if that is pence for pounds or a slip, correct it"
        raise bad_cell(rows[step], column.name, column.cells.get(rows[step], ""), why)
