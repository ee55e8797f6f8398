"""The policy for one start and one budget."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from socc_models.bellman import outcomes
from socc_models.model import COST
from socc_models.queries import Numbers, as_date, as_states, in_chunks
from socc_models.rollout import Paths, record
from socc_models.samples import Draws
from socc_models.steps import control
from socc_models.steps.boundary import least_budget

if TYPE_CHECKING:
    from socc_models.solution import Solution

PATHS_AT_ONCE = 2048


class PlanKey(NamedTuple):
    """All that sets one plan's policy apart from another's of the same solution."""

    alpha: float
    threshold: float | None = None
    correction: float = 0.0
    """The simulated cost less network 4's, at the start."""
    unspent: float = 0.0


@dataclass(frozen=True)
class Estimate:
    mean: float
    stderr: float

    @staticmethod
    def of(values: Tensor) -> Estimate:
        return Estimate(float(values.double().mean()), float(values.double().std()) / math.sqrt(len(values)))

    def __str__(self) -> str:
        return f"{self.mean:.6g} ± {self.stderr:.2g}"


class FixedPolicy:
    """Step 4's control at one alpha: a pure function of the date and the state."""

    def __init__(self, solution: Solution, key: PlanKey) -> None:
        self.solution, self.model, self.key = solution, solution.model, key
        self.alpha, self.threshold = key.alpha, key.threshold

    @torch.no_grad()
    def act(self, t: float, x: Numbers) -> Tensor:
        """The control, (n, k). Between two dates the earlier one's holds."""
        date = min(as_date(self.model, t), self.model.steps - 1)
        x = self.full_state(as_states(self.model, x))
        return in_chunks(self.control, x.new_full((len(x),), date), x, size=8192)

    @torch.no_grad()
    def remaining(self, t: float, x: Numbers) -> Tensor:
        """The budget still to spend, (n,)."""
        x = self.full_state(as_states(self.model, x))
        return in_chunks(self.budget_left, x.new_full((len(x),), as_date(self.model, t)), x, size=8192)

    def full_state(self, x: Tensor) -> Tensor:
        return x if self.threshold is None else torch.nn.functional.pad(x, (0, 1), value=self.threshold)

    def control(self, date: Tensor, x: Tensor) -> Tensor:
        """`act` for the solver's own tensors: dates in steps, and full states."""
        nets, alpha = self.solution.networks, torch.full_like(date, self.alpha)
        return control.act(self.model, nets["control"], nets["boundary_control"], date, x, alpha)

    def budget_left(self, date: Tensor, x: Tensor) -> Tensor:
        """`remaining` for the solver's own tensors."""
        nets, alpha = self.solution.networks, torch.full_like(date, self.alpha)
        cost = nets["control"].critic(self.model, date, x, alpha)[:, COST]
        cost = cost + self.key.correction * (1 - date / self.model.steps) + self.key.unspent
        return least_budget(self.model, nets["boundary"], date, x).maximum(cost)

    def outcomes(self, starts: Tensor, draws: Draws) -> Tensor:
        """Unbiased, nearly noiseless (reward, cost) on a path from each full start, (n, 2)."""
        critic = self.solution.networks["value"].critic

        def follow(x: Tensor) -> Tensor:
            return outcomes(self.model, critic, self.control, x, x.new_full((len(x),), self.alpha), draws)

        return in_chunks(follow, starts, size=PATHS_AT_ONCE)


class Plan(FixedPolicy):
    """A policy whose budget was checked by simulation. `reward` and `cost` come from the test paths."""

    def __init__(
        self, solution: Solution, key: PlanKey, start: Tensor, budget: float, binding: bool, outcomes: Tensor
    ) -> None:
        super().__init__(solution, key)
        self._start = self.full_state(start)
        self.start: list[float] = start[0].tolist()
        self.budget, self.binding = budget, binding
        self.reward, self.cost = (Estimate.of(column) for column in outcomes.T)
        self.shadow_price = solution.scales.multiplier(key.alpha) if binding else 0.0

    def simulate(self, paths: int = 1000, seed: int = 0) -> Paths:
        """Trajectories from the plan's start."""
        draws = self.solution.draws("test").seeded(seed, "simulate")
        run = record(self.model, self.control, self._start.repeat(paths, 1), draws)
        return Paths(run.times, run.states[..., : self.model.visible], run.controls, run.reward, run.cost)

    def __repr__(self) -> str:
        return (
            f"Plan(budget={self.budget:.6g}, reward={self.reward}, cost={self.cost}, binding={self.binding})"
        )
