"""Filling a backtest's template."""

from collections.abc import Mapping
from typing import Any

from socc.tasks.report import backtest_figures
from socc.tasks.report.backtest_tables import tables
from socc.tasks.report.page import fill
from socc_models.backtest import Backtest


def render_backtest(name: str, found: Backtest, result: Mapping[str, Any]) -> str:
    """The HTML page. `result` is what `socc backtest --json` prints."""
    return fill(
        "backtest.html.j2",
        name=name,
        result=result,
        tables=tables(result),
        values=backtest_figures.values(found),
        controls=backtest_figures.controls(found),
    )
