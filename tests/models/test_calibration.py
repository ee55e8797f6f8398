import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from socc_models import ProblemError, Simplex
from socc_models.prices import calibrate, dates, numbers
from socc_models.problem_file import build_problem, identity, resolve

DRIFT, VOLATILITY, CORRELATION = np.array([0.08, 0.2]), np.array([0.15, 0.5]), 0.6


def market(days, seed=0):
    """Two lognormal prices on weekdays."""
    index, dt = pd.bdate_range("1980-01-01", periods=days, name="Date"), 7 / 5 / 365.25
    covariance = np.outer(VOLATILITY, VOLATILITY) * [[1, CORRELATION], [CORRELATION, 1]]
    steps = np.random.default_rng(seed).multivariate_normal(
        (DRIFT - VOLATILITY**2 / 2) * dt, covariance * dt, days
    )
    return pd.DataFrame(1000 * np.exp(steps.cumsum(0)), index, ["Calm", "Wild"]).round(2)


SHORT, LONG = market(60), market(10_000)
CLEAN = SHORT.to_csv()


@pytest.fixture
def read(tmp_path):
    def calibrated(content, **options):
        text = content if isinstance(content, str) else content.to_csv()
        (tmp_path / "prices.csv").write_text(text, encoding="utf-8", newline="")
        return calibrate(tmp_path / "prices.csv", **options)

    return calibrated


def with_line(row, line):
    lines = CLEAN.splitlines()
    return "\n".join([*lines[: row - 1], line, *lines[row - 1 :]])


@pytest.mark.parametrize(("frequency", "rule"), [("daily", "B"), ("weekly", "W-FRI"), ("monthly", "ME")])
def test_any_frequency_recovers_the_yearly_law(frequency, rule, read):
    found = read(LONG.resample(rule).last()).estimates
    assert found.frequency == frequency
    assert (abs(found.volatility - VOLATILITY) < 3 * found.volatility_error).all()
    assert (abs(found.sample_drift - DRIFT) < 3 * found.drift_error).all()
    assert abs(found.correlation[0, 1] - CORRELATION) < 3 * found.correlation_error[0, 1]


def test_standard_errors_match_the_scatter_of_estimates(read):
    found = [read(market(130, seed)).estimates for seed in range(100)]
    for figure, error in (("sample_drift", "drift_error"), ("volatility", "volatility_error")):
        scatter = np.std([getattr(one, figure) for one in found], 0)
        assert np.mean([getattr(one, error) for one in found], 0) == pytest.approx(scatter, rel=0.25)


def test_drift_is_arithmetic(read):
    seesaw = pd.DataFrame(
        {"A": [100, 200] * 10 + [100]}, pd.date_range("2000-01-01", periods=21, freq="365D")
    )
    found = read(seesaw, shrink=False)
    variance = math.log(2) ** 2 * 20 / 19 * 365.25 / 365
    assert found.drift == pytest.approx([variance / 2])


def test_shrinkage_is_jorions(read):
    found = read(LONG[:2500])
    plain = found.estimates
    covariance = plain.correlation * np.outer(plain.volatility, plain.volatility) * 2498 / 2495
    least_variance = np.linalg.solve(covariance, np.ones(2))
    target = least_variance @ plain.sample_drift / least_variance.sum()
    spread = plain.sample_drift - target
    weight = 4 / (4 + plain.years * spread @ np.linalg.solve(covariance, spread))
    assert found.drift == pytest.approx(target + (1 - weight) * spread)


def test_a_gap_and_a_late_listing_invent_no_returns(read):
    prices = LONG[:2000].copy()
    prices.iloc[:1000, 1] = np.nan
    prices.iloc[1500:1505] = np.nan
    found = read(prices)
    assert found.summary()["rows_used"] == 995
    assert found.estimates.volatility == pytest.approx(read(LONG[1000:2000]).estimates.volatility, rel=0.01)
    for words in ("rows 1002-1501, 1507-2001", "rows 2-1001: no price for Wild", "rows 1502-1506: no price"):
        assert words in found.describe()


SAME_AS_CLEAN = {
    "newest first": SHORT[::-1].to_csv(),
    "semicolons and decimal commas": SHORT.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "tabs": SHORT.to_csv(sep="\t", lineterminator="\r\n"),
    "a title": "Closing prices, daily, in euros, from the custodian\n\n" + CLEAN,
    "a byte-order mark": "\ufeff" + CLEAN,
    "N/A cells": with_line(6, "1980-01-05,N/A,#N/A"),
    "a row of units": with_line(2, ",USD,EUR"),
    "a repeated row": with_line(9, CLEAN.splitlines()[3]),
    "a repeated header": with_line(30, CLEAN.splitlines()[0]),
    "totals and a footnote": CLEAN + ",,\nAverage,1000,1000\nSource: the custodian\n",
    "money": SHORT.map("${:,.2f}".format).to_csv(date_format="%m/%d/%y"),
    "spaced thousands": SHORT.map(lambda x: f"{x:_.2f} €".replace("_", " ").replace(".", ",")).to_csv(),
    "month names": SHORT.to_csv(date_format="%a, %b %d, %Y"),
    "times": SHORT.to_csv(date_format="%Y-%m-%dT16:00:00-05:00"),
    "compact dates": SHORT.to_csv(date_format="%Y%m%d"),
    "day numbers": SHORT.set_axis((SHORT.index - pd.Timestamp("1899-12-30")).days).to_csv(),
    "a total that looks like dates": CLEAN + ",45000,2000\n2021,all rights reserved\n",
    "full-width digits": CLEAN.replace(",1", ",１"),
    "numbered rows": SHORT.reset_index().to_csv(),
    "a column of remarks": SHORT.assign(Remark="checked").to_csv(),
}


