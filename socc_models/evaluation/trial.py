"""What every part of an evaluation shares: the solution, the start, and the streams of paths."""

from __future__ import annotations

from copy import copy

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import draw_starts
from socc_models.dynamics.rollout import in_chunks, rollout
from socc_models.dynamics.system import COSTS
from socc_models.networks.constant_controls import ConstantSearch
from socc_models.problem.sets import Box
from socc_models.settings import EvaluationSettings
from socc_models.solution.measurement import Meter
from socc_models.solution.plan import FixedPolicy, PlanKey
from socc_models.solution.queries import Numbers, as_start
from socc_models.solution.solution import Solution

COST = 1  # the lead's place beside the reward, in the pairs that an evaluation keeps
FEWEST_PATHS = 32  # below this a standard error means little


class Trial:
    """Most checks look at one limit, the `lead`. Its frontier keeps the other limits at fixed prices."""

    def __init__(self, solution: Solution, settings: EvaluationSettings) -> None:
        self.solution, self.system, self.scales = solution, solution.system, solution.scales
        self.seed, self.asked_paths = settings.seed, settings.paths
        self.paths = int(min(settings.paths, solution.draws("test").shocks.paths))
        given = settings.start if settings.start is not None else solution.problem.start
        self.start = list(given) if given is not None else mean_start(solution)
        self.x = as_start(self.system, self.start)
        self.meter = Meter(solution.answers, solution.draws, self.x, self.asked_paths)
        self.lead, self._others = 0, 0 * self.scales.alone[0]

    def led_by(self, lead: int, alpha: Tensor) -> Trial:
        """The same trial of another limit, with the rest at the prices that alpha gives them."""
        other = copy(self)
        other.lead, other._others = lead, alpha
        return other

    @property
    def name(self) -> str:
        return self.system.limit_names[self.lead]

    @property
    def column(self) -> int:
        """The lead's, among the reward and the costs."""
        return COSTS.start + self.lead

    @property
    def cheapest(self) -> Tensor:
        """The alpha of the lead's least cost."""
        return self.scales.alone[self.lead]

    def alpha(self, share: Tensor) -> Tensor:
        """(..., K): a share (...) of the way along the lead's frontier, from its floor to its least cost."""
        return self.scales.tightening(self.lead, self._others, share)

    def least_budgets(self, t: float, x: Numbers) -> Tensor:
        """w of each limit alone, (n, K)."""
        return self.solution.boundary(t, x).view(-1, self.system.limits)

    def value(self, x: Tensor, budgets: Tensor) -> Tensor:
        """V at time 0 for budgets (n, K), where one that the networks put just out of reach counts as met."""
        answers, date = self.solution.answers, x.new_zeros(len(x))
        budgets = budgets.double().maximum(self.least_budgets(0.0, x))
        if self.system.limits == 1:
            return self.solution.value(0.0, x, budgets)
        full = answers.best_start(date, x, budgets)
        return answers.tangent(date, full, budgets, answers.alpha(date, full, budgets))

    def draws(self, purpose: str, use: str = "test") -> Draws:
        """The same purpose gives the same paths."""
        stream = self.meter.streams(use).fork(self.seed, f"evaluation: {purpose}")
        return stream.enough_for(self.paths * self.system.steps)

    def fraction(self, divisor: int) -> int:
        """The number of paths for a part that needs fewer than all."""
        lost = self.system.dynamics.remembers  # the control variate, and so the right to few paths
        return max(self.paths // (min(divisor, 2) if lost else divisor), FEWEST_PATHS)

    def full_states(self, x: Tensor, alpha: Tensor) -> Tensor:
        """Starts as the solver holds them, with the limits' best thresholds for alpha."""
        network = self.solution.networks["control"]
        return in_chunks(lambda *rows: network.begin(self.system, *rows), x, alpha.expand(len(x), -1))

    def policy(self, alpha: Tensor) -> FixedPolicy:
        thresholds = self.full_states(self.x, alpha)[0, self.system.visible :]
        return self.solution.policy(PlanKey.of(alpha, thresholds))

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
