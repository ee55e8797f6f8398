"""Step 2: the boundary w of the viable domain, the cost to go of step 1's control.

L^u* w + g = 0 before T,    w(T, .) = G
"""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.lesson import Lesson
from socc_models.model import COST, Model
from socc_models.networks import Network
from socc_models.samples import Draws
from socc_models.training import Job, fit


def on_boundary(draws: Draws, n: int) -> Tensor:
    return torch.ones(n, dtype=torch.float32, device=draws.device)


def train(job: Job, boundary_control: Network) -> Network:
    return fit(
        job, Lesson(on_boundary, column=COST, shake=0.1), boundary_control, start_from=boundary_control.critic
    )


def least_budget(model: Model, network: Network, date: Tensor, x: Tensor) -> Tensor:
    value: Tensor = network.critic(model, date, x, torch.ones_like(date))
    return value[..., COST]
