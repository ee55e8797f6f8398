"""A solve's policy as a folder that answers by itself. `socc advise` and the MLflow model both load it."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from socc.tasks.definition import Definition
from socc.tasks.errors import BadInput, Damaged
from socc.tasks.files import digest, require_format
from socc_models import Solution
from socc_models.solution.plan import PlanKey
from socc_models.solution.queries import Numbers

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
FILE = "policy.json"
TIME, BUDGET, COVERED = "time", "budget", "covered"
FIGURES = ("remaining_budget", "least_budget", "value")


@dataclass(frozen=True)
class Policy:
    definition: Definition
    solution: Solution
    key: PlanKey | None
    """None where no plan met the solve's budget."""

    def save(self, folder: Path) -> None:
        self.solution.save(folder)
        stored = {
            "format": FORMAT_VERSION,
            "definition": asdict(self.definition),
            "plan": self.key and self.key._asdict(),
            "files": {path.name: digest(path) for path in sorted(folder.iterdir())},
        }
        (folder / FILE).write_text(json.dumps(stored), encoding="utf-8")

    @staticmethod
    def load(folder: Path) -> Policy:
        """On the CPU, which answers a few rows sooner than a GPU starts."""
        stored = json.loads((folder / FILE).read_bytes())
        require_format(folder / FILE, stored["format"], FORMAT_VERSION)
        for name, expected in stored["files"].items():
            if digest(folder / name) != expected:
                raise Damaged(
                    f"{folder / name} is missing, truncated or altered; `socc solve` writes a new one"
                )
        definition = Definition(**stored["definition"])
        solution = Solution.load(folder, definition.build(), "cpu")
        return Policy(definition, solution, stored["plan"] and PlanKey(**stored["plan"]))

    def answer(self, t: float, x: Numbers, budget: Numbers | None) -> tuple[Tensor, dict[str, Tensor]]:
        """The controls and the FIGURES, by the plan or else for a budget that remains to be spent."""
        solution = self.solution
        if budget is not None:
            control, _ = solution.control(t, x, budget)
            remaining = torch.as_tensor(budget, dtype=torch.float64).expand(len(control))
        elif self.key is None:
            raise BadInput("this solve found no plan that meets its budget; give the budget that remains")
        else:
            plan = solution.policy(self.key)
            control, remaining = plan.act(t, x), plan.remaining(t, x)
        least = solution.boundary(t, x)
        value = solution.value(t, x, remaining if budget is not None else remaining.maximum(least))
        return control, dict(zip(FIGURES, (remaining, least, value), strict=True))

    @property
    def state_columns(self) -> list[str]:
        return _apart(self.solution.state_names, (TIME, BUDGET), "state")

    @property
    def control_columns(self) -> list[str]:
        return _apart(self.solution.control_names, (*FIGURES, COVERED), "control")

    def predict(self, rows: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """MLflow's entry point. A row without a budget follows the plan."""
        import numpy as np
        import pandas as pd

        times, states = rows[TIME].to_numpy(float), rows[self.state_columns].to_numpy(float)
        budgets = rows[BUDGET].to_numpy(float) if BUDGET in rows else np.full(len(rows), math.nan)
        columns = [*self.control_columns, *FIGURES]
        numbers, covered = np.empty((len(rows), len(columns))), np.empty(len(rows), bool)
        groups = pd.DataFrame({"t": times, "planned": np.isnan(budgets)}).groupby(
            ["t", "planned"], dropna=False
        )
        for _, group in groups:
            at = group.index.to_numpy()
            t, budget = float(times[at[0]]), None if group["planned"].iloc[0] else budgets[at]
            control, figures = self.answer(t, states[at], budget)
            numbers[at] = np.column_stack([control, *figures.values()])
            covered[at] = self.solution.covers(t, states[at])
        numbers[np.isinf(numbers)] = math.nan  # V below the boundary; JSON has no infinity
        return pd.DataFrame(numbers, index=rows.index, columns=columns).assign(**{COVERED: covered})


def _apart(names: Sequence[str], taken: Sequence[str], kind: str) -> list[str]:
    return [f"{kind}.{name}" for name in names] if set(names) & set(taken) else list(names)


def _load_pyfunc(path: str) -> Policy:
    return Policy.load(Path(path))
