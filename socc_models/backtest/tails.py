"""Whether a mandate ended in a limit's tail, and the chance that its model gave that.

A CVaR's tail is a loss beyond the strategy's own value at risk in the model. The tail of a limit with a floor
is an outcome below the floor. Other limits have none.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.backtest.desk import Policy
from socc_models.dynamics.rollout import accrue, rollout
from socc_models.dynamics.system import System
from socc_models.problem.limits import CVaR, ExpectedShortfall, ShortfallProbability
from socc_models.problem.statement import Problem
from socc_models.settings import USUAL_PATHS

ROUNDING = 1e-5  # the model runs in float32, and a fund in cash must not fall below its own certain outcome


class Tail(NamedTuple):
    below: float
    """The outcome at which it begins."""
    chance: float
    reached: bool


class Forecaster:
    """Simulates policies in one mandate's model, all on the same test paths."""

    def __init__(self, problem: Problem, start: Sequence[float], seed: int) -> None:
        self.system = system = System(problem, torch.device("cpu"))
        self.draws, self.seed = system.draws(system.samples(seed).test), seed
        self.starts = pad(torch.tensor([start], dtype=torch.float32), (0, system.thresholds))

    @torch.no_grad()
    def tails(self, policy: Policy, final: Tensor) -> dict[str, Tail]:
        """By the limits' names, for a policy that really ended in the state `final`, (d,)."""
        simulated, found = self._final_states(policy), {}
        for name, limit in self.system.problem.stated_limits.items():
            if isinstance(limit, CVaR):
                below = limit.reference - float(limit.tight(limit.loss(simulated)))
            elif isinstance(limit, ExpectedShortfall | ShortfallProbability):
                below = limit.floor
            else:
                continue
            edge = below - ROUNDING * abs(below)
            chance = float((limit.outcome(simulated) < edge).double().mean())
            found[name] = Tail(below, chance, bool(limit.outcome(final[None]) < edge))
        return found

    def _final_states(self, policy: Policy) -> Tensor:
        system = self.system
        draws = self.draws.fork(self.seed, "backtest").enough_for(USUAL_PATHS * system.steps)

        def act(date: Tensor, x: Tensor) -> Tensor:
            return policy(float(date[0]) * system.dt, system.shown(x))

        _, final = accrue(system, rollout(system, act, self.starts.repeat(USUAL_PATHS, 1), draws))
        return system.shown(final).double()


def tally(tails: Sequence[Tail]) -> dict[str, float]:
    """How often a tail was reached and was expected, and the chance of as many if the models were right."""
    reached = sum(tail.reached for tail in tails)
    chances = reduce(np.convolve, ([1 - tail.chance, tail.chance] for tail in tails), np.ones(1))
    return {
        "mandates": len(tails),
        "reached": reached,
        "expected": sum(tail.chance for tail in tails),
        "chance_of_as_many": min(float(chances[reached:].sum()), 1.0),
    }
