"""A scenario generator's file, CSV or Parquet, with a row for each path and date, as a block of numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from socc_models.catalogue.parameters import place_of
from socc_models.errors import ProblemError
from socc_models.prices.dates import read_dates, readings
from socc_models.prices.estimates import DAYS_A_YEAR, Array

MAX_BYTES = 1_000_000_000
ROW_COUNTERS = ("", "__index_level_0__")  # what pandas calls its index, in CSV and in Parquet
LAYOUT = "expected the columns path and date, then one for each asset"


class ScenarioTable:
    """Rows may come in any order. Every path must have every date, once."""

    def __init__(self, file: Path, day_first: bool | None) -> None:
        self._columns = _read_columns(file)
        self._paths, self._dates = (self._take_labels(name) for name in ("path", "date"))
        self.headings = list(self._columns)
        times, is_calendar = _times(self._dates, day_first)
        distinct, date = np.unique(times, return_inverse=True)
        self.years: Array | None = distinct if is_calendar or (distinct % 1).any() else None
        """Each date, unless they are whole numbers, which may count any period."""
        path = np.unique(self._paths.to_numpy(zero_copy_only=False), return_inverse=True)[1]
        self._rows = self._arrange(path, date)

    def numbers(self, headings: Sequence[str]) -> Array:
        """(paths, dates, headings), all finite."""
        block = np.empty((*self._rows.shape, len(headings)))
        for place, heading in enumerate(headings):
            column = self._columns[heading]
            block[..., place] = _as_floats(column)[self._rows]
            if len(bad := np.argwhere(~np.isfinite(block[..., place]))):
                cell = column[self._rows[*bad[0]]].as_py()
                found = "nothing" if cell is None else f"{cell!r:.40}"
                raise ProblemError(f"{heading!r} holds {found} {self.where(*bad[0])}; expected a number")
        return block

    def where(self, path: int, date: int) -> str:
        row = self._rows[path, date]
        return f"on path {self._paths[row].as_py()!r} at date {self._dates[row]}"

    def _take_labels(self, name: str) -> pa.Array:
        headings = list(self._columns)
        if (place := place_of(name, headings)) is None:
            raise ProblemError(f"it has no column {name!r}, only {headings!r:.120}; {LAYOUT}")
        column = self._columns.pop(headings[place])
        if (empty := column.is_null(nan_is_null=True).index(True).as_py()) >= 0:
            raise ProblemError(f"row {empty + 1} below the header has no {name}; fill it in")
        return column

    def _arrange(self, path: NDArray[np.intp], date: NDArray[np.intp]) -> NDArray[np.intp]:
        """(paths, dates): the row of each."""
        order, dates = np.lexsort((date, path)), date.max() + 1
        if (repeated := (np.diff(path[order]) == 0) & (np.diff(date[order]) == 0)).any():
            row = order[repeated.argmax()]
            raise ProblemError(
                f"path {self._paths[row].as_py()!r} has the date {self._dates[row]} twice; keep one row"
            )
        if (short := np.bincount(path) < dates).any():
            own = path == short.argmax()
            other = np.isin(date, date[own], invert=True).argmax()
            raise ProblemError(
                f"path {self._paths[own.argmax()].as_py()!r} lacks the date {self._dates[other]}; "
                "every path needs the same dates"
            )
        return order.reshape(-1, dates)


def _read_columns(file: Path) -> dict[str, pa.Array]:
    try:
        with file.open("rb") as stream:  # Python's own open is what makes the file an input of the run
            content = stream.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ProblemError(f"cannot read it: {getattr(error, 'strerror', error)}") from None
    if len(content) > MAX_BYTES:
        raise ProblemError(f"socc reads at most {MAX_BYTES:,} bytes; keep fewer paths, or use Parquet")
    try:
        table = _parse(content)
        headings = [heading.strip() for heading in table.column_names]
    except (pa.ArrowException, ValueError, OSError) as error:
        raise ProblemError(f"it is neither Parquet nor UTF-8 CSV ({str(error)!r:.120}); {LAYOUT}") from None
    if not len(table):
        raise ProblemError(f"it has no rows; {LAYOUT}")
    if repeated := [heading for heading, count in Counter(headings).items() if heading and count > 1]:
        raise ProblemError(f"it has two columns named {repeated[0]!r}; rename one")
    columns = zip(headings, (column.combine_chunks() for column in table.columns), strict=True)
    return {
        heading: column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        for heading, column in columns
        if heading not in ROW_COUNTERS
    }


def _parse(content: bytes) -> pa.Table:
    if content.startswith(b"PAR1"):
        return pyarrow.parquet.ParquetFile(pa.BufferReader(content)).read()
    header, _, body = content[:100_000].partition(b"\n")
    delimiter = max(",;\t", key=lambda mark: header.count(mark.encode()))
    decimal = "," if delimiter != "," and b"," in body else "."
    return pyarrow.csv.read_csv(
        pa.BufferReader(content),
        parse_options=pyarrow.csv.ParseOptions(delimiter=delimiter),
        convert_options=pyarrow.csv.ConvertOptions(decimal_point=decimal, strings_can_be_null=True),
    )


def _is_numeric(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def _as_floats(column: pa.Array) -> Array:
    """NaN for a cell that is no number."""

    def number(cell: Any) -> float:
        try:
            return float(cell)
        except (TypeError, ValueError):
            return np.nan

    if _is_numeric(column):
        return np.asarray(column.to_numpy(zero_copy_only=False), dtype=float)
    return np.array(list(map(number, column.to_pylist())))


def _times(dates: pa.Array, day_first: bool | None) -> tuple[Array, bool]:
    """Each row's date as a number, and whether those are years on a calendar."""
    if _is_numeric(dates):
        return _as_floats(dates), False
    if pa.types.is_date(dates.type) or pa.types.is_timestamp(dates.type):
        days = dates.to_numpy(zero_copy_only=False)
    else:
        cells = np.array(dates.to_pylist(), dtype=str)
        distinct, first, each = np.unique(cells, return_index=True, return_inverse=True)
        rows = (first + 2).tolist()  # as a spreadsheet counts them
        by_row = dict(sorted(zip(rows, distinct.tolist(), strict=True)))
        if unread := [cell for cell in by_row.values() if not any(readings(cell))]:
            raise ProblemError(f"{unread[0]!r:.40} is no date; write 2030-01-31, or number the dates")
        found = read_dates(by_row, day_first)
        days = np.array([found[row] for row in rows], dtype="datetime64[D]")[each]
    return (days - days.min()) / np.timedelta64(1, "D") / DAYS_A_YEAR, True
