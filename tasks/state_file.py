"""The file in which a user keeps a live mandate's time and state. Its latest row counts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from socc.tasks.policy import BUDGET, TIME
from socc_models.errors import ProblemError
from socc_models.prices.numbers import bad_cell, is_missing, is_number, read_prices
from socc_models.prices.sheet import MAX_BYTES, Rows
from socc_models.text_file import WORKBOOKS, read_tables, read_text


class Row(NamedTuple):
    number: int
    """As a spreadsheet numbers it."""
    values: dict[str, float]
    """By column, less the optional ones that are absent or empty."""


def latest_row(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Row | None:
    """The row with the greatest time, and the last of several. None if there is only a header so far."""
    required = [TIME, *required]
    sheets, delimiter = _read_whole(path)
    header, places, body = _find_table(sheets, required, optional)
    if not body:
        return None
    for row, cells in body.items():
        if len(cells) > len(header):
            raise ProblemError(
                f"row {row} has {len(cells)} cells but the header has {len(header)}; "
                f"name every column, and put quotes around any cell that contains {delimiter!r}"
            )
    columns = {
        name: {row: "".join(cells[place : place + 1]) for row, cells in body.items()}
        for name, place in places.items()
    }
    for row, cell in columns[TIME].items():
        _require_number(row, TIME, cell, "the time since the mandate began, in the horizon's units")
    numbers = _numbers(columns, delimiter)
    latest = max(body, key=lambda row: (numbers[TIME][row], row))
    given = [name for name in places if name in required or not is_missing(columns[name][latest])]
    for name in given:
        _require_number(latest, name, columns[name][latest], "a plain number")
    return Row(latest, {name: numbers[name][latest] for name in given})


def _read_whole(path: Path) -> tuple[list[Rows], str]:
    before = _version(path)
    tables, delimiter = read_tables(path, MAX_BYTES)
    sheets = list(map(dict, tables))
    if not any(sheets):
        raise ProblemError("it is empty, and may be half-written")
    # Nothing else tells 1.0 from the beginning of 1.05.
    if path.suffix.lower() not in WORKBOOKS and read_text(path, MAX_BYTES).rpartition("\n")[2].strip():
        raise ProblemError(
            "its last row may be half-written, since no line break follows it; end it with one"
        )
    if _version(path) != before:
        raise ProblemError("it changed while it was read; write it under another name, and then rename it")
    return sheets, delimiter


def _version(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        found = path.stat()
        return found.st_size, found.st_mtime_ns
    return None


def _find_table(
    sheets: Sequence[Rows], required: Sequence[str], optional: Sequence[str]
) -> tuple[list[str], dict[str, int], Rows]:
    """The header, each name's place in it, and the rows below it."""
    wanted = set(map(_plain, required))
    rows, start = max(
        ((rows, row) for rows in sheets for row in rows),
        key=lambda at: len(wanted.intersection(map(_plain, at[0][at[1]]))),
    )
    header, names, places = rows[start], [*required, *optional], dict[str, int]()
    for name in names:
        # States may differ by case alone, as S and s do.
        alike = [
            place
            for place, cell in enumerate(header)
            if cell == name or (cell not in names and _plain(cell) == _plain(name))
        ]
        if len(alike) > 1:
            raise ProblemError(f"row {start} names {len(alike)} columns {name!r}; keep one")
        if alike:
            places[name] = alike[0]
        elif name in required:
            raise ProblemError(
                f"found no column {name!r} in row {start}, {', '.join(header)[:80]!r}; "
                f"expected a header that names {', '.join(required)}"
            )
    for place, cell in enumerate(header):
        if place not in places.values() and _plain(cell).partition(".")[0] == BUDGET:
            budgets = ", ".join(name for name in names if name.partition(".")[0] == BUDGET)
            raise ProblemError(f"the column {cell[:40]!r} is no limit's budget; expected {budgets}")
    return header, places, {row: cells for row, cells in rows.items() if row > start and cells != header}


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _is_plain_number(cell: str) -> bool:
    """A price's unit can be dropped, but 5% may stand for a state of 5 or of 0.05."""
    return is_number(cell) and "%" not in cell


def _require_number(row: int, name: str, cell: str, expected: str) -> None:
    if not _is_plain_number(cell):
        raise bad_cell(row, name, cell, f"where socc expects {expected}, such as 0.25")


def _numbers(columns: Mapping[str, Mapping[int, str]], delimiter: str) -> dict[str, dict[int, float]]:
    # Prices may all be in doubt by one factor, and states may not. A row 0 that is sure forbids it.
    sure = {
        name: {0: "0"} | {row: cell for row, cell in cells.items() if _is_plain_number(cell)}
        for name, cells in columns.items()
    }
    try:
        return read_prices(sure, delimiter)
    except ProblemError as error:
        fault = str(error).rpartition(";")[0].replace("not a price", "too large")
        raise ProblemError(f"{fault}; write it as 1234.5 or 1.2340, with one kind of decimal mark") from None
