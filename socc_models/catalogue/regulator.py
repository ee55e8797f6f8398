"""The linear-quadratic regulator on a ring of d states, each pulled towards the one before it:

dX_i = (growth X_i + coupling (X_{i-1} - X_i) + u_i) dt + noise dW_i,
F = -mean X_i^2,    f = -running_weight mean X_i^2,    g = mean u_i^2.

Means, not sums, keep a budget's meaning in any dimension.
"""

from __future__ import annotations

from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import Listed, NonNegative, Ordered, Positive, Steps
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.sets import Box
from socc_models.problem.statement import MAX_SIZE, Problem


class Regulator(Model):
    """Linear-quadratic control in any dimension: keep the states near 0 within a budget of effort."""

    kind = "regulator"
    own_limit = "effort"
    own_limit_words: ClassVar[dict[str, str]] = {"effort": "expected effort"}
    time_unit = ""
    watches = "the mean of the final states"

    dimension: int = Field(2, ge=1, le=MAX_SIZE["states"], description="states, controls and noises alike")
    horizon: Positive = Field(1.0, description="in any unit of time")
    steps: Steps = 20
    initial: Annotated[list[float], Listed, Ordered] = Field(
        [0.5, 1.5], description="the range of each starting state to solve for"
    )
    growth: float = Field(0.2, description="of a state left alone, per unit of time")
    coupling: float = Field(0.5, description="the pull of its neighbour, per unit of time")
    noise: NonNegative = Field(0.3, description="each state's volatility, per root of time")
    running_weight: NonNegative = Field(1.0, description="of the squared state on the way, per unit of time")
    max_control: Positive = Field(5.0, description="the largest size of each control")

    def matrix(self) -> NDArray[np.float64]:
        """A, where the drift is A x + u."""
        identity = np.eye(self.dimension)
        return (self.growth - self.coupling) * identity + self.coupling * np.roll(identity, 1, axis=0)

    def outcome(self, x: Tensor) -> Tensor:
        return x.mean(1)

    def equations(self) -> Problem:
        d = self.dimension
        transposed, noise = Coefficients(self.matrix().T), Coefficients(self.noise * np.eye(d))
        return Problem(
            horizon=self.horizon,
            steps=self.steps,
            initial=Box([self.initial[0]] * d, [self.initial[1]] * d),
            controls=Box([-self.max_control] * d, [self.max_control] * d),
            drift=lambda t, x, u: u.addmm(x, transposed.to(x)),
            diffusion=lambda t, x, u: noise.to(x),
            reward=lambda x: -x.square().mean(1),
            running_reward=lambda t, x, u: -self.running_weight * x.square().mean(1),
            cost=lambda x: x.new_zeros(len(x)),
            running_cost=lambda t, x, u: u.square().mean(1),
            start=[1.0] * d,
            budget=0.4,
            max_budget=0.8,
            state_names=[f"x{i + 1}" for i in range(d)],
            control_names=[f"u{i + 1}" for i in range(d)],
        )


regulator = Regulator.build
