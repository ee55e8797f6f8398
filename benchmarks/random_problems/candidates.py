"""Policies tried on common pilot paths, and the best of them within a budget."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.random_problems.case import Case, Policy
from benchmarks.random_problems.simulation import centre, charged, simulate
from socc_models import Problem, Simplex


class Candidate(NamedTuple):
    source: str
    policy: Policy
    reward: float
    cost: float
    reward_deviation: float
    cost_deviation: float


@dataclass(frozen=True)
class Fixed:
    """A constant control."""

    control: Tensor

    def __call__(self, date: int, x: Tensor) -> Tensor:
        return self.control.expand(len(x), -1)


def constants(problem: Problem) -> list[Policy]:
    """The corners (some of them, in many dimensions), and a line from doing nothing to doing the most."""
    middle = centre(problem)
    size = len(middle)
    if isinstance(problem.controls, Simplex):
        corners = list(torch.eye(size, dtype=middle.dtype))
        rest, most = corners[-1], (1 - corners[-1]) / max(size - 1, 1)
    else:
        low, most = torch.tensor([problem.controls.low, problem.controls.high], dtype=middle.dtype)
        sides = (
            itertools.product((False, True), repeat=size) if size <= 3 else torch.eye(size).bool().tolist()
        )
        corners = [low, *(most.where(torch.tensor(side), low) for side in sides)]
        rest = torch.zeros_like(low).clamp(low, most)
        corners += [rest.lerp(low, share) for share in (0.1, 0.25, 0.5)]
    line = [rest.lerp(most, share) for share in (0, 0.1, 0.2, 0.35, 0.5, 0.75, 1)]
    return [Fixed(control) for control in torch.stack([middle, *corners, *line]).unique(dim=0)]


def blend(safe: Policy, bold: Policy, share: float) -> Policy:
    """Control sets are convex, so this is a policy too, and it depends on the date and the state alone."""
    return lambda date, x: safe(date, x).lerp(bold(date, x), share)


class Pool:
    def __init__(self, case: Case, paths: int, *key: int) -> None:
        self.case, self.paths, self.key = case, paths, key
        self.tried: list[Candidate] = []

    def add(self, source: str, policies: Sequence[Policy]) -> list[Candidate]:
        problem, new = self.case.problem, []
        runs = simulate(problem, self.case.start, policies, self.paths, *self.key) if policies else []
        for policy, run in zip(policies, runs, strict=True):
            cost = charged(problem, run)
            figures = [float(f) for f in (run.reward.mean(), cost.mean(), run.reward.std(), run.cost.std())]
            if all(map(math.isfinite, figures)):
                new.append(Candidate(source, policy, *figures))
        self.tried += new
        return new

    def cheapest(self) -> Candidate:
        return min(self.tried, key=lambda one: (one.cost, -one.reward))

    def best(self, budget: float) -> Candidate:
        """The richest within the budget, or failing that the cheapest."""
        within = [one for one in self.tried if one.cost <= budget]
        return max(within, key=lambda one: (one.reward, -one.cost), default=self.cheapest())

    def richest(self) -> Candidate:
        ceiling = self.case.problem.max_budget
        return self.best(math.inf if ceiling is None else ceiling)

    def spans(self) -> tuple[float, float]:
        """Of the reward and the cost, floored at a tenth of the noise and at what float32 resolves."""
        a, b = self.cheapest(), self.richest()
        # A policy that gives up much reward for a negligible saving must not stretch the reward span.
        poorest = self.best(a.cost + 1e-3 * (b.cost - a.cost)).reward
        reward = b.reward - poorest, 0.1 * max(a.reward_deviation, b.reward_deviation), 1e-4 * abs(b.reward)
        cost = b.cost - a.cost, 0.1 * max(a.cost_deviation, b.cost_deviation), 1e-4 * abs(b.cost)
        return max(reward) or 1.0, max(cost) or 1.0

    def approach(self, budget: float) -> None:
        """Try to spend the budget: by a timetable, and by blends of the best within it and one beyond."""
        if self.case.timetable:
            self.add("timetable", [self.case.timetable(budget * (1 - 1e-9))])
        safe = self.best(budget)
        beyond = [one for one in self.tried if one.cost > max(budget, safe.cost) and one.reward > safe.reward]
        if not beyond or safe.cost >= budget:
            return
        bold = max(beyond, key=lambda one: (one.reward - safe.reward) / (one.cost - safe.cost))
        source, low, high = "+".join(sorted({*safe.source.split("+"), *bold.source.split("+")})), 0.0, 1.0
        below, above = safe.cost, bold.cost
        for _ in range(3):
            # Halfway between a secant step and bisection, since the cost can be far from linear.
            share = low + (high - low) * (0.5 + (budget - below) / (above - below)) / 2
            for one in self.add(source, [blend(safe.policy, bold.policy, share)]):
                if one.cost <= budget:
                    low, below = share, one.cost
                else:
                    high, above = share, one.cost
