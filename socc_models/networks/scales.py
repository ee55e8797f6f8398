"""The sizes of a problem, which the networks divide out so that units never matter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import terminal_names
from socc_models.dynamics.system import COSTS, REWARD

UNPRICED = 0.25  # the chance that a random mix gives a limit no weight, as it has when it is slack
DEAREST = 0.9  # the most weight that the other limits keep along one limit's frontier
ROUNDING = 3e-7  # that each further term adds to a sum of weights


@dataclass(frozen=True)
class Scales:
    """A point of the frontier is named by alpha, (K,): a weight >= 0 on each limit, of sum at most 1, in

        J = (1 - sum alpha) reward / reward span - sum over the limits of alpha cost / cost span.

    Where the weights sum to 1 they are a *mix*, and the policy lies on the boundary of what can be met.
    """

    state_mean: Tensor
    state_spread: Tensor
    payoff_mean: Tensor
    payoff_spread: Tensor
    control_mean: Tensor
    control_spread: Tensor
    exploration_spread: Tensor
    """How far from `control_mean` exploring paths draw their random controls."""
    span: Tensor
    """How far reward and cost range along the frontier."""
    unit: Tensor
    """The usual size of what a critic adds to F and G."""
    threshold_range: Tensor
    """(2, thresholds): where each is sought."""
    floor: tuple[float, ...]
    """The boldest alpha that is trained: 0, or one that spends more than `max_budget`."""
    discontinuous: tuple[str, ...]
    """The payoffs that jump, by name, and "dynamics" if the next state does."""
    levels: Tensor
    """(k, L): values that a control can jump to. L is 0 if nothing jumps, and a smooth control has NaN."""
    calendar: Tensor
    """(N + 1, c): the problem's own series in time, such as a price curve. c is 0 if none is jagged."""
    forecast: Tensor
    """(N + 1, 2, d): (a, b) such that a x + b is the final state under a riskless control, or empty."""
    margin_unit: Tensor
    """(thresholds,): the smallest distance from a threshold that the networks should resolve."""
    lopsided: bool
    """Whether one direction carries most of the noise."""

    @property
    def limits(self) -> int:
        return len(self.floor)

    @property
    def payoff_jumps(self) -> bool:
        """Whether a payoff jumps as the state moves, and not only as a control with levels does."""
        counted = terminal_names(self.limits) if self.levels.numel() else self.discontinuous
        return bool(set(self.discontinuous).intersection(counted))

    @property
    def noise_ruler(self) -> Tensor | None:
        return self.state_spread if self.lopsided else None

    @property
    def alone(self) -> Tensor:
        """(K, K): the mixes that put all the weight on one limit."""
        return torch.ones_like(self.span[COSTS]).diag()

    def alpha(self, share: Tensor, mix: Tensor) -> Tensor:
        """The alphas (..., K) that lie a share (...) of the way from the floor to a mix (..., K)."""
        way = (mix.double() - mix.new_tensor(self.floor, dtype=torch.float64)).to(mix)
        return mix - way * (1 - share[..., None])

    def scattered(self, share: Tensor, draws: Draws) -> Tensor:
        """`alpha`, (n, K), towards a random mix for each share. Small weights are as common as even ones."""
        mix = share.new_ones(len(share), 1)
        if self.limits > 1:
            sizes, luck = draws.uniform(2, len(share), self.limits)
            priced = (luck > UNPRICED) | (luck == luck.amax(1, keepdim=True))
            mix = (1e-6 - (1 - sizes).log()).pow(1.3) * priced
        return self.alpha(share, mix / mix.sum(1, keepdim=True))

    def ladders(self, shares: Sequence[float]) -> Tensor:
        """(rungs, K): these shares of the way to each limit alone and, with several, to their even mix."""
        mixes = torch.cat([self.alone, self.alone.mean(0, keepdim=True)[: self.limits - 1]])
        return self.alpha(mixes.new_tensor(shares), mixes[:, None]).flatten(0, 1)

    def tightening(self, limit: int, others: Tensor, share: Tensor) -> Tensor:
        """(..., K): a share (...) of the way from one limit's floor to its least cost.

        On the way, the other limits keep the prices that the alpha `others` gives them.
        """
        rest = others * (1 - self.alone[limit])
        held = rest / (1 - others[limit]).clamp(min=float(rest.sum()) / DEAREST + 1e-6)
        return held.lerp(self.alone[limit], 1 - (1 - self.floor[limit]) * (1 - share[..., None]))

    def on_boundary(self, alpha: Tensor) -> Tensor:
        """Whether the reward has no weight, (...)."""
        return alpha.sum(-1) >= 1 - ROUNDING * (self.limits - 1)

    def weights(self, alpha: Tensor) -> Tensor:
        """(..., 1 + K) weights that turn the reward and the costs into the objective J for alpha."""
        return torch.cat([(1 - alpha.sum(-1, keepdim=True)).clamp(min=0), -alpha], -1) / self.span

    def balanced(self, alpha: Tensor) -> Tensor:
        """The same over the usual size of J, so that no part of the frontier drowns out another."""
        weights = self.weights(alpha)
        return weights / (weights.abs() @ self.unit)[..., None]

    def relative(self, alpha: Tensor) -> Tensor:
        """The same over a frontier's span or, where that is too short to matter, the usual size of J."""
        weights = self.weights(alpha)
        return weights / (weights.abs() @ self.unit.maximum(self.span))[..., None]

    def prices(self, alpha: Tensor) -> Tensor:
        """dV/dp of each limit in the user's units, (..., K) in float64."""
        odds = alpha.double() / (1 - alpha.double().sum(-1, keepdim=True)).clamp(min=1e-6)
        return odds * (self.span[REWARD] / self.span[COSTS])


def onto_simplex(alpha: Tensor, lowest: Tensor) -> Tensor:
    """The nearest alphas (..., K) that are at least `lowest` and sum to at most 1."""
    excess, ranks = alpha - lowest, torch.ones_like(lowest).cumsum(0)
    level = (excess.sort(-1, descending=True).values.cumsum(-1) - (1 - lowest.sum())) / ranks
    return lowest + (excess - level.amax(-1, keepdim=True).clamp(min=0)).clamp(min=0)
