"""A battery that trades a price which reverts to a daily curve m(t). Time is in hours.

    dS = dm + reversion (m - S) dt + volatility dW        m(t) = mean_price + swing cos(2 pi (t - peak) / 24)
    dQ = (inflow - outflow) dt        f = S (e outflow - inflow / e), with e^2 the round trip's efficiency
    F = mean_price Q                  g = (inflow + outflow) / (2 capacity), which counts full cycles

The control is the share used of the flow that the power rating and the charge allow: 1 charges as fast as
can be, -1 discharges. So the charge Q stays between empty and full with no penalty.
"""

from __future__ import annotations

import math

import torch
from pydantic import Field
from torch import Tensor

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import NonNegative, Positive, Steps
from socc_models.problem.coefficients import Coefficients
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem


class Battery(Model):
    """A battery that trades a mean-reverting daily price: the most profit within a budget of cycles."""

    kind = "battery"
    own_limit = "cycles"
    watches = "cash earned plus the worth of the final charge; cash is then a third state"

    horizon: Positive = Field(24.0, description="hours to the end, from midnight")
    steps: Steps = 24
    capacity: Positive = Field(4.0, description="MWh")
    power: Positive = Field(1.0, description="the fastest change of charge, in MW")
    efficiency: float = Field(0.85, gt=0, le=1, description="the share of energy that a round trip returns")
    mean_price: float = Field(60.0, description="money per MWh; the final charge is worth this too")
    swing: NonNegative = Field(25.0, description="how far the daily curve peaks above the mean, per MWh")
    peak: float = Field(17.0, ge=0, le=24, description="the hour of the daily peak")
    reversion: Positive = Field(0.3, description="the speed of return to the curve, per hour")
    volatility: NonNegative = Field(8.0, description="money per MWh, per root of an hour")

    def outcome(self, x: Tensor) -> Tensor:
        return x[:, 2] + self.mean_price * x[:, 1]

    def equations(self) -> Problem:
        dt, one_way, turn = self.horizon / self.steps, math.sqrt(self.efficiency), 2 * math.pi / 24
        kept = math.exp(-self.reversion * dt)
        cash = [0.0] if self.outcome_is_watched else []
        # The price's exact mean and variance over a step, since Euler's diverge at reversion dt > 2.
        spread = self.volatility / math.sqrt(2 * self.reversion)
        noise = Coefficients([[spread * math.sqrt((1 - kept**2) / dt)], [0.0], *([0.0] for _ in cash)])

        def curve(t: Tensor) -> Tensor:
            return self.mean_price + self.swing * (turn * (t - self.peak)).cos()

        def flow(x: Tensor, u: Tensor) -> Tensor:
            share, charge = u[:, 0], x[:, 1]
            room = torch.where(share > 0, self.capacity - charge, charge)
            return share * (room / dt).clamp(0, self.power)

        def earnings(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            stored = flow(x, u)
            return -x[:, 0] * torch.maximum(stored / one_way, stored * one_way)

        def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            price = x[:, 0]
            move = (curve(t + dt) + kept * (price - curve(t)) - price) / dt
            return torch.stack([move, flow(x, u), *(earnings(t, x, u) for _ in cash)], 1)

        opening = self.mean_price + self.swing * math.cos(turn * self.peak)
        return Problem(
            horizon=self.horizon,
            steps=self.steps,
            initial=Box([opening - 2 * spread, 0.0, *cash], [opening + 2 * spread, self.capacity, *cash]),
            controls=Box(-1.0, 1.0),
            drift=drift,
            diffusion=lambda t, x, u: noise.to(x),
            reward=self.outcome if cash else lambda x: self.mean_price * x[:, 1],
            running_reward=None if cash else earnings,
            cost=lambda x: x.new_zeros(len(x)),
            running_cost=lambda t, x, u: flow(x, u).abs() / (2 * self.capacity),
            budget=0.6,
            state_names=["price", "charge", *("cash" for _ in cash)],
            control_names=["charging"],
        )


battery = Battery.build
