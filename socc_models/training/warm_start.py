"""Beginning from the solution of a similar problem.

The earlier networks keep their weights and their units, and train on briefly under the same judge and the
same checks as new ones. Step 1 decides whether they suit the new problem; if not, every step starts cold.
"""

from __future__ import annotations

from dataclasses import replace

import torch

from socc_models.errors import TrainingError
from socc_models.networks.critic import Critic
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.training.job import Job
from socc_models.training.rescaling import rescale
from socc_models.training.scale_estimation import SAME, ScaleEstimation, fits, near

SHARE, PACE = 0.15, 0.4  # of a cold start's iterations, and of its learning rate
SHAPES = ("state_mean", "control_mean", "span", "threshold_range", "levels", "calendar", "forecast")
UNITS = ("state_mean", "state_spread", "control_mean", "span")


def briefly(job: Job) -> Job:
    return job.share(SHARE).but(learning_rate=PACE * job.settings.learning_rate)


def under(earlier: Network, scales: Scales) -> Network:
    """Its weights, without the constant controls that were best in the earlier problem."""
    if earlier.policy is None:
        return Network(Critic(earlier.critic.weights, scales, earlier.critic.smooth))
    return replace(earlier.copy(scales), constants=None, least_cost_constant=None)


def first_network(estimation: ScaleEstimation) -> Network | None:
    """The earlier step 1 with the new problem's structure, if its paths there still fit its units."""
    job, first = estimation.job, estimation.first
    if job.earlier is None or len(job.earlier.critic.second) != job.settings.width:
        return None
    old = job.earlier.scales
    if any(getattr(old, name).shape != getattr(first, name).shape for name in SHAPES):
        return None
    structure = {name: getattr(first, name) for name in ("levels", "calendar", "forecast", "lopsided")}
    network = under(job.earlier, replace(old, **structure))
    # A stream of its own, so that a start that is turned down leaves the cold solve as it would have been.
    trial = replace(job, draws=job.draws.fork(job.settings.seed, "warm start"))
    try:
        new, far_enough = rescale(trial, network, first, estimation.ends)
    except TrainingError:
        return None
    reaches = far_enough and all(now > 0 or not then for then, now in zip(old.floor, new.floor, strict=True))
    if not (reaches and fits(old, new, SAME) and near(old.span, new.span, SAME)):
        return None
    found = {name: getattr(new, name) for name in ("discontinuous", "threshold_range")}
    return network.copy(replace(network.scales, **found))


def later_job(job: Job, scales: Scales) -> Job:
    """For steps 2 to 5, which start warm only if step 1 has kept the earlier units."""
    if job.earlier is None:
        return job
    if not all(torch.equal(getattr(job.earlier.scales, name), getattr(scales, name)) for name in UNITS):
        return replace(job, earlier=None)
    return briefly(replace(job, earlier=under(job.earlier, scales)))
