"""Finding the table in a file: its dates, its header, and the dated cells of each column."""

import re
from itertools import filterfalse, islice, pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from socc_models.errors import ProblemError
from socc_models.prices.dates import CLOCK, YEAR, is_date
from socc_models.prices.numbers import is_missing, is_number
from socc_models.text_file import read_tables

MAX_BYTES, MAX_ROWS, FIRST_ROWS = 20_000_000, 500_000, 100
DATE_HEADING = re.compile(r"(?i)dates?|day|month|year|time(stamp)?|datum|fecha|data|jahr")

Rows = dict[int, list[str]]


class Column(NamedTuple):
    name: str
    cells: dict[int, str]
    dates: dict[int, str]


def read_sheet(path: Path) -> tuple[list[Column], str, list[int]]:
    """The columns beside the dates, the file's delimiter, and the other rows below the header."""
    tables, delimiter = read_tables(path, MAX_BYTES)
    tops = [(dict(islice(table, FIRST_ROWS)), table) for table in tables]
    top, rest = max(tops, key=lambda sheet: _date_column(sheet[0])[0])
    (score, at), rows = _date_column(top), top | dict(islice(rest, MAX_ROWS))
    if len(rows) > MAX_ROWS:
        raise ProblemError(f"it has more than {MAX_ROWS:,} rows; keep one price a day")
    dated = {row: cells[at] for row, cells in rows.items() if is_date(_cell(cells, at))}
    dated = {
        row: cell for row, cell in dated.items() if not YEAR.fullmatch(cell) or _priced(rows[row]) - {at}
    }
    if not (score and (first := next((row for row in dated if _priced(rows[row]) - {at}), 0))):
        raise ProblemError("found no column of dates with prices beside it, as in 2024-01-31,101.5,98.2")
    above = {row: cells for row, cells in rows.items() if row < first and row not in dated}
    start, header = _header(above, (_priced(rows[first]) | _priced(rows[max(dated)])) - {at}, at)
    # Kenneth French's files go on below a gap, with years in place of months or with the same dates again.
    again = "" if YEAR.fullmatch(dated[first]) else YEAR.pattern
    again += "" if (heading := _cell(header, at)) else f"|{re.escape(dated[first])}"
    resumed = (row for last, row in pairwise(dated) if first <= last < row - 1)
    end = next((row for row in resumed if re.fullmatch(again, dated[row])), max(rows) + 1)
    body = {row: cells for row, cells in rows.items() if start < row < end and cells != header}
    body = {row: cells for row, cells in body.items() if row in dated or _priced(cells) - {at}}
    while not re.search(r"\d", _cell(last := body[max(body)], at) or "".join(_dates(last, header, heading))):
        body.popitem()  # closing totals
    if wide := next((row for row, cells in body.items() if len(cells) > len(header)), 0):
        raise ProblemError(
            f"row {wide} has {len(body[wide])} cells but the header, row {start}, has {len(header)}; "
            f"name every column, and put quotes around any cell that contains {delimiter!r}"
        )
    return _columns(header, body, at), delimiter, [row for row in rows if row > start and row not in body]


def _cell(cells: list[str], place: int) -> str:
    return cells[place] if place < len(cells) else ""


def _priced(cells: list[str]) -> set[int]:
    return {place for place, cell in enumerate(cells) if is_number(cell)}


def _dates(cells: list[str], names: list[str], heading: str) -> set[str]:
    """A number counts as a date only under the dates' own heading."""
    return {
        c
        for c, name in zip(cells, names, strict=False)
        if is_date(c) and (name == heading or not is_number(c))
    }


def _date_column(rows: Rows) -> tuple[float, int]:
    """How surely some column holds dates with something beside them, and its place."""
    scores = []
    for cells in zip_longest(*(cells for cells in rows.values() if len(cells) > 1), fillvalue=""):
        dates = [cell for cell in cells if is_date(cell)]
        bare = [cell for cell in dates if is_number(cell) and not (len(cell) == 8 and cell.isdigit())]
        # 1990 and 45322 could be prices, so they need a date's heading or order, and rank below others.
        in_order = bare[:12] in (sorted(bare[:12]), sorted(bare[:12], reverse=True))
        weight = 0.1 if any(map(DATE_HEADING.fullmatch, cells)) else 0.05 * in_order
        scores.append(len(dates) - (1 - weight) * len(bare))
    return max(scores, default=0), scores.index(max(scores)) if scores else 0


def _header(above: Rows, priced: set[int], at: int) -> tuple[int, list[str]]:
    """The row that tells most columns of prices apart, so neither a title nor units."""
    names = {row: {_cell(cells, place) for place in priced} - {""} for row, cells in above.items()}
    if not (rows := [row for row in above if names[row] or len(above[row]) > 1]) or not any(names.values()):
        raise ProblemError("no row above the prices names the assets; add one, separated as they are")
    best = max(
        rows, key=lambda row: (len(names[row]), bool(DATE_HEADING.fullmatch(_cell(above[row], at))), row)
    )
    if len(names[best]) >= sum(place > at for place in priced) or len(rows) == 1:
        return best, above[best]
    # Two rows share the naming, as Close,Close over A,B. A merged cell is empty after its first column.
    levels = [[_cell(above[row], i) for i in range(max(map(len, above.values())))] for row in rows[-2:]]
    filled = [[next(filter(None, level[i::-1]), "") for i in range(len(level))] for level in levels]
    return rows[-1], [" ".join(parts).strip() for parts in zip(*filled, strict=True)]


def _columns(header: list[str], body: Rows, at: int) -> list[Column]:
    """Each column takes the dates on its left, where there are several as in Date,A,Date,B."""
    table = [{row: _cell(cells, place) for row, cells in body.items()} for place in range(len(header))]
    tops = [list(islice(filterfalse(is_missing, cells.values()), FIRST_ROWS)) for cells in table]
    distinct = [len(_dates(top, [header[i]] * len(top), header[at])) for i, top in enumerate(tops)]
    dated = [count > max(len(top) / 2, 4) for count, top in zip(distinct, tops, strict=True)]
    if header[0] and len(header) > 2 and dated == [False, True] * (len(header) // 2):  # A,Date,B,Date
        return [Column(header[i], table[i], table[i + 1]) for i in range(0, len(header), 2)]
    columns, dates, follows_prices = [], table[at], False
    row_numbers = [[str(first + i) for i in range(len(body))] for first in (0, 1)]
    for place, (name, cells, top) in enumerate(zip(header, table, tops, strict=True)):
        if place == at or (dated[place] and (follows_prices or place < at)):
            dates, follows_prices = cells, False
        elif place == at + 1 and top and all(CLOCK.fullmatch(f" {cell}") for cell in top):
            dates = {row: f"{day} {cells[row]}".strip() for row, day in dates.items()}
        elif place > at or list(cells.values()) not in row_numbers:
            columns.append(Column(name, cells, dates))
            follows_prices |= any(map(is_number, top))
    return columns
