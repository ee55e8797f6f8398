"""A state that nothing depends on, which must not change the answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.nn.functional import pad

from benchmarks.random_problems.case import Case, Policy
from socc_models import Box, Problem


def _blind(function: Callable[..., Any] | None) -> Any:
    """The same f(x) or f(t, x, u), of a state with one more coordinate."""
    if function is None:
        return None
    return lambda *given: (
        function(given[0][:, :-1]) if len(given) == 1 else function(given[0], given[1][:, :-1], *given[2:])
    )


def with_idle_state(case: Case, low: float, high: float) -> Case:
    """The idle state comes last. It lies between `low` and `high`, starts at `low` and never moves."""
    risk = case.risk and replace(case.risk, outcome=_blind(case.risk.outcome))

    def widened(old: Problem) -> Problem:
        drift, diffusion = _blind(old.drift), _blind(old.diffusion)
        return Problem(
            horizon=old.horizon,
            steps=old.steps,
            initial=Box([*old.initial.low, low], [*old.initial.high, high]),
            controls=old.controls,
            drift=lambda t, x, u: pad(drift(t, x, u), (0, 1)),
            diffusion=lambda t, x, u: pad(diffusion(t, x, u), (0, 0, 0, 1)),
            reward=_blind(old.reward),
            running_reward=_blind(old.running_reward),
            cost=risk.limit() if risk else _blind(old.cost),
            running_cost=_blind(old.running_cost),
            max_budget=old.max_budget,
        )

    def timetable(budget: float) -> Policy:
        assert case.timetable is not None
        policy: Policy = _blind(case.timetable(budget))
        return policy

    return replace(
        case,
        problem=widened(case.problem),
        start=[*case.start, low],
        description=f"{case.description}, idle state",
        risk=risk,
        rules=lambda: [_blind(rule) for rule in case.rules()],
        timetable=timetable if case.timetable else None,
        coarse=case.coarse and widened(case.coarse),
    )
