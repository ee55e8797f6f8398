"""A problem written in Python: sell a reservoir's water through a dry summer, and leave enough for winter.

socc solve examples/reservoir.py
"""

import math

import torch
from torch import Tensor

from socc_models import Box, ExpectedShortfall, Problem


def inflow(t: Tensor) -> Tensor:
    """Reservoirs' worth a year, lowest at midsummer."""
    return 1.0 + 0.6 * torch.cos(2 * math.pi * t)


def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
    return inflow(t)[:, None] - u


def diffusion(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
    return 0.2 * inflow(t)[:, None, None]


def revenue(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
    """The more is sold at once, the less it fetches."""
    release = u[:, 0]
    return release * (1 - 0.2 * release)


problem = Problem(
    name="reservoir",
    horizon=1.0,
    steps=12,
    initial=Box([0.5], [0.9]),
    controls=Box([0.0], [2.0]),
    drift=drift,
    diffusion=diffusion,
    running_reward=revenue,
    reward=lambda x: 0.1 * x[:, 0],
    cost=ExpectedShortfall(floor=0.5),
    start=[0.7],
    budget=0.02,
    state_names=["level"],
    control_names=["release"],
)
