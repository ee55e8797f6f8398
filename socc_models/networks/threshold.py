"""The choice of a constraint's threshold at the start: by search on a critic, or by a learned rule."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from socc_models.dynamics.samples import Draws
from socc_models.dynamics.system import System
from socc_models.networks.scales import Scales

GRID = 25  # thresholds tried in each of two ever finer searches
KNOTS = 8  # of a rule, along alpha


def best_threshold(system: System, scales: Scales, x: Tensor, merit: Callable[[Tensor], Tensor]) -> Tensor:
    """The user's states as full ones, at the threshold of most merit: (GRID, n, d + 1) -> (GRID, n)."""
    if not system.thresholds:
        return x
    low, high = scales.threshold_range
    offsets = torch.linspace(-1, 1, GRID, dtype=x.dtype, device=x.device)[:, None]
    best, reach = ((low + high) / 2).expand(1, len(x)), (high - low) / 2
    for _ in range(2):
        tried = best + reach * offsets
        states = torch.cat([x.expand(GRID, -1, -1), tried[..., None]], -1)
        best, reach = tried.gather(0, merit(states).argmax(0, keepdim=True)), reach * 2 / (GRID - 1)
    return torch.cat([x, best.T], 1)


def scatter_thresholds(system: System, scales: Scales, x: Tensor, draws: Draws) -> Tensor:
    """For training: mostly near the thresholds of x, but anywhere often enough to find better ones."""
    if not system.thresholds:
        return x
    low, high = scales.threshold_range
    pull = (1.15 * draws.uniform(len(x), 1)).clamp(max=1).square()  # one in eight goes all the way
    return torch.cat([x[:, :-1], x[:, -1:].lerp(low.lerp(high, draws.uniform(len(x), 1)), pull)], 1)


def rule_terms(system: System, scales: Scales, x: Tensor, alpha: Tensor) -> Tensor:
    """(n, terms): what a rule is linear in. It is piecewise linear in alpha, and affine in the start.

    The start counts through its own figure, such as today's loss, as well as through each state.
    """
    share = (alpha - scales.floor) / (1 - scales.floor)
    knots = torch.arange(KNOTS, dtype=x.dtype, device=x.device)
    hats = (1 - (share.clamp(0, 1)[:, None] * (KNOTS - 1) - knots).abs()).relu()
    low, high = scales.threshold_range
    figure = (system.call("cost", x).nan_to_num(0, 0, 0) - (low + high) / 2) / rule_unit(scales)
    standard = (x - system.shown(scales.state_mean)) / system.shown(scales.state_spread)
    return torch.cat([hats, hats * figure[:, None], standard / system.visible], 1)


def rule_unit(scales: Scales) -> Tensor:
    return scales.state_spread[-1]


def apply_rule(system: System, scales: Scales, rule: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
    """Full states from the user's. `rule` is (terms, thresholds)."""
    z = scales.state_mean[-1] + rule_unit(scales) * (rule_terms(system, scales, x, alpha) @ rule)
    return torch.cat([x, z], 1)


def fit_rule(system: System, scales: Scales, full: Tensor, alpha: Tensor) -> Tensor:
    """The rule that comes nearest to the thresholds of these full starts, by ridge regression."""
    terms = rule_terms(system, scales, system.shown(full), alpha).double()
    wanted = (full[:, system.visible :] - scales.state_mean[-1]) / rule_unit(scales)
    gram = terms.T @ terms
    ridge = 1e-5 * gram.diagonal().mean() * torch.ones_like(gram[0]).diag()
    rule: Tensor = torch.linalg.solve(gram + ridge, terms.T @ wanted.double())
    return rule.to(full)
