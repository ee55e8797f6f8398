"""How far networks 2, 3 and 5 are from solving their PDEs, on the paths of their own policies."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.rollout import in_chunks
from socc_models.dynamics.system import REWARD
from socc_models.evaluation.trial import Trial
from socc_models.networks.bellman import look_ahead, pde_residual
from socc_models.networks.critic import Critic
from socc_models.solution.plan import FixedPolicy

STRATA = 4


@dataclass(frozen=True)
class Residual:
    """Root mean square residuals times the horizon, in spans."""

    euler: float
    """Under the Euler scheme's own Dynkin operator: zero for the exact N-step solution."""
    second_order: float | None
    """Under Pham's second-order operator, which even that solution meets only as N grows; a diffusion's."""


def pde_residuals(trial: Trial, policy: FixedPolicy) -> dict[str, Residual]:
    n, scales, nets = trial.fraction(16), trial.scales, trial.solution.networks
    on_boundary, unit = (
        trial.visits(trial.policy(trial.cheapest), n, "residuals"),
        torch.diag(1 / scales.span),
    )
    objective = scales.weights(policy.weights)
    return {
        "boundary": measure(trial, nets["boundary"].critic, on_boundary, trial.cheapest, unit[trial.column]),
        "boundary_value": measure(
            trial, nets["boundary_value"].critic, on_boundary, trial.cheapest, unit[REWARD]
        ),
        "value": measure(
            trial, nets["value"].critic, trial.visits(policy, n, "residuals"), policy.weights, objective
        ),
    }


def measure(trial: Trial, critic: Critic, points: tuple[Tensor, ...], alpha: Tensor, mix: Tensor) -> Residual:
    system, draws = trial.system, trial.draws("quadrature nodes")

    def squares(date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        alphas = alpha.expand(len(x), -1)
        here = critic(system, date, x, alphas)
        # The product of two independent estimates leaves their noise out of the square.
        first, second = (
            (look_ahead(system, critic, date, x, u, alphas, draws, STRATA).total.T - here) @ mix
            for _ in range(2)
        )
        pde = (
            pde_residual(system, critic, date, x, u, alphas, mix).detach()
            if system.is_diffusion
            else 0 * first
        )
        return torch.stack([first * second * system.steps**2, (pde * system.problem.horizon).square()], 1)

    means = in_chunks(squares, *points).double().nanmean(0).clamp(min=0)
    euler, second_order = map(math.sqrt, means.tolist())
    return Residual(euler, second_order if system.is_diffusion else None)
