"""The HTML report, read as a browser would parse it."""

from dataclasses import replace
from html.parser import HTMLParser

import pytest

from socc.tasks.report import render_report
from socc_models import Solution
from socc_models.catalogue import regulator
from socc_models.evaluation.numerals import with_error

pytestmark = pytest.mark.filterwarnings("error")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.tags, self.addresses = "", set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_is_self_contained_and_leads_with_the_verdict(fund_solution, fund_evaluation):
    histories = {name: network.history for name, network in fund_solution.networks.items()}
    page = Page(render_report(fund_solution.problem, fund_evaluation, histories))
    assert len(page.addresses) == 6 and all(one.startswith("data:image/png;") for one in page.addresses)
    assert not page.tags & {"script", "link"}
    summary = fund_evaluation.summary()
    parts = [
        summary["headline"],
        "Frontier",
        "Why bother?",
        "Viable domain",
        "Policy map",
        "Checks",
        "Training",
    ]
    assert sorted(parts, key=page.text.index) == parts
    stressed = fund_evaluation.scenarios["drifts one standard error lower"]
    for text in (*summary["notes"], *summary["warnings"], with_error(stressed.risk)):
        assert text in page.text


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
