"""The policy for one start and one budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.rollout import Paths, in_chunks, record
from socc_models.dynamics.samples import Draws
from socc_models.dynamics.system import COST, REWARD
from socc_models.networks.bellman import outcomes
from socc_models.solution.answers import Answers
from socc_models.solution.queries import Numbers, as_budgets, as_count, as_date, as_states

ROWS_AT_ONCE, PATHS_AT_ONCE = 8192, 2048
Streams = Callable[[str], Draws]
"""From "calibration" or "test" to a stream of those paths, for the caller to seed."""


class PlanKey(NamedTuple):
    """All that sets one plan's policy apart from another's of the same solution."""

    alpha: float
    threshold: float | None = None
    correction: float = 0.0
    """The simulated cost less network 4's, at the start."""
    unspent: float = 0.0
    constant: Sequence[float] | None = None
    """A control to hold throughout, where simulation showed that to do better than the network."""


class Advice(NamedTuple):
    """At n states."""

    control: Tensor
    """(n, k)"""
    remaining_budget: Tensor
    least_budget: Tensor
    value: Tensor
    """-inf where the budget is below the least."""


class FixedPolicy:
    """Step 4's control at one alpha, or a constant one: a pure function of the date and the state."""

    def __init__(self, answers: Answers, key: PlanKey) -> None:
        self.answers, self.system, self.key = answers, answers.system, key
        self.alpha, self.threshold = key.alpha, key.threshold

    @torch.no_grad()
    def act(self, t: float, x: Numbers) -> Tensor:
        """The control, (n, k). Between two dates the earlier one's holds."""
        date, x = self._point(t, x)
        return in_chunks(self.control, date.clamp(max=self.system.steps - 1), x, size=ROWS_AT_ONCE)

    @torch.no_grad()
    def remaining(self, t: float, x: Numbers) -> Tensor:
        """The budget still to spend, (n,)."""
        return in_chunks(self.budget_left, *self._point(t, x), size=ROWS_AT_ONCE)

    @torch.no_grad()
    def advice(self, t: float, x: Numbers, budget: Numbers | None = None) -> Advice:
        """What to do and to expect under this policy's mandate, perhaps with another budget left to spend.

        A CVaR limit keeps the threshold that was chosen at the start. So the budget that the policy itself
        has left gives its own control and value.
        """
        answers, control, own = self.answers, self.act(t, x), self.remaining(t, x).double()
        date, x = self._point(t, x)
        least = answers.checked_edge(date, x, COST)
        offset = self._value_offset(date, x, own)
        if budget is None:
            return Advice(control, own, least, answers.value(date, x, own.maximum(least)) + offset)
        left, last = as_budgets(self.system, budget, len(x)), date.clamp(max=self.system.steps - 1)
        alpha = (
            answers.alpha(last, x, left) if self.threshold is None else self._alpha_beside(last, x, left, own)
        )
        # A budget copied from printed advice has lost its last digits.
        same = (left - own).abs() <= 1e-5 * own.abs() + 1e-6 * answers.scales.span[COST]
        control = control.where(same[:, None], in_chunks(answers.control, last, x, alpha))
        return Advice(
            control, left, least, answers.value(date, x, own.maximum(least).where(same, left)) + offset
        )

    def _value_offset(self, date: Tensor, x: Tensor, own: Tensor) -> Tensor | float:
        """What the policy earns beyond V at its own remaining budget.

        With its threshold fixed, a plan that has lost money is close to the least budget. V is steep there,
        and a small error in the budget moves it far, so the critic's own reward is the better guide.
        """
        if self.threshold is None or self.key.constant is not None or not date.any():
            return 0.0
        critic = partial(self.answers.networks["value"].critic, self.system)
        earned = in_chunks(critic, date, x, torch.full_like(date, self.alpha))[:, REWARD]
        return earned - self.answers.value(date, x, own)

    def _alpha_beside(self, date: Tensor, x: Tensor, budget: Tensor, own: Tensor) -> Tensor:
        """The networks' alpha for a budget, stretched so that the policy's own budget gives its own alpha."""
        asked, anchor = (self.answers.alpha(date, x, p) for p in (budget, own))
        end = torch.ones_like(asked).where(asked >= anchor, self.answers.scales.floor)
        return self.alpha + (end - self.alpha) * ((asked - anchor) / (end - anchor)).nan_to_num(0, 0, 0)

    def _point(self, t: float, x: Numbers) -> tuple[Tensor, Tensor]:
        x = self.full_state(as_states(self.system, x))
        return x.new_full((len(x),), as_date(self.system, t)), x

    def full_state(self, x: Tensor) -> Tensor:
        return x if self.threshold is None else torch.nn.functional.pad(x, (0, 1), value=self.threshold)

    def control(self, date: Tensor, x: Tensor) -> Tensor:
        """`act` for the solver's own tensors: dates in steps, and full states."""
        if self.key.constant is not None:
            return x.new_tensor(self.key.constant).repeat(len(x), 1)
        return self.answers.control(date, x, torch.full_like(date, self.alpha))

    def budget_left(self, date: Tensor, x: Tensor) -> Tensor:
        """`remaining` for the solver's own tensors."""
        cost = self.answers.cost_to_go(date, x, torch.full_like(date, self.alpha))
        cost = cost + self.key.correction * (1 - date / self.system.steps) + self.key.unspent
        # A constant control may well cost less than the networks' least.
        return cost if self.key.constant is not None else self.answers.least_budget(date, x).maximum(cost)

    def outcomes(self, starts: Tensor, draws: Draws) -> Tensor:
        """(n, 2, 2): (reward, cost) on a path from each full start, with a control variate and plain."""
        critic = self.answers.networks["value"].critic

        def follow(x: Tensor) -> Tensor:
            return outcomes(self.system, critic, self.control, x, x.new_full((len(x),), self.alpha), draws)

        return in_chunks(follow, starts, size=PATHS_AT_ONCE)


class Plan(FixedPolicy):
    """A policy whose budget was checked by simulation. `reward` and `cost` come from the test paths."""

    def __init__(
        self,
        answers: Answers,
        streams: Streams,
        key: PlanKey,
        *,
        start: Tensor,
        budget: float,
        binding: bool,
        reward: Estimate,
        cost: Estimate,
    ) -> None:
        super().__init__(answers, key)
        self._start, self._streams = self.full_state(start), streams
        self.start: list[float] = start[0].tolist()
        self.budget, self.binding, self.reward, self.cost = budget, binding, reward, cost
        self.shadow_price = answers.scales.multiplier(key.alpha) if binding else 0.0

    def simulate(self, paths: int = 1000, seed: int = 0) -> Paths:
        """Trajectories from the plan's start."""
        paths = as_count("paths", paths, least=1)
        draws = self._streams("test").fork(seed, "simulate").enough_for(paths * self.system.steps)
        return record(self.system, self.control, self._start.repeat(paths, 1), draws)

    def __repr__(self) -> str:
        return (
            f"Plan(budget={self.budget:.6g}, reward={self.reward}, cost={self.cost}, binding={self.binding})"
        )
