"""socc's plans against the oracle's policies, on the same noise."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from benchmarks.random_problems.case import Case, Policy
from benchmarks.random_problems.oracle import ROUNDING, Oracle, Reference, scoring_batch
from benchmarks.random_problems.simulation import charged, draw, effort, figure, heaviness, joined, noise
from socc_models import Expectation, Problem, Scenarios, solve

TOLERANCE, PRECISION = 1.0, 0.15  # in percent of the reward span
WORK = 700_000  # paths times steps, beyond which only a close call earns more paths
RIGHT, SHORT, FALSE_REFUSAL, FALSE_MET = VERDICTS = ("right", "short", "false refusal", "false met")

Record = dict[str, Any]


def compare(
    case: Case, oracle: Oracle, reference: Reference, policy: Policy, seed: int, index: int
) -> Record:
    """The policy's cost, its shortfall in percent of the reward span, and the verdict at one budget."""
    runs, budget, path_work = [], reference.budget, heaviness(case.problem, case.start)
    for batch in range(len(reference.rewards) // oracle.batch):
        runs.append(scoring_batch(case, policy, oracle.batch, seed, index, batch))
        run = joined(runs)
        paths, cost = len(run.reward), figure(charged(case.problem, run))
        shortfall = figure(100 * (reference.rewards[:paths] - run.reward) / oracle.reward_span)
        clear = abs(shortfall.mean - TOLERANCE) > 3 * shortfall.error or shortfall.error < PRECISION
        if paths * path_work >= WORK and clear and cost.mean <= budget + cost.error:
            break
    met = cost.mean - 3 * cost.error <= budget + ROUNDING * abs(budget)  # a NaN fails this, and the next
    spent = figure(run.effort)
    met &= not case.two_limits or spent.mean - 3 * spent.error <= reference.effort_budget
    return {
        "verdict": FALSE_MET if not met else RIGHT if shortfall.mean <= TOLERANCE else SHORT,
        "shortfall": shortfall.mean,
        "shortfall_error": shortfall.error,
        "reward": float(run.reward.mean()),
        "cost": cost.mean,
        "cost_error": cost.error,
        "paths": paths,
    }


def _policy(plan: Any, dt: float) -> Policy:
    def act(date: int, x: Tensor) -> Tensor:
        return torch.as_tensor(plan.act(date * dt, x)).to(x)

    return act


def _as_stated(case: Case) -> Problem:
    problem = case.problem
    if case.scenarios:
        rows = draw(problem, case.scenarios * problem.steps, noise(0))
        problem = replace(problem, noise=Scenarios(rows.view(case.scenarios, problem.steps, -1)))
    if not case.two_limits:
        return problem
    own = problem.constraints["cost"] if problem.running_cost else problem.cost
    limits = {"cost": own, "effort": Expectation(running=lambda t, x, u: effort(case.problem, u))}
    largest = None if problem.max_budget is None else {"cost": problem.max_budget}
    return replace(problem, cost=None, running_cost=None, limits=limits, budget=None, max_budget=largest)


def _refusal(error: Exception) -> Record:
    return {"verdict": FALSE_REFUSAL, "error": f"{type(error).__name__}: {error}"}


def judge(case: Case, oracle: Oracle, seed: int, index: int, effort: str) -> Record:
    """Solve, plan at both budgets and judge. An error is a verdict, so that it hides no other problem."""
    budgets = [
        {
            "name": one.name,
            "budget": one.budget,
            "oracle": one.source,
            "oracle_reward": float(one.rewards.mean()),
            "oracle_cost": one.cost,
        }
        for one in oracle.references
    ]
    began, planning, solution = time.perf_counter(), 0.0, None
    try:
        solution = solve(_as_stated(case), seed=seed, effort=effort)
    except Exception as error:
        budgets = [entry | _refusal(error) for entry in budgets]
    solved = time.perf_counter()
    for entry, reference in zip(budgets, oracle.references, strict=True):
        if solution is None:
            break
        asked, planned = time.perf_counter(), math.inf
        try:
            both = {"cost": reference.budget, "effort": reference.effort_budget}
            plan = solution.plan(case.start, both if case.two_limits else reference.budget)
            planned = time.perf_counter()
            entry |= {"claimed_reward": float(plan.reward.mean), "claimed_cost": plan.costs["cost"].mean}
            policy = _policy(plan, case.problem.horizon / case.problem.steps)
            entry |= compare(case, oracle, reference, policy, seed, index)
        except Exception as error:
            entry |= _refusal(error)
        planning += min(planned, time.perf_counter()) - asked
    return {
        "seed": seed,
        "index": index,
        "family": case.family,
        "description": case.description,
        "effort": effort,
        "solve_seconds": solved - began,
        "plan_seconds": planning,
        "judge_seconds": time.perf_counter() - solved - planning,
        "reward_span": oracle.reward_span,
        "cost_span": oracle.cost_span,
        "budgets": budgets,
        "verdict": max((str(entry["verdict"]) for entry in budgets), key=VERDICTS.index),
    }
