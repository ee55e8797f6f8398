"""Step 5: the value V(t, x, p) on the whole viable domain.

With J(t, x, alpha) the objective to go of step 4's control, and e >= 0 its excess over step 1's,

    V(t, x, p) = B(t, x) + min over alpha of (e(t, x, alpha) + alpha (p - w(t, x))) / (1 - alpha)

in units of the spans. As a minimum of rising lines V is rising and concave in p and at least B. One line
has e = 0, so V = B at p = w; and every e is 0 at T, so V = F there.
"""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from socc_models.lesson import Lesson, whole_frontier
from socc_models.model import COST, REAL, REWARD, Model
from socc_models.networks import Network
from socc_models.steps.boundary_value import edge
from socc_models.training import Job, fit

RUNGS = 49
BEYOND = 1.5
STEEPEST = 1e3  # the slope, in spans, of the line through the boundary


def train(job: Job, boundary: Network, boundary_value: Network, control: Network) -> Network:
    lesson = Lesson(
        whole_frontier,
        edge=partial(edge, job.model, boundary, boundary_value),
        tilt=0.15,
        fade=0.9,
        shake=0.2,
    )
    return fit(job, lesson, control, start_from=control.critic)


def value(model: Model, network: Network, date: Tensor, x: Tensor, budget: Tensor, ends: Tensor) -> Tensor:
    """V at one date, given `ends` = (B, w) at x. Below w it goes on along its steepest line."""
    scales = network.scales
    # Rungs crowd towards the boundary, where V bends most.
    alpha = scales.alpha(1 - torch.linspace(1, 0.03, RUNGS, dtype=REAL, device=x.device) ** 1.25)[:, None]
    gains = (network.critic(model, date[:1], x, alpha) - ends).double()
    excess = (gains * scales.weights(alpha)).sum(-1).clamp(min=0)
    slack = (budget.double() - ends[:, COST]) / scales.span[COST]
    # Past the dearest policy trained, its tangent is followed only a little way.
    usable = slack.minimum(BEYOND * gains[0, :, COST].clamp(min=0) / scales.span[COST])
    lines: Tensor = (excess + alpha * usable) / (1 - alpha)
    return ends[:, REWARD] + scales.span[REWARD] * lines.amin(0).minimum(STEEPEST * slack)
