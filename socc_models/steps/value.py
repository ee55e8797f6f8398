"""Step 5: the value V(t, x, p) on the whole viable domain.

With J(t, x, alpha) the objective to go of step 4's control, and e >= 0 its excess over step 1's,

    V(t, x, p) = B(t, x) + min over alpha of (e(t, x, alpha) + alpha (p - w(t, x))) / (1 - alpha)

in units of the spans. As a minimum of rising lines V is rising and concave in p and at least B. One line
has e = 0, so V = B at p = w; and every e is 0 at T, so V = F there.
"""

from __future__ import annotations

from functools import cache, partial

import torch
from torch import Tensor

from socc_models.lesson import Lesson, whole_frontier
from socc_models.model import COST, REAL, REWARD, Model
from socc_models.networks import Network
from socc_models.steps.boundary_value import edge
from socc_models.training import Job, fit

RUNGS, NODES = 97, 21  # alphas that have a line, and alphas that the network is asked about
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


@cache
def ladder(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The shares of the nodes and of the rungs, and the matrix of the cubic spline that joins them."""
    places = [torch.linspace(1, 0.03, n, dtype=torch.float64, device=device)[:, None] for n in (NODES, RUNGS)]
    knots = places[0][2:-2].T
    at_nodes, at_rungs = (torch.cat([s**0, s, s**2, s**3, (s - knots).relu() ** 3], 1) for s in places)
    # Both crowd towards the boundary, where V bends most.
    nodes, rungs = ((1 - s**1.25).to(REAL) for s in places)
    return nodes, rungs, torch.linalg.solve(at_nodes, at_rungs, left=False)


def value(model: Model, network: Network, date: Tensor, x: Tensor, budget: Tensor, ends: Tensor) -> Tensor:
    """V at one date, given `ends` = (B, w) at x. Below w it goes on along its steepest line."""
    scales = network.scales
    nodes, rungs, spline = ladder(x.device)
    asked, alpha = scales.alpha(nodes), scales.alpha(rungs)
    gains = (network.critic(model, date[:1], x, asked) - ends).double()
    excess = (spline @ (gains * scales.weights(asked)).sum(-1)).clamp(min=0)
    slack = (budget.double() - ends[:, COST]) / scales.span[COST]
    # Past the dearest policy trained, its tangent is followed only a little way.
    usable = slack.minimum(BEYOND * gains[0, :, COST].clamp(min=0) / scales.span[COST])
    lines: Tensor = (excess + alpha * usable) / (1 - alpha)
    return ends[:, REWARD] + scales.span[REWARD] * lines.amin(0).minimum(STEEPEST * slack)
