"""The policy for one start and one budget."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.estimate import Array, Estimate, Estimates
from socc_models.dynamics.rollout import Paths, in_chunks, record
from socc_models.dynamics.system import COSTS, REWARD, lone
from socc_models.networks.bellman import outcomes
from socc_models.networks.scales import onto_simplex
from socc_models.solution.answers import Answers
from socc_models.solution.queries import Numbers, as_budgets, as_count, as_date, as_states, per_limit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ROWS_AT_ONCE, PATHS_AT_ONCE = 8192, 2048
Streams = Callable[[str], Draws]
"""From "training", "calibration" or "test" to a stream of those paths, for the caller to seed."""


PerLimit = float | Sequence[float]
"""A number where there is one, or else one for each."""


def packed(numbers: Iterable[float]) -> PerLimit:
    first, *rest = map(float, numbers)
    return (first, *rest) if rest else first


class PlanKey(NamedTuple):
    """All that sets one plan's policy apart from another's of the same solution."""

    alpha: PerLimit
    threshold: PerLimit | None = None
    correction: PerLimit = 0.0
    """The simulated cost less network 4's, at the start."""
    unspent: PerLimit = 0.0
    constant: Sequence[float] | None = None
    """A control to hold throughout, where simulation showed that to do better than the network."""

    @staticmethod
    def of(alpha: Tensor, thresholds: Tensor, constant: Tensor | None = None) -> PlanKey:
        held = None if constant is None else tuple(constant.tolist())
        return PlanKey(packed(alpha), packed(thresholds) if len(thresholds) else None, constant=held)


class Advice(NamedTuple):
    """At n states. Budgets are (n,), or (n, K) where the limits have names."""

    control: Tensor
    """(n, k)"""
    remaining_budget: Tensor
    least_budget: Tensor
    value: Tensor
    """-inf where the budgets cannot be met."""


class FixedPolicy:
    """Step 4's control at one alpha, or a constant one: a pure function of the date and the state."""

    def __init__(self, answers: Answers, key: PlanKey) -> None:
        self.answers, self.system, self.key = answers, answers.system, key
        self.alpha, self.threshold = key.alpha, key.threshold
        parts = key.alpha, () if key.threshold is None else key.threshold, key.correction, key.unspent
        self.weights, self.thresholds, self.correction, self.unspent = (
            answers.scales.span.new_tensor(part).view(-1) for part in parts
        )
        """The key's numbers as tensors. `weights` is alpha, (K,)."""

    @torch.no_grad()
    def act(self, t: float, x: Numbers) -> Tensor:
        """The control, (n, k). Between two dates the earlier one's holds."""
        date, x = self._point(t, x)
        return in_chunks(self.control, date.clamp(max=self.system.steps - 1), x, size=ROWS_AT_ONCE)

    @torch.no_grad()
    def remaining(self, t: float, x: Numbers) -> Tensor:
        """The budget still to spend: (n,), or (n, K) where the limits have names."""
        return per_limit(self.system, in_chunks(self.budget_left, *self._point(t, x), size=ROWS_AT_ONCE))

    @torch.no_grad()
    def advice(self, t: float, x: Numbers, budget: Numbers | None = None) -> Advice:
        """What to do and to expect under this policy's mandate, perhaps with other budgets left to spend.

        A CVaR limit keeps the threshold that was chosen at the start. So the budget that the policy itself
        has left gives its own control and value.
        """
        answers, system, control = self.answers, self.system, self.act(t, x)
        date, x = self._point(t, x)
        own, least = in_chunks(self.budget_left, date, x).double(), in_chunks(answers.least_budgets, date, x)
        if least.isnan().any():
            system.blame(date, x)
        left, value = own, self._own_value(date, x, own.maximum(least))
        if budget is not None:
            left, last = as_budgets(system, budget, len(x)), date.clamp(max=system.steps - 1)
            # A budget copied from printed advice has lost its last digits.
            same = ((left - own).abs() <= 1e-5 * own.abs() + 1e-6 * answers.scales.span[COSTS]).all(1)
            other = in_chunks(answers.control, last, x, self._alpha_beside(last, x, left, own))
            offset = (value - answers.value(date, x, own.maximum(least))).nan_to_num(0, 0, 0)
            control, value = (
                control.where(same[:, None], other),
                value.where(same, answers.value(date, x, left) + offset),
            )
        return Advice(control, per_limit(system, left), per_limit(system, least), value)

    def _own_value(self, date: Tensor, x: Tensor, own: Tensor) -> Tensor:
        """V at the policy's own remaining budget.

        With its threshold fixed, a plan that has lost money is close to the least budget, as is one that is
        hemmed in by several limits. V is steep there, and a small error in the budget moves it far, so the
        critic's own reward is the better guide.
        """
        plain = self.threshold is None or self.key.constant is not None or not date.any()
        if plain and self.system.limits == 1:
            return self.answers.value(date, x, own)
        critic = partial(self.answers.networks["value"].critic, self.system)
        return in_chunks(critic, date, x, self.alphas(x))[:, REWARD]

    def _alpha_beside(self, date: Tensor, x: Tensor, budget: Tensor, own: Tensor) -> Tensor:
        """The networks' alpha for a budget, stretched so that the policy's own budget gives its own alpha."""
        asked, floor = self.answers.alpha(date, x, budget), x.new_tensor(self.answers.scales.floor)
        if self.threshold is None:
            return asked
        anchor = self.answers.alpha(date, x, own)
        end = torch.ones_like(asked).where(asked >= anchor, floor)
        moved = self.weights + (end - self.weights) * ((asked - anchor) / (end - anchor)).nan_to_num(0, 0, 0)
        return onto_simplex(moved, 0 * floor)

    def _point(self, t: float, x: Numbers) -> tuple[Tensor, Tensor]:
        x = self.full_state(as_states(self.system, x))
        return x.new_full((len(x),), as_date(self.system, t)), x

    def full_state(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.thresholds.expand(len(x), -1)], 1)

    def alphas(self, x: Tensor) -> Tensor:
        """Its alpha for each of these states, (n, K)."""
        return self.weights.expand(len(x), -1)

    def control(self, date: Tensor, x: Tensor) -> Tensor:
        """`act` for the solver's own tensors: dates in steps, and full states."""
        if self.key.constant is not None:
            return x.new_tensor(self.key.constant).repeat(len(x), 1)
        return self.answers.control(date, x, self.alphas(x))

    def budget_left(self, date: Tensor, x: Tensor) -> Tensor:
        """`remaining` for the solver's own tensors, (n, K)."""
        cost = self.answers.cost_to_go(date, x, self.alphas(x))
        cost = cost + self.correction * (1 - date[:, None] / self.system.steps) + self.unspent
        # A constant control may well cost less than the networks' least.
        return cost if self.key.constant is not None else self.answers.least_budgets(date, x).maximum(cost)

    def outcomes(self, starts: Tensor, draws: Draws) -> Tensor:
        """(n, 2, 1 + K): reward and costs on a path from each full start, adjusted and plain."""
        critic = self.answers.networks["value"].critic

        def follow(x: Tensor) -> Tensor:
            return outcomes(self.system, critic, self.control, x, self.alphas(x), draws)

        return in_chunks(follow, starts, size=PATHS_AT_ONCE)


