"""The three ways in which a solve or a query fails."""


class ProblemError(ValueError):
    """A malformed problem, or a request outside what was solved."""


class InfeasibleBudget(ValueError):
    """No policy was found that meets the budget; `least_budget` is the least that one meets."""

    def __init__(self, budget: float, least_budget: float) -> None:
        super().__init__(budget, least_budget)
        self.budget = budget
        self.least_budget = least_budget

    def __str__(self) -> str:
        return (
            f"no policy found that meets a budget of {self.budget:.6g}; "
            f"the least budget met from this start is {self.least_budget:.6g}"
        )


class TrainingError(RuntimeError):
    """Training or simulation diverged, or met a NaN."""
