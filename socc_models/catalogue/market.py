"""A fund's assets: their law, and the other laws that a plan is tried under."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import Listed, NonNegative, Positive, Rate, Volatility
from socc_models.problem.coefficients import Coefficients

MAX_ASSETS = 200
ROUNDING = 1e-6

Returns = Callable[[Tensor, torch.Generator], Tensor]
"""(x, generator) -> each asset's return over one step, (n, assets)"""


class Market(Model):
    assets: Annotated[list[str], Listed] | None = Field(None, description="their names")
    drift: Annotated[list[Rate], Listed] = Field(
        [0.06],
        min_length=1,
        max_length=MAX_ASSETS,
        description="each asset's mean return a year; 0.06 is 6 %",
    )
    volatility: Annotated[list[Volatility], Listed] = Field(
        [0.2], description="of each asset, a year; 0.2 is 20 %"
    )
    correlation: float | list[float] | list[list[float]] = Field(
        0.0, description="one number for all pairs, the pairs in order (1-2, 1-3, 2-3), or the matrix"
    )
    drift_error: Annotated[list[NonNegative], Listed] | None = Field(
        None, description="each drift's standard error; the plan is also tried with drifts lower by this"
    )
    history: list[list[Annotated[float, Field(ge=-1)]]] | None = Field(
        None,
        min_length=2,
        description="past returns, a row a period; the plan is also tried on draws of them",
    )
    history_period: Positive | None = Field(None, description="years that a row of history spans")

    @model_validator(mode="after")
    def _check_market(self) -> Self:
        self.check_each_asset("assets", "volatility", "drift_error")
        if len({*self.asset_names, "cash"}) <= len(self.drift):
            raise ValueError(f"assets must differ from each other and from 'cash', got {self.assets}")
        if self.history and (self.history_period is None or {*map(len, self.history)} != {len(self.drift)}):
            raise ValueError(f"history needs history_period, and {len(self.drift)} returns in every row")
        self.loadings()
        return self

    def check_each_asset(self, *keys: str) -> None:
        for key in keys:
            values = getattr(self, key)
            if values is not None and len(values) != len(self.drift):
                raise ValueError(
                    f"{key} has {len(values)} values but drift has {len(self.drift)}; give one for each asset"
                )

    @property
    def asset_names(self) -> list[str]:
        count = len(self.drift)
        return self.assets or (["stock"] if count == 1 else [f"asset_{i + 1}" for i in range(count)])

    def correlation_matrix(self) -> NDArray[np.float64]:
        count = len(self.drift)
        pairs = np.triu_indices(count, 1)
        given = np.array(self.correlation, dtype=object)
        if given.shape not in ((), pairs[0].shape, (count, count)) or list in map(type, given.flat):
            raise ValueError(
                f"correlation of {count} assets must be one number, {len(pairs[0])} pairs or a "
                f"{count} x {count} matrix; got shape {given.shape}"
            )
        numbers = given.astype(float)
        if (np.abs(numbers) > 1 + ROUNDING).any():
            raise ValueError(f"correlation must lie between -1 and 1, got {max(numbers.flat, key=abs):g}")
        matrix = np.eye(count)
        matrix[pairs] = matrix[pairs[::-1]] = numbers[pairs] if numbers.ndim == 2 else numbers
        if numbers.ndim == 2 and not np.allclose(numbers, matrix, atol=ROUNDING):
            raise ValueError("correlation must be symmetric, with 1 on its diagonal")
        return matrix

    def loadings(self) -> NDArray[np.float64]:
        """L with L L' the covariance. Unlike Cholesky's, this root allows a correlation of exactly 1."""
        values, vectors = np.linalg.eigh(self.correlation_matrix())
        if values[0] < -ROUNDING:
            raise ValueError(
                f"no assets can have this correlation: its matrix has the eigenvalue {values[0]:.3g}, "
                "and none may be below 0; move the correlations towards 0"
            )
        root = (vectors * np.sqrt(values.clip(min=0))) @ vectors.T
        return np.asarray(np.array(self.volatility)[:, None] * root)

    def stressed_returns(self, dt: float) -> dict[str, Returns]:
        laws: dict[str, Returns] = {}
        if self.drift_error is not None:
            lower = np.subtract(self.drift, self.drift_error)
            laws["drifts one standard error lower"] = _normal(lower * dt, self.loadings() * math.sqrt(dt))
        if self.history and self.history_period:
            laws["bootstrapped historical returns"] = _bootstrap(self.history, dt / self.history_period)
        return laws


def _normal(mean: NDArray[np.float64], loadings: NDArray[np.float64]) -> Returns:
    centre, spread = Coefficients(mean), Coefficients(loadings.T)

    def returns(x: Tensor, generator: torch.Generator) -> Tensor:
        shocks = torch.randn(len(x), len(mean), generator=generator, dtype=x.dtype, device=generator.device)
        return torch.addmm(centre.to(x), shocks.to(x), spread.to(x))

    return returns


def _bootstrap(history: list[list[float]], periods: float) -> Returns:
    """Compounds whole rows drawn at random, which keeps the assets' joint tails.

    A step is seldom a whole number of rows: the rows' mean and variance are stretched to make it one.
    """
    draws = max(1, round(periods))
    past, stretch = np.array(history), periods / draws
    growth = Coefficients(1 + stretch * past.mean(0) + math.sqrt(stretch) * (past - past.mean(0)))

    def returns(x: Tensor, generator: torch.Generator) -> Tensor:
        rows = torch.randint(len(past), (draws, len(x)), generator=generator, device=generator.device)
        table, total = growth.to(x), x.new_ones(())
        for row in rows.to(x.device):
            total = total * table[row]
        return total - 1

    return returns
