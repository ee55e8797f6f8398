"""Two budgets for a problem, and what a simple policy earns within each."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from benchmarks.random_problems.candidates import Candidate, Fixed, Pool, constants
from benchmarks.random_problems.case import Case, Policy
from benchmarks.random_problems.dice import Dice
from benchmarks.random_problems.simulation import Paths, charged, figure, heaviness, joined, simulate
from benchmarks.random_problems.training import WORK, train

TIGHT, ROUNDING = 0.02, 1e-4
PILOT_WORK, SCORING_WORK = 300_000, 4_000_000  # paths times steps
SCREENING, TRAINING, PILOT, SCORING, SHARE = range(10, 15)  # independent streams of noise


@dataclass(frozen=True)
class Reference:
    name: str
    source: str
    budget: float
    cost: float
    effort_budget: float
    rewards: Tensor
    """On each scoring path, so that a plan can be compared path by path without the policy."""


@dataclass(frozen=True)
class Oracle:
    references: list[Reference]
    reward_span: float
    cost_span: float
    batch: int
    """The paths in each batch of scoring noise."""


def scoring_batch(case: Case, policy: Policy, paths: int, seed: int, index: int, batch: int) -> Paths:
    return simulate(case.problem, case.start, [policy], paths, seed, index, SCORING, batch)[0]


def _search(case: Case, shares: tuple[float, float], seed: int, index: int, work: int) -> tuple[Pool, bool]:
    """The candidates, and whether the problem has any noise."""
    screen = Pool(case, 256, seed, index, SCREENING)
    screen.add("constant", constants(case.problem))
    fixed = [screen.cheapest().policy, screen.richest().policy]
    safe, bold = (one.control for one in fixed if isinstance(one, Fixed))
    screen.add("rule", case.rules())
    if case.timetable:
        screen.add("timetable", [case.timetable(math.inf)])
    noisy = any(one.reward_deviation + one.cost_deviation > 1e-12 * abs(one.reward) for one in screen.tried)

    paths = 2 * min(4096, max(512, int(PILOT_WORK / heaviness(case.problem, case.start) / 2))) if noisy else 4
    pool = Pool(case, paths, seed, index, PILOT)
    front = [one for one in screen.tried if screen.best(one.cost) is one]
    for source in ("constant", "rule", "timetable"):
        pool.add(source, [one.policy for one in front if one.source == source])
    homes = torch.stack([safe.lerp(bold, share) for share in (0.0, 0.1, 0.5, 0.8)])
    pool.add(
        "network", train(case, homes, pool.spans(), shares, seed, index, TRAINING, noisy=noisy, work=work)
    )
    if case.problem.max_budget is not None:
        pool.approach(case.problem.max_budget)
    return pool, noisy


def find_oracle(case: Case, seed: int, index: int, work: int = WORK) -> Oracle:
    shares = TIGHT, Dice(seed, index, SHARE).uniform(0.25, 0.65)
    pool, noisy = _search(case, shares, seed, index, work)
    least, (_, cost_span) = pool.cheapest().cost, pool.spans()
    tight, inner = (least + share * cost_span for share in shares)
    for target in (inner, tight):
        pool.approach(target)

    affordable = SCORING_WORK / heaviness(case.problem, case.start)
    paths = (4096 if affordable > 32_768 else 2048) if noisy else 4
    batches = min(64, max(3, round(affordable / paths))) if noisy else 1

    def scored(name: str, one: Candidate) -> Reference:
        run = joined([scoring_batch(case, one.policy, paths, seed, index, i) for i in range(batches)])
        cost = figure(charged(case.problem, run))
        spent = figure(run.effort)
        # No budget lies right on the least cost, which only an exact solver could promise.
        room = max(3 * cost.error + ROUNDING * abs(cost.mean), tight - one.cost)
        return Reference(
            name,
            one.source,
            cost.mean + room,
            cost.mean,
            (1 + TIGHT) * (spent.mean + 3 * spent.error) + ROUNDING,
            run.reward,
        )

    # A budget follows its policy's cost, so a policy just beyond the target will do.
    chosen = {
        "tight": pool.best(tight + TIGHT / 2 * cost_span),
        "inner": pool.best(inner + TIGHT * cost_span),
    }
    return Oracle([scored(name, one) for name, one in chosen.items()], *pool.spans(), paths)
