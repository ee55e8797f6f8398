"""A drawn problem made into a mandate: other noise, linear rules on its controls, and a second limit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from benchmarks.random_problems.case import Case
from benchmarks.random_problems.dice import Dice
from benchmarks.random_problems.simulation import centre, noise
from socc_models import Box, Empirical, Normal, Polytope, Problem, Sampled

SCENARIOS = 20_000


def as_mandate(case: Case, dice: Dice) -> Case:
    x, u = torch.tensor([case.start], dtype=torch.float64), centre(case.problem)[None]
    noises = case.problem.diffusion(x.new_zeros(1), x, u).shape[-1]
    kind = dice.pick("normal", "crashes", "history", "scenarios")
    changes: dict[str, Any] = {"noise": _law(kind, noises, dice)}
    controls = case.problem.controls
    if ruled := isinstance(controls, Box) and controls.size > 1:
        changes["controls"] = _with_rules(controls, dice)
    two_limits = dice.chance(0.5)
    words = [case.description, kind, *["linear rules"] * ruled, *["two limits"] * two_limits]
    return replace(
        case,
        problem=_by_transition(case.problem, changes),
        coarse=case.coarse and _by_transition(case.coarse, changes),
        description=", ".join(words),
        two_limits=two_limits,
        scenarios=SCENARIOS if kind == "scenarios" else 0,
    )


def _law(kind: str, noises: int, dice: Dice) -> Normal | Sampled | Empirical:
    """Each has mean 0 and variance 1, so that the family's usual limit stays of the right size."""
    chance, depth = dice.log_uniform(0.003, 0.05), dice.uniform(3, 6)

    def crashes(n: int, generator: torch.Generator) -> Tensor:
        crash = (torch.rand(n, 1, generator=generator) < chance) * -depth + chance * depth
        spread = math.sqrt(1 + depth**2 * chance * (1 - chance))
        return (torch.randn(n, noises, generator=generator) + crash) / spread

    if kind != "history":
        return Normal(noises) if kind == "normal" else Sampled(crashes)
    rows = crashes(dice.count(40, 2000), noise(dice.count(1, 10**6)))
    return Empirical((rows - rows.mean(0)) / rows.std(0, correction=0))


def _with_rules(box: Box, dice: Dice) -> Polytope:
    """Caps on overlapping groups, each a little above what the middle of the box holds."""
    low, high = torch.tensor([box.low, box.high], dtype=torch.float64)
    groups = torch.tensor(dice.rng.random((dice.count(1, 4), box.size)) < 0.6)
    groups[:, :2] = True
    rows = groups / (high - low).where(high > low, math.inf)
    return Polytope(box.low, box.high, rows, rows @ low.lerp(high, dice.uniform(0.55, 0.7)))


def _by_transition(problem: Problem, changes: dict[str, Any]) -> Problem:
    def transition(t: Tensor, x: Tensor, u: Tensor, z: Tensor) -> Tensor:
        shock = (problem.diffusion(t, x, u).to(x) @ z[..., None])[..., 0]
        return x + problem.drift(t, x, u).view_as(x) * problem.dt + shock * math.sqrt(problem.dt)

    return replace(problem, drift=None, diffusion=None, transition=transition, **changes)
