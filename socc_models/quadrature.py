"""E[h(X')] over one Euler step, from four landing points: unbiased for any h, and nearly free of noise.

Along the step's main direction the points lie at +-r and +-s standard deviations, with r < 1 < s and
r phi(r) = s phi(s). Weighted to have variance 1, the rule is exact for cubics; averaged over a
half-normal r or s, it is the normal law itself. The other directions get antithetic draws.
"""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from socc_models.model import REAL, diffuse
from socc_models.samples import Draws

RULES = 4096


@cache
def rules(device: torch.device) -> tuple[Tensor, Tensor]:
    """Equally likely rules: nodes (r, s) and the weight of each signed node, both (2, RULES)."""
    quantiles = (torch.arange(RULES, dtype=torch.float64, device="cpu") + 0.5) / RULES
    # Rule v has r = the inner node under which, with its partner's tail, a share v of the law lies.
    log_ratio, reach = torch.full_like(quantiles, 16.0), 8.0
    for _ in range(40):
        inner = (log_ratio / log_ratio.expm1()).sqrt()
        outer = inner * (log_ratio / 2).exp()
        between = 2 * (torch.special.ndtr(outer) - torch.special.ndtr(inner))
        log_ratio, reach = log_ratio + reach * (quantiles - between).sign(), reach / 2
    inner_weight = (outer**2 - 1) / (outer**2 - inner**2)
    weights = torch.stack([inner_weight, 1 - inner_weight]) / 2
    return torch.stack([inner, outer]).to(device, REAL), weights.to(device, REAL)


def landings(mean: Tensor, sigma: Tensor, ruler: Tensor, draws: Draws, strata: int) -> tuple[Tensor, Tensor]:
    """Points (4 strata, n, d) and weights (4 strata, n) for mean + sigma Z. `ruler` scales the states."""
    n, noises = len(mean), sigma.shape[-1]
    share = RULES // strata
    picks = draws.integers(share, n) + share * torch.arange(strata, device=mean.device)[:, None]
    nodes, weights = (table[:, picks].flatten(0, 1) for table in rules(mean.device))
    noise = nodes[..., None]
    if noises > 1:
        relative = sigma / ruler[:, None]
        # One power iteration from the sum of the rows: exact when the noise has rank one.
        main = (relative * (relative * relative.sum(-2, keepdim=True)).sum(-1, keepdim=True)).sum(-2)
        main = main / main.detach().abs().amax(-1, keepdim=True).clamp(min=1e-20)
        main = torch.nn.functional.normalize(main, dim=-1)
        free = draws.normal(2 * strata, n, noises)
        noise = free + (noise - (free * main).sum(-1, keepdim=True)) * main
    shocks = diffuse(sigma, noise)
    return torch.cat([mean + shocks, mean - shocks]), weights.repeat(2, 1) / strata
