"""The three ways in which a solve or a query fails."""

from collections.abc import Mapping, Sequence
from typing import Any


def in_words(budget: float | Mapping[str, float]) -> str:
    """One budget, or one for each name."""
    if isinstance(budget, Mapping):
        return ", ".join(f"{name} = {number:.6g}" for name, number in budget.items())
    return f"{budget:.6g}"


class ProblemError(ValueError):
    """A malformed problem, or a request outside what was solved."""


class InfeasibleBudget(ValueError):
    """No policy was found that meets the budget; `least_budget` is the least that one meets.

    With several limits both are mappings. `least_budget` then holds nearby budgets that were met together,
    and `conflict` names the limits that stand in the way.
    """

    def __init__(self, budget: Any, least_budget: Any, conflict: Sequence[str] = ()) -> None:
        super().__init__(budget, least_budget, conflict)
        self.budget, self.least_budget, self.conflict = budget, least_budget, tuple(conflict)

    def __str__(self) -> str:
        if not isinstance(self.budget, Mapping):
            return (
                f"no policy found that meets a budget of {self.budget:.6g}; "
                f"the least budget met from this start is {self.least_budget:.6g}"
            )
        asked = " together with ".join(f"{name} = {self.budget[name]:.6g}" for name in self.conflict)
        nearest = in_words(self.least_budget)
        return f"no policy found that meets {asked}; the nearest budgets met from this start are {nearest}"


class TrainingError(RuntimeError):
    """Training or simulation diverged, or met a NaN."""
