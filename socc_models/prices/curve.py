"""Prices within the day, such as a power market's. They may be zero or negative."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

from socc_models.errors import ProblemError
from socc_models.prices.assets import choose
from socc_models.prices.dates import CLOCK, read_dates
from socc_models.prices.numbers import read_prices
from socc_models.prices.sheet import read_sheet


def read_curve(
    path: Path, day_first: bool | None = None, columns: Sequence[str] | None = None
) -> tuple[list[datetime], dict[str, list[float]]]:
    """The local start of each period in the order lived, and its prices. A day may have 23 or 25 hours."""
    every, delimiter, _ = read_sheet(path)
    chosen = choose(every, columns)
    prices = read_prices({column.name: column.cells for column in chosen}, delimiter)
    if not chosen or any(column.dates != chosen[0].dates for column in chosen):
        raise ProblemError("expected one column of times, and columns of prices that all share it")
    cells = {row: cell for row, cell in chosen[0].dates.items() if all(row in one for one in prices.values())}
    days, seen, order = read_dates(cells, day_first), Counter[datetime](), []
    for row in sorted(cells, reverse=bool(days) and days[min(days)] > days[max(days)]):
        hour, minute, half = clock.groups() if (clock := CLOCK.search(cells[row])) else (0, 0, None)
        hour = int(hour) % 12 + 12 * (str(half).lower() == "pm") if half else int(hour)
        time = datetime.fromordinal(days[row].toordinal()) + timedelta(hours=hour, minutes=int(minute))
        seen[time] += 1
        order.append((time.replace(minute=0), seen[time], time, row))
    times, rows = [time for *_, time, _ in sorted(order)], [row for *_, row in sorted(order)]
    if not (steps := Counter(b - a for a, b in pairwise(times) if b > a)):
        raise ProblemError(
            "it has no two times with every price; expected rows such as 2024-01-31 13:00,85.2"
        )
    step = steps.most_common(1)[0][0]
    for row, (last, time) in zip(rows[1:], pairwise(times), strict=True):
        clocks_change = time.weekday() == 6 and time.hour < 5 and time.month in (3, 4, 9, 10, 11)
        if abs(time - last - step) not in (timedelta(0), timedelta(hours=clocks_change)):
            raise ProblemError(f"row {row} has {time} after {last}; give one price every {step}, with no gap")
    return times, {name: [one[row] for row in rows] for name, one in prices.items()}
