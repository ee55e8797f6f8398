"""From a scenario generator's file to a fund's parameters: its assets, signals, steps and returns."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from socc_models.catalogue.fund import Fund
from socc_models.catalogue.market import asset_name
from socc_models.catalogue.parameters import as_list, nearest, place_of
from socc_models.errors import ProblemError
from socc_models.prices.estimates import Array
from socc_models.prices.scenario_table import LAYOUT, ScenarioTable
from socc_models.problem.noise import Scenarios

LARGEST_USUAL_RETURN = 0.5  # a median size above this is a price's, or a percentage's
NEAR_ONE = 2.0  # prices below this, on paths with no common start, could as well be growth factors
UNEVEN, WEEKEND = 0.25, 3 / 365  # how far a period may differ from the mean one: a share of it, plus years
HORIZON_ROUNDING = 0.03  # a calendar's months are not twelfths of a year


def with_scenarios(table: Mapping[str, Any], folder: Path, day_first: object) -> dict[str, Any]:
    """A problem file's table with the paths themselves in place of the name of their file."""
    stated = {key: value for key, value in table.items() if key != "day_first"}
    if not isinstance(name := stated["scenarios"], str):
        raise ProblemError(f"scenarios = {reprlib.repr(name)}: should be a file's name in quotes")
    if not isinstance(day_first, bool | None):
        raise ProblemError(f"day_first = {reprlib.repr(day_first)}: should be true or false")
    if "signal_starts" in stated:
        raise ProblemError("signal_starts comes from the first date of the scenarios; delete it")
    Fund.checked(**{key: stated[key] for key in ("horizon", "steps") if key in stated})
    file = folder / os.path.expanduser(name)
    try:
        return stated | _parameters(ScenarioTable(file, day_first), stated)
    except ProblemError as error:
        raise ProblemError(f"{file}: {error}") from None


def _parameters(table: ScenarioTable, stated: Mapping[str, Any]) -> dict[str, Any]:
    assets, signals = _columns(table.headings, stated.get("assets"), stated.get("signals"))
    growth, seen = _growth(table, assets), table.numbers(signals)
    horizon, steps, stride = _grid(table.years, growth.shape[1], stated.get("horizon"), stated.get("steps"))
    returns = growth[:, : steps * stride].reshape(len(growth), steps, stride, -1).prod(2) - 1
    # A signal is known on its own date: at the end of the step, and never before that step's returns.
    at_ends = seen[:, -growth.shape[1] :][:, stride - 1 :: stride][:, :steps]
    return {
        "assets": list(map(asset_name, assets)),
        "signals": signals or None,
        "signal_starts": [float(f"{mean:.7g}") for mean in seen[:, 0].mean(0)] or None,
        "horizon": horizon,
        "steps": steps,
        # The solver's precision, so that the run stores exactly what it trains on, in half the room.
        "scenarios": Scenarios(np.concatenate([returns, at_ends], 2).astype(np.float32)),
    }


def _columns(headings: list[str], assets: object, signals: object) -> tuple[list[str], list[str]]:
    """The headings of the assets and of the signals. A list that is left out takes all that remain."""

    def named(key: str, given: object) -> list[str]:
        found = []
        for name in [] if given is None else map(str, as_list(given)):
            if (place := place_of(asset_name(name), list(map(asset_name, headings)))) is None:
                raise ProblemError(
                    f"it has no column {name!r}; the nearest is {nearest(name, headings)!r}. "
                    f"Name the columns to use in {key} = [...]"
                )
            found.append(headings[place])
        return found

    if not headings:
        raise ProblemError(f"it has no column of numbers; {LAYOUT}")
    held, seen = named("assets", assets), named("signals", signals)
    if both := [heading for heading in held if heading in seen]:
        raise ProblemError(f"{both[0]!r} is both an asset and a signal; copy the column under another name")
    rest = [heading for heading in headings if heading not in held + seen]
    if not held and not rest:
        raise ProblemError(f"all its columns are signals; {LAYOUT}")
    return held or rest, rest if held and signals is None else seen


def _growth(table: ScenarioTable, assets: list[str]) -> Array:
    """(paths, periods, assets): what a unit grows to. The file holds prices or else simple returns."""
    numbers = table.numbers(assets)
    sizes = np.median(np.abs(numbers), axis=(0, 1))
    are_returns = (numbers < 0).any() and sizes.min() < LARGEST_USUAL_RETURN
    if len(bad := np.argwhere(numbers < -1 if are_returns else numbers <= 0)):
        path, date, asset = bad[0].tolist()
        raise ProblemError(
            f"{assets[asset]!r} holds {numbers[*bad[0]]:g} {table.where(path, date)}; expected prices above "
            "0 or returns such as 0.012 for 1.2 %. If it is no asset, name it in signals = [...]"
        )
    if are_returns:
        if sizes.max() >= LARGEST_USUAL_RETURN:
            raise ProblemError(
                f"{assets[sizes.argmin()]!r} holds numbers like returns, but {assets[sizes.argmax()]!r} like "
                "prices or percentages; give every asset alike, and name other columns in signals = [...]"
            )
        return 1 + (numbers if numbers[:, 0].any() else numbers[:, 1:])  # a first date of zeros is today
    if (doubtful := (np.ptp(numbers[:, 0], axis=0) > 0) & (sizes < NEAR_ONE)).any():
        raise ProblemError(
            f"{assets[doubtful.argmax()]!r} starts from another small number on each path, so it may hold no "
            "prices; start all paths from one price, or give returns such as 0.012 in place of 1.012"
        )
    if numbers.shape[1] < 2:
        raise ProblemError("it has prices for one date only; expected today's, and those of each later step")
    return numbers[:, 1:] / numbers[:, :-1]


def _grid(
    years: Array | None, periods: int, horizon: float | None, steps: int | None
) -> tuple[float, int, int]:
    """The horizon, the steps, and how many of the file's periods make a step."""
    if years is None or len(years) < 2:
        if horizon is None:
            raise ProblemError(
                f"its dates do not say how long its {periods} periods last; give horizon, in years"
            )
    else:
        gaps = np.diff(years)
        period = float(gaps.mean())
        if np.abs(gaps - period).max() > UNEVEN * period + WEEKEND:
            raise ProblemError(
                f"its dates lie {gaps.min():.3g} to {gaps.max():.3g} years apart; expected even steps"
            )
        if abs((months := round(12 * period)) / 12 - period) < HORIZON_ROUNDING * period:
            period = months / 12
        horizon = horizon or round(periods * period, 8)
        used = round(horizon / period)
        if used > periods or abs(used * period - horizon) > HORIZON_ROUNDING * horizon:
            raise ProblemError(
                f"it has {periods} periods of {period:.4g} years, and none ends at horizon = {horizon:g}; "
                "change that, or leave it out"
            )
        periods = used
    if periods % (steps := steps or periods):
        raise ProblemError(
            f"it has {periods} periods up to the horizon, which do not divide into steps = {steps}; change "
            "that, or leave it out. Prices need a row for today as well"
        )
    return horizon, steps, periods // steps
