"""An evaluation's findings and its verdict together, as they are stored and logged."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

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
            "budget": self.budget,
            "least_budget": self.least_budget,
            "plan": self.plan and asdict(self.plan) | {"key": self.plan.key._asdict()},
            "first_control": self.first_control,
            "estimated_gap": asdict(self.gap),
            "gap_method": self.gap_method,
            "simulated": asdict(self.simulated),
            "constant": self.constant and asdict(self.constant),
            "scenarios": each_as_dict(self.scenarios),
            "at_start": each_as_dict(self.at_start),
            "over_starts": each_as_dict(self.over_starts),
            "residuals": each_as_dict(self.residuals),
            "martingale": asdict(self.martingale),
        }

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
            yield from numbers_in(name + {"mean": "", "stderr": "_stderr"}.get(key, f".{key}"), inner)
    elif isinstance(entry, int | float) and math.isfinite(entry):
        yield name, float(entry)
