"""An evaluation's findings and its verdict together, as they are stored and logged."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from socc_models.evaluation.findings import Findings
from socc_models.evaluation.verdict import frontier_is_short, headline, notes, training_faults, warnings, word


class Evaluation(Findings):
    def summary(self) -> dict[str, Any]:
        """The verdict and every figure, fit for JSON."""
        return {
            "verdict": word(self),
            "headline": headline(self),
            "warnings": warnings(self),
            "notes": notes(self),
            "undertrained": bool(training_faults(self)),
            "short_frontier": frontier_is_short(self),
            "limit": self.limit,
            "start": self.start,
            "budget": self._each("budget") if self.several else self.budget,
            "least_budget": self._each("least_budget") if self.several else self.least_budget,
            "conflict": [name for name, limit in self.limits.items() if limit.binding and not self.plan],
            "plan": self._plan_summary(),
            "first_control": self.first_control,
            "estimated_gap": self.gap and asdict(self.gap),
            "gap_method": self.gap_method,
            "simulated": asdict(self.simulated),
            "constant": self.constant and asdict(self.constant),
            "scenarios": each_as_dict(self.scenarios),
            "at_start": each_as_dict(self.at_start),
            "over_starts": each_as_dict(self.over_starts),
            "residuals": each_as_dict(self.residuals),
            "martingale": self.martingale and asdict(self.martingale),
        }

    def _each(self, figure: str) -> dict[str, Any]:
        return {name: getattr(limit, figure) for name, limit in self.limits.items()}

    def _plan_summary(self) -> dict[str, Any] | None:
        if self.plan is None:
            return None
        plan = asdict(self.plan) | {"key": self.plan.key._asdict()}
        if self.named:
            plan |= {"costs": each_as_dict(self._each("cost")), "shadow_prices": self._each("shadow_price")}
        if self.several:  # one limit's figure must not pass for the plan's
            del plan["cost"], plan["shadow_price"]
            plan["budget"] = self._each("budget")
        return plan

    def tables(self) -> dict[str, dict[str, Any]]:
        """Columns by name. Several limits' frontiers stand one below another."""
        frontier: dict[str, Any] = self.frontier
        if self.several:
            each = self._each("frontier")
            frontier = {"limit": np.repeat(list(each), len(frontier["cost"]))}
            frontier |= {key: np.concatenate([own[key] for own in each.values()]) for key in self.frontier}
        return {"frontier": frontier, "paths": self.paths}

    def metrics(self) -> dict[str, float]:
        """The summary's numbers under dotted names. An estimate gives NAME and NAME_stderr."""
        summary = self.summary()
        # Scenarios go by number, since users' names need not be valid as a metric's.
        summary["scenarios"] = {str(i): found for i, found in enumerate(summary["scenarios"].values(), 1)}
        return dict(pair for name, entry in summary.items() for pair in numbers_in(name, entry))


def each_as_dict(found: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: asdict(entry) for name, entry in found.items()}


def numbers_in(name: str, entry: object) -> Iterator[tuple[str, float]]:
    if isinstance(entry, dict):
        for key, inner in entry.items():
            valid = re.sub(r"[^\w -]", "_", key)  # a limit's name may hold any sign
            yield from numbers_in(name + {"mean": "", "stderr": "_stderr"}.get(key, f".{valid}"), inner)
    elif isinstance(entry, int | float) and math.isfinite(entry):
        yield name, float(entry)
