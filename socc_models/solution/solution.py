"""The five trained networks, answering in the user's units."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import pick_device
from socc_models.dynamics.rollout import in_chunks
from socc_models.dynamics.samples import Samples
from socc_models.dynamics.system import COSTS, REWARD, System
from socc_models.networks.network import Network
from socc_models.networks.storage import load_network, save_network
from socc_models.problem.sets import Box
from socc_models.problem.statement import Budgets, Problem
from socc_models.solution.answers import Answers
from socc_models.solution.identity import check_same_problem, save_identity
from socc_models.solution.measurement import Meter
from socc_models.solution.plan import FixedPolicy, Plan, PlanKey
from socc_models.solution.planning import make_plan
from socc_models.solution.queries import (
    Numbers,
    as_budgets,
    as_count,
    as_date,
    as_mandate,
    as_start,
    as_states,
    describe_starts,
    per_limit,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NETWORKS = ("boundary_control", "boundary", "boundary_value", "control", "value")
FEWEST_PLAN_PATHS = 64  # below this a standard error means little


class Solution:
    """Queries take a time t, states x (n, d) and budgets p, and hold from one date until the next.

    Where the limits have names, p maps each name to its budget.
    Under a CVaR limit a query treats (t, x) as a new start, and chooses the best threshold for it.
    """

    def __init__(
        self,
        problem: Problem,
        networks: Mapping[str, Network],
        samples: Samples | None = None,
        device: str | torch.device = "auto",
    ) -> None:
        self.problem, self.networks, self.system = problem, networks, System(problem, pick_device(device))
        self.answers, self.scales = Answers(self.system, networks), networks["control"].scales
        self.state_names, self.control_names = self.system.state_names, self.system.control_names
        self._samples, self.samples_seed = samples, 0
        self._streams: dict[str, Draws] = {}
        coverage = networks["control"].coverage
        assert coverage is not None
        self._coverage = coverage

    @torch.no_grad()
    def boundary_control(self, t: float, x: Numbers, limit: str | None = None) -> Tensor:
        """Step 1: the least-cost control, (n, k). Of several limits it serves the one named, or the first."""
        date, x, mix = self._cheapest(t, x, limit)
        control = partial(self.answers.least_cost_control, mix=mix)
        return in_chunks(control, date.clamp(max=self.system.steps - 1), x)

    @torch.no_grad()
    def boundary(self, t: float, x: Numbers) -> Tensor:
        """Step 2: w, the least budget that can be met, (n,); with named limits (n, K), each taken alone."""
        edges = (self.answers.edge(*self._cheapest(t, x, name), COSTS) for name in self.system.limit_names)
        least = [ends[:, COSTS][:, limit] for limit, ends in enumerate(edges)]
        return per_limit(self.system, torch.stack(least, 1))

    @torch.no_grad()
    def boundary_value(self, t: float, x: Numbers, limit: str | None = None) -> Tensor:
        """Step 3: the best reward at p = w, (n,). Of several limits it holds the one named, or the first."""
        return self.answers.edge(*self._cheapest(t, x, limit))[:, REWARD]

    @torch.no_grad()
    def control(self, t: float, x: Numbers, p: Numbers) -> tuple[Tensor, Tensor]:
        """Step 4: the control (n, k) and the integrand a (n, m) of dP = -g dt + a . dW.

        With named limits a is (n, K, m). A transition has no dW, so its m is 0.
        """
        date, x, p = self._budgeted_point(t, x, p)
        date = date.clamp(max=self.system.steps - 1)
        alpha = self.answers.alpha(date, x, p)
        u = in_chunks(self.answers.control, date, x, alpha)
        return u, per_limit(self.system, in_chunks(self.answers.integrand, date, x, u, alpha))

    @torch.no_grad()
    def value(self, t: float, x: Numbers, p: Numbers) -> Tensor:
        """Step 5: V, (n,); -inf where the budgets cannot all be met."""
        return self.answers.value(*self._budgeted_point(t, x, p))

    @torch.no_grad()
    def plan(self, start: Numbers, budget: Budgets, *, paths: int | None = None) -> Plan:
        """The best policy found from one start at t = 0 that simulation shows to be within every budget.

        It simulates as many paths as its precision needs. `paths`, which the effort sets by default, caps
        those with a control variate; plain paths are cheaper, and a rare cost gets all that it needs. A
        budget that is too close to call gets eight times as many before it is refused.
        """
        return make_plan(self.meter(start, paths), as_mandate(self.system, budget))

    @torch.no_grad()
    def plot_frontier(self, start: Numbers, plan: Plan | None = None) -> Figure:
        """A matplotlib figure of the reward against each cost from a start, by simulation.

        Each limit is tightened in turn, while the others have the prices that `plan` gives them, or none.
        """
        from socc_models.solution.plots import frontier_figure  # matplotlib is slow to import

        meter, others = self.meter(start), plan.weights if plan else 0 * self.scales.alone[0]
        curves = self.system.named(meter.frontier(limit, others) for limit in range(self.system.limits))
        return frontier_figure(
            curves, {name: (plan.reward.mean, cost.mean) for name, cost in plan.costs.items()} if plan else {}
        )

    def __repr__(self) -> str:
        system, middle = self.system, self.system.start_range.mean(0)
        least = system.named(self.boundary(0.0, middle).flatten().tolist())
        return "\n".join(
            [
                f"Solution of {self.problem.name!r}: {system.steps} steps to time {self.problem.horizon:g}",
                f"  starts: {describe_starts(system)}",
                f"  controls: {textwrap.shorten(', '.join(self.control_names), 80)}",
                *(f"  least {name}, at the middle start: about {w:.3g}" for name, w in least.items()),
            ]
        )

    def policy(self, key: PlanKey) -> FixedPolicy:
        """The policy of an earlier plan, from its `key`, with no simulation."""
        return FixedPolicy(self.answers, key)

    def covers(self, t: float, x: Numbers) -> Tensor:
        """Whether training paths went near each state at that date, (n,)."""
        (low, high), states = self.covered_range(t), as_states(self.system, x)
        inside = (states.ge(low) & states.le(high)).all(1)
        if float(t) == 0 and isinstance(self.problem.initial, Box):  # its corners are starts like any other
            return inside
        return inside & self._coverage.near(as_date(self.system, t), states)

    def covered_range(self, t: float) -> Tensor:
        """(2, d): the lowest and highest states that are covered at t."""
        date = as_date(self.system, t)
        # A state observed between two dates has moved part of the way to the next one.
        near = self._coverage.box[
            date : date + 1 + (t > (date + 1e-3) * self.system.dt), :, : self.system.visible
        ]
        low, high = near[:, 0].amin(0), near[:, 1].amax(0)
        margin = 0.02 * (high - low) + 1e-6 * high.abs()
        return torch.stack([low - margin, high + margin])

    def save(self, folder: str | Path) -> None:
        """Write the networks as safetensors, with what `load` needs to recognise the problem."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name in NETWORKS:
            save_network(self.networks[name], Path(folder, f"{name}.safetensors"))
        save_identity(self.system, Path(folder), self._coverage.box, self.samples_seed)

    @staticmethod
    def load(folder: str | Path, problem: Problem, device: str | torch.device = "auto") -> Solution:
        """A saved solution; refused unless `problem` is the one that was solved."""
        samples_seed = check_same_problem(System(problem, pick_device(device)), Path(folder))
        networks = {name: load_network(Path(folder, f"{name}.safetensors"), device) for name in NETWORKS}
        solution = Solution(problem, networks, device=device)
        solution.samples_seed = samples_seed
        return solution

    def draws(self, use: str) -> Draws:
        """A stream of the "training", "calibration" or "test" paths, for the caller to fork."""
        if use not in self._streams:
            self._samples = self._samples or self.system.samples(self.samples_seed)
            self._streams[use] = self.system.draws(getattr(self._samples, use))
        return self._streams[use]

    def meter(self, start: Numbers, paths: int | None = None) -> Meter:
        """What measures policies from a start."""
        paths = self.networks["control"].plan_paths if paths is None else paths
        most = as_count("paths", paths, FEWEST_PLAN_PATHS)
        return Meter(self.answers, self.draws, as_start(self.system, start), most)

    def _cheapest(self, t: float, x: Numbers, limit: str | None) -> tuple[Tensor, Tensor, Tensor]:
        """Dates, full states and the mix, for a query on one limit's boundary."""
        x, first = as_states(self.system, x), self.system.limit_names[0]
        index = self.problem.by_limit("the query", {limit or first: True}).index(True)
        date = x.new_full((len(x),), as_date(self.system, t))
        return date, self.answers.cheapest_start(date, x, index), self.scales.alone[index]

    def _budgeted_point(self, t: float, x: Numbers, p: Numbers) -> tuple[Tensor, Tensor, Tensor]:
        x = as_states(self.system, x)
        date, p = x.new_full((len(x),), as_date(self.system, t)), as_budgets(self.system, p, len(x))
        return date, self.answers.best_start(date, x, p), p
