"""Step 3: the value B on the boundary, the reward to go of step 1's control.

    L^u* B + f = 0 before T,    B(T, .) = F

Pham's maximum over all least-cost controls is already taken, since step 1 breaks ties by reward.
"""

from __future__ import annotations

from socc_models.dynamics.system import REWARD
from socc_models.networks.network import Network
from socc_models.training.job import Job, Target, boundary_alone
from socc_models.training.policy_evaluation import fit


def train(job: Job, boundary_control: Network) -> Network:
    return fit(job, Target(boundary_alone, columns=slice(REWARD + 1), exploration=0.1), boundary_control)
