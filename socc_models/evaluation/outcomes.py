"""Plain simulation, with no critic and no smoothing: in the system, and under the problem's scenarios."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.rollout import Act, Step, earned, rollout
from socc_models.dynamics.system import COST, REAL, REWARD, System
from socc_models.errors import ProblemError
from socc_models.evaluation.trial import Trial
from socc_models.solution.plan import Estimate, FixedPolicy
from socc_models.solution.queries import in_chunks

PATHS_AT_ONCE = 4096


@dataclass(frozen=True)
class Outcomes:
    """What each path came to."""

    totals: Tensor
    """(n, 2), reward and cost. A CVaR limit's cost is its bound, at the threshold that the paths carried."""
    risk: Tensor
    """(n,), whose mean is the limit's own figure. It is the cost, but for a CVaR limit."""
    final: Tensor
    """(n, d)"""


@dataclass(frozen=True)
class Figures:
    reward: Estimate
    risk: Estimate

    @staticmethod
    def of(outcomes: Outcomes) -> Figures:
        return Figures(Estimate.of(outcomes.totals[:, REWARD]), Estimate.of(outcomes.risk))


def simulate(trial: Trial, act: Act, x: Tensor, use: str = "test") -> Outcomes:
    """Every call with as many starts meets the same increments, so that two controls can be paired."""
    draws = trial.draws("outcomes", use)
    return add_up(trial.system, lambda rows: rollout(trial.system, act, rows, draws), x)


def under_scenario(trial: Trial, policy: FixedPolicy, name: str) -> Outcomes:
    system, generator = trial.system, trial.draws("scenario").generator

    def steps(x: Tensor) -> Iterator[Step]:
        for index in range(system.steps):
            date = x.new_full((len(x),), index)
            u = policy.control(date, x)
            after = policy.full_state(transition(system, name, date, x[:, : system.visible], u, generator))
            yield Step(index, date, x, u, x.new_zeros(len(x), 0), after)
            x = after

    return add_up(system, steps, trial.starts(policy, trial.paths))


def transition(
    system: System, name: str, date: Tensor, x: Tensor, u: Tensor, generator: torch.Generator
) -> Tensor:
    try:
        answer = system.problem.scenarios[name](system.clock(date), x, u, generator)
        after = torch.as_tensor(answer, dtype=REAL, device=system.device)
    except Exception as error:
        raise ProblemError(f"the scenario {name!r} raised {type(error).__name__}: {error}") from error
    if after.shape != x.shape or not after.isfinite().all():
        raise ProblemError(
            f"the scenario {name!r} returned shape {tuple(after.shape)} at step {int(date[0])}; "
            f"expected the next states, {tuple(x.shape)}, all finite"
        )
    return after


def add_up(system: System, steps: Callable[[Tensor], Iterator[Step]], starts: Tensor) -> Outcomes:
    def run(x: Tensor) -> Tensor:
        totals = x.new_zeros(len(x), 2, dtype=torch.float64)
        for step in steps(x):
            totals += earned(system, step)
        return torch.cat([totals, step.after[:, : system.visible]], 1)

    totals, final = in_chunks(run, starts, size=PATHS_AT_ONCE).tensor_split([2], 1)
    final = final.to(REAL)
    return Outcomes(
        totals, tail_risk(system, system.call("cost", final)) if system.cvar else totals[:, COST], final
    )


def tail_risk(system: System, losses: Tensor) -> Tensor:
    """Terms whose mean along the last axis is the sample's CVaR: the bound, at the sample's own quantile."""
    assert system.cvar
    rank = min(int(system.cvar.level * losses.shape[-1]) + 1, losses.shape[-1])
    return system.cvar.bound(losses, losses.detach().kthvalue(rank, keepdim=True).values).double()
