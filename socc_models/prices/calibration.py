"""A calibration, and its three readers: people, programs and problem files."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np

from socc_models.catalogue.fund import Fund
from socc_models.catalogue.market import asset_name
from socc_models.catalogue.parameters import as_list
from socc_models.catalogue.writing import commented, entry
from socc_models.errors import ProblemError
from socc_models.prices.estimates import Array, Estimates, estimate
from socc_models.prices.history import History, read_history
from socc_models.problem.limits import CVaR

LEVEL, USUAL_BUDGET = 0.95, 0.15
SHORT_YEARS = 5
SUSPECT_MOVE = 1.9  # a two-for-one split, on a day that the stock also rose a little
ESTIMATED = ("assets", "drift", "volatility", "correlation", "drift_error")


@dataclass(frozen=True)
class Calibration:
    path: Path
    history: History
    estimates: Estimates
    day_first: bool | None
    shrink: bool

    @property
    def drift(self) -> Array:
        found = self.estimates
        weight = found.shrinkage if self.shrink else 0.0
        return (1 - weight) * found.sample_drift + weight * found.shrunk_towards

    def parameters(self) -> dict[str, Any]:
        """A fund's parameters, rounded so that the same prices define the same problem on any machine."""
        found = self.estimates
        return {
            "assets": list(map(asset_name, self.history.assets)),
            "drift": self.drift.round(6).tolist(),
            "volatility": found.volatility.round(6).tolist(),
            "correlation": found.correlation.round(9).tolist(),
            "drift_error": found.drift_error.round(6).tolist(),
            "history": found.blocks.round(5).tolist(),
            "history_period": round(found.block_years, 8),
        }

    def summary(self) -> dict[str, Any]:
        """Everything estimated, per year, ready for JSON."""
        found, history, parameters = self.estimates, self.history, self.parameters()
        return {key: parameters[key] for key in ESTIMATED} | {
            "rows_used": len(history.rows),
            "first_date": str(history.dates[0]),
            "last_date": str(history.dates[-1]),
            "frequency": found.frequency,
            "sample_drift": found.sample_drift.round(6).tolist(),
            "shrinkage": round(found.shrinkage, 6) if self.shrink else 0.0,
            "volatility_error": found.volatility_error.round(6).tolist(),
            "correlation_error": found.correlation_error.round(6).tolist(),
            "rows_left_out": history.left_out,
            "notes": self.notes(),
        }

    def notes(self) -> list[str]:
        history, years = self.history, self.estimates.years
        notes = list(history.notes)
        if years < SHORT_YEARS:
            notes.append(f"{years:.1f} years say very little about drifts; consider setting them yourself.")
        moves = history.prices[1:] / history.prices[:-1]
        for asset, step in enumerate(np.abs(np.log(moves)).argmax(0)):
            move, day = moves[step, asset], history.dates[step + 1]
            if not 1 / SUSPECT_MOVE < move < SUSPECT_MOVE:
                notes.append(
                    f"{history.assets[asset]} moves by {move - 1:+.0%} on {day} "
                    f"(rows {history.rows[step]} and {history.rows[step + 1]}); check for a split or a slip."
                )
        return notes

    def describe(self) -> str:
        found, history = self.estimates, self.history
        width = max(len("asset"), *map(len, history.assets))
        lines = [
            f"Used {len(history.rows):,} rows, {found.frequency}, "
            f"from {history.dates[0]} to {history.dates[-1]} ({found.years:.1f} years): "
            f"{_rows(history.rows)}.",
            *(f"Left out {_rows(rows)}: {reason}." for reason, rows in history.left_out.items()),
            "",
            "Per year, with standard errors:",
            f"{'asset':<{width}}  {'drift used':>10}  {'sample drift':>16}  {'volatility':>16}",
            *(
                f"{name:<{width}}  {self.drift[i]:10.1%}"
                f"  {found.sample_drift[i]:7.1%} ± {found.drift_error[i]:6.1%}"
                f"  {found.volatility[i]:7.1%} ± {found.volatility_error[i]:6.1%}"
                for i, name in enumerate(history.assets)
            ),
            "",
        ]
        pairs = sorted(zip(*np.triu_indices(len(history.assets), 1), strict=True), key=found.correlation.item)
        ends = {"Lowest correlation": 0, "Highest correlation": -1} if len(pairs) > 1 else {"Correlation": 0}
        for label, end in ends.items() if pairs else ():
            i, j = pairs[end]
            lines.append(
                f"{label}: {found.correlation[i, j]:.3f} ± {found.correlation_error[i, j]:.3f}, "
                f"{history.assets[i]} with {history.assets[j]}."
            )
        if self.shrink:
            lines.append(
                f"Sample drifts are partly luck, so they were moved {found.shrinkage:.0%} of the way to "
                f"{found.shrunk_towards:.1%} (Bayes-Stein)."
            )
        return "\n".join(_printable(line) for line in [*lines, *self.notes()])

    def problem_file(self, out: Path) -> str:
        """The TOML to save at `out`: a year of long-only investing under a CVaR limit, on these prices."""
        fund = Fund.checked(
            **self.parameters(),
            horizon=1.0,
            steps=12,
            wealth=[0.9, 1.1],
            long_only=True,
            limit=CVaR(LEVEL, reference=1.0),
            budget=self._binding_budget(),
        )
        prices = Path(os.path.relpath(self.path.resolve(), Path(out).resolve().parent)).as_posix()
        lead = [
            *(f"# {line}".rstrip() for line in self.describe().split("\n")),
            "",
            entry("prices", prices, "calibrated afresh at every solve; the path starts from this file"),
            entry(
                "day_first",
                self.day_first,
                "true if 01/02/2024 is in February; only if the dates leave doubt",
            ),
            entry("shrink", self.shrink, "false: use the sample drifts as they are"),
            entry("assets", None, "the columns to use; all if left out"),
            entry(
                "drift", None, "your own view of each asset's mean return a year, in place of the estimate"
            ),
        ]
        return commented(fund, lead, omit=ESTIMATED)

    def _binding_budget(self) -> float:
        """At most half the CVaR of the best plan with no limit: all in the asset of highest drift."""
        best, normal = self.drift.argmax(), NormalDist()
        drift, volatility = self.drift[best], self.estimates.volatility[best]
        unlimited = 1 - np.exp(drift) * normal.cdf(normal.inv_cdf(1 - LEVEL) - volatility) / (1 - LEVEL)
        return float(f"{min(USUAL_BUDGET, unlimited / 2):.2g}") if unlimited > 0 else USUAL_BUDGET


