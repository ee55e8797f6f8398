"""Strata for any law: its rows clustered by k-means on the moves that they cause.

One random member of each stratum, weighted by the stratum's probability, gives an unbiased expectation with
little noise. A rare deep jump gets a stratum of its own, so every look-ahead meets it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

STRATA, FITTED_ROWS, COMPONENTS = 8, 8192, 8
MOST_NUMBERS = 2**22  # of moves in memory at once


def stratify(table: Tensor, weights: Tensor, moves: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """For a table (blocks, r, m): the order (blocks, r) that sorts each block by stratum, and the edges.

    `weights`, (r,), sum to 1. `moves` maps n rows to where they lead from some points, (n, points, d).
    """
    from scipy.cluster.vq import kmeans2  # slow to import

    rows, evenly = table.flatten(0, 1), (torch.arange(FITTED_ROWS).to(weights) + 0.5) / FITTED_ROWS
    picked = torch.searchsorted((weights / len(table)).repeat(len(table)).cumsum(0), evenly)
    seen = moves(rows[picked.clamp(max=len(rows) - 1)]).double()
    mean = seen.mean(0)
    unit = (seen - mean).square().mean((0, 1)).sqrt()
    unit = unit.where(unit > 1e-6 * mean.abs().mean(0), torch.inf)  # a state that only rounding moves

    def standard(moved: Tensor) -> Tensor:
        return ((moved - mean) / unit).flatten(1)

    fitted = standard(seen)
    spanning = fitted[:: max(fitted.shape[1] // 256, 1)]
    axes = torch.linalg.svd(spanning, full_matrices=False).Vh[:COMPONENTS].T
    points = (fitted @ axes).cpu()
    with warnings.catch_warnings(action="ignore"):  # of a cluster that ends up empty, which does no harm
        count = min(STRATA, len(points.float().unique(dim=0)))
        centres = mean.new_tensor(kmeans2(points.numpy(), count, iter=25, minit="++", seed=0)[0])
    centres = centres[centres[:, 0].argsort()]
    chunks = rows.split(max(MOST_NUMBERS // mean.numel(), 1))
    places = torch.cat([standard(moves(chunk)) @ axes for chunk in chunks]).view(*table.shape[:2], -1)
    stratum = torch.cdist(places, centres[None]).argmin(2)
    along = places[..., 0].argsort(stable=True)
    order = along.gather(1, stratum.gather(1, along).argsort(stable=True))
    shares = weights.new_zeros(len(table), count + 1).scatter_add(1, stratum + 1, weights.expand_as(stratum))
    return order, shares.cumsum(1)
