"""Backtests of policies that need no training, on synthetic daily prices."""

import tomllib
from datetime import date
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
import torch

from socc_models import ProblemError
from socc_models.backtest import Strategies, open_desk, walk
from socc_models.backtest.desk import holding
from socc_models.backtest.tails import Tail, tally
from socc_models.backtest.timetable import periods
from socc_models.problem_file import build_problem, resolve

DAYS = pd.bdate_range("2015-01-01", "2020-08-14")
MOVES = np.random.default_rng(0).normal(0.0003, [0.015, 0.008], (len(DAYS), 2))
PRICES = pd.DataFrame(100 * np.exp(MOVES.cumsum(0)), DAYS.rename("Date"), ["A", "B"]).round(4)
SINCE = date(2018, 1, 1)
QUARTERS = DAYS[DAYS.searchsorted(pd.date_range(SINCE, DAYS[-1], freq="QS"))]
FUND = """
model = "fund"
prices = "prices.csv"
long_only = true
horizon = 1.0
steps = 4
"""
CVAR = 'limit = [{name = "tail", kind = "cvar", level = 0.9, reference = 1.0, budget = 0.2}]'


@pytest.fixture
def written(tmp_path):
    def written(more=CVAR, prices=PRICES):
        prices.to_csv(tmp_path / "prices.csv")
        (tmp_path / "fund.toml").write_text(FUND + more)
        return tmp_path / "fund.toml"

    return written


def held(desk, control):
    start = build_problem(*desk.problem(desk.periods[0])).start
    return walk(desk, [Strategies(start, holding(control), control)] * len(desk.periods))


@pytest.mark.parametrize("cost", [0.0, 0.01])
def test_the_figures_are_those_of_plain_arithmetic(written, cost):
    desk = open_desk(
        written(f"rate = 0.03\ntrading_cost = {cost}\n{CVAR}"), SINCE, mixes={"mine": "a:.5, B:0.3"}
    )
    found = held(desk, [0.5, 0.3, 0.2])

    weights, money, worth, traded = np.array([0.5, 0.3]), np.zeros(2), [1.0], 0.0
    for first, last in zip(QUARTERS, [*QUARTERS[1:], pd.Timestamp("2020-10-01")], strict=True):
        prices, wealth = PRICES[first:last], worth[-1]
        trade = abs(weights * wealth - money).sum()
        stocks = weights * wealth * (prices / prices.iloc[0]).to_numpy()
        cash = 0.2 * wealth * (1 + 0.03 / 4 * (prices.index - first) / (last - first)) - cost * trade
        worth, money, traded = [*worth, *(stocks.sum(1) + cash)[1:]], stocks[-1], traded + trade / wealth
    worth, years = np.array(worth), (DAYS[-1] - QUARTERS[0]).days / 365.25
    expected = {
        "return": worth[-1] ** (1 / years) - 1,
        "total_return": worth[-1] - 1,
        "volatility": np.std(worth[1:] / worth[:-1], ddof=1) * np.sqrt((len(worth) - 1) / years),
        "max_drawdown": (1 - worth / np.maximum.accumulate(worth)).max(),
        "turnover": traded / years,
        "largest_weight": 0.5,
    }
    for name in ("plan", "best_constant", "mine"):
        assert {key: found.figures(name)[key] for key in expected} == pytest.approx(expected, rel=1e-9)
    mandates = [mandate.summary() for mandate in found.mandates]
    assert [(m["start"], m["complete"]) for m in mandates] == [
        ("2018-01-01", True),
        ("2019-01-01", True),
        ("2020-01-01", False),
    ]
    assert np.prod([m["outcome"] for m in mandates]) == pytest.approx(worth[-1])
    assert found.decisions("equal_weights")[0] == (SINCE, [0.5, 0.5, 0.0])


def test_changing_a_later_price_changes_no_earlier_decision(written):
    def decisions(prices):
        """Of a policy that reacts to every estimate of its mandate, and to every state."""
        desk = open_desk(written(f"trading_cost = 0.002\n{CVAR}", prices), SINCE)
        texts = [desk.problem(period).text for period in desk.periods]

        def chosen(table):
            view = sum(table["drift"]) + np.sum(table["history"]) + table["drift_error"][0]
            return Strategies(table["start"], lambda t, x: (view * x).softmax(1), [0.0, 0.0, 1.0])

        return texts, walk(desk, map(chosen, map(tomllib.loads, texts))).decisions("plan")

    texts, usual = decisions(PRICES)
    for day in (date(2019, 1, 1), date(2019, 4, 2)):
        changed = PRICES.copy()
        changed.loc[str(day) :, "A"] *= 0.7
        other_texts, others = decisions(changed)
        assert other_texts[:2] == texts[:2] and other_texts[2] != texts[2]
        for (when, control), (_, other) in zip(usual, others, strict=True):
            assert (control == other) == (when <= day)


def test_a_mandate_is_the_problem_of_the_prices_before_it(written):
    desk = open_desk(written(), SINCE)
    text = desk.problem(desk.periods[1]).text
    assert text == resolve(written(prices=PRICES[:"2018-12-31"]))


