"""A solve's policy as a folder that answers by itself. `socc advise` and the MLflow model both load it."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from socc.tasks.definition import Definition
from socc.tasks.errors import BadInput, Damaged
from socc.tasks.files import digest, require_format
from socc_models import InfeasibleBudget, ProblemError, Solution
from socc_models.solution.plan import Advice, PlanKey
from socc_models.solution.queries import Numbers, as_budgets, as_start, as_states

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2
FILE = "policy.json"
TIME, BUDGET, COVERED = "time", "budget", "covered"
FIGURES = ("remaining_budget", "least_budget", "value")
MOST_PLANS = 16  # new ones in one request; each takes seconds
REMEMBERED_PLANS = 1024
OPENING = 1e-3  # of a step: a time so near 0 counts as 0
PRINTED = 1e-5  # the relative rounding of six digits
NO_PLAN = "this solve found no plan that meets its budget; give the budget that remains"


class Mandate(NamedTuple):
    """What a plan is made for."""

    start: Sequence[float]
    budget: float


@dataclass(frozen=True)
class PublishedPolicy:
    definition: Definition
    solution: Solution
    key: PlanKey | None
    """None where no plan met the solve's budget."""
    mandate: Mandate | None
    """None only for a folder from release 0.1.0 whose start could not be recovered."""

    def save(self, folder: Path) -> None:
        self.solution.save(folder)
        stored = {
            "format": FORMAT_VERSION,
            "definition": replace(self.definition, data={}).save(folder),  # a model is for sharing
            "plan": self.key and self.key._asdict(),
            "mandate": self.mandate and self.mandate._asdict(),
            "files": {path.name: digest(path) for path in sorted(folder.iterdir())},
        }
        (folder / FILE).write_text(json.dumps(stored), encoding="utf-8")

    @staticmethod
    def load(folder: Path) -> PublishedPolicy:
        """On the CPU, which answers a few rows sooner than a GPU starts."""
        stored = json.loads((folder / FILE).read_bytes())
        require_format(folder / FILE, stored["format"], FORMAT_VERSION)
        for name, expected in stored["files"].items():
            if digest(folder / name) != expected:
                raise Damaged(
                    f"{folder / name} is missing, truncated or altered; `socc solve` writes a new one"
                )
        definition = Definition.load(stored["definition"], folder.joinpath)
        solution = Solution.load(folder, definition.build(), "cpu")
        key = stored["plan"] and PlanKey(**stored["plan"])
        if given := stored.get("mandate"):
            return PublishedPolicy(definition, solution, key, Mandate(**given))
        return PublishedPolicy(definition, solution, key, key and _recover_mandate(folder, solution, key))

    def is_opening(self, t: float) -> bool:
        """Whether t is time 0, when a mandate begins and its plan is still to be chosen."""
        return 0 <= t <= OPENING * self.solution.system.dt

    def covers(self, t: float, x: Numbers) -> Tensor:
        """Whether the answer at each state rests on training, (n,)."""
        near = self.solution.covers(t, x)
        if not self.is_opening(t):
            return near
        return near & self._can_start(as_states(self.solution.system, x))

    def answer(self, t: float, x: Numbers, budget: Numbers | None) -> Advice:
        """By the plan, with its own remaining budget or the one given.

        At time 0, another start or budget than the mandate's gets a new plan, checked by simulation. The
        value is -inf where the budget cannot be met.
        """
        if not self.is_opening(t):
            return self._follow(t, x, budget)
        solution, states = self.solution, as_states(self.solution.system, x)
        others = self._other_mandates(states, budget)
        if self.key is not None and budget is not None:  # the plan's own rows get its own answer, exactly
            own = solution.policy(self.key).remaining(t, states).double()
            budget = own.where(self._can_start(states), as_budgets(solution.system, budget, len(states)))
        # At time 0 a constraint's threshold is still free, so the least budget is that of any threshold.
        advice = self._follow(t, states, budget)._replace(least_budget=solution.boundary(t, states))
        columns = [column.clone() for column in advice]
        for row, mandate in others.items():
            for column, found in zip(columns, self._opening_advice(mandate), strict=True):
                column[row] = found[0]
        return Advice(*columns)

    def _follow(self, t: float, x: Numbers, budget: Numbers | None) -> Advice:
        solution = self.solution
        if self.key is not None:
            return solution.policy(self.key).advice(t, x, budget)
        if budget is None:
            raise BadInput(NO_PLAN)
        control, _ = solution.control(t, x, budget)
        remaining = as_budgets(solution.system, budget, len(control))
        return Advice(control, remaining, solution.boundary(t, x), solution.value(t, x, remaining))

    def _other_mandates(self, x: Numbers, budget: Numbers | None) -> dict[int, Mandate]:
        """The rows at time 0 that need a plan of their own. A start that was not solved for can have none."""
        system, states = self.solution.system, as_states(self.solution.system, x)
        wanted = self._can_start(states)
        if self.key is None:
            if budget is None:
                raise BadInput(NO_PLAN)
            budgets = as_budgets(system, budget, len(states))
        elif self.mandate is None:
            raise BadInput("this run's start and budget were not kept; `socc solve` writes a new policy")
        else:
            start, planned = self.mandate
            budgets = as_budgets(system, planned if budget is None else budget, len(states))
            budgets = budgets.masked_fill(_as_printed(budgets, planned), planned)
            remaining = float(self.solution.policy(self.key).remaining(0.0, start))
            same_budget = (budgets == planned) | _as_printed(budgets, remaining)
            wanted &= ~(same_budget & (states == as_states(system, start)).all(1))
        rows = wanted.nonzero()[:, 0].tolist()
        return {row: Mandate(tuple(states[row].tolist()), float(budgets[row])) for row in rows}

    def _can_start(self, states: Tensor) -> Tensor:
        """Whether `plan` takes each as a start, (n,)."""

        def is_taken(state: Tensor) -> bool:
            with suppress(ProblemError):
                as_start(self.solution.system, state)
                return True
            return False

        distinct, rows = states.unique(dim=0, return_inverse=True)
        taken: Tensor = torch.tensor(list(map(is_taken, distinct)), dtype=torch.bool)[rows]
        return taken

    @cached_property
    def _opening_advice(self) -> Callable[[Mandate], Advice]:
        return lru_cache(REMEMBERED_PLANS)(partial(_plan_anew, self.solution))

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
        questions = [
            (at, float(times[at[0]]), None if math.isnan(budgets[at[0]]) else budgets[at])
            for at in (group.index.to_numpy() for _, group in groups)
        ]
        openings = [(states[at], budget) for at, t, budget in questions if self.is_opening(t)]
        self._limit_new_plans(openings)
        for at, t, budget in questions:
            numbers[at] = np.column_stack(self.answer(t, states[at], budget))
            covered[at] = self.covers(t, states[at])
        numbers[np.isinf(numbers)] = math.nan  # V below the boundary; JSON has no infinity
        return pd.DataFrame(numbers, index=rows.index, columns=columns).assign(**{COVERED: covered})

    def _limit_new_plans(self, openings: Sequence[tuple[Numbers, Numbers | None]]) -> None:
        wanted = {mandate for asked in openings for mandate in self._other_mandates(*asked).values()}
        if len(wanted) > MOST_PLANS:
            raise BadInput(
                f"the request has {len(wanted)} different starts or budgets at time 0, and each needs a plan "
                f"of its own, found by simulation; send at most {MOST_PLANS} in one request"
            )


