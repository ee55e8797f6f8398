"""The simplest policies, which hold one control throughout. Training and plans must do at least as well.

Corners cover what a gradient cannot see, and gradient ascent through whole paths finds the rest.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.rollout import Act, accrue, rollout
from socc_models.dynamics.system import COSTS, REWARD, System
from socc_models.networks.features import Encoder
from socc_models.networks.scales import Scales

LEANINGS = (-4.0, -1.0, 0.0, 1.0, 4.0)  # each climber's log multiplier at the budget, less the plan's
STIFFNESS = 7.0  # how fast that log rises with the overspend, in spans
CLIMBS, CLIMBING_PATHS, RANDOM_TRIES, REFINEMENTS = 40, 512, 6, 3
FIRST_STRIDE, LAST_STRIDE = 0.4, 0.01  # in the controls' spreads
MOST_NUMBERS = 2**22  # of the paths' own, in memory at once
MOST_EXCESS = 64  # times those numbers, beyond which even the fewest paths are too large to climb on
MOST_CORNERS = 48


@dataclass(frozen=True)
class ConstantSearch:
    """Constant controls, (c, k), from some starts."""

    system: System
    scales: Scales
    starts: Tensor
    """(s, d), as the user knows them."""
    draws: Draws

    def run(self, act: Act, x: Tensor, copies: int, draws: Draws, differentiable: bool = False) -> Tensor:
        """(copies, s n, 1 + K): the reward, and terms whose means are the limits' figures; or NaN.

        x holds, for each copy, n full states at each start.
        """
        system = self.system
        steps = rollout(system, act, x, draws, copies=copies, differentiable=differentiable, strict=False)
        running, final = accrue(system, steps)
        final = system.tightened(final.view(copies * len(self.starts), -1, system.states)).flatten(0, 1)
        return (running + Encoder(self.scales).payoff(system, final).T).view(copies, -1, system.columns)

    def hold(self, controls: Tensor, n: int, draws: Draws | None = None) -> Tensor:
        """`run`, for each control. Without `draws`, every call meets the same paths."""
        x = pad(self.starts, (0, self.system.thresholds)).repeat_interleave(n, 0)

        def some(few: Tensor) -> Tensor:
            u, stream = few.repeat_interleave(len(x), 0), draws or self.common_paths(n)
            return self.run(lambda *_: u, x.repeat(len(few), 1), len(few), stream, few.requires_grad)

        at_once = max(MOST_NUMBERS // (len(x) * self.numbers_per_step), 1)
        return torch.cat([some(few) for few in controls.split(at_once)])

    def common_paths(self, n: int) -> Draws:
        return self.draws.fork(0, "constants").enough_for(n * len(self.starts) * self.system.steps)

    @property
    def numbers_per_step(self) -> int:
        return self.system.states + self.system.controls.size + self.system.dynamics.numbers

    def obvious(self, guess: Tensor) -> Tensor:
        """The guesses (g, k), the neutral control, corners, levels, and a few controls at random."""
        controls, scales = self.system.controls, self.scales
        noise = self.draws.normal(RANDOM_TRIES, controls.size)
        scattered = controls.project(scales.control_mean + scales.exploration_spread * noise)
        levels = scales.levels.T.where(scales.levels.T.isfinite(), scales.control_mean)
        corners = controls.corners()
        if len(corners) > MOST_CORNERS:  # a glance picks the richest and the cheapest
            merits = self.hold(corners, 16).mean(1) * corners.new_tensor([1] + [-1] * scales.limits)
            best = merits.nan_to_num(-math.inf, -math.inf).topk(MOST_CORNERS // self.system.columns, 0)
            corners = corners[best.indices.unique()]
        return torch.cat([guess, controls.home[None], corners, levels, scattered])

    def climb(self, u: Tensor, alpha_at: Callable[[Tensor], Tensor]) -> Tensor:
        """Each control after gradient ascent on J. `alpha_at` gives their alphas from their mean costs."""
        room = MOST_NUMBERS / (len(u) * self.system.steps * self.numbers_per_step)
        n = max(min(CLIMBING_PATHS, int(room)) // len(self.starts), 2)
        if n * len(self.starts) > MOST_EXCESS * room:
            return u

        def merit(tried: Tensor) -> Tensor:
            means = self.hold(tried, n, self.draws).mean(1)
            return (means * self.scales.weights(alpha_at(means[:, COSTS].detach().to(u)))).sum(1)

        momentum = torch.zeros_like(u)
        for done in range(CLIMBS):
            momentum = momentum.lerp(with_slope(merit, u)[1], 0.5)
            stride = FIRST_STRIDE * (LAST_STRIDE / FIRST_STRIDE) ** (done / CLIMBS)
            u = step_uphill(self.system, self.scales, u, momentum, stride)
        return u

    def along_frontier(self, alpha: Tensor, n: int) -> Tensor:
        """The best control for each alpha."""
        weights = self.scales.weights(alpha).double()

        def best_of(tried: Tensor) -> Tensor:
            return tried[(self.hold(tried, n).mean(1) @ weights.T).nan_to_num(-math.inf, -math.inf).argmax(0)]

        first = best_of(self.obvious(self.scales.control_mean[None]))
        return best_of(torch.cat([first, self.climb(first, lambda cost: alpha)]))

    def within_budget(
        self, guess: Tensor, alpha: Tensor, budgets: Tensor, score: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """(3, k): a richer control beyond the budget, the best within it, and the one of least cost.

        Where there is no such control, the next in that list stands in. `score` maps controls to their mean
        reward and costs, (c, 1 + K), always on the same paths. `alpha` is about the frontier's slope there.
        With several limits, a control's cost is its greatest overspend.
        """
        shares = torch.cat([1 - alpha.sum(0, keepdim=True), alpha]).clamp(min=0.1).log()
        leanings, spans = (
            guess.new_tensor(LEANINGS)[:, None] + shares[COSTS] - shares[REWARD],
            self.scales.span[COSTS],
        )
        overspend = torch.zeros_like(leanings)

        def alpha_at(cost: Tensor) -> Tensor:
            """A multiplier that rises with the overspend holds a control even on a straight frontier."""
            overspend.lerp_(((cost - budgets) / spans).to(cost).nan_to_num(1).clamp(-3, 3), 0.5)
            return pad(leanings + STIFFNESS * overspend, (1, 0)).softmax(1)[:, COSTS]

        tried = torch.cat([self.obvious(guess), self.climb(guess[:1].repeat(len(LEANINGS), 1), alpha_at)])
        scores = score(tried)
        for rounds_left in reversed(range(REFINEMENTS + 1)):
            broken = ~scores.isfinite().all(1)
            reward = scores[:, REWARD].masked_fill(broken, -math.inf)
            cost = ((scores[:, COSTS] - budgets) / spans).amax(1).masked_fill(broken, math.inf)
            best = other = reward.masked_fill(cost > max(0, float(cost.min())), -math.inf).argmax()
            richer = reward > reward[best]
            if cost[best] > 0 or not richer.any():
                break
            # The richer control whose chord from the best crosses the budget highest.
            other = ((reward - reward[best]) / (cost - cost[best])).masked_fill(~richer, -math.inf).argmax()
            crossing = max(float(-cost[best] / (cost[other] - cost[best])), 0)
            shares = tried.new_tensor([0.98 * crossing, 0.6 * crossing, crossing + 0.25 * (1 - crossing)])
            between = self.system.controls.project(tried[best].lerp(tried[other], shares[:, None]))
            found = score(between)
            if rounds_left:
                tried, scores = torch.cat([tried, between]), torch.cat([scores, found])
            elif found[0, REWARD] < reward[best]:  # the way there leads downhill first
                other = best
        return tried[torch.stack([other, best, cost.argmin()])]


def step_uphill(system: System, scales: Scales, u: Tensor, slope: Tensor, stride: Tensor | float) -> Tensor:
    """u moved along the slope by `stride` spreads (as a root mean square), within the control set."""
    direction = system.controls.inward(u, slope * scales.control_spread)
    size = direction.square().mean(-1, keepdim=True).sqrt().clamp(min=1e-20)
    return system.controls.project(u + stride * scales.control_spread * direction / size)


@torch.enable_grad()
def with_slope(merit: Callable[[Tensor], Tensor], u: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's merit, and its gradient: zero where there is none."""
    leaf = u.clone().requires_grad_()
    value = merit(leaf)
    if not value.requires_grad:
        return value, torch.zeros_like(u)
    (slope,) = torch.autograd.grad(value.sum(), leaf, allow_unused=True, materialize_grads=True)
    return value.detach(), slope.nan_to_num(0, 0, 0)
