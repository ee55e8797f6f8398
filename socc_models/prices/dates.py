"""Dates as people write them. Day or month first is decided for the whole column, and never guessed."""

import re
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from functools import lru_cache
from itertools import pairwise

from socc_models.errors import ProblemError

SERIAL, SPREADSHEET_EPOCH = re.compile(r"[2-6]\d{4}([.,]0+)?"), date(1899, 12, 30)
YEAR = re.compile(r"(1[789]|20)\d\d")
CLOCK = re.compile(r"(?i)(?:t|,? +)(\d{1,2}):(\d\d)(?::\d\d)? ?([ap]m)?.*")
WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
SPELLINGS = "%Y %m %d,%Y %b %d,%d %b %Y,%d %b %y,%b %d %Y,%b %d %y,%d %m %Y,%d %m %y,%Y %m,%m %Y,%b %Y,%b %y"


def _words(cell: str) -> list[str]:
    bare = WEEKDAY_OR_ORDINAL.sub("", CLOCK.sub("", cell.lower().lstrip("'")))
    return [word if word.isdigit() else word[:3] for word in re.findall(r"\d+|[^\W\d]+", bare)]


def _shape(words: list[str]) -> str:
    """9 for one or two digits, Y for four, and a for a word."""
    return " ".join("Y" * (len(word) // 4) or "9" if word.isdigit() else "a" for word in words)


FORMATS = {_shape(f"{SPREADSHEET_EPOCH:{form}}".split()): form for form in [*SPELLINGS.split(","), "%Y%m%d"]}


@lru_cache(maxsize=2**16)
def readings(cell: str) -> tuple[date | None, date | None]:
    """The cell as a day-first and as a month-first date. They are equal unless the order matters."""
    if SERIAL.fullmatch(cell):
        return (day := SPREADSHEET_EPOCH + timedelta(days=int(cell[:5]))), day
    if re.fullmatch(rf"{YEAR.pattern}(\d\d)?", cell):
        cell = f"{cell[:4]}-{cell[4:] or 1}"
    if len(cell) > 80 or re.fullmatch(r"\d+[.,]\d+", cell):
        return None, None
    form = FORMATS.get(_shape(words := _words(cell)))
    return (_parse(words, form), _parse(words, form.replace("%d %m", "%m %d"))) if form else (None, None)


def _parse(words: list[str], form: str) -> date | None:
    try:
        return datetime.strptime(" ".join(words), form).date()
    except ValueError:
        return None


def is_date(cell: str) -> bool:
    return any(readings(cell))


def read_dates(cells: Mapping[int, str], day_first: bool | None) -> dict[int, date]:
    """The date of each row, from its cell."""
    both = {row: readings(cell) for row, cell in cells.items()}
    years = [row for row, cell in cells.items() if YEAR.fullmatch(cell)]
    for row in [row for row in both if not any(both[row])] or (years if len(years) < len(cells) else []):
        raise ProblemError(
            f"row {row} has prices but its date is {cells[row][:40]!r}; write it as 2024-01-31"
        )
    only_day, only_month = (next((row for row in both if not both[row][side]), 0) for side in (1, 0))
    if day_first is None and only_day and only_month:
        raise ProblemError(
            f"row {only_day} has the day first ({cells[only_day]!r}) but row {only_month} has the month "
            f"first ({cells[only_month]!r}); write all dates one way, such as 2024-01-31"
        )
    doubtful = next((row for row, (as_day, as_month) in both.items() if as_day != as_month), 0)
    if day_first is None and doubtful and not (only_day or only_month):
        raise ProblemError(
            f"the dates could be day-first or month-first throughout: row {doubtful} has "
            f"{cells[doubtful]!r}. Say which with --day-first or --month-first (day_first in a problem file)"
        )
    side = 0 if (only_day if day_first is None else day_first) else 1
    if wrong := (only_month, only_day)[side]:
        raise ProblemError(
            f"row {wrong} has {cells[wrong]!r}, which is no {('day', 'month')[side]}-first date"
        )
    dates = {row: day for row, pair in both.items() if (day := pair[side])}
    # 24-01-31 reads as well with the year first as last. Only dates in order vouch for the reading.
    short = [row for row, cell in cells.items() if not re.search(r"\d{4}", CLOCK.sub("", cell))]
    moves = [(row, dates[row] > dates[last]) for last, row in pairwise(short) if dates[row] != dates[last]]
    if turn := next((row for row, forward in moves if forward != moves[0][1]), 0):
        raise ProblemError(
            f"row {turn} has {cells[turn]!r}, which read as {dates[turn]} is out of order, so the two-digit "
            "year is in doubt; write years with four digits"
        )
    return dates
