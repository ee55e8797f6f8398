"""Step 1: the least-cost control, with ties broken by reward.

    u*(t, x) = lim over alpha -> 1 of argmax E[(1 - alpha) reward / span - alpha cost / span]

Training crowds towards alpha = 1 but keeps the rest of the frontier in view. At states where the cost is
indifferent, the policy at 1 therefore continues what the reward asks for just below it. With several limits
there is such a control for each mix of their costs.
"""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.networks.network import Network
from socc_models.training.job import Job, Target, whole_frontier
from socc_models.training.judge import SURE
from socc_models.training.policy_search import lead_over_constants, search
from socc_models.training.scale_estimation import ScaleEstimation
from socc_models.training.warm_start import briefly, first_network

NEAR_SHARE, NEAR = 0.6, 0.2  # so many paths have an alpha within so much of the boundary
MOST_REVISIONS = 2  # of the scales, after training has found a longer frontier than the trials did
TIE_BREAK = 1e-4  # the weight on the reward, when the policy is compared with constant controls


def near_boundary(draws: Draws, n: int) -> Tensor:
    """The rest of the frontier keeps a share: later steps must be right where its paths go."""
    near = 1 - NEAR * draws.uniform(n) ** 6.0
    return near.where(draws.uniform(n) < NEAR_SHARE, whole_frontier(draws, n))


def train(job: Job) -> Network:
    scales, target = ScaleEstimation(job), Target(near_boundary, smoothing=1.0)
    if warm := first_network(scales):
        network = search(briefly(job), replace(target, smoothing=0.0), warm)
    else:
        network = search(job, target, scales.by_trials(), untrained=True)
    for _ in range(MOST_REVISIONS * job.insists):
        if (revised := scales.revised(network)) is None:
            break
        network = search(job, target, revised, untrained=True)
    leads = [lead_over_constants(job, network, mix, (1 - TIE_BREAK) * mix) for mix in network.scales.alone]
    constants = torch.stack([u if lead.bound(SURE) < 0 else torch.nan * u for lead, u in leads])
    return replace(network, least_cost_constant=constants) if constants.isfinite().any() else network
