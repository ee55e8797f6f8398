"""Step 4: the control and its martingale increment, (u, a)(t, x, p).

Along an optimal path the multiplier dV/dp is constant, so the budget is indexed by it:

    u(t, x, alpha) = argmax E[(1 - alpha) reward / span - alpha cost / span]
    C(t, x, alpha) = the cost to go of that control,    C(t, x, 1) = w(t, x)

The slides' budget process is P = C(t, X, alpha), with dP = -g dt + a . dW and a = sigma' D_x C.
"""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from socc_models.exploration import begin
from socc_models.lesson import Lesson, whole_frontier
from socc_models.model import COST, REAL, Model, diffuse
from socc_models.networks import Network
from socc_models.polish import polish
from socc_models.quadrature import stencil
from socc_models.rollout import rollout
from socc_models.steps.boundary_control import least_cost_control
from socc_models.steps.boundary_value import edge
from socc_models.training import Job, improve

HANDOVER = 0.005  # within this distance of alpha = 1 the control blends into step 1's
RUNGS = 33
REACH_PATHS = 8192


def train(job: Job, boundary_control: Network, boundary: Network, boundary_value: Network) -> Network:
    lesson = Lesson(whole_frontier, edge=partial(edge, job.model, boundary, boundary_value), dither=0.5)
    network = polish(job, improve(job, lesson, boundary_control.copy(boundary_control.scales)), lesson)
    network.reach, network.plan_paths = reach(job, network), job.settings["plan_paths"]
    return network


def reach(job: Job, network: Network) -> Tensor:
    alpha = network.scales.alpha(whole_frontier(job.draws, REACH_PATHS))
    x = begin(job.model, network, job.draws.starts(REACH_PATHS), alpha)
    steps = rollout(job.model, partial(network.actor, job.model, alpha=alpha), x, job.draws)
    return torch.stack(
        [torch.stack(x.aminmax(dim=0)), *(torch.stack(step.after.aminmax(dim=0)) for step in steps)]
    )


def act(
    model: Model, network: Network, boundary_control: Network, date: Tensor, x: Tensor, alpha: Tensor
) -> Tensor:
    u: Tensor = network.actor(model, date, x, alpha)
    handed = (1 - (1 - alpha) / HANDOVER).clamp(min=0)
    if handed.any():
        u = model.controls.project(
            u.lerp(least_cost_control(model, boundary_control, date, x), handed[:, None])
        )
    return u


def alpha_for(
    model: Model, network: Network, date: Tensor, x: Tensor, budget: Tensor, least: Tensor
) -> Tensor:
    """Invert C(t, x, .) at the budget: 1 at or below the least budget, the floor above the largest."""
    ladder = network.scales.alpha(torch.linspace(1, 0, RUNGS, dtype=REAL, device=x.device))
    costs = network.critic(model, date[:1], x, ladder[:, None])[..., COST]
    costs = torch.cat([least[None], costs[1:]]).cummax(0).values
    passed = ((budget - costs[:-1]) / costs.diff(dim=0)).nan_to_num(0).clamp(0, 1)
    return network.scales.alpha(1 - passed.mean(0))


@torch.enable_grad()
def integrand(model: Model, network: Network, date: Tensor, x: Tensor, u: Tensor, alpha: Tensor) -> Tensor:
    """a = sigma' D_x C, (n, m), with the slope averaged over where the step may land."""
    mean, sigma = model.motion(date, x, u)
    shocks = diffuse(sigma, stencil(model.noises, x.device)[:, None].expand(-1, len(x), -1))
    lands = mean.add(shocks, alpha=model.dt**0.5).detach().requires_grad_()
    (slope,) = torch.autograd.grad(network.critic(model, date + 1, lands, alpha)[..., COST].sum(), lands)
    loading: Tensor = (slope.nan_to_num().mean(0)[..., None] * sigma.detach()).sum(1)
    return loading
