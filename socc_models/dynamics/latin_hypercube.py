"""Drawing from a user's sampler so that a table of its draws is closer to its law than chance would make it.

Every step of every path re-uses that table, so an error in its mean adds up over the steps. Here the
uniforms and normals that the sampler asks torch for come as a Latin hypercube: each draw keeps its law, and
together they cover the quantiles evenly. Other sources of randomness pass unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from socc_models.dynamics.functions import call_sampler
from socc_models.errors import ProblemError
from socc_models.problem.noise import Sampled

BLOCKS = 32  # independent parts of a table, whose differences show how far it is from the law
UNIFORM, NORMAL = ("rand", "rand_like"), ("randn", "randn_like")


class LatinHypercube(TorchFunctionMode):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        drawn, name = func(*args, **kwargs or {}), func.__name__.partition(".")[0]
        if name not in UNIFORM + NORMAL or self.count not in drawn.shape:
            return drawn
        strata, within = drawn.argsort(drawn.shape.index(self.count)), func(*args, **kwargs or {}).double()
        shares = (strata + (within if name in UNIFORM else torch.special.ndtr(within))) / self.count
        below_one = 1 - torch.finfo(drawn.dtype).eps / 2
        return (shares.clamp(max=below_one) if name in UNIFORM else torch.special.ndtri(shares)).to(drawn)


def draw_rows(law: Sampled, n: int, noises: int | None, seed: int) -> Tensor:
    """(n, m) independent draws, in float64 on the CPU."""
    rows = call_sampler("the noise's draw", law.draw, n, seed)
    table = rows[:, None] if rows.dim() == 1 else rows
    if table.dim() != 2 or table.shape != (n, noises or max(table.shape[1], 1)):
        raise ProblemError(
            f"the noise's draw returned shape {tuple(rows.shape)}; expected ({n}, {noises or 'm'})"
        )
    if not table.isfinite().all():
        raise ProblemError("the noise's draw returned NaN or infinity; clamp what it takes a logarithm of")
    return table


def draw_in_blocks(law: Sampled, n: int, noises: int, seed: int) -> Tensor:
    """(n, m). Row i belongs to block i % BLOCKS."""
    size = -(-n // BLOCKS)
    with LatinHypercube(size):
        blocks = [draw_rows(law, size, noises, BLOCKS * 2 * seed + 2 * block) for block in range(BLOCKS)]
    return torch.stack(blocks, 1).flatten(0, 1)[:n]
