"""Prices within the day, such as a power market's. They may be zero or negative."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from socc_models.errors import ProblemError
from socc_models.prices.assets import choose
from socc_models.prices.dates import CLOCK, read_dates
from socc_models.prices.numbers import bad_cell, is_missing, is_number, read_prices, readings
from socc_models.prices.sheet import Column, read_sheet

Chooser = Callable[[list[str]], list[str]]
"""From the headings of the columns that hold numbers to those to read."""


def read_curve(
    path: Path,
    day_first: bool | None = None,
    columns: Sequence[str] | Chooser | None = None,
    *,
    days: Sequence[date] | None = None,
    gaps: bool = False,
) -> tuple[list[datetime], dict[str, list[float]]]:
    """The local start of each period in the order lived, and its prices. A day may have 23 or 25 hours.

    `days` keeps only those from a first to a last, which must be whole. `gaps` lets periods be missing.
    """
    every, delimiter, _ = read_sheet(path)
    if callable(columns):
        columns = columns([column.name for column in every if any(map(is_number, column.cells.values()))])
    chosen = choose(every, columns)
    prices = read_prices({column.name: column.cells for column in chosen}, delimiter)
    if not chosen or any(column.dates != chosen[0].dates for column in chosen):
        raise ProblemError("expected one column of times, and columns of prices that all share it")
    if delimiter != ",":
        _refuse_doubtful_commas(chosen)
    cells = {row: cell for row, cell in chosen[0].dates.items() if all(row in one for one in prices.values())}
    starts = _in_order_lived(cells, day_first)
    if days and starts:
        starts = _within(starts, days)
    times = list(starts.values())
    step = period(times)
    for row, (last, time) in zip(list(starts)[1:], pairwise(times), strict=True):
        if not (follows(last, time, step) or (gaps and time - last > step)):
            rest = "and no time twice" if gaps else "with no gap"
            raise ProblemError(f"row {row} has {time} after {last}; give one price every {step}, {rest}")
    if days and (times[0], times[-1] + step) != (_midnight(days[0]), _midnight(days[-1]) + timedelta(days=1)):
        raise ProblemError(
            f"its prices cover only {times[0]} to {times[-1] + step} of the time asked for; fill in the "
            "rest, or give a file of only the periods to trade, and no day"
        )
    return times, {name: [one[row] for row in starts] for name, one in prices.items()}


def period(times: Sequence[datetime]) -> timedelta:
    """The usual time from one row to the next."""
    if not (steps := Counter(b - a for a, b in pairwise(times) if b > a)):
        raise ProblemError(
            "it has no two times with every price; expected rows such as 2024-01-31 13:00,85.2"
        )
    return steps.most_common(1)[0][0]


def follows(last: datetime, time: datetime, step: timedelta) -> bool:
    """Whether the period that starts at `time` is the very next."""
    clocks_change = time.weekday() == 6 and time.hour < 5 and time.month in (3, 4, 9, 10, 11)
    return abs(time - last - step) in (timedelta(0), timedelta(hours=clocks_change))


def _midnight(day: date) -> datetime:
    return datetime.fromordinal(day.toordinal())


def _in_order_lived(cells: dict[int, str], day_first: bool | None) -> dict[int, datetime]:
    """Each row's time. An hour that comes twice is whole before it comes again."""
    days, seen, order = read_dates(cells, day_first), Counter[datetime](), []
    for row in sorted(cells, reverse=bool(days) and days[min(days)] > days[max(days)]):
        hour, minute, half = clock.groups() if (clock := CLOCK.search(cells[row])) else (0, 0, None)
        hour = int(hour) % 12 + 12 * (str(half).lower() == "pm") if half else int(hour)
        time = _midnight(days[row]) + timedelta(hours=hour, minutes=int(minute))
        seen[time] += 1
        order.append((time.replace(minute=0), seen[time], time, row))
    return {row: time for *_, time, row in sorted(order)}


def _within(starts: dict[int, datetime], days: Sequence[date]) -> dict[int, datetime]:
    if kept := {row: time for row, time in starts.items() if days[0] <= time.date() <= days[-1]}:
        return kept
    first, last = min(starts.values()).date(), max(starts.values()).date()
    raise ProblemError(f"it has no prices for {days[0]}; choose a day that it has, from {first} to {last}")


def _refuse_doubtful_commas(columns: list[Column]) -> None:
    """A factor of 1,000 in every price would not change a return, but it changes a profit."""
    cells = [(row, c.name, cell) for c in columns for row, cell in c.cells.items() if not is_missing(cell)]
    with_comma = next((place for place in cells if "," in place[2]), None)
    if with_comma and all(None not in readings(cell) for *_, cell in cells):
        raise bad_cell(*with_comma, "whose comma could mark thousands or decimals; give prices two decimals")
