"""A fund's concentration, turnover and drawdown, on test paths of its own law."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from socc_models.catalogue.conduct import conduct
from socc_models.catalogue.fund import Fund
from socc_models.dynamics.estimate import Estimate
from socc_models.evaluation.trace import MOST_PATHS
from socc_models.evaluation.trial import Trial
from socc_models.solution.plan import PlanKey

BAD_PATH = 0.95  # the quantile that the report calls "1 path in 20"


@dataclass(frozen=True)
class Figure:
    mean: Estimate
    bad: float
    """What 1 path in 20 reaches."""


@dataclass(frozen=True)
class FundFigures:
    paths: int
    largest_weight: Figure
    """The mean is over dates too, and the bad figure is of each path's peak."""
    turnover: Figure
    max_drawdown: Figure


def fund_figures(fund: Fund, trial: Trial, key: PlanKey) -> FundFigures:
    n = min(trial.paths, MOST_PATHS)
    found = conduct(fund, trial.solution.policy(key).act, trial.x.repeat(n, 1), _returns(fund, trial, n))

    def figure(usual: Tensor, worst: Tensor) -> Figure:
        return Figure(Estimate.of(usual), float(worst.quantile(BAD_PATH)))

    return FundFigures(
        n,
        figure(found.largest_weight.mean(1), found.largest_weight.amax(1)),
        figure(found.turnover, found.turnover),
        figure(found.max_drawdown, found.max_drawdown),
    )


def _returns(fund: Fund, trial: Trial, n: int) -> Iterator[Tensor]:
    """Normal returns are drawn anew, since a diffusion may sum all the assets' noises into one."""
    draws = trial.draws("conduct")
    if not fund.has_normal_returns:
        return trial.system.dynamics.noise(draws, n, False, None)
    returns = fund.normal_returns(fund.drift, trial.system.dt)
    return (returns(draws.normal(n, len(fund.asset_names))) for _ in range(fund.steps))
