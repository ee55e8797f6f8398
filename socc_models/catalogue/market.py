"""A fund's assets: their law, and the other laws that a plan is tried under."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, InstanceOf, model_validator
from torch import Tensor

from socc_models.catalogue.bootstrap import Bootstrap
from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import Listed, NonNegative, Positive, Rate, Volatility
from socc_models.catalogue.phrases import extent
from socc_models.errors import ProblemError
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.noise import Noise, Scenarios

MAX_ASSETS = 200
ROUNDING = 1e-6

Returns = Callable[[Tensor, torch.Generator], Tensor]
"""(x, generator) -> each asset's return over one step, (n, assets)"""

UNUSED = {
    'returns = "history"': ("volatility", "correlation"),
    "scenarios": ("returns", "drift", "volatility", "correlation", "drift_error", "shrink"),
}
"""The keys that each source of returns has no use for."""


def unused_keys(returns: object, has_scenarios: bool) -> dict[str, str]:
    """Each with the setting that stands in its place."""
    source = "scenarios" if has_scenarios else f'returns = "{returns}"'
    return dict.fromkeys(UNUSED.get(source, ()), source)


def refuse_unused(given: Container[str], unused: dict[str, str]) -> None:
    if idle := [key for key in unused if key in given]:
        raise ProblemError(
            f"{' and '.join(idle)} would have no effect with {unused[idle[0]]}; delete one or the other"
        )


def asset_name(heading: str) -> str:
    """A file's column as an asset, which must not be taken for the fund's own cash."""
    return f"{heading} (asset)" if heading == "cash" else heading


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
    returns: Literal["normal", "history"] | None = Field(
        None, description='"normal" if left out; "history" resamples past returns, moved to have the drifts'
    )
    scenarios: InstanceOf[Scenarios] | None = Field(
        None,
        description="in place of returns: a CSV or Parquet file with the columns path, date and each asset",
    )
    signals: Annotated[list[str], Listed] | None = Field(
        None, description="the further columns of scenarios that the policy may see"
    )
    signal_starts: Annotated[list[float], Listed] | None = Field(
        None, description="each signal's value today; a file of scenarios gives its own"
    )

    @model_validator(mode="after")
    def _check_market(self) -> Self:
        refuse_unused({key for key in self.model_fields_set if getattr(self, key) is not None}, self._unused)
        self._check_scenarios()
        self.check_each_asset(
            *(key for key in ("assets", "volatility", "drift_error") if key not in self._unused)
        )
        count = len(self.asset_names)
        if len({*self.asset_names, "cash"}) <= count:
            raise ValueError(f"assets must differ from each other and from 'cash', got {self.assets}")
        if self.history and (self.history_period is None or {*map(len, self.history)} != {count}):
            raise ValueError(f"history needs history_period, and {count} returns in every row")
        if self.returns == "history" and not self.history:
            raise ValueError('returns = "history" needs past returns; add prices = "FILE.csv"')
        if not self._unused:
            self.loadings()
        return self

    def _check_scenarios(self) -> None:
        signals = len(self.signals or ())
        if self.scenarios is None:
            if signals or self.signal_starts:
                raise ValueError('signals are columns of a file of scenarios; add scenarios = "FILE"')
            return
        columns = self.scenarios.paths.shape[2]
        if not self.assets or columns != len(self.assets) + signals:
            raise ValueError(f"the scenarios have {columns} columns; name each in assets, or else in signals")
        if len(self.assets) > MAX_ASSETS:
            raise ValueError(
                f"the scenarios have {len(self.assets)} assets; name at most {MAX_ASSETS} in assets"
            )
        if len(self.signal_starts or ()) != signals:
            raise ValueError(f"signal_starts needs a value for each of the {signals} signals")

    @property
    def _unused(self) -> dict[str, str]:
        return unused_keys(self.returns, self.scenarios is not None)

    def parameters(self) -> dict[str, Any]:
        return {key: value for key, value in super().parameters().items() if key not in self._unused}

    @property
    def has_normal_returns(self) -> bool:
        return self.returns != "history" and self.scenarios is None

    def assumptions(self) -> list[str]:
        if self.scenarios is not None:
            seen = f" The policy sees {', '.join(self.signals)}." if self.signals else ""
            return [f"Returns follow the {len(self.scenarios.paths):,} scenarios given.{seen}"]
        law = (
            f"normal, with a volatility of {extent(self.volatility)} a year"
            if self.has_normal_returns
            else f"resampled from {len(self.history or ()):,} past periods"
        )
        error = f", with a standard error of {extent(self.drift_error)}" if self.drift_error else ""
        return [
            f"Returns are {law}, and independent from step to step.",
            f"Mean returns are {extent(self.drift)} a year{error}.",
        ]

    def check_each_asset(self, *keys: str) -> None:
        source = "assets" if self.scenarios else "drift"
        for key in keys:
            values, count = getattr(self, key), len(getattr(self, source))
            if values is not None and len(values) != count:
                raise ProblemError(
                    f"{key} has {len(values)} values but {source} has {count}; give one for each asset"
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

    def normal_returns(self, drift: Sequence[float], dt: float) -> Callable[[Tensor], Tensor]:
        """From standard normals to the returns over one step, both (n, assets)."""
        centre, spread = Coefficients(np.multiply(drift, dt)), Coefficients(self.loadings().T * math.sqrt(dt))
        return lambda shocks: torch.addmm(centre.to(shocks), shocks, spread.to(shocks))

    def tabled_returns(self, dt: float) -> Noise | None:
        """The law of a step's returns, followed by any signals. None if they are normal."""
        return self._resampled(dt, self.drift).noise() if self.returns == "history" else self.scenarios

    def stressed_returns(self, dt: float) -> dict[str, Returns]:
        laws: dict[str, Returns] = {}
        if self.drift_error is not None:
            lower = np.subtract(self.drift, self.drift_error).tolist()
            laws["drifts one standard error lower"] = (
                self._resampled(dt, lower)
                if self.returns == "history"
                else _from_normals(self.normal_returns(lower, dt), len(lower))
            )
        if self.history:
            laws["bootstrapped historical returns"] = self._resampled(dt, None)
        return laws

    def _resampled(self, dt: float, drift: Sequence[float] | None) -> Bootstrap:
        assert self.history and self.history_period
        return Bootstrap(
            self.history, dt / self.history_period, None if drift is None else np.multiply(drift, dt)
        )


def _from_normals(returns: Callable[[Tensor], Tensor], assets: int) -> Returns:
    def draw(x: Tensor, generator: torch.Generator) -> Tensor:
        shocks = torch.randn(len(x), assets, generator=generator, dtype=x.dtype, device=generator.device)
        return returns(shocks.to(x))

    return draw
