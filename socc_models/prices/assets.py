"""Which columns are assets: not text or volumes, one close for all of an asset's quotes, a symbol's rows."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from socc_models.catalogue.market import MAX_ASSETS
from socc_models.catalogue.parameters import nearest, spelling
from socc_models.errors import ProblemError
from socc_models.prices.numbers import is_number
from socc_models.prices.sheet import Column

CLOSES = ["adj_close", "adj._close", "adjusted_close", "adjclose", "close", "close/last", "price", "last"]
CLOSES += ["último", "fechamento", "cierre", "schluss", "schlusskurs", "zuletzt", "clôture", "dernier"]
FIELD = "|".join([*CLOSES, "open|high|low|volume|dividends|stock_splits|capital_gains"]).replace("_", "[ _]")
QUOTES = [rf"(?i)(?P<field>{FIELD})(?:[ ._]+(?P<of>.+))?", rf"(?i)(?P<of>.+?)[ ._]+(?P<field>{FIELD})"]
NO_PRICE = re.compile(r"(?i)(.*[ ._])?volumen?( ?\(.*)?|umsatz|vol\.|(change|chg\.?|var\.?) ?%|change")
SYMBOL = re.compile(r"(?i)symbol|ticker|id|code|permno")


def choose(columns: list[Column], assets: Sequence[str] | None) -> list[Column]:
    """The columns that `assets` names, or else those that headings and cells show to be assets'."""
    if not (assets and {spelling(a) for a in assets} <= {spelling(column.name) for column in columns}):
        kept = _closes([column for column in columns if any(map(is_number, column.cells.values()))])
        kept = [column for column in kept if not NO_PRICE.fullmatch(column.name)] or kept
        columns = _by_symbol(columns, [column for column in kept if not in_percent(column)] or kept)
    spelled = {spelling(column.name): column.name for column in columns}
    for asset in [asset for asset in assets or () if spelled and spelling(asset) not in spelled]:
        closest = spelled[nearest(asset, spelled)]
        raise ProblemError(f"assets names {asset!r}, which is no column; the nearest is {closest!r}")
    columns = [c for a in assets for c in columns if spelling(c.name) == spelling(a)] if assets else columns
    if len(names := [column.name for column in columns]) > MAX_ASSETS:
        raise ProblemError(f"it has {len(names):,} columns, and a fund has at most {MAX_ASSETS} assets")
    for name in [name for name in names if not name or names.count(name) > 1]:
        fault = f"two columns have the name {name!r}" if name else "a column has prices but no name"
        raise ProblemError(f"{fault}; give each asset one column and its own name")
    return columns


def in_percent(column: Column) -> bool:
    return any(cell.endswith("%") for cell in column.cells.values())


def _closes(columns: list[Column]) -> list[Column]:
    """One column for each asset whose quotes are headed as Close, Close AAPL or AAPL.Close."""
    quotes: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, column in enumerate(columns):
        for match in filter(None, (re.fullmatch(pattern, column.name) for pattern in QUOTES)):
            quotes[match["of"] or ""][spelling(match["field"])].append(place)
    kept = dict(enumerate(columns))
    for asset, fields in quotes.items():
        closes = next((fields[name] for name in CLOSES if name in fields), [])
        if closes and not asset and {"open", "high", "low"} <= fields.keys():
            return [columns[place] for place in closes]
        if closes and len(fields) > 1:
            kept = {at: c for at, c in kept.items() if not any(at in places for places in fields.values())}
            kept |= {at: columns[at]._replace(name=asset or columns[at].name) for at in closes}
    return [kept[place] for place in sorted(kept)]


def _by_symbol(columns: list[Column], kept: list[Column]) -> list[Column]:
    """Split a long table, where a column of symbols tells apart the rows of one date."""
    for key in columns:
        symbols = dict.fromkeys(key.cells.values())
        repeats = len(set(zip(key.dates.values(), key.cells.values(), strict=True))) - len(
            {*key.dates.values()}
        )
        if (
            repeats > 3
            and "" not in symbols
            and (SYMBOL.fullmatch(key.name) or not any(map(is_number, symbols)))
        ):
            if len(prices := [column for column in kept if column.cells is not key.cells]) != 1:
                raise ProblemError(f"it has a row for each {key.name!r} and date; head its prices 'Close'")
            split = {symbol: Column(symbol, {}, {}) for symbol in symbols}
            for row, symbol in key.cells.items():
                split[symbol].cells[row], split[symbol].dates[row] = prices[0].cells[row], key.dates[row]
            return list(split.values())
    return kept


def without_quotes(series: dict[str, NDArray[np.float64]], years: float) -> list[str]:
    """Under any headings: a high and a low closely bound an open and a close, and a volume swings wildly."""
    closes, names = [], list(series)
    for first in range(len(names) - 3):
        four = sorted(names[first : first + 4], key=lambda name: np.nanmean(series[name]))
        table = np.array([series[name] for name in four])
        low, a, b, high = table[:, np.isfinite(table).all(0)]
        bounded = ((low <= np.minimum(a, b)) & (np.maximum(a, b) <= high)).sum() > 0.95 * len(a)
        crossing = min((a > b).sum(), (a < b).sum()) > max(1, len(a) / 10)
        if bounded and crossing and np.median(high - low) < 10 * np.median(abs(np.diff(a))):
            gaps = [abs(b[1:] - a[:-1]).mean(), abs(a[1:] - b[:-1]).mean()]  # an open follows the last close
            named = [name for name in four[1:3] if spelling(name) in CLOSES]
            if not named and min(gaps) > 0.8 * max(gaps):
                raise ProblemError(f"it holds quotes; say with --assets which of {four[1:3]} is the close")
            closes.append(named[0] if named else four[1 + int(np.argmin(gaps))])
    counts = {name: c[c > 0] for name, c in series.items() if not (c % 1 > 0).any()}
    swings = {name: np.median(abs(np.diff(np.log(c)))) for name, c in counts.items() if len(c) > 9}
    return closes or [name for name in names if swings.get(name, 0) < 1.5 * years**0.5]
