"""A battery's forecast and the law of its errors, from synthetic files."""

import re
import tomllib
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from socc_models import ProblemError
from socc_models.catalogue import MODELS
from socc_models.prices.forecast_errors import learn_errors
from socc_models.problem_file import build_problem, identity, read, template
from socc_models.settings import is_setting

BOTH = 'forecast = "power.csv"\nprices = "power.csv"\n'
JOB = BOTH + "day = 2024-01-09\n"


def errors_of_known_law(count):
    """Persistence 0.8 and a bias of 0.5 a step, with a spike of 80 in one step of 100."""
    generator, errors = np.random.default_rng(0), [0.0]
    for innovation in generator.normal(0.5, 2, count - 1) + 80 * (generator.random(count - 1) < 0.01):
        errors.append(0.8 * errors[-1] + innovation)
    return np.array(errors)


def rows(first="2024-01-01", days=10, minutes=60):
    """Local times, prices and forecasts, some of them below zero."""
    zone, count = ZoneInfo("Europe/Berlin"), days * 1440 // minutes
    start = datetime.fromisoformat(first).replace(tzinfo=zone).astimezone(UTC)
    times = [(start + timedelta(minutes=minutes * i)).astimezone(zone) for i in range(count)]
    forecast = 20 + 40 * np.sin(np.arange(count) / 5)
    each = zip(times, forecast + errors_of_known_law(count), forecast, strict=True)
    return [f"{time:%Y-%m-%d %H:%M},{price:.2f},{expected:.2f}" for time, price, expected in each]


ROWS = rows()


@pytest.fixture
def job(tmp_path):
    def write(keys=JOB, lines=ROWS, header="time,price,forecast"):
        (tmp_path / "power.csv").write_text("\n".join([header, *lines]))
        (tmp_path / "job.toml").write_text(f'model = "battery"\n{keys}')
        return tmp_path / "job.toml"

    return write


def stated(file, **overrides):
    text, tables = read(file, overrides)
    table = tomllib.loads(text)
    return table | {"innovations": tables[table["innovations"]].numpy()} if tables else table


def column(lines, place):
    return [float(line.split(",")[place]) for line in lines]


def test_a_known_law_is_recovered_with_its_bias_and_spikes():
    times = [datetime(2020, 1, 1) + timedelta(hours=i) for i in range(20_000)]
    persistence, innovations = learn_errors(times, errors_of_known_law(len(times)))
    assert persistence == pytest.approx(0.8, abs=0.01)
    calm = np.array([z for z in innovations if z < 40])
    assert (calm.mean(), calm.std()) == pytest.approx((0.5, 2), abs=0.1)
    assert 1 - len(calm) / len(innovations) == pytest.approx(0.01, abs=0.002)


def test_spikes_that_last_one_period_do_not_hide_how_other_errors_persist():
    times = [datetime(2020, 1, 1) + timedelta(hours=i) for i in range(5000)]
    errors = errors_of_known_law(len(times))
    errors[::200] -= 150
    assert learn_errors(times, errors).persistence == pytest.approx(0.8, abs=0.05)


def test_a_forecast_that_never_errs_has_no_noise():
    times = [datetime(2020, 1, 1) + timedelta(hours=i) for i in range(200)]
    assert learn_errors(times, [0.0] * 200) == (0, [0] * 199)


def test_the_day_is_taken_and_only_earlier_rows_are_learned_from(job):
    table, errors = stated(job()), np.subtract(column(ROWS[:192], 1), column(ROWS[:192], 2))
    assert (table["horizon"], table["steps"], table["forecast"]) == (24, 24, column(ROWS[192:216], 2))
    assert table["persistence"] == pytest.approx(0.8, abs=0.05)
    assert table["innovations"] == pytest.approx(errors[1:] - table["persistence"] * errors[:-1], abs=1e-5)
    assert len(stated(job(), learn_until="2024-01-06")["innovations"]) == 6 * 24 - 1
    assert len(stated(job(), learn_until="2030-01-01")["innovations"]) == 8 * 24 - 1
    assert stated(job(), persistence="0")["innovations"] == pytest.approx(errors[1:], abs=1e-5)
    assert stated(job(), day="2024-01-09,2024-01-10")["horizon"] == 48


@pytest.mark.parametrize(
    ("row", "place", "retrains"), [(5, 1, True), (200, 2, True), (192, 1, False), (230, 2, False)]
)
def test_a_number_counts_if_and_only_if_it_was_known_and_is_used(row, place, retrains, job):
    before, cells = identity(read(job()).text), ROWS[row].split(",")
    cells[place] = "3000"
    changed = job(lines=[*ROWS[:row], ",".join(cells), *ROWS[row + 1 :]])
    assert (identity(read(changed).text) != before) == retrains


