"""From a battery's files to its parameters: the forecast, its steps, and the law of its errors."""

from __future__ import annotations

import math
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from socc_models.catalogue.battery import Battery
from socc_models.catalogue.market import refuse_unused
from socc_models.catalogue.parameters import CHECKED, Listed, explain, nearest, place_of, spelling
from socc_models.catalogue.power_market import unused_keys
from socc_models.errors import ProblemError
from socc_models.prices.curve import period, read_curve
from socc_models.prices.forecast_errors import learn_errors
from socc_models.problem.statement import MAX_SIZE

HOUR = timedelta(hours=1)
NEEDS = {
    "prices": ("forecast",),
    "day": ("forecast",),
    "learn_until": ("prices",),
    "price_column": ("prices",),
    "forecast_column": ("forecast", "prices"),
    "day_first": ("forecast", "prices"),
}
"""For each key, the files that it has an effect with. One of them will do."""


def _as_day(given: object) -> date:
    try:
        return date.fromisoformat(str(given))
    except ValueError:
        raise ValueError(f"expected a date such as 2025-03-14, got {reprlib.repr(str(given))}") from None


Day = Annotated[date, BeforeValidator(_as_day)]


class Files(BaseModel):
    """The keys of a problem file that say what to read."""

    model_config = CHECKED

    forecast: str | None = Field(None, description="a file's name in quotes, or a list of prices")
    prices: str | None = Field(None, description="a file's name in quotes")
    day: Annotated[list[Day], Listed] | None = Field(
        None, min_length=1, max_length=2, description="a date, or [first, last]"
    )
    learn_until: Day | None = Field(None, description="the last day to learn from")
    price_column: str | None = Field(None, description="a heading in quotes")
    forecast_column: str | None = Field(None, description="a heading in quotes")
    day_first: bool | None = Field(None, description="whether 01/02/2025 is in February")

    def forecast_heading(self, headings: list[str]) -> list[str]:
        """A file's only column needs no name, even where the history's does."""
        if len(headings) == 1 and (self.prices or not self.forecast_column):
            return headings
        return [_heading(headings, "forecast", self.forecast_column)]

    def history_headings(self, headings: list[str]) -> list[str]:
        """Those of the price and of its forecast."""
        if len(headings) < 2:
            raise ProblemError(
                "expected a price and its forecast in each row, as in 2024-01-31 13:00,85.2,80"
            )
        forecast = _heading(headings, "forecast", self.forecast_column)
        others = [heading for heading in headings if heading != forecast]
        if len(others) == 1 and not self.price_column:
            return [*others, forecast]
        return [_heading(others, "price", self.price_column), forecast]


def with_forecast(table: Mapping[str, Any], folder_of: Callable[[str], Path]) -> dict[str, Any]:
    """A problem file's table with numbers in place of its files, each of which starts from its folder."""
    refuse_unused(table, unused_keys(table))
    stated = dict(table)
    is_listed = isinstance(stated.get("forecast"), list)
    keys = [key for key in Files.model_fields if key in stated and not (key == "forecast" and is_listed)]
    files = _checked({key: stated.pop(key) for key in keys}, is_listed)
    begins, persistence = datetime.max, stated.get("persistence")
    if files.forecast is not None:
        Battery.checked(**{key: stated[key] for key in ("horizon", "steps") if key in stated})
        with _named(folder_of("forecast"), files.forecast) as file:
            begins, found = _forecast(file, files, stated)
        stated |= found
    if files.prices is not None:
        grid = {key: stated[key] for key in ("horizon", "steps", "forecast") if key in stated}
        law = {} if persistence is None else {"persistence": persistence, "innovations": [0.0]}
        dt = Battery.checked(**grid, **law).dt
        with _named(folder_of("prices"), files.prices) as file:
            stated |= _errors(file, files, begins, dt, persistence)
    return stated


@contextmanager
def _named(folder: Path, name: str) -> Iterator[Path]:
    """A file, whose name any error about it begins with."""
    file = folder / os.path.expanduser(name)
    try:
        yield file
    except ProblemError as error:
        raise ProblemError(f"{file}: {error}") from None


def _checked(given: dict[str, Any], is_listed: bool) -> Files:
    try:
        files = Files(**given)
    except ValidationError as error:
        raise ProblemError(explain(error, Files, ())) from None
    for key, needed in NEEDS.items():
        if key in given and not given.keys() & needed and not (key == "prices" and is_listed):
            raise ProblemError(
                f'{key} would have no effect without {needed[0]} = "FILE.csv"; add that, or delete it'
            )
    if files.day and files.day[0] > files.day[-1]:
        raise ProblemError(f"day runs from {files.day[0]} back to {files.day[-1]}; expected [first, last]")
    return files


def _heading(headings: list[str], word: str, stated: str | None) -> str:
    """The one that is stated, or else the word itself, or else the only one that contains it."""
    if (place := place_of(stated or word, headings)) is not None:
        return headings[place]
    if stated:
        raise ProblemError(
            f"{word}_column = {stated!r} is none of its columns of {word}s; "
            f"the nearest is {nearest(stated, headings)!r}"
        )
    if len(found := [heading for heading in headings if word in spelling(heading)]) != 1:
        raise ProblemError(
            f'say which of {reprlib.repr(headings)} holds the {word}, with {word}_column = "HEADING"'
        )
    return found[0]


def _forecast(file: Path, files: Files, stated: Mapping[str, Any]) -> tuple[datetime, dict[str, Any]]:
    """When it begins, and its parameters."""
    times, columns = read_curve(file, files.day_first, files.forecast_heading, days=files.day)
    if len(times) > MAX_SIZE["steps"]:
        raise ProblemError(
            f"it has {len(times):,} periods; choose those to trade, as in day = {times[-1].date()}"
        )
    grid = {"horizon": len(times) * period(times) / HOUR, "steps": len(times)}
    if wrong := [f"{key} = {stated[key]:g}" for key in grid if stated.get(key, grid[key]) != grid[key]]:
        raise ProblemError(
            f"the forecast has {len(times)} periods in {grid['horizon']:g} hours, "
            f"so delete {' and '.join(wrong)}"
        )
    return times[0], grid | {"forecast": next(iter(columns.values()))}


def _errors(
    file: Path, files: Files, begins: datetime, dt: float, persistence: float | None
) -> dict[str, Any]:
    """Learned only from what was known when the forecast begins."""
    times, columns = read_curve(file, files.day_first, files.history_headings, gaps=True)
    if not math.isclose(hours := period(times) / HOUR, dt):
        raise ProblemError(
            f"its periods last {60 * hours:g} minutes and the forecast's {60 * dt:g}; give both the same step"
        )
    if files.learn_until and files.learn_until < begins.date():
        begins = datetime.fromordinal(files.learn_until.toordinal() + 1)
    known = next((place for place, time in enumerate(times) if time >= begins), len(times))
    errors = [price - forecast for price, forecast in zip(*columns.values(), strict=True)]
    try:
        return learn_errors(times[:known], errors[:known], persistence)._asdict()
    except ProblemError as error:
        if known == len(times):
            raise ProblemError(f"{error}; give a longer history") from None
        raise ProblemError(
            f"{error}; only those before {begins} count, so give an earlier history, "
            "or a later day or learn_until"
        ) from None
