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
from socc_models.problem.statement import Budgets
from socc_models.solution.plan import Advice, PlanKey
from socc_models.solution.queries import Numbers, as_budgets, as_start, as_states, stated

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
    budget: Budgets


Opening = tuple[tuple[float, ...], tuple[float, ...]]
"""A start and each limit's budget."""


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
        """By the plan, with its own remaining budget for each limit that is not given one.

        At time 0, another start or budget than the mandate's gets a new plan, checked by simulation. The
        value is -inf where the budgets cannot be met. The advice's budgets are (n, K).
        """
        solution, states = self.solution, as_states(self.solution.system, x)
        budgets = self._budgets(t, states, budget)
        if not self.is_opening(t):
            return self._follow(t, states, None if budget is None else budgets)
        others = self._other_mandates(states, budgets)
        if self.key is not None:  # the plan's own rows get its own answer, exactly
            budgets = self._remaining(t, states).where(self._can_start(states)[:, None], budgets)
        advice = self._follow(t, states, None if budget is None else budgets)
        # At time 0 a limit's threshold is still free, so the least budget is that of any threshold.
        advice = advice._replace(least_budget=solution.boundary(t, states).view_as(budgets))
        columns = [column.clone() for column in advice]
        for row, mandate in others.items():
            for column, found in zip(columns, self._opening_advice(mandate), strict=True):
                column[row] = found[0]
        return Advice(*columns)

    def _budgets(self, t: float, states: Tensor, budget: Numbers | None) -> Tensor:
        """(n, K): those given, and for the other limits the plan's."""
        system = self.solution.system
        given = system.named(system.problem.by_limit("the budget", budget))
        if any(entry is None for entry in given.values()):
            if self.key is None:
                raise BadInput(NO_PLAN)
            own = self._planned() if self.is_opening(t) else self._remaining(t, states)
            given = system.named(
                theirs if it is None else it for it, theirs in zip(given.values(), own.T, strict=True)
            )
        return as_budgets(system, given, len(states))

    def _planned(self) -> Tensor:
        if self.mandate is None:
            raise BadInput("this run's start and budget were not kept; `socc solve` writes a new policy")
        return as_budgets(self.solution.system, self.mandate.budget, 1)

    def _remaining(self, t: float, x: Numbers) -> Tensor:
        assert self.key is not None
        return self.solution.policy(self.key).remaining(t, x).double().view(-1, self.solution.system.limits)

    def _follow(self, t: float, states: Tensor, budgets: Tensor | None) -> Advice:
        solution = self.solution
        p = None if budgets is None else solution.system.named(budgets.T)
        if self.key is not None:
            control, left, least, value = solution.policy(self.key).advice(t, states, p)
        else:
            control, least, value = (
                solution.control(t, states, p)[0],
                solution.boundary(t, states),
                solution.value(t, states, p),
            )
            left = as_budgets(solution.system, p, len(states))
        return Advice(control, left.reshape(len(states), -1), least.reshape(len(states), -1), value)

    def _other_mandates(self, states: Tensor, budgets: Tensor) -> dict[int, Opening]:
        """The rows at time 0 that need a plan of their own. A start that was not solved for can have none."""
        wanted = self._can_start(states)
        if self.key is not None:
            planned = self._planned()
            assert self.mandate is not None
            start = as_states(self.solution.system, self.mandate.start)
            budgets = planned.where(_as_printed(budgets, planned), budgets)
            same = (budgets == planned) | _as_printed(budgets, self._remaining(0.0, start))
            wanted &= ~(same.all(1) & (states == start).all(1))
        rows = wanted.nonzero()[:, 0].tolist()
        return {row: (tuple(states[row].tolist()), tuple(budgets[row].tolist())) for row in rows}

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
    def _opening_advice(self) -> Callable[[Opening], Advice]:
        return lru_cache(REMEMBERED_PLANS)(partial(_plan_anew, self.solution))

    @property
    def state_columns(self) -> list[str]:
        return _apart(self.solution.state_names, (TIME, *self.budget_columns), "state")

    @property
    def control_columns(self) -> list[str]:
        return _apart(self.solution.control_names, (*self.figure_columns, COVERED), "control")

    @property
    def budget_columns(self) -> list[str]:
        return self._for_each_limit(BUDGET)

    @property
    def figure_columns(self) -> list[str]:
        return [*self._for_each_limit(FIGURES[0]), *self._for_each_limit(FIGURES[1]), FIGURES[2]]

    def _for_each_limit(self, column: str) -> list[str]:
        names = self.solution.system.limit_names
        return [f"{column}.{name}" for name in names] if len(names) > 1 else [column]

    def predict(self, rows: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """MLflow's entry point. A row without a budget follows the plan."""
        import numpy as np
        import pandas as pd

        times, states = rows[TIME].to_numpy(float), rows[self.state_columns].to_numpy(float)
        budgets = rows.reindex(columns=self.budget_columns).to_numpy(float)
        columns, names = [*self.control_columns, *self.figure_columns], self.solution.system.limit_names
        numbers, covered = np.empty((len(rows), len(columns))), np.empty(len(rows), bool)
        alike = pd.DataFrame(np.column_stack([times, np.isnan(budgets)]))

        def given(at: Numbers) -> Numbers:
            return {
                name: p for name, p in zip(names, budgets[at].T, strict=True) if not math.isnan(p[0])
            } or None

        groups = (group.index.to_numpy() for _, group in alike.groupby(list(alike), dropna=False))
        questions = [(at, float(times[at[0]]), given(at)) for at in groups]
        openings = [(states[at], budget) for at, t, budget in questions if self.is_opening(t)]
        self._limit_new_plans(openings)
        for at, t, budget in questions:
            numbers[at] = np.column_stack(self.answer(t, states[at], budget))
            covered[at] = self.covers(t, states[at])
        numbers[np.isinf(numbers)] = math.nan  # V below the boundary; JSON has no infinity
        return pd.DataFrame(numbers, index=rows.index, columns=columns).assign(**{COVERED: covered})

    def _limit_new_plans(self, openings: Sequence[tuple[Numbers, Numbers | None]]) -> None:
        wanted: set[Opening] = set()
        for x, budget in openings:
            states = as_states(self.solution.system, x)
            wanted.update(self._other_mandates(states, self._budgets(0.0, states, budget)).values())
        if len(wanted) > MOST_PLANS:
            raise BadInput(
                f"the request has {len(wanted)} different starts or budgets at time 0, and each needs a plan "
                f"of its own, found by simulation; send at most {MOST_PLANS} in one request"
            )


def _plan_anew(solution: Solution, opening: Opening) -> Advice:
    """The first advice of a new plan, whose value is its simulated reward."""
    (start, budgets), problem = opening, solution.problem
    try:
        plan = solution.plan(
            start, stated(solution.system, map(min, budgets, problem.largest_budgets, strict=True))
        )
    except InfeasibleBudget as refusal:
        control, value = solution.boundary_control(0.0, start, refusal.conflict[0]), -math.inf
        least = problem.by_limit("the least budget", refusal.least_budget)
    else:
        control, value = plan.act(0.0, start), plan.reward.mean
        # Simulation has shown that the budgets can be met.
        least = list(map(min, solution.boundary(0.0, start).flatten().tolist(), budgets, strict=True))
    left, lowest = torch.tensor([[budgets], [least]], dtype=torch.float64)
    return Advice(control, left, lowest, left.new_tensor([value]))


def _as_printed(budgets: Tensor, budget: Tensor) -> Tensor:
    """Whether each is that budget, but for the digits that a table leaves out."""
    return (budgets - budget).abs() <= PRINTED * abs(budget)


def _recover_mandate(folder: Path, solution: Solution, key: PlanKey) -> Mandate | None:
    """Release 0.1.0 kept the start only as the model's input example, and the budget only in the key."""
    try:
        ((_, *start),) = json.loads((folder.parent.parent / "input_example.json").read_bytes())["data"]
    except OSError, KeyError, ValueError:
        return None
    policy = solution.policy(key)
    x = policy.full_state(as_states(solution.system, start))
    foreseen = solution.answers.cost_to_go(x.new_zeros(1), x, policy.alphas(x)).detach()
    return Mandate(start, float(foreseen.double() + policy.correction + policy.unspent))


def _apart(names: Sequence[str], taken: Sequence[str], kind: str) -> list[str]:
    return [f"{kind}.{name}" for name in names] if set(names) & set(taken) else list(names)


def _load_pyfunc(path: str) -> PublishedPolicy:
    return PublishedPolicy.load(Path(path))
