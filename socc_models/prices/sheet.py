"""Finding the table in a CSV file: its separator, header, date column and price columns."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from socc_models.catalogue.market import MAX_ASSETS
from socc_models.catalogue.parameters import nearest, spelling
from socc_models.errors import ProblemError
from socc_models.prices import dates
from socc_models.prices.numbers import is_missing, is_number
from socc_models.text_file import read_text

MAX_BYTES = 20_000_000
MAX_ROWS = 50_000
DELIMITERS = ",;\t|"
FIRST_ROWS = 100
DATE_HEADINGS = ("date", "dates", "day", "month", "time", "timestamp", "datum", "fecha", "data")

Rows = dict[int, list[str]]
"""Cells by row number, as a spreadsheet counts rows."""


@dataclass(frozen=True)
class Sheet:
    delimiter: str
    dates: dict[int, str]
    columns: dict[str, dict[int, str]]
    undated: list[int]
    """Rows of text below the header, such as a footnote."""
    notes: list[str]


def read_sheet(path: Path, assets: Sequence[str] | None = None) -> Sheet:
    text = read_text(path, MAX_BYTES)
    if (lines := text.count("\n")) > MAX_ROWS:
        raise ProblemError(
            f"it has {lines:,} rows, and socc reads at most {MAX_ROWS:,}; keep one price a day"
        )
    delimiter, date_column = _layout(text)
    rows = _split(text, delimiter)
    dated = {row: cells for row, cells in rows.items() if _has_date(cells, date_column)}
    header_row, header = _header(rows, dated, date_column)
    body = {row: cells for row, cells in dated.items() if row > header_row}
    undated = [row for row in rows if row > header_row and row not in body]
    for row in undated:
        _check_undated(row, rows[row], date_column, header, is_last=row > max(body))
    for row, cells in body.items():
        if len(cells) > len(header):
            raise ProblemError(
                f"row {row} has {len(cells)} cells but the header, row {header_row}, has {len(header)}; "
                f"name every column, and put quotes around any cell that contains {delimiter!r}"
            )
    notes: list[str] = []
    columns = _price_columns(header, body, date_column, assets, notes)
    return Sheet(delimiter, {row: cells[date_column] for row, cells in body.items()}, columns, undated, notes)


def _split(text: str, delimiter: str, limit: int | None = None) -> Rows:
    """The rows that are not empty, less their empty last cells."""
    rows: Rows = {}
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row, raw in enumerate(reader, 1):
            cells = [" ".join(cell.split()) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[row] = cells
            if len(rows) == limit:
                break
    except csv.Error as error:
        if limit is None:
            raise ProblemError(
                f"row {max(rows, default=0) + 1} is not CSV ({error}); check its quotes"
            ) from None
    return rows


def _cell(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _has_date(cells: list[str], column: int) -> bool:
    return any(dates.readings(_cell(cells, column)))


def _layout(text: str) -> tuple[str, int]:
    """The separator and column that give the most rows with a date and something beside it."""
    scores: dict[tuple[str, int], float] = {}
    for delimiter in DELIMITERS:
        for cells in _split(text, delimiter, FIRST_ROWS).values():
            for column, cell in enumerate(cells[: 2 * MAX_ASSETS] if len(cells) > 1 else ()):
                if any(dates.readings(cell)) and not set(cell) & set(DELIMITERS[1:]):
                    # A spreadsheet's day number could be a price, so any other date outranks it.
                    weight = 0.1 if cell[:5].isdigit() and len(cell) != 8 else 1
                    scores[delimiter, column] = scores.get((delimiter, column), 0) + weight
    if not scores:
        raise ProblemError(
            "found no column of dates with prices beside it; expected a header such as Date,Stocks,Bonds "
            "and then rows such as 2024-01-31,101.5,98.2"
        )
    return max(scores, key=lambda layout: scores[layout])


def _header(rows: Rows, dated: Rows, date_column: int) -> tuple[int, list[str]]:
    """The row above the prices that tells most of their columns apart, so neither a title nor units."""
    first = next((row for row, cells in dated.items() if _has_price(cells, date_column)), None)
    if first is None:
        raise ProblemError("found dates but no prices beside them")
    ends = (dated[first], dated[max(dated)])
    priced = {place for cells in ends for place, cell in enumerate(cells) if is_number(cell)} - {date_column}

    def fitness(row: int) -> tuple[int, bool, int]:
        names = {_cell(rows[row], place) for place in priced} - {""}
        return len(names), spelling(_cell(rows[row], date_column)) in DATE_HEADINGS, row

    row = max((row for row in rows if row < first and row not in dated), key=fitness, default=None)
    if row is None or not fitness(row)[0]:
        raise ProblemError(f"row {first} has prices, but no row above it names the assets; add a header row")
    return row, rows[row]


def _has_price(cells: list[str], date_column: int) -> bool:
    return any(is_number(cell) for column, cell in enumerate(cells) if column != date_column)


def _check_undated(row: int, cells: list[str], date_column: int, header: list[str], is_last: bool) -> None:
    """Text and closing totals may be passed over; prices whose date is unreadable may not."""
    cell = _cell(cells, date_column)
    is_total = is_last and not any(map(str.isdigit, cell))
    if cells != header and _has_price(cells, date_column) and not is_total:
        raise ProblemError(f"row {row} has prices but its date is {cell[:40]!r}; write it as 2024-01-31")


def _price_columns(
    header: list[str], body: Rows, date_column: int, assets: Sequence[str] | None, notes: list[str]
) -> dict[str, dict[int, str]]:
    places = [place for place in range(len(header)) if place != date_column]
    spelled = {spelling(header[place]): place for place in places}
    if assets is not None:
        for asset in assets:
            if spelling(asset) not in spelled:
                closest = header[spelled[nearest(asset, spelled)]]
                raise ProblemError(f"assets names {asset!r}, which is no column; the nearest is {closest!r}")
        places = [place for asset in assets for place in places if spelling(header[place]) == spelling(asset)]
    elif {"open", "high", "low"} <= spelled.keys() and len(spelled) == len(places):
        closes = [
            name
            for name in ("adj_close", "adjusted_close", "close", "close/last", "price")
            if name in spelled
        ]
        if closes:
            places = [spelled[closes[0]]]
            notes.append(f"The columns are one asset's quotes: used {header[places[0]]!r} alone.")
    if (count := sum(bool(header[place]) for place in places)) > MAX_ASSETS:
        raise ProblemError(
            f"it has {count:,} columns, and a fund has at most {MAX_ASSETS} assets; keep fewer"
        )

    columns: dict[str, dict[int, str]] = {}
    for place in places:
        name, cells = header[place], {row: _cell(cells, place) for row, cells in body.items()}
        filled = [cell for cell in cells.values() if not is_missing(cell)]
        if not any(map(is_number, filled)) and assets is None:
            notes.extend([f"Left out the column {name!r}: it has no prices."] if name else [])
        elif place < date_column and _counts_rows(filled):
            notes.append(f"Left out column {place + 1}: it numbers the rows.")
        elif not name or name in columns:
            fault = f"repeats the name {name!r}" if name else "has prices but no name"
            raise ProblemError(f"column {place + 1} {fault}; give each asset one column and its own name")
        else:
            columns[name] = cells
    return columns


def _counts_rows(cells: list[str]) -> bool:
    return any(cells == [str(first + i) for i in range(len(cells))] for first in (0, 1))