@pytest.mark.parametrize(
    ("first", "day", "hours"), [("2024-03-25", "2024-03-31", 23), ("2024-10-21", "2024-10-27", 25)]
)
@pytest.mark.parametrize("minutes", [60, 15])
def test_a_day_on_which_the_clocks_change_has_the_hours_that_were_lived(first, day, hours, minutes, job):
    lines = rows(first, 9, minutes)
    table = stated(file := job(BOTH, lines), day=day)
    assert table["forecast"] == column([line for line in lines if line.startswith(day)], 2)
    assert (table["horizon"], table["steps"]) == (hours, hours * 60 // minutes)
    later = stated(file, day=lines[-30][:10] if minutes == 60 else lines[-120][:10])
    assert len(later["innovations"]) == (6 * 24 + hours) * 60 // minutes - 1


def test_a_gap_in_the_history_joins_no_two_errors(job):
    assert len(stated(job(lines=ROWS[:30] + ROWS[50:]))["innovations"]) == 192 - 20 - 2


def test_headings_are_found_or_named(job):
    usual = stated(job())["persistence"]
    assert stated(job(header="time,Spot,Forecast (EUR/MWh)"))["persistence"] == usual
    wide = job(lines=[f"{line},7" for line in ROWS], header="time,Spot,Model A,Load")
    assert stated(wide, price_column="spot", forecast_column="Model A")["persistence"] == usual


def test_a_typed_file_starts_from_the_current_folder(job, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    (tmp_path / "here/next.csv").write_text("Zeit;Preis\n13.01.2024 22:00;-5,1\n13.01.2024 23:00;7")
    table = stated(job(BOTH), forecast="next.csv")
    assert (table["forecast"], table["horizon"], len(table["innovations"])) == ([-5.1, 7], 2, 239)
    assert stated("battery", forecast="next.csv")["volatility"] == 8


def test_a_listed_forecast_takes_the_whole_history(job):
    assert len(stated(job('forecast = [1, 2]\nhorizon = 2\nprices = "power.csv"'))["innovations"]) == 239


def test_the_text_alone_is_not_taken_for_the_problem(job):
    with pytest.raises(ProblemError, match="only names its innovations"):
        build_problem(read(job()).text)


def test_a_new_file_shows_every_key_and_none_is_a_stages_setting():
    model = MODELS["battery"]
    keys = {*model.file_keys, *model.model_fields} - {"name", "limits", "innovations"}
    assert not [key for key in keys if not re.search(rf"\b{key}\b", template("battery"))]
    assert not any(map(is_setting, model.file_keys))


@pytest.mark.parametrize(
    ("keys", "file", "message"),
    [
        ('prices = "power.csv"', {}, "prices would have no effect without forecast"),
        ("day = 2024-01-09", {}, "day would have no effect without forecast"),
        ("day_first = true", {}, "day_first would have no effect without forecast"),
        ('forecast = "power.csv"\nlearn_until = 2024-01-05', {}, "learn_until would have no effect without"),
        ('forecast = "power.csv"\nprice_column = "price"', {}, "price_column would have no effect without"),
        ('forecast = "power.csv"\npersistence = 0.5', {}, "or learn them with prices"),
        (JOB + "mean_price = 50", {}, "mean_price would have no effect with forecast"),
        (JOB + "volatility = 5", {}, "volatility would have no effect with prices"),
        (JOB + "steps = 96", {}, "24 periods in 24 hours, so delete steps = 96"),
        (JOB + "horizon = 'long'", {}, "horizon = 'long': should be of type number"),
        (JOB + "persistence = 80", {}, "toml: persistence = 80: should be less than or equal to 1"),
        (JOB + "learn_untill = 2024-01-05", {}, "the nearest valid one is 'learn_until'"),
        ("forecast = 3", {}, "forecast = 3: should be of type string"),
        ('forecast = "none.csv"', {}, "none.csv: "),
        (BOTH + "day = 'Monday'", {}, "expected a date such as 2025-03-14, got 'Monday'"),
        (BOTH + "day = [2024-01-09, 2024-01-08]", {}, r"expected \[first, last\]"),
        (BOTH + "day = 2025-01-09", {}, "no prices for 2025-01-09; .* from 2024-01-01 to 2024-01-10"),
        (BOTH, {}, "only those before 2024-01-01 00:00:00 count"),
        (BOTH + "day = 2024-01-03", {}, "47 pairs of successive periods to learn from, and it takes 100"),
        (JOB, {"lines": ROWS[:210]}, "cover only 2024-01-09 00:00:00 to 2024-01-09 18:00:00"),
        (JOB, {"lines": ROWS[:200] + ROWS[201:]}, "row 202 has 2024-01-09 09:00:00 after .* with no gap"),
        (JOB, {"lines": ROWS[:9] + ROWS[8:]}, "no time twice"),
        (JOB, {"header": "time,a,b"}, r"say which of \['a', 'b'\] holds the forecast, with forecast_column"),
        (JOB + 'price_column = "prize"', {}, "price_column = 'prize' is none .* the nearest is 'price'"),
        (JOB, {"header": "time,price", "lines": [r.rpartition(",")[0] for r in ROWS]}, "and its forecast"),
        ('forecast = [1, 2]\nhorizon = 0.5\nprices = "power.csv"', {}, "60 minutes and the forecast's 15"),
        (
            'forecast = "power.csv"',
            {"header": "time;price", "lines": ["2024-01-01 00:00;45,123", "2024-01-01 01:00;47,250"]},
            "comma could mark thousands or decimals",
        ),
    ],
)
def test_each_mistake_gets_one_line(keys, file, message, job):
    with pytest.raises(ProblemError, match=message) as caught:
        read(job(keys, **file))
    assert "\n" not in str(caught.value)
