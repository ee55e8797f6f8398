"""From a problem file and two dates to a desk, with every mistake in them refused."""

from __future__ import annotations

import tomllib
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from socc_models.backtest.desk import Desk
from socc_models.backtest.fund_desk import FundDesk
from socc_models.catalogue.fund import Fund
from socc_models.errors import ProblemError
from socc_models.prices import Calibration, calibrate
from socc_models.prices.estimates import estimate
from socc_models.prices.history import SPARE_DATES
from socc_models.problem_file import Resolved, model_of, read

NEEDS = 'a backtest takes a problem file with model = "fund" and prices = "FILE.csv"'


def open_desk(
    source: str | Path,
    since: date,
    until: date | None = None,
    overrides: Mapping[str, object] | None = None,
    mixes: Mapping[str, str] | None = None,
) -> Desk:
    """`overrides` are those of `problem_file.read`, and `mixes` are weights by name, as in "A:0.6,B:0.4"."""
    if ".py" in Path(str(source).lower().rsplit(":", 1)[0]).suffixes:
        raise ProblemError(f"{source} is a Python problem; {NEEDS}")
    prices = _Prices(source, overrides)
    table = tomllib.loads(text := prices.known_before(since).text)
    if table["model"] != Fund.kind:
        raise ProblemError(f"the model {table['model']} cannot be backtested; {NEEDS}")
    if "scenarios" in table:
        raise ProblemError(
            f"{source} trains on scenarios, which cannot be limited to what was known at each date; "
            'backtest it with prices and returns = "history"'
        )
    if prices.whole is None:
        raise ProblemError(f"{source} has no prices; {NEEDS}, such as `socc calibrate` writes")
    history, fund = prices.whole.history, model_of(text)
    assert isinstance(fund, Fund)
    if len(dates := [day for day in history.dates if since <= day <= (until or date.max)]) < 2:
        raise ProblemError(
            f"a backtest needs prices on two dates or more from {since}{f' to {until}' if until else ' on'}, "
            f"and {prices.whole.path} runs from {history.dates[0]} to {history.dates[-1]}"
        )
    return FundDesk(fund, history, dates, prices.known_before, mixes or {}, prices.warnings(since, table))


class _Prices:
    """Reads a problem file as it would have been read on an earlier day. Its prices are read only once."""

    def __init__(self, source: str | Path, overrides: Mapping[str, object] | None) -> None:
        self.source, self.overrides = source, overrides
        self.whole: Calibration | None = None
        self.known_before = cache(self._read)

    def _read(self, day: date) -> Resolved:
        def calibrator(path: Path, **options: Any) -> Calibration:
            self.whole = self.whole or calibrate(path, **options)
            return _before(self.whole, day)

        return read(self.source, self.overrides, calibrator)

    def warnings(self, since: date, table: Mapping[str, Any]) -> list[str]:
        """On the whole file's data, the first mandate's estimates, and what `table` has in their place."""
        assert self.whole is not None
        first = _before(self.whole, since)
        stated = [key for key, found in first.parameters().items() if table.get(key, found) != found]
        hindsight = (
            f"The problem states its own {' and '.join(stated)} for every mandate; beware of hindsight."
        )
        return [*replace(first, history=self.whole.history).notes(), *([hindsight] if stated else [])]


def _before(whole: Calibration, day: date) -> Calibration:
    history = whole.history
    known, needed = bisect_left(history.dates, day), len(history.assets) + SPARE_DATES
    if known < needed:
        raise ProblemError(
            f"{whole.path} has prices on {known} dates before {day}, and the first mandate needs {needed} to "
            f"calibrate on; start after {history.dates[needed - 1]}, and preferably years after"
        )
    past = replace(
        history, dates=history.dates[:known], rows=history.rows[:known], prices=history.prices[:known]
    )
    return replace(whole, history=past, estimates=estimate(past))
