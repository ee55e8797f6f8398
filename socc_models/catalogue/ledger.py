"""A fund's books: what one step does to its state, whatever law the returns follow.

The state is wealth X, then the money held in each asset, then the drawdown D and its running maximum, then
any signals. All but wealth are there only where the fund needs them. With y = u max(X, 0) and returns R,

    gain = y . R + rate (X - sum y) dt - trading_cost |y - held|
    X' = X + gain + payments        held' = y (1 + R)        1 - D' = min(1, (1 - D) (1 + gain / X))

Drawdown thus follows the price of a unit of the fund, so a withdrawal is no loss.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.problem.coefficients import Coefficients


@dataclass(frozen=True, kw_only=True)
class Ledger:
    assets: int
    horizon: float
    steps: int
    rate: float
    contribution: float
    trading_cost: float
    payments: Coefficients | None
    """(steps,)"""
    has_holdings: bool
    has_drawdown: bool
    least_wealth: float
    """Ratios to wealth divide by no less than this, so that they stay finite through ruin."""

    @property
    def dt(self) -> float:
        return self.horizon / self.steps

    @property
    def accounts(self) -> int:
        """How many states are sums of money."""
        return 1 + self.assets * self.has_holdings

    def at_risk(self, x: Tensor, u: Tensor) -> Tensor:
        """Money in each asset after trading. A ruined fund holds none."""
        return u[:, : self.assets] * x[:, :1].relu()

    def scheduled(self, t: Tensor, x: Tensor) -> Tensor | float:
        """What is paid in at the end of the step that begins at t, (n, 1)."""
        if self.payments is None:
            return 0.0
        return self.payments.to(x)[(t / self.dt).round().long().clamp(0, self.steps - 1)][:, None]

    def change(self, t: Tensor, x: Tensor, u: Tensor, returns: Tensor) -> Tensor:
        """The move of the sums of money over one step in which the assets earn `returns`."""
        at_risk = self.at_risk(x, u)
        gains = at_risk * returns
        cash = x[:, :1] - at_risk.sum(1, keepdim=True)
        wealth = gains.sum(1, keepdim=True) + (self.rate * cash + self.contribution) * self.dt
        if self.payments is not None:
            wealth = wealth + self.scheduled(t, x)
        if not self.has_holdings:
            return wealth
        trades = at_risk - x[:, 1 : self.accounts]
        return torch.cat([wealth - self.trading_cost * trades.abs().sum(1, keepdim=True), trades + gains], 1)

    def step(self, t: Tensor, x: Tensor, u: Tensor, z: Tensor) -> Tensor:
        """The next state. z holds the returns, then the new signals; without those, the old ones stay."""
        move = self.change(t, x, u, z[:, : self.assets])
        parts = [x[:, : self.accounts] + move]
        if self.has_drawdown:
            wealth, now, worst = (x[:, i : i + 1] for i in (0, self.accounts, self.accounts + 1))
            gain = move[:, :1] - self.contribution * self.dt - self.scheduled(t, x)
            growth = (wealth > 0) * gain / wealth.clamp(min=self.least_wealth)
            now = (now - (1 - now) * growth).clamp(0, 1)
            parts += [now, worst.maximum(now)]
        old_signals = x[:, self.accounts + 2 * self.has_drawdown :]
        return torch.cat([*parts, z[:, self.assets :] if z.shape[1] > self.assets else old_signals], 1)

    def turnover(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """The running cost whose sum, times dt, is the money traded over wealth, a year."""
        traded = (self.at_risk(x, u) - x[:, 1 : self.accounts]).abs().sum(1)
        return traded / x[:, 0].clamp(min=self.least_wealth) / (self.dt * self.horizon)

    def max_drawdown(self, x: Tensor) -> Tensor:
        return x[:, self.accounts + 1]
