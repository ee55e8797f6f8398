"""What an evaluation found: plain numbers and arrays, with no network and no tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from socc_models.evaluation import verdict
from socc_models.evaluation.agreement import Agreement
from socc_models.evaluation.constant import Constant
from socc_models.evaluation.martingale import Martingale
from socc_models.evaluation.outcomes import Figures
from socc_models.evaluation.residuals import Residual
from socc_models.evaluation.slices import Slice
from socc_models.evaluation.trace import Fans
from socc_models.evaluation.trial import Array
from socc_models.solution.plan import Estimate, Plan, PlanKey


@dataclass(frozen=True)
class PlanFigures:
    budget: float
    reward: Estimate
    cost: Estimate
    shadow_price: float
    binding: bool
    key: PlanKey

    @staticmethod
    def of(plan: Plan) -> PlanFigures:
        return PlanFigures(plan.budget, plan.reward, plan.cost, plan.shadow_price, plan.binding, plan.key)


@dataclass(frozen=True)
class Distribution:
    """Quantiles at evenly spaced levels: as good as the sample for a histogram, at a bounded size."""

    reward: Array
    cost: Array
    outcome: Array | None
    """What a limit from `socc_models.limits` watches."""


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Without a plan, all that concerns a policy is about the least-cost one."""

    limit: str
    """What the budget bounds, in words."""
    state_names: list[str]
    control_names: list[str]
    start: list[float]
    budget: float
    test_paths: int
    least_budget: float
    """The least that a policy was found to meet from the start."""
    plan: PlanFigures | None
    overspent: Estimate | None
    """The cost of a plan that met the budget on calibration paths, but not on test paths."""
    key: PlanKey
    """Of the policy examined."""
    first_control: list[float]
    span: tuple[float, float]
    """The solver's units of reward and cost: about how far each ranges along the frontier."""
    scatter: tuple[float, float]
    """The standard deviations of reward and cost from path to path."""

    frontier: dict[str, Array]
    value_curve: tuple[Array, Array]
    at_start: dict[str, Agreement]
    over_starts: dict[str, Agreement]
    residuals: dict[str, Residual]
    martingale: Martingale
    gap: Estimate

    simulated: Figures
    """From plain simulation. Under a CVaR limit its risk is the CVaR itself, where a cost is the bound."""
    scenarios: dict[str, Figures]
    constant: Constant | None
    """None without a plan, or if no constant control stays finite up to the horizon."""
    distributions: dict[str, Distribution]
    """Of "policy", and of "constant" if one meets the limit."""
    fans: Fans
    paths: dict[str, Array]
    domain: Slice
    policy_map: Slice

    def summary(self) -> dict[str, Any]:
        """The verdict and every figure, fit for JSON."""
        return {
            "verdict": verdict.word(self),
            "headline": verdict.headline(self),
            "warnings": verdict.warnings(self),
            "notes": verdict.notes(self),
            "undertrained": bool(verdict.training_faults(self)),
            "short_frontier": verdict.frontier_is_short(self),
            "limit": self.limit,
            "start": self.start,
            "budget": self.budget,
            "least_budget": self.least_budget,
            "plan": self.plan and asdict(self.plan) | {"key": self.plan.key._asdict()},
            "first_control": self.first_control,
            "estimated_gap": asdict(self.gap),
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