def _plan_anew(solution: Solution, mandate: Mandate) -> Advice:
    """The first advice of a new plan, whose value is its simulated reward."""
    (start, budget), largest = mandate, solution.problem.max_budget
    try:
        plan = solution.plan(start, budget if largest is None else min(budget, largest))
    except InfeasibleBudget as refusal:
        control, least, value = solution.boundary_control(0.0, start), refusal.least_budget, -math.inf
    else:
        control, value = plan.act(0.0, start), plan.reward.mean
        least = min(float(solution.boundary(0.0, start)), budget)  # simulation has shown it can be met
    return Advice(control, *torch.tensor([[budget], [least], [value]], dtype=torch.float64))


def _as_printed(budgets: Tensor, budget: float) -> Tensor:
    """Whether each is that budget, but for the digits that a table leaves out."""
    return (budgets - budget).abs() <= PRINTED * abs(budget)


def _recover_mandate(folder: Path, solution: Solution, key: PlanKey) -> Mandate | None:
    """Release 0.1.0 kept the start only as the model's input example, and the budget only in the key."""
    try:
        ((_, *start),) = json.loads((folder.parent.parent / "input_example.json").read_bytes())["data"]
    except (OSError, KeyError, ValueError):
        return None
    x = solution.policy(key).full_state(as_states(solution.system, start))
    foreseen = solution.answers.cost_to_go(x.new_zeros(1), x, x.new_full((1,), key.alpha))
    return Mandate(start, float(foreseen.detach()) + key.correction + key.unspent)


def _apart(names: Sequence[str], taken: Sequence[str], kind: str) -> list[str]:
    return [f"{kind}.{name}" for name in names] if set(names) & set(taken) else list(names)


def _load_pyfunc(path: str) -> PublishedPolicy:
    return PublishedPolicy.load(Path(path))
