"""How a policy runs a fund: its concentration, turnover and drawdown, whether or not a limit bounds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from socc_models.catalogue.fund import Fund


@dataclass(frozen=True)
class Conduct:
    largest_weight: Tensor
    """(n, N), of any asset, long or short. Cash is no asset."""
    turnover: Tensor
    """(n,), as the limit of that kind counts it."""
    max_drawdown: Tensor
    """(n,), likewise."""


def conduct(
    fund: Fund, act: Callable[[float, Tensor], Tensor], start: Tensor, returns: Iterable[Tensor]
) -> Conduct:
    """Follow `act` from n copies of a start, (n, d), through each step's returns and then signals.

    The books hold the holdings and the drawdown even where the fund's states do not. The policy sees only
    those states.
    """
    own = fund.ledger()
    ledger = replace(own, has_holdings=True, has_drawdown=True)
    is_state = [True] + [own.has_holdings] * own.assets + [own.has_drawdown] * 2
    shown = start.new_tensor(is_state + [True] * len(fund.signals or ()), dtype=torch.bool)
    x = start.new_zeros(len(start), len(shown))
    x[:, 1 : ledger.accounts] = x.new_tensor(fund.held(start[0].tolist()))
    x[:, shown] = start
    largest, turnover = [], x.new_zeros(len(x))
    for index, z in zip(range(ledger.steps), returns, strict=False):
        time = index * ledger.dt
        t, u = x.new_full((len(x),), time), act(time, x[:, shown]).to(x)
        largest.append(u[:, : ledger.assets].abs().amax(1))
        turnover += ledger.turnover(t, x, u) * ledger.dt
        x = ledger.step(t, x, u, z)
    return Conduct(torch.stack(largest, 1), turnover, ledger.max_drawdown(x))
