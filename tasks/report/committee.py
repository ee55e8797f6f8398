"""The first screen's words and tables: a built-in model's own, or plain ones for a Python problem."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from socc_models.catalogue.fund import Fund
from socc_models.catalogue.model import Model
from socc_models.evaluation import Evaluation
from socc_models.evaluation.numerals import plain, with_error
from socc_models.problem.limits import CVaR, Limit
from socc_models.problem.noise import Empirical, Normal, Scenarios
from socc_models.problem.statement import Problem


class LimitRow(NamedTuple):
    name: str
    meaning: str
    budget: str
    figure: str
    verdict: str
    fails: bool


class Today(NamedTuple):
    heads: list[str]
    rows: list[list[str]]
    """The largest first."""
    words: str | None


def in_own_words(found: Evaluation, model: Model | None) -> Evaluation:
    """A copy for the page alone, so that the stored summary reads the same for every problem."""
    if model is None:
        return found
    limits = {
        name: replace(limit, words=model.limit_words(name) or limit.words)
        for name, limit in found.limits.items()
    }
    return replace(found, limits=limits, reward_words=model.reward_words())


def limit_rows(problem: Problem, found: Evaluation, model: Model | None) -> list[LimitRow]:
    rows = []
    for name, limit in found.limits.items():
        fails = not found.plan and (limit.binding or not found.several)
        if found.plan and limit.cost:
            figure, verdict = with_error(limit.cost), "met" if limit.binding else "met, with room to spare"
        elif found.rejected_risk and name == found.lead:
            figure, verdict = with_error(found.rejected_risk), "not met"
        else:
            figure, verdict = plain(limit.least_budget, 6), "not met" if fails else "not in conflict"
        meaning = _meaning(problem.stated_limits[name], limit.words, model)
        rows.append(LimitRow(name * found.named, meaning, plain(limit.budget, 6), figure, verdict, fails))
    return rows


def _meaning(limit: object, words: str, model: Model | None) -> str:
    outcome = model.outcome_words() if model else "the outcome"
    if isinstance(limit, CVaR):
        fall = f"the mean fall of {outcome} below {plain(limit.reference, 6)}"
        return f"CVaR, {fall} in the worst {100 * (1 - limit.level):g} % of cases"
    return f"{words}, for {outcome}" if model and isinstance(limit, Limit) else words


def today(found: Evaluation, model: Model | None) -> Today:
    if isinstance(model, Fund):
        return _holdings(model, found.start, found.first_control)
    words = model.action_words(found.start, found.first_control) if model else None
    controls = sorted(zip(found.control_names, found.first_control, strict=True), key=lambda it: -abs(it[1]))
    return Today(["control", "today"], [[name, plain(value, 3)] for name, value in controls], words)


def _holdings(fund: Fund, start: list[float], control: list[float]) -> Today:
    wealth, held, weights = start[0], fund.held(start), control[: len(fund.asset_names)]
    places = max(4 - math.floor(math.log10(wealth)), 0)  # to the wealth's fifth digit
    lines = [
        *zip(fund.asset_names, weights, held, strict=True),
        ("cash", 1 - sum(weights), wealth - sum(held)),
    ]
    rows = [
        [
            name,
            f"{100 * weight:z.1f} %",
            f"{weight * wealth:z,.{places}f}",
            f"{weight * wealth - had:+z,.{places}f}",
        ]
        for name, weight, had in sorted(lines, key=lambda line: -max(abs(line[1]), abs(line[2] / wealth)))
    ]
    return Today(["hold", "weight", "amount", "change"], rows, None)


def assumptions(problem: Problem, model: Model | None) -> list[str]:
    return model.assumptions() if model else [_law(problem)]


def _law(problem: Problem) -> str:
    match problem.noise:
        case None | Normal():
            noise = "normal noise, independent from step to step"
        case Scenarios():
            noise = "its table of scenarios"
        case Empirical():
            noise = "independent draws from its table"
        case _:
            noise = "independent draws from its own sampler"
    return f"The state follows the problem's own equations, driven by {noise}."
