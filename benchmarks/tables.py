"""Markdown tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

Row = Mapping[str, str | float]


def line(cells: Iterable[str | float]) -> str:
    return f"| {' | '.join(cell if isinstance(cell, str) else number(cell) for cell in cells)} |"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def heading(columns: Sequence[str]) -> str:
    return f"{line(columns)}\n{'|---' * len(columns)}|"


def table(rows: Sequence[Row]) -> str:
    """The first row names the columns."""
    columns = list(rows[0])
    return "\n".join([heading(columns), *(line(row.get(name, "") for name in columns) for row in rows)])
