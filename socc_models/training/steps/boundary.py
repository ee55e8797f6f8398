"""Step 2: the boundary w of the viable domain, the cost to go of step 1's control.

L^u* w + g = 0 before T,    w(T, .) = G

With several limits it is a vector for each mix of them, and these vectors bound the costs that can be met.
"""

from __future__ import annotations

from socc_models.dynamics.system import COSTS
from socc_models.networks.network import Network
from socc_models.training.job import Job, Target, boundary_alone
from socc_models.training.policy_evaluation import fit


def train(job: Job, boundary_control: Network) -> Network:
    return fit(job, Target(boundary_alone, columns=COSTS, exploration=0.1), boundary_control)
