"""A battery's books: what one step does to its charge and its cash, whatever law the price follows.

The state is the period's price S, the charge Q, and perhaps cash. With e^2 the round trip's efficiency,

    dQ = (inflow - outflow) dt        earnings = S (e outflow - inflow / e) - wear_cost outflow

The control is the share used of the flow that is allowed: 1 charges as fast as can be, -1 discharges. So Q
stays between empty and full, and ends at the final charge, with no penalty.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Store:
    horizon: float
    dt: float
    capacity: float
    power: float
    efficiency: float
    wear_cost: float | None
    final_charge: Sequence[float] | None
    """The least and the most."""

    def charges_in_reach(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the most charge at t from which the final charge can be reached, each (n,)."""
        least, most = self.final_charge or (0.0, self.capacity)
        reach = self.power * (self.horizon - t).relu()
        return (least - reach).relu(), (most + reach).clamp(max=self.capacity)

    def flow(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """Inflow less outflow in MW, (n,). A control of 0 moves only what the final charge demands."""
        share, charge = u[:, 0], x[:, 1]
        if self.final_charge is None:
            room = torch.where(share > 0, self.capacity - charge, charge)
            return share * (room / self.dt).clamp(0, self.power)
        least, most = self.charges_in_reach(t + self.dt)
        demanded, aim = charge.clamp(least, most), torch.where(share > 0, most, least)
        slowest, fastest = (
            ((end - charge) / self.dt).clamp(-self.power, self.power) for end in (demanded, aim)
        )
        return slowest + torch.where(share > 0, share, -share) * (fastest - slowest)

    def earnings(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """Money an hour, (n,)."""
        stored, one_way = self.flow(t, x, u), math.sqrt(self.efficiency)
        traded = -x[:, 0] * torch.maximum(stored / one_way, stored * one_way)
        return traded - self.wear_cost * (-stored).relu() if self.wear_cost else traded

    def cycles(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """Full cycles an hour, (n,)."""
        return self.flow(t, x, u).abs() / (2 * self.capacity)

    def rates(self, t: Tensor, x: Tensor, u: Tensor) -> list[Tensor]:
        """How fast each state after the price moves."""
        return [self.flow(t, x, u), *([self.earnings(t, x, u)] if x.shape[1] > 2 else [])]

    def step(self, t: Tensor, x: Tensor, u: Tensor, next_price: Tensor) -> Tensor:
        """The next state. `next_price`, (n,), may be simulated or real."""
        return torch.cat([next_price[:, None], x[:, 1:] + torch.stack(self.rates(t, x, u), 1) * self.dt], 1)
