"""What the five networks answer together, on the solver's own tensors: dates in steps, and full states."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache, partial

import torch
from torch import Tensor

from socc_models.dynamics.functions import REAL
from socc_models.dynamics.rollout import in_chunks
from socc_models.dynamics.system import COST, REWARD, System
from socc_models.networks.network import HANDOVER, Network, edge, hand_over, on_boundary
from socc_models.networks.threshold import best_threshold

INVERSION_POINTS = 33  # alphas at which the cost to go is tabulated, to invert it
LINES, NODES = 97, 21  # alphas that bound V by a line, and alphas that the network is asked about
BEYOND = 1.5  # times the dearest policy's extra cost, as far as its tangent is followed
STEEPEST = 1e3  # the slope, in spans, of the line through the boundary


class Answers:
    """All points of one call share a date. `budget` is (n,), in float64."""

    def __init__(self, system: System, networks: Mapping[str, Network]) -> None:
        self.system, self.networks, self.scales = system, networks, networks["control"].scales

    def least_cost_control(self, date: Tensor, x: Tensor) -> Tensor:
        return self.networks["boundary_control"].act(self.system, date, x, torch.ones_like(date))

    def least_budget(self, date: Tensor, x: Tensor) -> Tensor:
        return on_boundary(self.system, self.networks["boundary"], date, x)[..., COST]

    def edge(self, date: Tensor, x: Tensor) -> Tensor:
        """(B, w), (n, 2)."""
        ask = partial(edge, self.system, self.networks["boundary"], self.networks["boundary_value"])
        return in_chunks(ask, date, x)

    def checked_edge(self, date: Tensor, x: Tensor, column: int | slice = slice(None)) -> Tensor:
        """(B, w), or one of them; never NaN."""
        ends = self.edge(date, x)[:, column]
        if ends.isnan().any():
            self.system.blame(date, x)
        return ends

    def control(self, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """Step 4's control, which becomes step 1's at alpha = 1."""
        u = self.networks["control"].act(self.system, date, x, alpha)
        if (alpha > 1 - HANDOVER).any():
            u = hand_over(self.system, u, self.least_cost_control(date, x), alpha)
        return u

    def cost_to_go(self, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """C(t, x, alpha), of step 4's control."""
        value: Tensor = self.networks["control"].critic(self.system, date, x, alpha)
        return value[..., COST]

    def integrand(self, date: Tensor, x: Tensor, u: Tensor, alpha: Tensor) -> Tensor:
        """a = sigma' D_x C, (n, m)."""
        system = self.system
        return system.diffusion.integrand(
            lambda ends: self.cost_to_go(date + 1, system.carry(ends, x), alpha), date, system.shown(x), u
        )

    def alpha(self, date: Tensor, x: Tensor, budget: Tensor) -> Tensor:
        """Invert C(t, x, .) at the budget: 1 at or below the least budget, the floor above the largest."""
        ladder = self.scales.alpha(torch.linspace(1, 0, INVERSION_POINTS, dtype=REAL, device=x.device))

        def invert(x: Tensor, budget: Tensor, least: Tensor) -> Tensor:
            costs = (
                torch.cat([least[None], self.cost_to_go(date[:1], x, ladder[:, None])[1:]]).cummax(0).values
            )
            passed = ((budget - costs[:-1]) / costs.diff(dim=0)).nan_to_num(0).clamp(0, 1)
            return self.scales.alpha(1 - passed.mean(0))

        return in_chunks(invert, x, budget.to(REAL), self.checked_edge(date, x, COST), size=256)

    def value(self, date: Tensor, x: Tensor, budget: Tensor) -> Tensor:
        """V, (n,); -inf below the boundary."""
        ends = self.checked_edge(date, x)
        # Float32 sums depend on how rows are batched, so a hair below w counts as on it.
        viable = budget >= ends[:, COST] - 1e-5 * (ends[:, COST].abs() + self.scales.span[COST])
        found = in_chunks(self.envelope, date, x, budget.maximum(ends[:, COST]), ends)
        return found.to(REAL).where(viable, -math.inf)

    def envelope(self, date: Tensor, x: Tensor, budget: Tensor, ends: Tensor) -> Tensor:
        """Step 5's minimum of lines, given `ends` = (B, w). Below w it goes on along the steepest."""
        network = self.networks["value"]
        scales = network.scales
        nodes, lines, spline = spline_between_alphas(x.device)
        asked, alpha = scales.alpha(nodes), scales.alpha(lines)
        gains = (network.critic(self.system, date[:1], x, asked) - ends).double()
        excess = (spline @ (gains * scales.weights(asked)).sum(-1)).clamp(min=0)
        slack = (budget.double() - ends[:, COST]) / scales.span[COST]
        usable = slack.minimum(BEYOND * gains[0, :, COST].clamp(min=0) / scales.span[COST])
        heights: Tensor = (excess + alpha * usable) / (1 - alpha)
        return ends[:, REWARD] + scales.span[REWARD] * heights.amin(0).minimum(STEEPEST * slack)

    def cheapest_start(self, date: Tensor, x: Tensor) -> Tensor:
        """The user's states as new starts, with the thresholds that give the least budget."""
        search = partial(best_threshold, self.system, self.scales)
        return in_chunks(lambda rows: search(rows, lambda full: -self.least_budget(date[:1], full)), x)

    def best_start(self, date: Tensor, x: Tensor, budget: Tensor) -> Tensor:
        """The user's states as new starts, with the thresholds that earn most within the budget."""
        if not self.system.thresholds:
            return x
        return in_chunks(self._best_start, date, self.cheapest_start(date, x), budget)

    def _best_start(self, date: Tensor, cheapest: Tensor, budget: Tensor) -> Tensor:
        def merit(states: Tensor) -> Tensor:
            copies = len(states)
            at = date.repeat(copies), states.flatten(0, 1)
            return in_chunks(self.envelope, *at, budget.repeat(copies), self.checked_edge(*at)).view(
                copies, -1
            )

        system, network, x = self.system, self.networks["value"], self.system.shown(cheapest)
        best = best_threshold(system, self.scales, x, merit)
        # Where the budget is slack every threshold earns the same: take the one that makes the bound tight.
        boldest = torch.full_like(date, self.scales.floor)
        tight = network.begin(system, x, boldest, date)
        best = tight.where((network.critic(system, date, tight, boldest)[:, COST] <= budget)[:, None], best)
        least = self.checked_edge(date, best, COST).maximum(self.checked_edge(date, cheapest, COST))
        return best.where((budget > least)[:, None], cheapest)


@cache
def spline_between_alphas(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The shares of the nodes and of the lines, and the matrix of the cubic spline from one to the other."""
    places = [torch.linspace(1, 0.03, n, dtype=torch.float64, device=device)[:, None] for n in (NODES, LINES)]
    knots = places[0][2:-2].T
    at_nodes, at_lines = (torch.cat([s**0, s, s**2, s**3, (s - knots).relu() ** 3], 1) for s in places)
    # Both crowd towards the boundary, where V bends most.
    nodes, lines = ((1 - s**1.25).to(REAL) for s in places)
    return nodes, lines, torch.linalg.solve(at_nodes, at_lines, left=False)
