"""Every strategy through every period, and what that comes to."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from socc_models.backtest.desk import Desk, Leg, holding
from socc_models.backtest.strategies import BEST_CONSTANT, PLAN, Strategies
from socc_models.backtest.tails import Forecaster, Tail, tally
from socc_models.backtest.timetable import Period
from socc_models.problem_file import build_problem


@dataclass(frozen=True)
class Mandate:
    """One period, by strategy."""

    period: Period
    legs: dict[str, Leg]
    tails: dict[str, dict[str, Tail]]
    """Empty if the period was cut short, since a limit speaks only of the horizon."""
    untrained: list[date]
    """When the plan had to decide in a state that training did not cover."""

    def summary(self) -> dict[str, Any]:
        return {
            "start": str(self.period.start),
            "end": str(self.period.end),
            "complete": self.period.complete,
            "outcome": self.legs[PLAN].outcome,
            "outcomes": {name: leg.outcome for name, leg in self.legs.items()},
            "tails": {name: tail._asdict() for name, tail in self.tails.get(PLAN, {}).items()},
        }


@dataclass(frozen=True)
class Backtest:
    desk: Desk
    mandates: Sequence[Mandate]

    @property
    def names(self) -> list[str]:
        return list(self.mandates[0].legs)

    def values(self, name: str) -> dict[date, float]:
        return {day: value for each in self.mandates for day, value in each.legs[name].values.items()}

    def decisions(self, name: str) -> list[tuple[date, list[float]]]:
        return [
            (step.dates[0], control)
            for each in self.mandates
            for step, control in zip(each.period.steps, each.legs[name].controls.tolist(), strict=True)
        ]

    def figures(self, name: str) -> dict[str, Any]:
        judged = [each.tails[name] for each in self.mandates if each.tails]
        tails = {limit: tally([own[limit] for own in judged]) for limit in (judged[0] if judged else ())}
        return {**self.desk.figures([each.legs[name] for each in self.mandates]), "tails": tails}

    def warnings(self) -> list[str]:
        if not (days := [day for each in self.mandates for day in each.untrained]):
            return list(self.desk.warnings)
        return [
            *self.desk.warnings,
            f"{len(days)} of the plan's {len(self.decisions(PLAN))} decisions, the first on {days[0]}, were "
            "far from its training paths. It was followed there, though `socc advise` would refuse.",
        ]


def walk(desk: Desk, chosen: Iterable[Strategies], seed: int = 0) -> Backtest:
    """`chosen` has an entry for each of the desk's periods. `seed` draws the paths for the tails."""
    mandates: list[Mandate] = []
    for period, own in zip(desk.periods, chosen, strict=True):
        problem, before = build_problem(*desk.problem(period)), mandates[-1].legs if mandates else {}
        constants = {BEST_CONSTANT: own.constant, **desk.benchmarks}
        policies = {PLAN: own.plan} | {name: holding(control) for name, control in constants.items()}
        legs = {name: desk.play(period, it, own.start, before.get(name)) for name, it in policies.items()}
        tails = {}
        if period.complete:
            model = Forecaster(problem, own.start, seed)
            tails = {name: model.tails(policy, legs[name].final) for name, policy in policies.items()}
        untrained = [
            step.dates[0]
            for index, (step, x) in enumerate(zip(period.steps, legs[PLAN].states, strict=True))
            if own.covers and not own.covers(index * problem.dt, x)
        ]
        mandates.append(Mandate(period, legs, tails, untrained))
    return Backtest(desk, mandates)
