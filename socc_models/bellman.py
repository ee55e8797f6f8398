"""The residual of a critic under a control: the Euler scheme's own Dynkin operator, or the slides'."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from socc_models.checks import with_blurred_slope
from socc_models.features import Moment
from socc_models.model import Model
from socc_models.networks import Critic
from socc_models.quadrature import landings
from socc_models.rollout import Act, rollout
from socc_models.samples import Draws

JUMP_STRATA = 4  # four landing points say too little about which side of a jump a step ends on


class Ahead(NamedTuple):
    total: Tensor
    """(2, n): an unbiased estimate of (f, g) dt + E[critic(t + dt, X')]."""
    running: Tensor | None
    """Its first term, if the problem has one."""


def look_ahead(
    model: Model,
    critic: Critic,
    date: Tensor,
    x: Tensor,
    u: Tensor,
    alpha: Tensor,
    draws: Draws,
    strata: int | None = None,
    later: Moment | None = None,
) -> Ahead:
    """It is differentiable in u. `later` saves encoding the next date again."""
    scales, encode = critic.scales, critic.encode
    strata = strata or (JUMP_STRATA if scales.jumps else 1)
    points, weights = landings(*model.motion(date, x, u), model.dt, scales.noise_ruler, draws, strata)
    if critic.smooth:
        landed = critic(model, date + 1, points, alpha).movedim(-1, 0)
    else:
        later = later or encode.moment(model.steps, date + 1, alpha)
        landed = critic.read(encode.features(later, points, encode.payoff(model, points)))
    expected = (landed * weights).sum(1)
    if not model.has_running:
        return Ahead(expected, None)
    rates = [
        with_blurred_slope(partial(model.rate, name, date, x), u, 0.1 * scales.control_spread)
        if name in scales.jumps
        else model.rate(name, date, x, u)
        for name in ("running_reward", "running_cost")
    ]
    running = torch.stack(rates) * model.dt
    return Ahead(expected + running, running)


@torch.no_grad()
def outcomes(model: Model, critic: Critic, act: Act, x: Tensor, alpha: Tensor, draws: Draws) -> Tensor:
    """The (reward, cost) of a policy on one path from each start, (n, 2), with the critic as control variate.

    It is the critic at the start plus its residuals along the path. Their mean is exactly the critic's
    error, so a poor critic adds noise but no bias.
    """
    total = x.new_zeros(len(x), 2, dtype=torch.float64)
    for step in rollout(model, act, x, draws):
        # Kinks and jumps are sharpest in the last steps.
        strata = (4, 2, 1)[min(model.steps - 1 - step.index, 2)] * (2 if critic.scales.jumps else 1)
        total += look_ahead(model, critic, step.date, step.x, step.u, alpha, draws, strata).total.T
        if step.index:
            total -= critic(model, step.date, step.x, alpha)
        if not total.sum().isfinite():
            blame_look_ahead(model, critic, step.date, step.x, step.u, draws)
    return total


def blame_look_ahead(model: Model, critic: Critic, date: Tensor, x: Tensor, u: Tensor, draws: Draws) -> None:
    """Raise the TrainingError that explains a look-ahead that is not finite."""
    mean, sigma = model.motion(date, x, u)
    if not (mean.sum() + sigma.sum() + model.running(date, x, u).sum()).isfinite():
        model.blame(date, x, u)
    points, _ = landings(mean, sigma, model.dt, critic.scales.noise_ruler, draws, strata=64)
    model.blame(torch.cat([date, (date + 1).repeat(len(points))]), torch.cat([x, points.flatten(0, 1)]))


@torch.enable_grad()
def pde_residual(
    model: Model, critic: Critic, date: Tensor, x: Tensor, u: Tensor, alpha: Tensor, mix: Tensor
) -> Tensor:
    """(d_t + mu . D + tr(sigma sigma' D^2) / 2) phi + running terms, for phi = mix . critic; (n,)."""
    mean, sigma = model.motion(date, x, u)
    gain = (model.running(date, x, u) * mix).sum(1)
    date, x = date.clone().requires_grad_(), x.clone().requires_grad_()
    value = (critic(model, date, x, alpha) * mix).sum()
    in_date, slope = torch.autograd.grad(value, (date, x), create_graph=True)
    residual = (in_date + (slope * (mean - x.detach())).sum(1) + gain) / model.dt
    for column in sigma.unbind(-1):
        (bend,) = torch.autograd.grad((slope * column).sum(), x, create_graph=True)
        residual = residual + (bend * column).sum(1) / 2
    return residual
