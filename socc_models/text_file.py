"""Reading a user's file as text or as cells, with a size limit and one clear error."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from socc_models.errors import ProblemError

# A few accents among digits say too little to tell every code page apart.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
DELIMITERS, SAMPLE = ",;\t|", 10_000

Table = Iterator[tuple[int, list[str]]]
"""The rows that are not empty, numbered as a spreadsheet numbers them, less their empty last cells."""


def read_text(path: Path, max_bytes: int) -> str:
    import chardet

    raw = _read_bytes(path, max_bytes)
    encoding = chardet.detect(raw, max_bytes=len(raw) + 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise ProblemError("it is not text; save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')")
    return io.TextIOWrapper(io.BytesIO(raw), encoding, errors="replace").read()


def read_tables(path: Path, max_bytes: int) -> tuple[list[Table], str]:
    """A workbook's sheets or a text's one table, and the delimiter of its cells."""
    if path.suffix.lower() in WORKBOOKS:
        return _read_workbook(_read_bytes(path, max_bytes)), ","
    import clevercsv

    text = read_text(path, max_bytes)
    dialect = clevercsv.Sniffer().sniff("".join(io.StringIO(text).readlines(SAMPLE)), DELIMITERS)
    delimiter = (dialect and dialect.delimiter) or ","
    return [_tidy(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))], delimiter


def _read_workbook(raw: bytes) -> list[Table]:
    from python_calamine import CalamineError, load_workbook

    try:
        book = load_workbook(io.BytesIO(raw))
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except CalamineError as error:
        raise ProblemError(f"it is no workbook that can be read ({error}); save it again") from None
    return [_tidy(sheet.to_python(skip_empty_area=False)) for sheet in sheets]


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise ProblemError(f"it has {size:,} bytes, and socc reads at most {max_bytes:,}")
        return path.read_bytes()
    except OSError as error:
        raise ProblemError(f"cannot read it: {error.strerror}") from None


def _tidy(rows: Iterable[Iterable[object]]) -> Table:
    row = 0
    try:
        for row, raw in enumerate(rows, 1):
            cells = [
                f"{cell:.15g}" if isinstance(cell, float) else " ".join(str(cell).split()) for cell in raw
            ]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield row, cells
    except csv.Error as error:
        raise ProblemError(f"row {row + 1} is not CSV ({error}); check its quotes") from None