class Plan(FixedPolicy):
    """A policy whose budgets were checked by simulation. `reward` and `costs` come from the test paths.

    `budgets`, `costs` and `shadow_prices` go by the limits' names. With one limit, `budget`, `cost` and
    `shadow_price` give its own.
    """

    def __init__(
        self,
        answers: Answers,
        streams: Streams,
        key: PlanKey,
        *,
        start: Tensor,
        budgets: Array,
        binds: Sequence[bool],
        reward: Estimate,
        costs: Estimates,
    ) -> None:
        super().__init__(answers, key)
        self._start, self._streams, named = self.full_state(start), streams, self.system.named
        self.start: list[float] = start[0].tolist()
        self.budgets: dict[str, float] = named(budgets.tolist())
        self.reward, self.binds = reward, named(binds)
        self.costs: dict[str, Estimate] = named(costs)
        self.binding = any(binds)
        prices = answers.scales.prices(self.weights).tolist()
        self.shadow_prices: dict[str, float] = named(
            price * bound for price, bound in zip(prices, binds, strict=True)
        )

    @property
    def budget(self) -> float:
        return lone(self.budgets, "budgets")

    @property
    def cost(self) -> Estimate:
        return lone(self.costs, "costs")

    @property
    def shadow_price(self) -> float:
        return lone(self.shadow_prices, "shadow_prices")

    def simulate(self, paths: int = 1000, seed: int = 0) -> Paths:
        """Trajectories from the plan's start. Under `Scenarios` they repeat once the test paths run out."""
        paths = as_count("paths", paths, least=1)
        draws = self._streams("test").fork(seed, "simulate").enough_for(paths * self.system.steps)
        return record(self.system, self.control, self._start.repeat(paths, 1), draws)

    def plot_paths(self, paths: int = 1000, seed: int = 0) -> Figure:
        """A matplotlib figure of the states and controls over time: their median, middle half and 90 %."""
        from socc_models.solution.plots import paths_figure  # matplotlib is slow to import

        return paths_figure(self.simulate(paths, seed), self.system.state_names, self.system.control_names)

    def __repr__(self) -> str:
        if not self.system.problem.limits:
            figures = f"reward={self.reward}, cost={self.cost}, binding={self.binding}"
            return f"Plan(budget={self.budget:.6g}, {figures})"
        lines = [
            f"  {name}: {cost} of a budget of {self.budgets[name]:.6g}, "
            + (f"shadow price {self.shadow_prices[name]:.3g}" if self.binds[name] else "slack")
            for name, cost in self.costs.items()
        ]
        return "\n".join([f"Plan with a reward of {self.reward}", *lines])
