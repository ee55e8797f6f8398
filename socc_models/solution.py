"""The five trained networks, answering in the user's units."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.exploration import begin
from socc_models.identity import check_same_problem, save_identity
from socc_models.model import COST, REAL, REWARD, Model, pick_device
from socc_models.networks import Network
from socc_models.plan import FixedPolicy, Plan, PlanKey
from socc_models.planning import make_plan
from socc_models.problem import Problem
from socc_models.queries import Numbers, as_budgets, as_date, as_start, as_states, in_chunks
from socc_models.samples import Draws, Samples, draw_samples
from socc_models.steps import boundary, boundary_control, boundary_value, control, value
from socc_models.storage import load_network, save_network
from socc_models.threshold import best_threshold

NETWORKS = ("boundary_control", "boundary", "boundary_value", "control", "value")


class Solution:
    """Queries take a time t, states x (n, d) and budgets p, and hold from one date until the next.

    Under a CVaR limit a query treats (t, x) as a new start, and chooses the best threshold for it.
    """

    def __init__(
        self,
        problem: Problem,
        networks: Mapping[str, Network],
        samples: Samples | None = None,
        device: str | torch.device = "auto",
    ) -> None:
        self.problem, self.networks, self.model = problem, networks, Model(problem, pick_device(device))
        self.scales = networks["control"].scales
        self.state_names = list(problem.state_names or (f"x{i}" for i in range(self.model.visible)))
        self.control_names = list(problem.control_names or (f"u{i}" for i in range(problem.controls.size)))
        self._samples, self.samples_seed = samples, 0
        reach = networks["control"].reach
        assert reach is not None
        self._reach = reach

    @torch.no_grad()
    def boundary_control(self, t: float, x: Numbers) -> Tensor:
        """Step 1: the least-cost control, (n, k)."""
        date, x = self._point(t, x)
        ask = partial(boundary_control.least_cost_control, self.model, self.networks["boundary_control"])
        return in_chunks(ask, date.clamp(max=self.model.steps - 1), x)

    @torch.no_grad()
    def boundary(self, t: float, x: Numbers) -> Tensor:
        """Step 2: w, the least budget that can be met, (n,)."""
        return self._edge(*self._point(t, x), COST)

    @torch.no_grad()
    def boundary_value(self, t: float, x: Numbers) -> Tensor:
        """Step 3: the best reward at p = w, (n,)."""
        return self._edge(*self._point(t, x), REWARD)

    @torch.no_grad()
    def control(self, t: float, x: Numbers, p: Numbers) -> tuple[Tensor, Tensor]:
        """Step 4: the control (n, k) and the integrand a (n, m) of dP = -g dt + a . dW."""
        date, x, p = self._budgeted_point(t, x, p)
        nets, date = self.networks, date.clamp(max=self.model.steps - 1)
        alpha = self._alpha(date, x, p)
        u = in_chunks(
            partial(control.act, self.model, nets["control"], nets["boundary_control"]), date, x, alpha
        )
        return u, in_chunks(partial(control.integrand, self.model, nets["control"]), date, x, u, alpha)

    @torch.no_grad()
    def value(self, t: float, x: Numbers, p: Numbers) -> Tensor:
        """Step 5: V, (n,); -inf where the budget is below the boundary."""
        date, x, p = self._budgeted_point(t, x, p)
        ends = self._edge(date, x)
        # Float32 sums depend on how rows are batched, so a hair below w counts as on it.
        viable = p >= ends[:, COST] - 1e-5 * (ends[:, COST].abs() + self.scales.span[COST])
        return self._value(date, x, p.maximum(ends[:, COST]), ends).to(REAL).where(viable, -math.inf)

    @torch.no_grad()
    def plan(self, start: Numbers, budget: float, *, paths: int | None = None) -> Plan:
        """The policy from one start at t = 0 whose simulated cost meets the budget.

        It simulates as many paths as its precision needs, and at most `paths` in one run; by default
        the effort sets that number.
        """
        start, largest = as_start(self.model, start), self.problem.max_budget
        date, x, p = self._budgeted_point(0.0, start, budget)
        if not p.isfinite() or (largest is not None and float(p) > largest + 1e-6 * abs(largest)):
            limit = "finite" if largest is None else f"at most max_budget, {largest:g}"
            raise ProblemError(f"a budget of {float(p):g} is outside the range solved: it must be {limit}")
        guess = PlanKey(float(self._alpha(date, x, p)), float(x[0, -1]) if self.model.cvar else None)
        return make_plan(self, start, float(p), guess, paths or self.networks["control"].plan_paths)

    def policy(self, key: PlanKey) -> FixedPolicy:
        """The policy of an earlier plan, from its `key`, with no simulation."""
        return FixedPolicy(self, key)

    def covers(self, t: float, x: Numbers) -> Tensor:
        """Whether each state is within the range that training paths reached at that date, (n,)."""
        (low, high), states = self.covered_range(t), as_states(self.model, x)
        return (states.ge(low) & states.le(high)).all(1)

    def covered_range(self, t: float) -> Tensor:
        """(2, d): the lowest and highest states that are covered at t."""
        date = as_date(self.model, t)
        # A state observed between two dates has moved part of the way to the next one.
        near = self._reach[date : date + 1 + (t > (date + 1e-3) * self.model.dt), :, : self.model.visible]
        low, high = near[:, 0].amin(0), near[:, 1].amax(0)
        margin = 0.02 * (high - low) + 1e-6 * high.abs()
        return torch.stack([low - margin, high + margin])

    def save(self, folder: str | Path) -> None:
        """Write the networks as safetensors, with what `load` needs to recognise the problem."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name in NETWORKS:
            save_network(self.networks[name], Path(folder, f"{name}.safetensors"))
        save_identity(self.model, Path(folder), self._reach, self.samples_seed)

    @staticmethod
    def load(folder: str | Path, problem: Problem, device: str | torch.device = "auto") -> Solution:
        """A saved solution; refused unless `problem` is the one that was solved."""
        samples_seed = check_same_problem(Model(problem, pick_device(device)), Path(folder))
        networks = {name: load_network(Path(folder, f"{name}.safetensors"), device) for name in NETWORKS}
        solution = Solution(problem, networks, device=device)
        solution.samples_seed = samples_seed
        return solution

    def draws(self, use: str) -> Draws:
        """A stream of the "calibration" or "test" paths, for the caller to seed."""
        self._samples = self._samples or draw_samples(self.model, self.samples_seed)
        return Draws(getattr(self._samples, use), self.model.device)

    def _point(self, t: float, x: Numbers) -> tuple[Tensor, Tensor]:
        """Dates and full states, for a query on the boundary."""
        x = as_states(self.model, x)
        date = x.new_full((len(x),), as_date(self.model, t))
        if self.model.cvar:
            least = partial(boundary.least_budget, self.model, self.networks["boundary"], date[:1])
            x = in_chunks(lambda rows: best_threshold(self.scales, rows, lambda full: -least(full)), x)
        return date, x

    def _budgeted_point(self, t: float, x: Numbers, p: Numbers) -> tuple[Tensor, Tensor, Tensor]:
        date, x = self._point(t, x)
        p = as_budgets(self.model, p, len(x))
        if self.model.cvar:
            x = in_chunks(self._best_for_budget, date, x, p)
        return date, x, p

    def _best_for_budget(self, date: Tensor, cheapest: Tensor, p: Tensor) -> Tensor:
        def merit(states: Tensor) -> Tensor:
            copies = len(states)
            at = date.repeat(copies), states.flatten(0, 1)
            return self._value(*at, p.repeat(copies), self._edge(*at)).view(copies, -1)

        best = best_threshold(self.scales, cheapest[:, :-1], merit)
        # Where the budget is slack every threshold earns the same: take the one that makes the bound tight.
        boldest = torch.full_like(date, self.scales.floor)
        tight = begin(self.model, self.networks["value"], cheapest[:, :-1], boldest, date)
        slack = self.networks["value"].critic(self.model, date, tight, boldest)[:, COST] <= p
        best = tight.where(slack[:, None], best)
        least = self._edge(date, best, COST).maximum(self._edge(date, cheapest, COST))
        return best.where((p > least)[:, None], cheapest)

    def _edge(self, date: Tensor, x: Tensor, column: int | slice = slice(None)) -> Tensor:
        """(B, w), or one of them."""
        nets = self.networks
        ends = in_chunks(
            partial(boundary_value.edge, self.model, nets["boundary"], nets["boundary_value"]), date, x
        )[:, column]
        if ends.isnan().any():
            self.model.blame(date, x)
        return ends

    def _alpha(self, date: Tensor, x: Tensor, p: Tensor) -> Tensor:
        invert = partial(control.alpha_for, self.model, self.networks["control"])
        return in_chunks(invert, date, x, p.to(REAL), self._edge(date, x, COST), size=256)

    def _value(self, date: Tensor, x: Tensor, p: Tensor, ends: Tensor) -> Tensor:
        return in_chunks(partial(value.value, self.model, self.networks["value"]), date, x, p, ends)