def test_the_policy_sees_its_own_holdings_and_drawdown_and_a_payment_is_no_loss(written):
    more = """
    trading_cost = 0.01
    wealth = [90, 110]
    start = [100]
    holdings = [20, 0]
    payment = [{time = 0.25, amount = -10}]
    limit = [{kind = "max_drawdown", budget = 0.2}]
    """
    falling = PRICES.copy()
    falling.loc["2018-01-01":] = [100.0, 100.0]
    falling.loc["2018-02-01":, "A"] = 80.0
    found = held(open_desk(written(more, falling), SINCE), [0.5, 0.0, 0.5])
    first, second, _ = (mandate.legs["plan"] for mandate in found.mandates)

    # It buys 30 for a cost of 0.3, loses 10, and pays out 10.
    assert first.states[1].tolist() == pytest.approx([79.7, 40, 0, 0.103, 0.103])
    assert first.values[QUARTERS[1].date()] == pytest.approx(0.897)
    assert second.states[0].tolist() == [100, 20, 0, 0, 0]
    assert second.states[1, 0] == pytest.approx(90, abs=1e-3)  # it already holds half in A
    assert found.figures("plan")["tails"] == {}


def test_a_ruined_fund_stays_at_nothing(written):
    crashed = PRICES.copy()
    crashed.loc["2018-02-01":, "A"] *= 0.2
    desk = open_desk(written(prices=crashed), SINCE, overrides={"long_only": False, "weights": [0, 3]})
    figures = held(desk, [3.0, 0.0]).figures("plan")
    assert (figures["return"], figures["max_drawdown"]) == (-1, 1) and np.isfinite(figures["volatility"])


def test_tails_are_those_of_the_normal_law(written):
    limits = CVAR.replace("}]", '}, {name = "floor", kind = "shortfall_probability", floor = 0.95}]')
    crashed = PRICES.copy()
    crashed.loc["2019-06-03":, "A"] *= 0.55
    path = written(f"drift = [0.05, 0]\nvolatility = [0.2, 0.1]\n{limits}", crashed)
    desk = open_desk(path, SINCE, overrides={"steps": 1}, mixes={"idle": "cash:1"})
    found, law = held(desk, [1.0, 0.0, 0.0]), NormalDist(1.05, 0.2)

    assert any("its own drift and volatility" in warning for warning in found.warnings())
    assert found.mandates[0].tails["plan"]["tail"].below == pytest.approx(law.inv_cdf(0.1), abs=0.01)
    starts = crashed["A"][QUARTERS[::4]].to_numpy()
    for limit, edge in (("tail", law.inv_cdf(0.1)), ("floor", 0.95)):
        own = found.figures("plan")["tails"][limit]
        assert own["mandates"] == 2 and own["reached"] == (starts[1:] / starts[:-1] < edge).sum() > 0
        assert own["expected"] == pytest.approx(2 * law.cdf(edge), abs=0.03)
        idle = found.figures("idle")["tails"][limit]
        assert idle["reached"] == idle["expected"] == 0


def test_the_chance_of_as_many_is_binomial():
    found = tally([Tail(0.9, 0.1, reached) for reached in (True, True, False)])
    assert found["chance_of_as_many"] == pytest.approx(3 * 0.1**2 * 0.9 + 0.1**3)


def test_a_mix_beyond_the_caps_and_an_untrained_state_are_flagged(written):
    desk = open_desk(written(f"max_weight = 0.5\n{CVAR}"), date(2020, 1, 1), mixes={"bold": "A:0.6"})
    cash = [0.0, 0.0, 1.0]
    found = walk(desk, [Strategies([1.0], holding(cash), cash, lambda t, x: torch.tensor([t < 0.5]))])
    *_, mix, state = found.warnings()
    assert "'bold' breaks" in mix and "1 of the plan's 3 decisions, the first on 2020-07-01" in state


@pytest.mark.parametrize(
    ("frequency", "steps", "most"), [("BME", 12, 2), ("ME", 4, 4), ("W", 52, 3), ("B", 252, 3)]
)
def test_steps_follow_the_calendar(frequency, steps, most):
    dates = list(pd.date_range("2015-01-01", "2019-06-30", freq=frequency).date)
    found = periods(dates, 1.0, steps)
    assert [period.start.year for period in found] == [2015, 2016, 2017, 2018, 2019]
    assert [period.complete for period in found] == [True] * 4 + [False]
    every = [step for period in found for step in period.steps]
    assert [day for step in every for day in step.dates[1:]] == dates[1:]
    assert max(len(step.dates) for step in every) <= most


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"source": "pension"}, "the model pension cannot be backtested"),
        ({"source": "fund"}, "fund has no prices"),
        ({"source": "mine.py:problem"}, "is a Python problem"),
        ({"since": date(2015, 1, 5)}, "on 2 dates before 2015-01-05.*start after 2015-01-08"),
        ({"since": date(2020, 8, 14)}, "runs from 2015-01-01 to 2020-08-14"),
        ({"until": date(2017, 1, 1)}, "from 2018-01-01 to 2017-01-01"),
        ({"overrides": {"steps": 1000}}, "lower steps"),
        ({"mixes": {"Plan": "A:1"}}, "already called 'Plan'"),
        ({"mixes": {"x": "A=0.6"}}, "expected weights such as A:0.6,B:0.4"),
        ({"mixes": {"x": "A:60,B:40"}}, "0.6 is 60 %"),
        ({"mixes": {"x": "AA:1"}}, "which is no asset"),
        ({"mixes": {"x": "A:0.1,a:0.2"}}, "twice"),
        ({"mixes": {"x": "A:-0.1"}}, "long-only"),
        ({"mixes": {"x": "A:0.5,cash:0.2"}}, "sums to 0.7"),
    ],
)
def test_a_mistake_is_refused_in_one_line(written, asked, said):
    with pytest.raises(ProblemError, match=said) as refusal:
        open_desk(**{"source": written(), "since": SINCE} | asked)
    assert "\n" not in str(refusal.value)


def test_a_gap_in_the_prices_is_refused(written):
    with pytest.raises(ProblemError, match="no date between 2018-12-31 and 2020-01-01"):
        open_desk(written(prices=PRICES[DAYS.year != 2019]), SINCE)
