"""Filling the report's template."""

from __future__ import annotations

from importlib.resources import files

import numpy as np
from jinja2 import Environment, FunctionLoader, StrictUndefined

from socc.tasks.definition import Definition
from socc.tasks.report import committee, decision_figures, path_figures
from socc.tasks.report.fund_figures import FundFigures, fund_figures
from socc_models.catalogue.fund import Fund
from socc_models.catalogue.model import Model
from socc_models.evaluation import Evaluation, verdict
from socc_models.evaluation.agreement import COLUMNS
from socc_models.evaluation.numerals import percent, plain, with_error
from socc_models.evaluation.trial import Trial
from socc_models.problem.statement import Problem
from socc_models.problem_file import model_of
from socc_models.settings import EvaluationSettings, Settings
from socc_models.solution.solution import Solution

MOST_LISTED = 12  # states or controls in a table; the rest fold away
MOST_TODAY = 8  # likewise, on the first screen


def fill(template: str, **values: object) -> str:
    """A page from one of this package's templates. Every value is escaped."""

    def text(name: str) -> str:
        return files("socc.tasks.report").joinpath(name).read_text("utf-8")

    templates = Environment(
        loader=FunctionLoader(text),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(plain=plain, with_error=with_error, percent=percent)
    return templates.get_template(template).render(style=text("report.css"), **values)


def solve_report(definition: Definition, solution: Solution, settings: Settings, found: Evaluation) -> str:
    """The page of the evaluation that these settings gave. Only a problem file has a model."""
    model = model_of(definition.toml, definition.constants) if definition.toml else None
    fund = None
    if isinstance(model, Fund):
        fund = fund_figures(model, Trial(solution, EvaluationSettings(**settings)), found.key)
    histories = {name: network.history for name, network in solution.networks.items()}
    return render_report(solution.problem, found, histories, model, fund)


def render_report(
    problem: Problem,
    evaluation: Evaluation,
    histories: path_figures.Histories,
    model: Model | None = None,
    fund: FundFigures | None = None,
) -> str:
    """The HTML page. `histories` holds each stage's (iteration, loss) pairs, and `model` gives the words."""
    evaluation = committee.in_own_words(evaluation, model)
    return fill(
        "report.html.j2",
        problem=problem,
        found=evaluation,
        summary=evaluation.summary(),
        time_unit=model.time_unit if model else "",
        limits=committee.limit_rows(problem, evaluation, model),
        today=committee.today(evaluation, model),
        assumptions=committee.assumptions(problem, model),
        fund=fund,
        price_note=verdict.price_note(evaluation),
        frontier_note=verdict.frontier_note(evaluation),
        constant_note=verdict.constant_note(evaluation),
        networks=[
            (name, words, evaluation.span[COLUMNS[name]]) for name, words in verdict.NETWORK_NAMES.items()
        ],
        controls=control_rows(evaluation),
        most_listed=MOST_LISTED,
        most_today=MOST_TODAY,
        frontier=decision_figures.frontier(evaluation),
        trades=decision_figures.trades(evaluation) if evaluation.several else None,
        outcomes=decision_figures.outcomes(problem, evaluation),
        domain=decision_figures.viable_domain(evaluation),
        policy_map=path_figures.policy_map(evaluation),
        fans=path_figures.fans(evaluation),
        training=path_figures.training(histories),
    )


def control_rows(found: Evaluation) -> list[list[str]]:
    """Each control's name, first value, mean and best constant. Of many, the largest come first."""
    columns = [found.first_control, found.fans.mean_controls.mean(0).tolist()]
    if found.constant and found.constant.meets_limit:
        columns.append(found.constant.control)
    table = np.array(columns).T
    order = (
        np.argsort(-np.abs(table).max(1), kind="stable") if len(table) > MOST_LISTED else range(len(table))
    )
    return [[found.control_names[i], *(plain(value, 3) for value in table[i])] for i in order]
