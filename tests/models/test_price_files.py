"""Files as data vendors and spreadsheets lay them out give the estimates of a clean file, or say why not."""

import io
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from socc_models import ProblemError
from socc_models.prices import calibrate
from socc_models.prices.curve import read_curve


def walk(index, volatility=0.012, level=100.0, seed=0, names=("A", "B")):
    """Prices with a correlation of 0.7."""
    covariance = volatility**2 * (0.7 + 0.3 * np.eye(len(names)))
    steps = np.random.default_rng(seed).multivariate_normal(np.zeros(len(names)), covariance, len(index))
    return pd.DataFrame(level * np.exp(steps.cumsum(0)), index.rename("Date"), list(names)).round(4)


def quotes(close, seed=0):
    rng = np.random.default_rng(seed)
    start = (close.shift().bfill() * rng.normal(1, 0.003, len(close))).round(4)
    return pd.DataFrame(
        {
            "Open": start,
            "High": (np.maximum(start, close) * rng.uniform(1, 1.01, len(close))).round(4),
            "Low": (np.minimum(start, close) * rng.uniform(0.99, 1, len(close))).round(4),
            "Close": close,
            "Volume": rng.lognormal(14, 0.3, len(close)).astype(int),
        }
    )


DAILY = walk(pd.bdate_range("2021-01-01", periods=80))
MONTHLY = walk(pd.date_range("2015-01-01", periods=61, freq="MS"), 0.05)
MONTH_ENDS = MONTHLY.set_axis(MONTHLY.index + pd.offsets.MonthEnd())
YEARLY = walk(pd.date_range("1995-01-01", periods=25, freq="YS"), 0.1, 35_000).round().astype(int)
ONE, QUOTES = DAILY[["A"]], quotes(DAILY.A)
TICKERS = pd.concat({name: quotes(DAILY[name]) for name in DAILY}, axis=1, names=["Ticker", "Price"])
YFINANCE = TICKERS.swaplevel(axis=1).sort_index(axis=1)
LONG = DAILY.melt(var_name="symbol", value_name="price", ignore_index=False).reset_index()
RETURNS = MONTH_ENDS.pct_change()[1:]


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prices")

    def saved(content):
        content = content.to_csv() if isinstance(content, pd.DataFrame) else content
        content = content.encode() if isinstance(content, str) else content
        path = folder / ("prices.XLSX" if content.startswith(b"PK") else "prices.csv")
        path.write_bytes(content)
        return path

    return saved


def assert_reads_as(path, clean, **options):
    history = calibrate(path, **options).history
    assert history.dates == list(clean.index.date)
    assert history.prices / history.prices[0] == pytest.approx((clean / clean.iloc[0]).to_numpy(), rel=1e-9)
    return history


def workbook(frame, **options):
    with pd.ExcelWriter(content := io.BytesIO(), engine="xlsxwriter") as book:
        pd.DataFrame({"About": ["Prices from the custodian"]}).to_excel(book, sheet_name="Cover")
        frame.to_excel(book, sheet_name="Prices", **options)
    return content.getvalue()


def side_by_side(*columns):
    return pd.concat([column.reset_index() for column in columns], axis=1)


def portuguese():
    table = QUOTES[["Close", "Open", "High", "Low"]].set_axis(
        ["Último", "Abertura", "Máxima", "Mínima"], axis=1
    )
    table["Vol."] = [f"{volume / 1e6:.2f}M".replace(".", ",") for volume in QUOTES.Volume]
    table["Var%"] = [f"{move:.2%}".replace(".", ",") for move in DAILY.A.pct_change().fillna(0)]
    return table[::-1].rename_axis("Data").to_csv(decimal=",", date_format="%d.%m.%Y")


def french(below):
    months = (100 * MONTHLY.pct_change()[1:]).rename_axis(None).to_csv(date_format="%Y%m")
    years = " Annual Factors: January-December \n,A,B\n  2015,   8.10,  -3.02\n  2016,  -1.50,  12.40\n"
    again = "  Average Equal Weighted Returns -- Monthly\n" + months.replace(",-", ",")
    tables = {"years": years, "months": again + "\n" + years}
    return f"Created from the 202001 CRSP database.\n\n{months}\n{tables[below]}\nCopyright 2020\n"


