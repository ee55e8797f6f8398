"""Drawing down a pension pot when stocks and bonds both jump.

The problem is that of Chen, Shirazi, Forsyth and Li (arXiv:2306.10582), and the defaults are the parameters
in their research code, github.com/qcaoab/arva. A year's log return of each asset is

    drift - jumps k - volatility^2 / 2 + volatility Z + a Poisson number of jumps,

where a jump is +Exp(up_rate) or -Exp(down_rate), and k = E[exp(jump)] - 1.
"""

from __future__ import annotations

import math
from itertools import count
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import Listed, NonNegative, Ordered, Positive, Rate, Volatility
from socc_models.problem.limits import CVaR
from socc_models.problem.noise import Sampled
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem

Pair = Field(min_length=2, max_length=2)
NEGLIGIBLE = 1e-9  # the chance of more jumps in a year than are drawn


def most_jumps(mean: float) -> int:
    """A count that a Poisson number all but never exceeds."""
    return next(n for n in count(math.ceil(mean)) if mean ** (n + 1) / math.factorial(n + 1) < NEGLIGIBLE)


class Retirement(Model):
    """Spending a pot of savings: the largest mean withdrawal within a limit on ending deep in debt."""

    kind = "retirement"
    watches = "wealth after the last withdrawal"

    years: int = Field(30, ge=1, le=100, description="from the first withdrawal to the last; one a year")
    wealth: Annotated[list[NonNegative], Listed, Ordered] = Field(
        [1000.0, 1000.0], description="the range of starting wealth to solve for"
    )
    withdrawal: Annotated[list[NonNegative], Listed, Ordered] = Field(
        [35.0, 60.0], description="the least a year, which is borrowed if need be, and the most"
    )
    drift: Annotated[list[Rate], Pair] = Field(
        [0.0877, 0.0239], description="of the stock and the bond, a year"
    )
    volatility: Annotated[list[Volatility], Pair] = Field(
        [0.1459, 0.0538], description="between jumps, a year"
    )
    correlation: float = Field(0.04554, ge=-1, le=1, description="of the two assets between jumps")
    jumps: Annotated[list[Annotated[float, Field(ge=0, le=10)]], Pair] = Field(
        [0.3191, 0.383], description="the mean number a year"
    )
    up_chance: Annotated[list[Annotated[float, Field(ge=0, le=1)]], Pair] = Field(
        [0.2333, 0.6111], description="that a jump is upwards"
    )
    up_rate: Annotated[list[Annotated[float, Field(gt=2)]], Pair] = Field(
        [4.3608, 16.19], description="1 over the mean size of an upward jump in the log price"
    )
    down_rate: Annotated[list[Positive], Pair] = Field([5.504, 17.27], description="the same, downwards")

    def reward_words(self) -> str:
        return "yearly withdrawal"

    def money_paid_in(self) -> list[float]:
        return self.start or self.wealth

    def growth(self, n: int, generator: torch.Generator) -> Tensor:
        """(n, 2): what a unit in the stock and a unit in the bond grow to in a year."""
        laws = self.drift, self.volatility, self.jumps, self.up_chance, self.up_rate, self.down_rate
        drift, volatility, jumps, up, up_rate, down_rate = torch.tensor(laws, dtype=torch.float64)
        normals = torch.randn(n, 2, generator=generator, dtype=torch.float64)
        mixing = normals.new_tensor([[1, self.correlation], [0, (1 - self.correlation**2) ** 0.5]])
        mean_jump = up * up_rate / (up_rate - 1) + (1 - up) * down_rate / (down_rate + 1) - 1
        log_return = drift - jumps * mean_jump - volatility**2 / 2 + volatility * (normals @ mixing)
        # Upward and downward jumps are independent Poisson streams.
        for sign, intensity, rate in ((1, jumps * up, up_rate), (-1, jumps * (1 - up), down_rate)):
            luck = torch.rand(n, 2, generator=generator, dtype=torch.float64)
            for number in range(1, most_jumps(max(self.jumps)) + 1):
                happens = luck < torch.special.gammainc(torch.full_like(rate, number), intensity)
                size = -torch.rand(n, 2, generator=generator, dtype=luck.dtype).neg().log1p() / rate
                log_return = log_return + sign * size * happens
        return torch.exp(log_return)

    def equations(self) -> Problem:
        (least, most), dates = self.withdrawal, self.years + 1

        def withdrawn(x: Tensor, u: Tensor) -> Tensor:
            return least + u[:, 0] * (x[:, 0].clamp(least, most) - least)

        def transition(t: Tensor, x: Tensor, u: Tensor, z: Tensor) -> Tensor:
            left = x[:, 0] - withdrawn(x, u)
            grown = left * z[:, 1] + left.relu() * u[:, 1] * (z[:, 0] - z[:, 1])  # debt holds no stock
            return grown.where(t < self.years - 0.5, left)

        return Problem(
            horizon=float(dates),
            steps=dates,
            initial=Box(self.wealth[0], self.wealth[1]),
            controls=Box([0.0, 0.0], [1.0, 1.0]),
            transition=transition,
            noise=Sampled(self.growth),
            reward=lambda x: x.new_zeros(len(x)),
            running_reward=lambda t, x, u: withdrawn(x, u) / dates,
            cost=CVaR(0.95, outcome=self.outcome),
            start=[1000.0],
            budget=50.0,
            state_names=["wealth"],
            control_names=["share of the optional withdrawal", "stock share"],
        )


retirement = Retirement.build
