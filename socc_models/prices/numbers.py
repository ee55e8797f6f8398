"""Prices as people write them: 1,234.50 or 1.234,50 or $1 234.5, and the many words for none."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from socc_models.errors import ProblemError

MISSING = re.compile(r"[-–—.?]*|n[./]?[ad]\.?|nan|null|none|nil|missing|<na>|#.*", re.IGNORECASE)
CURRENCY = re.compile(r"^(?:[A-Z]{0,2}[$€£¥₹]|[A-Z]{3})|(?:[$€£¥₹]|[A-Z]{3})$")
SPACING = re.compile(r"[\s'’]")
WITH_POINT = re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?")
SWAP_MARKS = str.maketrans(".,", ",.")


class Readings(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma."""

    point: float | None
    comma: float | None


def is_missing(cell: str) -> bool:
    return MISSING.fullmatch(cell) is not None


def readings(cell: str) -> Readings:
    bare = CURRENCY.sub("", SPACING.sub("", cell)).replace("−", "-")
    return Readings(_with_point(bare), _with_point(bare.translate(SWAP_MARKS)))


def _with_point(text: str) -> float | None:
    try:
        return float(text.replace(",", "")) if len(text) < 40 and WITH_POINT.fullmatch(text) else None
    except ValueError:
        return None


def is_number(cell: str) -> bool:
    return readings(cell) != (None, None)


def read_prices(columns: Mapping[str, Mapping[int, str]], delimiter: str) -> dict[str, dict[int, float]]:
    """Each column's prices by row, less the missing ones.

    1,234 takes the decimal mark that its column's other cells prove, or else the file's.
    """
    read = {
        name: {row: readings(cell) for row, cell in cells.items() if not is_missing(cell)}
        for name, cells in columns.items()
    }
    proven = {name: {pair.index(None) for pair in read[name].values() if None in pair} for name in read}
    in_file = set().union(*proven.values()) or ({1} if delimiter == "," else set())
    return {name: _settle(name, columns[name], read[name], proven[name] or in_file) for name in read}


def _settle(
    name: str, cells: Mapping[int, str], read: Mapping[int, Readings], ruled_out: set[int]
) -> dict[int, float]:
    def refuse(row: int, why: str) -> ProblemError:
        return ProblemError(f"row {row}, column {name!r} has {cells[row][:40]!r}, {why}")

    for row, pair in read.items():
        if pair == (None, None):
            raise refuse(row, "which is not a price; correct it, or leave the cell empty")
    doubtful = [row for row, pair in read.items() if None not in pair and pair.point != pair.comma]
    # Where every cell is in doubt the two readings differ by a common factor, which returns do not see.
    if len(ruled_out) != 1 and 0 < len(doubtful) < len(read):
        point, comma = read[doubtful[0]]
        raise refuse(
            doubtful[0],
            f"which could be {point:g} or {comma:g}; give every price two decimals, with one kind of mark",
        )
    prices = {}
    for row, pair in read.items():
        prices[row] = next(value for value in (pair[::-1] if 0 in ruled_out else pair) if value is not None)
        if not 0 < prices[row] < math.inf:
            raise refuse(
                row,
                "but a price cannot be zero, negative or infinite; leave the cell empty "
                "if there was no price, and give prices rather than returns",
            )
    return prices
