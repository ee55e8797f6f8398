"""Step 3: the value B on the boundary, the reward to go of step 1's control.

    L^u* B + f = 0 before T,    B(T, .) = F

The slides' maximum over all least-cost controls is already taken, since step 1 breaks ties by reward.
"""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.lesson import Lesson
from socc_models.model import REWARD, Model
from socc_models.networks import Network
from socc_models.steps.boundary import least_budget, on_boundary
from socc_models.training import Job, fit


def train(job: Job, boundary_control: Network) -> Network:
    return fit(
        job,
        Lesson(on_boundary, column=REWARD, shake=0.1),
        boundary_control,
        start_from=boundary_control.critic,
    )


def boundary_reward(model: Model, network: Network, date: Tensor, x: Tensor) -> Tensor:
    value: Tensor = network.critic(model, date, x, torch.ones_like(date))
    return value[..., REWARD]


def edge(model: Model, boundary: Network, boundary_value: Network, date: Tensor, x: Tensor) -> Tensor:
    """(B, w): the end of the frontier that steps 4 and 5 are pinned to."""
    columns = boundary_reward(model, boundary_value, date, x), least_budget(model, boundary, date, x)
    return torch.stack(columns, -1)