LAYOUTS = {
    "close and volume": (QUOTES[["Close", "Volume"]], ONE, ["Close"]),
    "last and volume": (QUOTES.rename(columns={"Close": "LAST"}), ONE, ["LAST"]),
    "a volume of any name": (QUOTES[["Close", "Volume"]].set_axis(["Kurs", "Stück"], axis=1), ONE, ["Kurs"]),
    "quotes in Portuguese": (portuguese(), ONE, ["Último"]),
    "quotes in any language": (QUOTES.set_axis([*"始高安終量"], axis=1)[::-1], ONE, ["終"]),
    "yfinance": (YFINANCE, DAILY, ["A", "B"]),
    "yfinance by ticker": (TICKERS, DAILY, ["A", "B"]),
    "yfinance, close and volume": (YFINANCE[["Close", "Volume"]], DAILY, ["A", "B"]),
    "yfinance in merged cells": (workbook(YFINANCE), DAILY, ["A", "B"]),
    "tickers that spell a quote": (
        YFINANCE.rename(columns={"A": "LOW", "B": "OPEN"}),
        DAILY,
        ["LOW", "OPEN"],
    ),
    "quantmod": (TICKERS.set_axis(TICKERS.columns.map(".".join), axis=1), DAILY, ["A", "B"]),
    "long": (LONG[["symbol", "Date", "price"]].to_csv(index=False), DAILY, ["A", "B"]),
    "long, short years": (LONG.to_csv(index=False, date_format="%d/%m/%y"), DAILY, ["A", "B"]),
    "long, with quotes": (TICKERS.stack("Ticker").assign(Currency="USD"), DAILY, ["A", "B"]),
    "long, numeric symbols": (
        LONG.replace({"A": "7203", "B": "6758"}).to_csv(index=False),
        DAILY,
        ["7203", "6758"],
    ),
    "dates one row apart": (
        side_by_side(DAILY.A[:-1], DAILY.B[1:]).to_csv(index=False),
        DAILY[1:-1],
        ["A", "B"],
    ),
    "dates of two lengths": (side_by_side(DAILY.A[9:], DAILY.B).to_csv(index=False), DAILY[9:], ["A", "B"]),
    "dates after their prices": (
        side_by_side(DAILY.B[1:], DAILY.A[:-1]).iloc[:, ::-1].to_csv(index=False),
        DAILY[1:-1],
        ["A", "B"],
    ),
    "years": (YEARLY.rename_axis("Year").to_csv(date_format="%Y"), YEARLY, ["A", "B"]),
    "years last": (YEARLY.assign(Anno=YEARLY.index.year).to_csv(index=False), YEARLY, ["A", "B"]),
    "returns as 1.012": (1 + RETURNS, MONTH_ENDS, ["A", "B"]),
    "returns as 0.012": (RETURNS, MONTH_ENDS, ["A", "B"]),
    "returns as 1.2": (100 * RETURNS, MONTH_ENDS, ["A", "B"]),
    "returns as 1.2%": (RETURNS.map("{:.10%}".format), MONTH_ENDS, ["A", "B"]),
    "returns below an empty row": (DAILY.pct_change()[::-1], DAILY, ["A", "B"]),
    "returns from a Monday": (DAILY.pct_change()[1:], DAILY, ["A", "B"]),
    "returns that start late": (
        100 * RETURNS.assign(B=RETURNS.B[9:]).fillna(-9.99),
        MONTH_ENDS[9:],
        ["A", "B"],
    ),
    "French, years below": (french("years"), MONTHLY, ["A", "B"]),
    "French, months below": (french("months"), MONTHLY, ["A", "B"]),
    "a workbook": (workbook(DAILY, startrow=2, startcol=1), DAILY, ["A", "B"]),
    "a change beside the price": (ONE.assign(Move=ONE.A.pct_change().map("{:.2%}".format)), ONE, ["A"]),
    "commas in dates and prices": (
        (50 * DAILY).map("{:,.4f}".format).to_csv(sep="\t", date_format="%b %d, %Y"),
        DAILY,
        ["A", "B"],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_gives_the_clean_prices(layout, save):
    content, clean, names = LAYOUTS[layout]
    assert assert_reads_as(save(content), clean).assets == names


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8", "utf-8-sig"])
def test_names_survive_a_spreadsheets_encoding(encoding, save):
    names = ["L’Oréal €", "Mærsk"]
    text = DAILY.set_axis(names, axis=1).to_csv(sep=";", decimal=",", lineterminator="\r\n")
    assert assert_reads_as(save(text.encode(encoding)), DAILY).assets == names


@pytest.mark.parametrize("layout", ["yfinance", "long"])
def test_assets_chooses_among_tickers(layout, save):
    assert_reads_as(save(LAYOUTS[layout][0]), DAILY[["B"]], assets=["b"])


def test_a_column_that_is_left_out_is_named_and_can_be_asked_for(save):
    assert "'Open', 'High', 'Low', 'Volume'" in calibrate(save(QUOTES)).describe()
    assert_reads_as(save(QUOTES), QUOTES[["Open"]], assets=["open"])


def scaled(rows, factor):
    prices = DAILY.copy()
    prices.iloc[rows, 1] *= factor
    return prices


def power(day, minutes=60):
    """Three days about a change of the clocks, as ENTSO-E exports them, and the periods that they hold."""
    step, first = pd.Timedelta(minutes=minutes), pd.Timestamp(day) - pd.Timedelta(days=1)
    times = pd.date_range(first, first + pd.Timedelta(days=3), freq=step, tz="Europe/Berlin")[:-1]
    times = times.tz_localize(None)
    prices = np.random.default_rng(0).normal(20, 30, len(times)).round(2).tolist()
    skipped = pd.date_range(first, times[-1], freq=step).difference(times)
    rows = [*zip(times, prices, strict=True)]
    rows = sorted(rows + [(time, "") for time in skipped]) if len(skipped) else rows
    lines = [f'"{t:%d.%m.%Y %H:%M} - {t + step:%d.%m.%Y %H:%M}","{price}","EUR"' for t, price in rows]
    return ['"MTU (CET/CEST)","Price [EUR/MWh]","Currency"', *lines], list(times), prices


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (scaled([20], 100), r"row 22, column 'B' .* 10\d? times the price beside it; .* pence for pounds"),
        (scaled([20, 21, 22], 0.01), "row 22, column 'B' .* pence for pounds"),
        (scaled([0], 100), "row 2, column 'B' .* pence for pounds"),
        (scaled([79], 100), "row 81, column 'B' .* pence for pounds"),
        (scaled([20], 100) / 100, "row 22, column 'B' .* pence for pounds"),
        ("\n".join(power("2020-03-29")[0]), "prices within a day, and a fund takes one price a date"),
        (20 * DAILY.pct_change(), "returns of no clear unit; put 'percent' or 'fraction' in a heading"),
        (1 + RETURNS[:20], "could be prices or returns; put 'price' or 'return' in a heading"),
        (RETURNS.assign(B=RETURNS.B.drop(RETURNS.index[9])), "row 11 lacks a return"),
        ((DAILY / 2000).map("{:.2%}".format), "give prices, not yields"),
        (ONE.assign(Move=ONE.A.diff()), "column 'Move' .* cannot be zero, negative"),
        (YEARLY.to_csv(index=False), "found no column of dates"),
        (DAILY.to_csv().replace("2021-02-01", "2021"), "row 23 has prices but its date is '2021'"),
        (LONG.assign(cap=LONG.price * 3).rename(columns={"price": "p"}), "head its prices 'Close'"),
        (workbook(DAILY)[:900], "no workbook that can be read"),
        (bytes(range(256)) * 9, "it is not text"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_doubtful_file_is_refused_with_its_true_cause(content, message, save):
    with pytest.raises(ProblemError, match=message):
        calibrate(save(content))


def test_a_heading_settles_what_the_numbers_cannot(save):
    few = 1 + RETURNS[:20]
    assert_reads_as(save(few.add_suffix(" return")), MONTH_ENDS[:21])
    assert_reads_as(save(few.add_suffix(" price")), few)
    calm = DAILY.pct_change() / 5
    assert_reads_as(save(100 * calm.add_suffix(" (%)")), (1 + calm.fillna(0)).cumprod())
    assert_reads_as(save(RETURNS.add_prefix("60% ")), MONTH_ENDS)


@pytest.mark.parametrize("day", ["2020-03-29", "2020-10-25"])
@pytest.mark.parametrize("minutes", [60, 15])
@pytest.mark.parametrize("order", [1, -1])
def test_power_prices_keep_their_signs_and_every_hour_that_was_lived(day, minutes, order, save):
    (header, *lines), times, prices = power(day, minutes)
    assert min(prices) < 0 and len(times) * minutes / 60 in (71, 73)
    assert read_curve(save("\n".join([header, *lines[::order]]))) == (times, {"Price [EUR/MWh]": prices})


def test_a_curves_time_may_have_a_column_of_its_own(save):
    text = "Date;Time;Price\n31.01.2024;11:00 AM;-5,1\n31.01.2024;12:00 PM;0\n31.01.2024;1:00 PM;7\n"
    times = [datetime(2024, 1, 31, hour) for hour in (11, 12, 13)]
    assert read_curve(save(text)) == (times, {"Price": [-5.1, 0, 7]})


def test_a_curve_with_a_gap_is_refused(save):
    lines = power("2020-03-29")[0]
    with pytest.raises(ProblemError, match="row 11 has 2020-03-28 10:00:00 after 2020-03-28 08:00:00"):
        read_curve(save("\n".join(lines[:10] + lines[11:])))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.integers(0, 10**6),
    st.sampled_from([("B", 0.002), ("B", 0.04), ("W", 0.02), ("ME", 0.08)]),
    st.sampled_from([1.0, 100.0, 2000.0, 45_000.0]),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("|", ".")]),
    st.sampled_from(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d"]),
    st.sampled_from(["", "Closing prices, in euros\n\n"]),
)
def test_true_assets_are_never_taken_for_quotes_volumes_or_returns(
    save, seed, pace, level, marks, form, title
):
    prices = walk(pd.date_range("2019-01-01", periods=50, freq=pace[0]), pace[1], level, seed, "VWXYZ")
    prices = prices.round(0 if level > 1000 else 4)
    text = prices.to_csv(sep=marks[0], decimal=marks[1], date_format=form, float_format="%.10g")
    assert_reads_as(save(title + text), prices)
