"""The states that training sees: paths of the current policy, spread out on purpose."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.rollout import rollout
from socc_models.dynamics.system import System
from socc_models.networks.features import MOST_EMBEDDED
from socc_models.networks.network import Network
from socc_models.networks.scales import Scales
from socc_models.networks.threshold import scatter_thresholds
from socc_models.training.job import whole_frontier

MOST_DATES = 32  # of one path in a batch; with more steps, a date stands for a block of them
# Shares of paths that begin with random controls, at full exploration. They cost a critic some precision, so
# it gets few of them, unless there are levels, where no pathwise round has explored before it.
RANDOM_SHARE, FEW_RANDOM = 0.25, 0.04
WILDEST_NOISE = 1.6  # times the law's own, on a few paths, to reach far states


def date_blocks(system: System, scales: Scales) -> list[int]:
    """The steps in each block. Where the data are jagged, no date can stand for another.

    The first step is alone, since users ask about it most. So is the last, which meets F and G unsmoothed.
    """
    most = MOST_EMBEDDED if scales.calendar.numel() or system.dynamics.remembers else MOST_DATES
    if system.steps <= most:
        return [1] * system.steps
    edges = [block * (system.steps - 2) // (most - 2) for block in range(most - 1)]
    return [1, *(end - start for start, end in pairwise(edges)), 1]


class Explorer:
    """Disturbs the controls of n paths, with a `strength` from 0 to 1.

    Most paths get noise round the policy's control. Some first play random controls from the whole set, for
    a random time, which reaches the states that the policy has never found a reason to visit.
    """

    def __init__(
        self, system: System, scales: Scales, draws: Draws, n: int, strength: float, random_share: float
    ) -> None:
        self.controls, self.scales, self.draws = system.controls, scales, draws
        # Three in eight get no noise: it would smear out the states where the policy comes to rest.
        self.noise = (
            strength * (1.6 * draws.uniform(n, 1) - 0.6).clamp(min=0).square() * scales.control_spread
        )
        self.lasting = draws.normal(n, system.controls.size)  # only a lasting push carries a state far
        chosen = draws.uniform(n) < random_share * strength
        self.random_until = (draws.uniform(n) * system.steps * chosen).floor()

    def __call__(self, date: Tensor, u: Tensor) -> Tensor:
        fresh = self.draws.normal(*u.shape)
        near = u.addcmul(self.noise, fresh.add(self.lasting, alpha=0.5))
        anywhere = self.scales.control_mean.addcmul(
            self.scales.exploration_spread, self.lasting.lerp(fresh, 0.4)
        )
        return self.controls.project(anywhere.where((date < self.random_until)[:, None], near))


def explore(
    system: System, network: Network, alpha: Tensor, draws: Draws, strength: float
) -> tuple[Tensor, Tensor, Tensor]:
    """A date from each block, and the states (dates, n, d) and next noise on one path for each alpha.

    Some paths first follow another alpha. Off the policy's own paths the critic would be free to mislead it,
    and a user who changes budget on the way would meet states that were never trained on.
    """
    n, scales = len(alpha), network.scales
    detour = scales.scattered(whole_frontier(draws, n).square(), draws)  # bold policies reach the furthest
    switch = (2 * draws.uniform(n, 1) - 0.8) * system.steps  # two in five take no detour
    disturb = Explorer(
        system, scales, draws, n, strength, RANDOM_SHARE if scales.levels.numel() else FEW_RANDOM
    )

    def act(date: Tensor, x: Tensor) -> Tensor:
        return disturb(date, network.act(system, date, x, detour.where(date[:, None] < switch, alpha)))

    x = network.begin(system, draws.starts(n), detour.where(switch > 0, alpha))
    x = scatter_thresholds(system, scales, x, draws)
    block = x.new_tensor(date_blocks(system, scales))
    dates = block.cumsum(0) - block + (block * draws.uniform(len(block))).floor()
    wildness = 1 + (WILDEST_NOISE - 1) * draws.uniform(n, 1) ** 3
    kept = set(dates.tolist())
    steps = rollout(system, act, x, draws, wildness=None if system.dynamics.remembers else wildness)
    states, noises = zip(*((step.x, step.noise) for step in steps if step.index in kept), strict=True)
    return dates, torch.stack(states), torch.stack(noises)