def calibrate(
    path: str | Path,
    *,
    day_first: bool | None = None,
    shrink: bool = True,
    assets: Sequence[str] | None = None,
) -> Calibration:
    """Estimate a fund's market from a file with a column of dates and a column of prices for each asset."""
    try:
        history = read_history(Path(path), day_first, assets)
    except ProblemError as error:
        raise ProblemError(f"{path}: {error}") from None
    return Calibration(Path(path), history, estimate(history), day_first, shrink)


Calibrator = Callable[..., Calibration]
"""`calibrate`, or a function with its arguments that uses only some of the prices."""


def with_estimates(
    table: Mapping[str, Any], folder: Path, calibrator: Calibrator = calibrate
) -> dict[str, Any]:
    """A problem file's table with estimates in place of its `prices`. What the file states itself stands."""
    stated = dict(table)
    prices, assets = stated.pop("prices"), stated.pop("assets", None)
    options = {key: stated.pop(key) for key in ("day_first", "shrink") if key in stated}
    if not isinstance(prices, str):
        raise ProblemError(f"prices = {reprlib.repr(prices)}: should be a file's name in quotes")
    for key, value in options.items():
        if not isinstance(value, bool):
            raise ProblemError(f"{key} = {reprlib.repr(value)}: should be true or false")
    columns = [str(asset) for asset in as_list(assets)] if assets else None
    return calibrator(folder / os.path.expanduser(prices), assets=columns, **options).parameters() | stated


def _rows(rows: Sequence[int], most: int = 8) -> str:
    """'rows 2-40, 43'"""
    runs = [[row for _, row in run] for _, run in groupby(enumerate(sorted(rows)), lambda at: at[1] - at[0])]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs[:most])
    more = f" and {sum(map(len, runs[most:])):,} more" if runs[most:] else ""
    return f"row{'s' * (len(rows) > 1)} {listed}{more}"


def _printable(line: str) -> str:
    """Names from the file must not steer a terminal, or end a TOML comment."""
    return "".join(character if character.isprintable() else "?" for character in line)
