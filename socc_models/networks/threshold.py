"""The choice of the limits' thresholds at the start: by search on a critic, or by a learned rule."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.system import System
from socc_models.networks.scales import Scales

GRID = 25  # thresholds tried in each of two ever finer searches
COARSE_GRID = 9  # the same in three, where several limits make each try dear
KNOTS = 8  # of a rule, along alpha


def best_threshold(system: System, scales: Scales, x: Tensor, merit: Callable[[Tensor], Tensor]) -> Tensor:
    """The user's states as full ones, at the thresholds of most merit: (tries, n, d + a) -> (tries, n).

    Several thresholds take turns, each with the others held.
    """
    if not system.thresholds:
        return x
    low, high = scales.threshold_range
    count, passes = (GRID, (0, 1)) if system.limits == 1 else (COARSE_GRID, (0, 1, 2))
    offsets = torch.linspace(-1, 1, count, dtype=x.dtype, device=x.device)[:, None]
    full, reach = torch.cat([x, ((low + high) / 2).expand(len(x), -1)], 1), (high - low) / 2
    for narrowed in passes:
        for column, half in enumerate(reach * (2 / (count - 1)) ** narrowed, system.visible):
            states = full.repeat(count, 1, 1)
            states[..., column] += half * offsets
            full = states.take_along_dim(merit(states).argmax(0)[None, :, None], 0)[0]
    return full


def scatter_thresholds(system: System, scales: Scales, x: Tensor, draws: Draws) -> Tensor:
    """For training: mostly near the thresholds of x, but anywhere often enough to find better ones."""
    if not system.thresholds:
        return x
    (low, high), z = scales.threshold_range, x[:, system.visible :]
    pull = (1.15 * draws.uniform(*z.shape)).clamp(max=1).square()  # one in eight goes all the way
    return torch.cat([system.shown(x), z.lerp(low.lerp(high, draws.uniform(*z.shape)), pull)], 1)


def rule_terms(system: System, scales: Scales, x: Tensor, alpha: Tensor) -> Tensor:
    """(n, terms): what a rule is linear in. It is piecewise linear in alpha, and affine in the start.

    The start counts through its own figures, such as today's loss, as well as through each state.
    """
    share = (alpha.sum(1) - sum(scales.floor)) / (1 - sum(scales.floor))
    hats = hat_functions(share)
    low, high = scales.threshold_range
    figures = torch.stack(system.figures(x), 1).nan_to_num(0, 0, 0)
    figures = (figures - (low + high) / 2) / scales.state_spread[system.visible :]
    standard = (x - system.shown(scales.state_mean)) / system.shown(scales.state_spread)
    terms = [hats, (hats[:, None] * figures[..., None]).flatten(1), standard / system.visible]
    return torch.cat(terms + [hat_functions(weight.sqrt()) for weight in alpha.T if system.limits > 1], 1)


def hat_functions(share: Tensor) -> Tensor:
    knots = torch.arange(KNOTS, dtype=share.dtype, device=share.device)
    return (1 - (share.clamp(0, 1)[:, None] * (KNOTS - 1) - knots).abs()).relu()


def apply_rule(system: System, scales: Scales, rule: Tensor, x: Tensor, alpha: Tensor) -> Tensor:
    """Full states from the user's. `rule` is (terms, thresholds)."""
    mean, unit = scales.state_mean[system.visible :], scales.state_spread[system.visible :]
    return torch.cat([x, mean + unit * (rule_terms(system, scales, x, alpha) @ rule)], 1)


def fit_rule(system: System, scales: Scales, full: Tensor, alpha: Tensor) -> Tensor:
    """The rule that comes nearest to the thresholds of these full starts, by ridge regression."""
    terms = rule_terms(system, scales, system.shown(full), alpha).double()
    wanted = ((full - scales.state_mean) / scales.state_spread)[:, system.visible :]
    gram = terms.T @ terms
    ridge = 1e-5 * gram.diagonal().mean() * torch.ones_like(gram[0]).diag()
    rule: Tensor = torch.linalg.solve(gram + ridge, terms.T @ wanted.double())
    return rule.to(full)