@pytest.mark.parametrize("form", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_equals_the_clean_one(form, read):
    assert read(SAME_AS_CLEAN[form]).parameters() == read(CLEAN).parameters()


def test_one_assets_quotes_are_not_taken_for_several_assets(read):
    quotes = pd.DataFrame(dict.fromkeys(["Open", "High", "Low", "Close", "Volume"], SHORT.Wild))
    found = read(quotes.assign(**{"Adj Close": SHORT.Calm}))
    assert found.history.assets == ["Adj Close"]
    assert found.history.prices[:, 0].tolist() == SHORT.Calm.tolist()


AMBIGUOUS = LONG[:600].resample("MS").first()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            AMBIGUOUS.to_csv(date_format="%d/%m/%Y"),
            "day-first or month-first throughout: row 3 has '01/02/1980'",
        ),
        (with_line(6, "1980-01-05,0,5"), "row 6, column 'Calm' has '0', but a price cannot be zero"),
        (
            with_line(6, "1980-01-05,1000,-1"),
            "row 6, column 'Wild' has '-1', but a price cannot be zero, negative",
        ),
        (with_line(6, "1980-01-02,1,1"), "1980-01-02 appears twice with two prices.* row 3 and 1.0 in row 6"),
        (with_line(6, "1980-01-05,1O1,5"), "row 6, column 'Calm' has '1O1', which is not a price"),
        (with_line(6, "1980-02-30,5,5"), "row 6 has prices but its date is '1980-02-30'"),
        (with_line(6, "1980-01-05,1,000.5,5"), "row 6 has 4 cells but the header, row 1, has 3"),
        ("Date,A\n13/01/2020,1\n01/14/2020,2\n", "row 2 has the day first .* row 3 has the month first"),
        ("Date,A\n20-12-30,1\n20-12-31,2\n21-01-01,3\n", "row 4 .* two-digit year is in doubt"),
        ("Date;A\n2020-01-01;999\n2020-01-02;1.001\n", "row 3, .* could be 1.001 or 1001"),
        (CLEAN.replace("Wild", "Calm"), "two columns have the name 'Calm'"),
        (CLEAN.partition("\n")[2], "no row above the prices names the assets"),
        (SHORT[:5].to_csv(), "only 5 dates .* 2 assets need 6"),
        ("", "found no column of dates"),
        ("a\n" * 500_001, "more than 500,000 rows"),
        (pd.DataFrame(1, SHORT.index, [f"a{i}" for i in range(201)]).to_csv(), "at most 200 assets"),
    ],
    ids=lambda value: value if len(value) < 90 and "\n" not in value else "",
)
def test_a_doubtful_file_is_refused_with_the_cause_and_the_row(text, message, read):
    with pytest.raises(ProblemError, match=message):
        read(text)


def test_day_first_settles_ambiguous_dates(read):
    assert (
        read(AMBIGUOUS.to_csv(date_format="%d/%m/%Y"), day_first=True).summary() == read(AMBIGUOUS).summary()
    )


@given(st.dates(pd.Timestamp("1970").date(), pd.Timestamp("2060").date()), st.data())
def test_a_date_reads_back_from_any_spelling(day, data):
    form = data.draw(st.sampled_from(["%Y/%m/%d", "%d %B %Y", "%d-%b-%y", "%d.%m.%Y %H:%M", "%A %d/%m/%y"]))
    assert dates.readings(day.strftime(form))[0] == day


@given(st.integers(1, 10**11), st.sampled_from([",.", ".,", " ,", "'."]))
def test_a_price_reads_back_from_any_spelling(cents, marks):
    cell = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert numbers.read_prices({"A": {2: cell}}, ";") == {"A": {2: cents / 100}}


def test_the_written_file_follows_its_prices_and_resolves_to_a_whole_definition(read, tmp_path):
    found, out = read(LONG), tmp_path / "plans" / "fund.toml"
    out.parent.mkdir()
    out.write_text(found.problem_file(out), encoding="utf-8")
    text = resolve(out)
    read(LONG[:-100])
    assert identity(resolve(out)) != identity(text)
    assert build_problem(resolve(out, {"assets": "wild"})).control_names == ["Wild", "cash"]

    (tmp_path / "prices.csv").unlink()
    problem = build_problem(text)
    assert (problem.controls, problem.cost.level, problem.start) == (Simplex(3), 0.95, (1.0,))
    x, u = torch.ones(100_000, 1), torch.eye(3)[1].repeat(100_000, 1)
    assert problem.drift(x[:, 0], x, u)[0, 0] == pytest.approx(
        json.loads(json.dumps(found.summary()))["drift"][1]
    )
    drawn = problem.scenarios["bootstrapped historical returns"](
        x[:, 0], x, u, torch.Generator().manual_seed(0)
    )
    past = LONG.Wild[24::25].pct_change().std() / math.sqrt(25 * 7 / 5 / 365.25)
    assert drawn.std() * math.sqrt(12) == pytest.approx(past, rel=0.02)


def test_names_stay_text_in_the_written_file(read, tmp_path):
    names = ['a" \\ # \x1b[31m', "<b>=1+1</b>"]
    found, out = read(SHORT.set_axis(names, axis=1)), tmp_path / "fund.toml"
    out.write_text(found.problem_file(out), encoding="utf-8")
    assert build_problem(resolve(out)).control_names == [*names, "cash"]
    assert "\x1b" not in found.describe()
