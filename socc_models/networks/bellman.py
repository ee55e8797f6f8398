"""A critic one step ahead, (f, g) dt + E[critic(t + dt, X')], and its residual along paths."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from socc_models.dynamics.discontinuities import with_smoothed_slope
from socc_models.dynamics.draws import Draws
from socc_models.dynamics.rollout import Act, earned, rollout
from socc_models.dynamics.system import System
from socc_models.networks.critic import Critic
from socc_models.networks.features import Moment

JUMP_STRATA = 4  # four nodes say too little about which side of a jump a step ends on
CONTROL_SMOOTHING = 0.1  # spreads of a control over which a jump in f or g is given a slope


class Ahead(NamedTuple):
    total: Tensor
    """(1 + K, n): an unbiased estimate of (f, g) dt + E[critic(t + dt, X')]."""
    running: Tensor | None
    """Its first term, if the problem has one."""


def look_ahead(
    system: System,
    critic: Critic,
    date: Tensor,
    x: Tensor,
    u: Tensor,
    alpha: Tensor,
    draws: Draws,
    strata: int | None = None,
    later: Moment | None = None,
    own: Tensor | None = None,
) -> Ahead:
    """It is differentiable in u. `later` saves encoding the next date again; `own` is for `nodes`."""
    scales, encode = critic.scales, critic.encode
    strata = strata or (JUMP_STRATA if scales.payoff_jumps else 1)
    points, weights = system.nodes(date, x, u, draws, strata, scales.noise_ruler, own)
    if critic.smooth:
        values = critic(system, date + 1, points, alpha).movedim(-1, 0)
    else:
        later = later or encode.moment(system.steps, date + 1, alpha)
        values = critic.read(encode.features(system, later, points))
    expected = (values * weights).sum(1)
    if not system.has_running:
        return Ahead(expected, None)
    width = CONTROL_SMOOTHING * scales.control_spread
    rates = [
        with_smoothed_slope(partial(system.rate, name, date, x), u, width)
        if name in scales.discontinuous and not scales.levels.numel()
        else system.rate(name, date, x, u)
        for name in system.running_names
    ]
    running = torch.stack(rates) * system.dt
    return Ahead(expected + running, running)


@torch.no_grad()
def outcomes(system: System, critic: Critic, act: Act, x: Tensor, alpha: Tensor, draws: Draws) -> Tensor:
    """A policy's reward and costs on a path from each start, (n, 2, 1 + K): adjusted, then plain.

    The first is the critic at the start plus its residuals along the path. Their mean is exactly the critic's
    error, so a poor critic adds noise but no bias.
    """
    adjusted, plain = x.new_zeros(2, len(x), system.columns, dtype=torch.float64)
    for step in rollout(system, act, x, draws):
        # Kinks and jumps are sharpest in the last steps.
        strata = (4, 2, 1)[min(system.steps - 1 - step.index, 2)] * (2 if critic.scales.payoff_jumps else 1)
        plain += earned(system, step)
        adjusted += look_ahead(
            system, critic, step.date, step.x, step.u, alpha, draws, strata, own=step.noise
        ).total.T
        if step.index:
            adjusted -= critic(system, step.date, step.x, alpha)
        if not adjusted.sum().isfinite():
            blame_look_ahead(system, critic, step.date, step.x, step.u, draws)
    return torch.stack([adjusted, plain], 1)


def blame_look_ahead(
    system: System, critic: Critic, date: Tensor, x: Tensor, u: Tensor, draws: Draws
) -> None:
    """Raise the TrainingError that explains a look-ahead that is not finite."""
    points, _ = system.nodes(date, x, u, draws, 64, critic.scales.noise_ruler)
    if not (points.sum() + system.running(date, x, u).sum()).isfinite():
        system.blame(date, x, u)
    system.blame(torch.cat([date, (date + 1).repeat(len(points))]), torch.cat([x, points.flatten(0, 1)]))


def pde_residual(
    system: System, critic: Critic, date: Tensor, x: Tensor, u: Tensor, alpha: Tensor, mix: Tensor
) -> Tensor:
    """L^u phi + the running terms, for phi = mix . critic and the second-order Dynkin operator L; (n,)."""

    def phi(at: Tensor, shown: Tensor) -> Tensor:
        value: Tensor = critic(system, at, system.carry(shown, x), alpha)
        return (value * mix).sum(1)

    gain = (system.running(date, x, u) * mix).sum(1) / system.dt
    return system.diffusion.dynkin(phi, date, system.shown(x), u) + gain
