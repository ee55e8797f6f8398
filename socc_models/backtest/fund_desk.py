"""A fund on real prices.

Mandates are solved side by side, so each is stated in the problem file's own money, from its start. The fund
that passes from one to the next is scaled to that wealth, and keeps its holdings as shares of it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import torch
from torch import Tensor

from socc_models.backtest.desk import Leg, Policy
from socc_models.backtest.mixes import benchmarks, breaking_rules
from socc_models.backtest.performance import performance
from socc_models.backtest.timetable import Period, Step, periods
from socc_models.catalogue.fund import Fund
from socc_models.prices.history import History
from socc_models.problem_file import Resolved


class FundDesk:
    def __init__(
        self,
        fund: Fund,
        history: History,
        dates: Sequence[date],
        known_before: Callable[[date], Resolved],
        mixes: Mapping[str, str],
        warnings: Sequence[str],
    ) -> None:
        """`dates` are those of the history that the backtest covers. The estimates in `fund` are not used."""
        problem = fund.problem()
        self.periods: Sequence[Period] = periods(dates, fund.horizon, fund.steps)
        self.control_names: Sequence[str] = problem.control_names or ()
        self.benchmarks: Mapping[str, Sequence[float]] = benchmarks(fund, mixes)
        self.warnings: Sequence[str] = [*warnings, *breaking_rules(self.benchmarks, problem)]
        self._prices: dict[date, Tensor] = dict(zip(history.dates, torch.tensor(history.prices), strict=True))
        self._known_before, self._shows_holdings = known_before, fund.ledger().has_holdings
        # Turnover needs the holdings, even where the policy does not.
        self._ledger = replace(fund.ledger(), has_holdings=True)
        self._held = slice(1, self._ledger.accounts)

    def problem(self, period: Period) -> Resolved:
        return self._known_before(period.start)

    def play(self, period: Period, policy: Policy, start: Sequence[float], before: Leg | None) -> Leg:
        """The first decision is the one that was planned, and pays for the trade from the real holdings."""
        ledger, shown = self._ledger, torch.tensor([start], dtype=torch.float64)
        x, value = self._opening(shown, before), before.values[period.start] if before else 1.0
        values, states, controls, traded = {period.start: value}, [], [], 0.0
        for index, step in enumerate(period.steps):
            t, u = x.new_tensor([index * ledger.dt]), policy(index * ledger.dt, shown).to(x)
            states.append(shown[0])
            controls.append(u[0])
            traded += float(ledger.turnover(t, x, u)) * ledger.dt * ledger.horizon
            marks = [self._marked(t, x, u, step, day) for day in step.dates]
            worth = [value * _growth(x, mark) for mark in marks]
            values |= zip(step.dates[1:], worth[1:], strict=True)
            is_whole = step.due == step.dates[-1]
            x = ledger.step(t, x, u, self._returns(step, step.due)) if is_whole else marks[-1]
            value, shown = worth[-1], self._shown(x)
        values[period.end] = value
        return Leg(torch.stack(states), torch.stack(controls), shown[0], float(x[0, 0]), values, traded, x)

    def figures(self, legs: Sequence[Leg]) -> dict[str, float]:
        values = {day: value for leg in legs for day, value in leg.values.items()}
        weights = torch.cat([leg.controls[:, : self._ledger.assets] for leg in legs])
        return performance(values, sum(leg.traded for leg in legs), np.asarray(weights))

    def _opening(self, start: Tensor, before: Leg | None) -> Tensor:
        x = start.clone()
        if not self._shows_holdings:
            x = torch.cat([x[:, :1], x.new_zeros(1, self._ledger.assets), x[:, 1:]], 1)
        if before is not None:
            is_solvent = before.outcome > self._ledger.least_wealth
            x[:, self._held] = before.books[:, self._held] * x[0, 0] / before.outcome if is_solvent else 0
        return x

    def _shown(self, x: Tensor) -> Tensor:
        return x if self._shows_holdings else torch.cat([x[:, :1], x[:, self._held.stop :]], 1)

    def _returns(self, step: Step, day: date) -> Tensor:
        return self._prices[day].div(self._prices[step.dates[0]]).sub(1)[None]

    def _marked(self, t: Tensor, x: Tensor, u: Tensor, step: Step, day: date) -> Tensor:
        """The books on a day of the step: with the interest so far, and before the payments at its end."""
        length = step.due - step.dates[0]
        rate = self._ledger.rate * ((day - step.dates[0]) / length if length else 1.0)
        so_far = replace(self._ledger, rate=rate, contribution=0.0, payments=None)
        return so_far.step(t, x, u, self._returns(step, day))


def _growth(before: Tensor, after: Tensor) -> float:
    """Of a unit of the fund. It loses at most everything, and stands still while the fund is empty."""
    return max(float(after[0, 0] / before[0, 0]), 0.0) if before[0, 0] > 0 else 1.0
