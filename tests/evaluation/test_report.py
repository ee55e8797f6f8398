"""The HTML report, read as a browser would parse it."""

from dataclasses import replace
from html.parser import HTMLParser

import pytest

from socc.tasks.definition import Definition
from socc.tasks.report import render_report, solve_report
from socc_models import Solution
from socc_models.catalogue import Fund, regulator
from socc_models.evaluation.numerals import with_error
from socc_models.settings import stage_settings

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.addresses = "", set(), []
        self.unfolded, self.depth = "", 0
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.depth += tag == "details"
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_endtag(self, tag):
        self.depth -= tag == "details"

    def handle_data(self, data):
        self.text += data
        self.unfolded += "" if self.depth else data

    @property
    def first_screen(self):
        return self.unfolded.partition("Reading the figures")[0]


def test_the_report_is_self_contained_and_leads_with_the_verdict(fund_solution, fund_evaluation):
    histories = {name: network.history for name, network in fund_solution.networks.items()}
    page = Page(render_report(fund_solution.problem, fund_evaluation, histories))
    assert len(page.addresses) == 6 and all(one.startswith("data:image/png;") for one in page.addresses)
    assert not page.tags & {"script", "link"}
    summary = fund_evaluation.summary()
    parts = [
        summary["headline"],
        "What to do today",
        "Assumptions",
        "Frontier",
        "Why bother?",
        "Policy map",
        "Viable domain",
        "Checks",
        "Training",
    ]
    assert sorted(parts, key=page.text.index) == parts
    stressed = fund_evaluation.scenarios["drifts one standard error lower"]
    for text in (*summary["notes"], *summary["warnings"], with_error(stressed.risk)):
        assert text in page.text


def test_a_fund_leads_with_its_own_words_and_folds_the_checks(fund_solution, fund_evaluation):
    summary, definition = fund_evaluation.summary(), Definition.read("fund", {"drift_error": 0.03})
    page = Page(solve_report(definition, fund_solution, stage_settings()["evaluation"], fund_evaluation))
    for text in (
        "Expected final wealth",
        "expected shortfall below 1.1, for final wealth",
        "Concentration",
        "Turnover a year",
        "Maximum drawdown",
        f"{100 * fund_evaluation.first_control[0]:.1f} %",
        "Mean returns are 6 % a year, with a standard error of 3 %.",
        "The limit is broken with drifts one standard error lower",
    ):
        assert text in page.first_screen
    assert "reward" not in page.unfolded
    assert "Residuals" in page.text and "Residuals" not in page.unfolded
    assert fund_evaluation.summary() == summary and "expected reward" in summary["headline"]


def test_an_assets_name_stays_text(fund_solution, infeasible_evaluation):
    model = Fund.checked(assets=["<b>S&P"])
    page = Page(render_report(fund_solution.problem, infeasible_evaluation, {}, model))
    assert "<b>S&P" in page.first_screen and "b" not in page.tags
    assert "not met" in page.first_screen and "What to do today" not in page.text


def test_an_infeasible_budget_gets_a_report_on_the_least_cost_policy(fund_solution, infeasible_evaluation):
    text = Page(render_report(fund_solution.problem, infeasible_evaluation, {})).text
    assert "No policy found" in text and "What the least-cost policy does" in text
    assert "Why bother?" not in text and "Limit met" not in text


@pytest.mark.parametrize(
    ("method", "said"),
    [("policy improvement", "One more step"), ("last training round", "The last round of training")],
)
def test_the_report_says_how_the_gap_was_estimated(fund_solution, infeasible_evaluation, method, said):
    found = replace(infeasible_evaluation, gap_method=method)
    assert said in Page(render_report(fund_solution.problem, found, {})).text


def test_users_names_stay_text(evaluated, fund_solution):
    odd = r"<b>S&P</b> $\nosuchcommand{$ {{ 7 * 7 }} 株"
    problem = replace(
        fund_solution.problem,
        name=f"</title>{odd}",
        state_names=[odd],
        control_names=[odd],
        scenarios={f"<i>{odd}": lambda t, x, u, generator: x},
    )
    found = evaluated(Solution(problem, fund_solution.networks, device="cpu"), budget=0.02, paths=64)
    page = Page(render_report(problem, found, {odd: [(1, 1.0)]}))
    assert not page.tags & {"b", "i"}
    assert f"</title>{odd}" in page.text and f"<i>{odd}" in page.text
    assert list(found.paths)[2:4] == [odd, f"{odd} (control)"]


def test_many_states_and_controls_are_listed_but_few_are_drawn(evaluated, briefly):
    problem = regulator(dimension=30, steps=2)
    text = Page(render_report(problem, evaluated(briefly(problem, iterations=10), paths=64), {})).text
    assert "5 of 30 states" in text and "3 largest of 30 controls" in text
    assert all(f"u{i}" in text and f"x{i}" in text for i in range(1, 31))
