"""Step 4: the control and its martingale increment, (u, a)(t, x, p).

Along an optimal path the multiplier dV/dp is constant, so the budget is indexed by it:

    u(t, x, alpha) = argmax E[(1 - alpha) reward / span - alpha cost / span]
    C(t, x, alpha) = the cost to go of that control,    C(t, x, 1) = w(t, x)

Pham's budget process is P = C(t, X, alpha), with dP = -g dt + a . dW and a = sigma' D_x C.
With several limits, alpha, C and P have an entry for each.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from socc_models.dynamics.rollout import rollout
from socc_models.networks.coverage import Coverage
from socc_models.networks.network import Network, edge
from socc_models.training.job import Job, Target, whole_frontier
from socc_models.training.policy_search import search

COVERAGE_PATHS = 8192


def train(job: Job, boundary_control: Network, boundary: Network, boundary_value: Network) -> Network:
    target = Target(whole_frontier, edge=partial(edge, job.system, boundary, boundary_value), smoothing=0.5)
    if job.earlier:
        begun, target = (
            replace(job.earlier, constants=boundary_control.constants),
            replace(target, smoothing=0.0),
        )
    else:
        begun = replace(boundary_control, least_cost_constant=None)
    network = search(job, target, begun)
    return replace(network, coverage=coverage(job, network), plan_paths=job.settings.plan_paths)


def coverage(job: Job, network: Network) -> Coverage:
    system, draws = job.system, job.draws
    alpha = network.scales.scattered(whole_frontier(draws, COVERAGE_PATHS), draws)
    x = network.begin(system, draws.starts(COVERAGE_PATHS), alpha)
    steps = rollout(system, partial(network.act, system, alpha=alpha), x, draws)
    return Coverage.of(system, steps, network.scales.state_spread, draws)
