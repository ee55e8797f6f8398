"""Step 5: the value V(t, x, p) on the whole viable domain.

With J(t, x, alpha) the objective to go of step 4's control, and e >= 0 its excess over step 1's,

    V(t, x, p) = B(t, x) + min over alpha of (e(t, x, alpha) + alpha (p - w(t, x))) / (1 - alpha)

in units of the spans. As a minimum of rising lines V is rising and concave in p and at least B. One line
has e = 0, so V = B at p = w; and every e is 0 at T, so V = F there.
"""

from __future__ import annotations

from functools import partial

from socc_models.networks.network import Network, edge
from socc_models.training.job import Job, Target, whole_frontier
from socc_models.training.policy_evaluation import fit


def train(job: Job, boundary: Network, boundary_value: Network, control: Network) -> Network:
    ends = partial(edge, job.system, boundary, boundary_value)
    # V rests on J alone, so errors along the frontier count for less than in step 4.
    return fit(
        job, Target(whole_frontier, edge=ends, along_frontier=0.15, td_lambda=0.9, exploration=0.2), control
    )
