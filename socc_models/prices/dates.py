"""Dates as people write them. Day or month first is decided for the whole file, and never guessed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import pairwise

from socc_models.errors import ProblemError

SPREADSHEET_EPOCH = date(1899, 12, 30)
SERIAL = re.compile(r"[2-6]\d{4}([.,]0+)?")
CLOCK = re.compile(r"(t|,? +)\d{1,2}:\d\d.*")
WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")

# A date's shape, with 9 for one or two digits, Y for four and a for a word, and its formats: day first,
# then month first.
FORMATS = {
    "Y 9 9": ("%Y %m %d",),
    "YY": ("%Y%m%d",),
    "Y a 9": ("%Y %b %d",),
    "9 a Y": ("%d %b %Y",),
    "9 a 9": ("%d %b %y",),
    "a 9 Y": ("%b %d %Y",),
    "a 9 9": ("%b %d %y",),
    "9 9 Y": ("%d %m %Y", "%m %d %Y"),
    "9 9 9": ("%d %m %y", "%m %d %y"),
    "Y 9": ("%Y %m",),
    "9 Y": ("%m %Y",),
    "a Y": ("%b %Y",),
    "a 9": ("%b %y",),
}


def _words(cell: str) -> list[str]:
    bare = WEEKDAY_OR_ORDINAL.sub("", CLOCK.sub("", cell.lower().lstrip("'")))
    return [word if word.isdigit() else word[:3] for word in re.findall(r"\d+|[^\W\d]+", bare)]


def _shape(words: list[str]) -> str:
    return " ".join("Y" * (len(word) // 4) or "9" if word.isdigit() else "a" for word in words)


@lru_cache(maxsize=4096)
def readings(cell: str) -> tuple[date | None, date | None]:
    """The cell as a day-first and as a month-first date. They are equal unless the order matters."""
    if SERIAL.fullmatch(cell):
        day = SPREADSHEET_EPOCH + timedelta(days=int(cell[:5]))
        return day, day
    if len(cell) > 60 or re.fullmatch(r"\d+[.,]\d+", cell):
        return None, None
    words = _words(cell)
    days = [_parse(" ".join(words), form) for form in FORMATS.get(_shape(words), ())] or [None]
    return days[0], days[-1]


def _parse(text: str, form: str) -> date | None:
    try:
        return datetime.strptime(text, form).date()
    except ValueError:
        return None


def read_dates(cells: Mapping[int, str], day_first: bool | None) -> dict[int, date]:
    """The date of each row, from its cell."""
    both = {row: readings(cell) for row, cell in cells.items()}
    only_day = next((row for row, (_, as_month) in both.items() if as_month is None), None)
    only_month = next((row for row, (as_day, _) in both.items() if as_day is None), None)
    if day_first is None and only_day and only_month:
        raise ProblemError(
            f"row {only_day} has the day first ({cells[only_day]!r}) but row {only_month} has the month "
            f"first ({cells[only_month]!r}); write all dates one way, such as 2024-01-31"
        )
    if day_first is None and not (only_day or only_month):
        for row, (as_day, as_month) in both.items():
            if as_day != as_month:
                raise ProblemError(
                    f"the dates could be day-first or month-first throughout: row {row} has "
                    f"{cells[row]!r}, which is {as_day} or {as_month}. Say which with --day-first or "
                    "--month-first (day_first = true or false in a problem file), "
                    "or write dates as 2024-01-31"
                )
    side = 0 if (only_day if day_first is None else day_first) else 1
    dates: dict[int, date] = {}
    for row, pair in both.items():
        if (day := pair[side]) is None:
            raise ProblemError(
                f"row {row} has {cells[row]!r}, which is no {('day', 'month')[side]}-first date"
            )
        dates[row] = day
    _check_short_years(cells, dates)
    return dates


def _check_short_years(cells: Mapping[int, str], dates: Mapping[int, date]) -> None:
    """24-01-31 reads as well with the year first as last. Only dates in order vouch for the reading."""
    short = [row for row, cell in cells.items() if _shape(_words(cell)) in ("9 9 9", "9 a 9", "a 9")]
    moves = [(row, dates[row] > dates[last]) for last, row in pairwise(short) if dates[row] != dates[last]]
    for row, forward in moves:
        if forward != moves[0][1]:
            raise ProblemError(
                f"row {row} has {cells[row]!r}, which read as {dates[row]} is out of order, so the two-digit "
                "year is in doubt; write years with four digits"
            )
