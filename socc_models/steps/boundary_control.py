"""Step 1: the least-cost control, with ties broken by reward.

    u*(t, x) = lim over alpha -> 1 of argmax E[(1 - alpha) reward / span - alpha cost / span]

Training crowds towards alpha = 1 but keeps the rest of the frontier in view. At states where the cost is
indifferent, the policy at 1 therefore continues what the reward asks for just below it.
"""

from __future__ import annotations

import torch
from torch import Tensor

from socc_models.lesson import Lesson, whole_frontier
from socc_models.model import Model
from socc_models.networks import Network
from socc_models.polish import polish
from socc_models.samples import Draws
from socc_models.scouting import scout
from socc_models.training import Job, improve


def near_boundary(draws: Draws, n: int) -> Tensor:
    """The rest of the frontier keeps a share: later steps must be right where its paths go."""
    near = 1 - 0.2 * draws.uniform(n) ** 6.0
    return near.where(draws.uniform(n) < 0.6, whole_frontier(draws, n))


def train(job: Job) -> Network:
    lesson = Lesson(near_boundary, dither=1.0)
    return polish(job, improve(job, lesson, scout(job)), lesson)


def least_cost_control(model: Model, network: Network, date: Tensor, x: Tensor) -> Tensor:
    control: Tensor = network.actor(model, date, x, torch.ones_like(date))
    return control
