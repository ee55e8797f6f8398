"""What the five networks answer together, on the solver's own tensors: dates in steps, and full states."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.functions import REAL
from socc_models.dynamics.rollout import in_chunks
from socc_models.dynamics.system import COSTS, REWARD, System
from socc_models.networks.network import HANDOVER, Network, edge, hand_over
from socc_models.networks.scales import onto_simplex
from socc_models.networks.threshold import best_threshold

INVERSION_POINTS = 33  # alphas at which the cost to go is tabulated, to invert it
LINES, NODES = 97, 21  # alphas that bound V by a line, and alphas that the network is asked about
BEYOND = 1.5  # times the dearest policy's extra cost, as far as its tangent is followed
STEEPEST = 1e3  # the slope, in spans, of the line through the boundary
NEAR = 0.02  # spans over which a shadow price holds, and the least weight that the reward keeps in one
ASCENTS = 60  # steps of the search for several limits' alpha


class Answers:
    """All points of one call share a date. `budget` is (n, K), in float64, and `alpha` is (n, K)."""

    def __init__(self, system: System, networks: Mapping[str, Network]) -> None:
        self.system, self.networks, self.scales = system, networks, networks["control"].scales

    def least_cost_control(self, date: Tensor, x: Tensor, mix: Tensor) -> Tensor:
        return self.networks["boundary_control"].act(self.system, date, x, mix.expand(len(x), -1))

    def least_budgets(self, date: Tensor, x: Tensor) -> Tensor:
        """w of each limit taken alone, (..., K)."""
        critic, alone = partial(self.networks["boundary"].critic, self.system, date, x), self.scales.alone
        return torch.stack([critic(mix)[..., COSTS][..., limit] for limit, mix in enumerate(alone)], -1)

    def edge(self, date: Tensor, x: Tensor, mix: Tensor, needed: slice = slice(None)) -> Tensor:
        """(B, w) at a mix of the limits, (n, 1 + K). The columns that are `needed` are never NaN."""
        ask = partial(edge, self.system, self.networks["boundary"], self.networks["boundary_value"])
        ends = in_chunks(ask, date, x, mix.expand(len(x), -1))
        if ends[:, needed].isnan().any():
            self.system.blame(date, x)
        return ends

    def control(self, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """Step 4's control, which becomes step 1's on the boundary."""
        u, weight = self.networks["control"].act(self.system, date, x, alpha), alpha.sum(1)
        if (weight > 1 - HANDOVER).any():
            u = hand_over(self.system, u, self.least_cost_control(date, x, as_mix(alpha)), weight)
        return u

    def cost_to_go(self, date: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
        """C(t, x, alpha) of step 4's control, (..., K)."""
        value: Tensor = self.networks["control"].critic(self.system, date, x, alpha)
        return value[..., COSTS]

    def integrand(self, date: Tensor, x: Tensor, u: Tensor, alpha: Tensor) -> Tensor:
        """a = sigma' D_x C, (n, K, m). Without a diffusion there is no dW, and m is 0."""
        system = self.system
        if not system.is_diffusion:
            return x.new_zeros(len(x), system.limits, 0)

        def later(limit: int, ends: Tensor) -> Tensor:
            return self.cost_to_go(date + 1, system.carry(ends, x), alpha)[..., limit]

        each = (partial(later, limit) for limit in range(system.limits))
        return torch.stack([system.diffusion.integrand(cost, date, system.shown(x), u) for cost in each], 1)

    def alpha(self, date: Tensor, x: Tensor, budget: Tensor) -> Tensor:
        """Invert C(t, x, .) at the budget: the boundary at or below the least, the floor above the most."""
        if self.system.limits > 1:
            return in_chunks(self._ascend, date, x, budget)
        alone = self.scales.alone[0]
        ladder = self.scales.alpha(torch.linspace(1, 0, INVERSION_POINTS, dtype=REAL, device=x.device), alone)

        def invert(x: Tensor, budget: Tensor, least: Tensor) -> Tensor:
            costs = (
                torch.cat([least[None], self.cost_to_go(date[:1], x, ladder[:, None])[1:]]).cummax(0).values
            )
            passed = ((budget - costs[:-1]) / costs.diff(dim=0)).nan_to_num(0).clamp(0, 1)
            return self.scales.alpha(1 - passed.mean((0, 2)), alone)

        return in_chunks(invert, x, budget.to(REAL), self.edge(date, x, alone, COSTS)[:, COSTS], size=256)

    def _ascend(self, date: Tensor, x: Tensor, budget: Tensor) -> Tensor:
        """Dual ascent: the weight on a limit rises while it is overspent, and falls while it has room.

        If the budgets cannot all be met, it ends on the boundary at the mix that they miss by most.
        """
        alpha = self.scales.ladders([0.5])[-1].expand(len(x), -1)
        floor, before = alpha.new_tensor(self.scales.floor), torch.zeros_like(alpha)
        stride = torch.full_like(alpha[:, :1], 0.2)
        for _ in range(ASCENTS):
            excess = (
                ((self.cost_to_go(date, x, alpha) - budget) / self.scales.span[COSTS])
                .nan_to_num(0)
                .clamp(-2, 2)
            )
            move = onto_simplex(alpha + stride * excess.to(alpha), floor) - alpha
            turned = (move * before).sum(1, keepdim=True) < 0
            before = move + 0.6 * before * ~turned  # momentum, for limits that stand in for one another
            alpha, stride = onto_simplex(alpha + before, floor), (stride * (1.1 - 0.6 * turned)).clamp(max=4)
        return alpha

    def value(self, date: Tensor, x: Tensor, budget: Tensor) -> Tensor:
        """V, (n,); -inf where the budgets cannot be met."""
        alpha = self.scales.alone if self.system.limits == 1 else self.alpha(date, x, budget)
        ends, spans = self.edge(date, x, mix := as_mix(alpha)), self.scales.span[COSTS]
        # Float32 sums depend on how rows are batched, so a hair below w counts as on it.
        room = (budget - ends[:, COSTS] + 1e-5 * (ends[:, COSTS].abs() + spans)) / spans
        viable = (room * mix).where(mix > 0, 0).sum(1) >= 0
        if self.system.limits == 1:
            found = in_chunks(self.envelope, date, x, budget.maximum(ends[:, COSTS]), ends)
        else:
            found = in_chunks(self.tangent, date, x, budget, alpha)
            viable &= (budget >= in_chunks(self.least_budgets, date, x) - 1e-5 * spans).all(1)
        return found.to(REAL).where(viable, -math.inf)

    def tangent(self, date: Tensor, x: Tensor, budget: Tensor, alpha: Tensor) -> Tensor:
        """V with several limits: the reward at the budgets' own alpha, and what they leave at its prices."""
        found: Tensor = self.networks["value"].critic(self.system, date, x, alpha)
        spans = self.scales.span[COSTS]
        left = (budget - found[:, COSTS]).clamp(-NEAR * spans, NEAR * spans)
        return found[:, REWARD] + (self.scales.prices(alpha * (1 - NEAR)) * left).sum(1)

    def envelope(self, date: Tensor, x: Tensor, budget: Tensor, ends: Tensor) -> Tensor:
        """Step 5's minimum of lines for one limit, given (B, w). Below w it goes on along the steepest."""
        network = self.networks["value"]
        scales = network.scales
        nodes, lines, spline = spline_between_alphas(x.device)
        asked, alpha = scales.alpha(nodes, scales.alone), scales.alpha(lines, scales.alone)[..., 0]
        gains = (network.critic(self.system, date[:1], x, asked) - ends).double()
        excess = (spline @ (gains * scales.weights(asked)).sum(-1)).clamp(min=0)
        slack = (budget.double() - ends[:, COSTS])[:, 0] / scales.span[COSTS]
        usable = slack.minimum(BEYOND * gains[0, :, -1].clamp(min=0) / scales.span[COSTS])
        heights: Tensor = (excess + alpha * usable) / (1 - alpha)
        return ends[:, REWARD] + scales.span[REWARD] * heights.amin(0).minimum(STEEPEST * slack)

    def cheapest_start(self, date: Tensor, x: Tensor, limit: int = 0) -> Tensor:
        """The user's states as new starts, with the thresholds that give that limit its least budget."""
        critic, mix = self.networks["boundary"].critic, self.scales.alone[limit]

        def merit(full: Tensor) -> Tensor:
            costs: Tensor = critic(self.system, date[:1], full, mix)[..., COSTS]
            return -costs[..., limit]

        return in_chunks(lambda rows: best_threshold(self.system, self.scales, rows, merit), x)

    def best_start(self, date: Tensor, x: Tensor, budget: Tensor) -> Tensor:
        """The user's states as new starts, with the thresholds that earn most within the budget."""
        if not self.system.thresholds:
            return x
        if self.system.limits > 1:
            return in_chunks(self._best_start_of_several, date, x, budget, size=128)
        return in_chunks(self._best_start, date, self.cheapest_start(date, x), budget)

    def _best_start_of_several(self, date: Tensor, x: Tensor, budget: Tensor) -> Tensor:
        """Along a nearly straight frontier alpha says little about a threshold, so the budgets choose it."""
        system, network = self.system, self.networks["control"]

        def merit(states: Tensor) -> Tensor:
            at, p = (date.repeat(len(states)), states.flatten(0, 1)), budget.repeat(len(states), 1)
            alpha = self._ascend(*at, p)
            left = network.critic(system, *at, alpha) - pad(p, (1, 0))
            dual: Tensor = left[:, REWARD] - (self.scales.prices(alpha * (1 - NEAR)) * left[:, COSTS]).sum(1)
            return dual.view(len(states), -1)

        best = best_threshold(system, self.scales, x, merit)
        # Where a limit is slack every threshold earns the same: take the one that makes its bound tight.
        alpha = self._ascend(date, best, budget)
        slack = pad(alpha[:, system.owners] < NEAR, (system.visible, 0))
        return network.begin(system, x, alpha, date).where(slack, best)

    def _best_start(self, date: Tensor, cheapest: Tensor, budget: Tensor) -> Tensor:
        ends = partial(self.edge, mix=self.scales.alone)

        def merit(states: Tensor) -> Tensor:
            copies = len(states)
            at = date.repeat(copies), states.flatten(0, 1)
            return in_chunks(self.envelope, *at, budget.repeat(copies, 1), ends(*at)).view(copies, -1)

        system, network, x = self.system, self.networks["value"], self.system.shown(cheapest)
        best = best_threshold(system, self.scales, x, merit)
        # Where the budget is slack every threshold earns the same: take the one that makes the bound tight.
        boldest = x.new_tensor(self.scales.floor).expand(len(x), -1)
        tight = network.begin(system, x, boldest, date)
        best = tight.where(network.critic(system, date, tight, boldest)[:, COSTS] <= budget, best)
        least = ends(date, best).maximum(ends(date, cheapest))[:, COSTS]
        return best.where(budget > least, cheapest)


def as_mix(alpha: Tensor) -> Tensor:
    """The point of the boundary that weighs the limits as alpha does."""
    return (alpha + 1e-12) / (alpha + 1e-12).sum(-1, keepdim=True)


@cache
def spline_between_alphas(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The shares of the nodes and of the lines, and the matrix of the cubic spline from one to the other."""
    from scipy.interpolate import CubicSpline  # slow to import

    nodes, lines = (torch.linspace(0.03, 1, n, dtype=torch.float64, device="cpu") for n in (NODES, LINES))
    spline = torch.from_numpy(CubicSpline(nodes, torch.eye(NODES, device="cpu"))(lines))
    # Both crowd towards the boundary, where V bends most.
    at_nodes, at_lines = ((1 - places.flip(0)[:, None] ** 1.25).to(device, REAL) for places in (nodes, lines))
    return at_nodes, at_lines, spline.flip(0, 1).to(device)
