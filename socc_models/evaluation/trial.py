"""What every part of an evaluation shares: the solution, the start, and the streams of paths."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import draw_starts
from socc_models.dynamics.rollout import in_chunks, rollout
from socc_models.networks.constant_controls import ConstantSearch
from socc_models.problem.sets import Box
from socc_models.settings import EvaluationSettings
from socc_models.solution.measurement import Meter
from socc_models.solution.plan import FixedPolicy, PlanKey
from socc_models.solution.queries import as_start
from socc_models.solution.solution import Solution

Array = NDArray[np.float64]

FEWEST_PATHS = 32  # below this a standard error means little


class Trial:
    def __init__(self, solution: Solution, settings: EvaluationSettings) -> None:
        self.solution, self.system, self.scales = solution, solution.system, solution.scales
        self.seed, self.paths = settings.seed, settings.paths
        given = settings.start if settings.start is not None else solution.problem.start
        self.start = list(given) if given is not None else mean_start(solution)
        self.x = as_start(self.system, self.start)
        self.meter = Meter(solution.answers, cache(solution.draws), self.x, self.paths)

    def draws(self, purpose: str, use: str = "test") -> Draws:
        """The same purpose gives the same paths."""
        stream = self.meter.streams(use).fork(self.seed, f"evaluation: {purpose}")
        return stream.enough_for(self.paths * self.system.steps)

    def fraction(self, divisor: int) -> int:
        """The number of paths for a part that needs fewer than all."""
        return max(self.paths // divisor, FEWEST_PATHS)

    def full_states(self, x: Tensor, alpha: float | Tensor) -> Tensor:
        """Starts as the solver holds them, with the constraint's best thresholds for alpha."""
        network = self.solution.networks["control"]
        return in_chunks(lambda *rows: network.begin(self.system, *rows), x, x.new_ones(len(x)) * alpha)

    def policy(self, alpha: float) -> FixedPolicy:
        thresholds = self.full_states(self.x, alpha)[0, self.system.visible :]
        return self.solution.policy(PlanKey(alpha, *thresholds.tolist()))

    def constant_search(self) -> ConstantSearch:
        return ConstantSearch(self.system, self.scales, self.x, self.draws("constants", "calibration"))

    def starts(self, policy: FixedPolicy, n: int) -> Tensor:
        return policy.full_state(self.x).repeat(n, 1)

    def visits(self, policy: FixedPolicy, n: int, purpose: str) -> tuple[Tensor, Tensor, Tensor]:
        """(date, x, u) at one date on each of n paths, in order of date; the dates are spread evenly."""
        draws, x = self.draws(purpose), self.starts(policy, n)
        places = torch.arange(n, dtype=torch.float64, device=x.device) + draws.uniform(n)
        date = (places * (self.system.steps / n)).floor().clamp(max=self.system.steps - 1).to(x)
        steps = rollout(self.system, policy.control, x, draws)
        seen = [(step.x[date == step.index], step.u[date == step.index]) for step in steps]
        states, controls = (torch.cat(column) for column in zip(*seen, strict=True))
        return date, states, controls


def mean_start(solution: Solution) -> list[float]:
    initial = solution.problem.initial
    if isinstance(initial, Box):
        return [(low + high) / 2 for low, high in zip(initial.low, initial.high, strict=True)]
    return draw_starts(solution.problem, 2**14, seed=0).mean(0).tolist()


def as_array(values: Tensor) -> Array:
    return values.detach().to("cpu", torch.float64).numpy()
