"""Numbers as people write them: 1,234.50 or 1.234,50 or $1 234.5 or 1.2%, and the many words for none."""

import math
import re
from collections.abc import Mapping

from socc_models.errors import ProblemError

MISSING = re.compile(r"(?i)[-–—.?]*|n[./]?[ade]\.?|nan|null|none|nil|missing|<na>|#.*")
UNIT = re.compile(r"^(?:[A-Z]{0,2}[$€£¥₹]|[A-Z]{3})|(?:[$€£¥₹%]|[A-Z]{3})$")
WITH_POINT = re.compile(r"[-+]?(?=\.?\d)(\d*|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?")
SPACING, SWAP_MARKS = str.maketrans("−．，", "-.,", " '’"), str.maketrans(".,", ",.")


def is_missing(cell: str) -> bool:
    return MISSING.fullmatch(cell) is not None


def readings(cell: str) -> list[float | None]:
    """A cell's value if the decimal mark is a point, and if it is a comma."""
    bare = UNIT.sub("", cell.translate(SPACING)) if len(cell) < 50 else ""
    texts = (bare, bare.translate(SWAP_MARKS))
    return [float(text.replace(",", "")) if WITH_POINT.fullmatch(text) else None for text in texts]


def is_number(cell: str) -> bool:
    return readings(cell) != [None, None]


def read_prices(columns: Mapping[str, Mapping[int, str]], delimiter: str) -> dict[str, dict[int, float]]:
    """Each column's numbers by row. 1,234 takes the mark that its column proves, or else the file's."""
    read = {
        name: {row: readings(cell) for row, cell in cells.items() if not is_missing(cell)}
        for name, cells in columns.items()
    }
    proven = {name: {pair.index(None) for pair in read[name].values() if None in pair} for name in read}
    in_file = set().union(*proven.values()) or ({1} if delimiter == "," else set())
    prices: dict[str, dict[int, float]] = {name: {} for name in read}
    for name, pairs in read.items():
        ruled_out = proven[name] or in_file
        for row, pair in pairs.items():
            value = next((v for v in (pair[::-1] if 0 in ruled_out else pair) if v is not None), math.inf)
            if abs(value) > 1e100:
                raise bad_cell(row, name, columns[name][row], "which is not a price; correct it, or empty it")
            prices[name][row] = value
        doubtful = [row for row, pair in pairs.items() if None not in pair and pair[0] != pair[1]]
        # Where every cell is in doubt the two readings differ by a common factor, which returns do not see.
        if len(ruled_out) != 1 and 0 < len(doubtful) < len(pairs):
            why = "which could be {:g} or {:g}; give every price two decimals, with one kind of mark"
            raise bad_cell(doubtful[0], name, columns[name][doubtful[0]], why.format(*pairs[doubtful[0]]))
    return prices


def bad_cell(row: int, name: str, cell: str, why: str) -> ProblemError:
    return ProblemError(f"row {row}, column {name!r} has {cell[:40]!r}, {why}")
