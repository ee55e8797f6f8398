"""E[h(X')] over one Euler step, from four nodes: unbiased for any h, and nearly free of noise.

In m dimensions the points lie in two opposite pairs, at distances r < sqrt(m) < s that give the same
r^m exp(-r^2 / 2). Weighted to have mean square m, the rule is exact for the part of a cubic that is alike
in all directions; averaged over r or s, it is the normal law itself.

Where one direction carries most of the noise, the rule for m = 1 is used along it, and the other
directions get antithetic draws.
"""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import normalize

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import REAL

RULES, STENCIL = 4096, 16
DOMINANT = 0.7  # the share of the noise's variance from which one direction counts as most of it


def diffuse(sigma: Tensor, noise: Tensor) -> Tensor:
    """sigma . noise, for noise (..., n, m) and sigma (n, d, m) or (d, m)."""
    if sigma.dim() == 2:
        return noise @ sigma.T
    if sigma.shape[-1] == 1:
        return sigma[..., 0] * noise
    return torch.einsum("ndm,...nm->...nd", sigma, noise)


@cache
def rules(dimensions: int, device: torch.device) -> Tensor:
    """Equally likely rules, (8, RULES): the nodes r, s, -r and -s, and then their weights."""
    quantiles = (torch.arange(RULES, dtype=torch.float64, device="cpu") + 0.5) / RULES
    half = torch.full_like(quantiles, dimensions / 2)
    # Rule v has a share v of the law between r and s.
    log_ratio, reach = torch.full_like(quantiles, 16.0), 8.0
    for _ in range(40):
        inner, outer = log_ratio / log_ratio.expm1(), -log_ratio / (-log_ratio).expm1()  # r^2 / m, s^2 / m
        between = torch.special.gammainc(half, half * outer) - torch.special.gammainc(half, half * inner)
        log_ratio, reach = log_ratio + reach * (quantiles - between).sign(), reach / 2
    nodes = (dimensions * torch.stack([inner, outer])).sqrt()
    weights = torch.stack([outer - 1, 1 - inner]) / (outer - inner) / 2
    return torch.cat([nodes, -nodes, weights, weights]).to(device, REAL)


@cache
def stencil(noises: int, device: torch.device) -> Tensor:
    """Fixed points of equal weight, (STENCIL, noises): each noise meets every quantile, in its own order."""
    generator, half = torch.Generator("cpu").manual_seed(0), STENCIL // 2
    order, sides = torch.rand(2, half, noises, generator=generator, device="cpu")
    points = torch.special.ndtri((order.argsort(0) + 0.5) / STENCIL) * (sides - 0.5).sign()
    return torch.cat([points, -points]).to(device, REAL)


def quadrature_nodes(
    mean: Tensor, sigma: Tensor, dt: float, ruler: Tensor | None, draws: Draws, strata: int
) -> tuple[Tensor, Tensor]:
    """Points (4 strata, n, d) and weights (4 strata, n) for mean + sigma dW.

    With a `ruler`, which scales the states, the rule follows the noise's main direction.
    """
    if sigma.shape[-1] > 1 and sigma.shape[-2] == 1:  # one state feels many noises as one
        sigma = sigma.norm(dim=-1, keepdim=True)
    noises = sigma.shape[-1]
    main = None if ruler is None or noises == 1 else main_direction(sigma / ruler[:, None])
    half, weights = normal_nodes(len(mean), noises, main, draws, strata)
    if noises == 1:
        return torch.addcmul(mean, sigma[..., 0], torch.cat([half, -half]), value=dt**0.5), weights
    shocks = diffuse(sigma, half)
    return torch.cat([mean.add(shocks, alpha=side * dt**0.5) for side in (1, -1)]), weights


def normal_nodes(
    n: int, noises: int, main: Tensor | None, draws: Draws, strata: int
) -> tuple[Tensor, Tensor]:
    """Standard normal nodes (2 strata, n, m), and the weights (4 strata, n) of those and of their opposites.

    `main` holds unit vectors along which the rule for one dimension is used.
    """
    share = RULES // strata
    picks = draws.integers(share, n)
    if strata > 1:
        picks = (picks + share * torch.arange(strata, device=draws.device)[:, None]).flatten()
    table = rules(noises if main is None else 1, draws.device)
    nodes, weights = table.index_select(1, picks).view(2, 4 * strata, n)
    nodes, weights = nodes[: 2 * strata, :, None], weights / strata if strata > 1 else weights
    if noises == 1:
        return nodes, weights
    free = draws.normal(2 * strata, n, noises)
    if main is not None:
        return free.addcmul(nodes - (free * main).sum(-1, keepdim=True), main), weights
    inner, outer = free.chunk(2)
    outer -= inner * ((inner * outer).sum(-1) / (inner * inner).sum(-1).clamp(min=1e-20))[..., None]
    return nodes * normalize(free, dim=-1), weights


def main_direction(sigma: Tensor) -> Tensor:
    """One power iteration from the sum of the rows: exact when the noise has rank one."""
    main = (sigma * (sigma * sigma.sum(-2, keepdim=True)).sum(-1, keepdim=True)).sum(-2)
    return normalize(main / main.detach().abs().amax(-1, keepdim=True).clamp(min=1e-20), dim=-1)


def has_main_direction(sigma: Tensor) -> bool:
    """For the diffusion of standardised states, at some typical points."""
    along = (sigma * main_direction(sigma)[..., None, :]).sum(-1)
    return bool(along.square().sum() >= DOMINANT * sigma.square().sum())
