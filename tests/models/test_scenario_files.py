"""A scenario generator's file, in each layout, against the paths that were written to it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from socc_models import ProblemError
from socc_models.dynamics.checks import check_problem
from socc_models.problem_file import build_problem, identity, read, resolve

PATHS, MONTHS = 200, 6
RANDOM = np.random.default_rng(0)
RETURNS = RANDOM.normal(0.005, 0.04, (PATHS, MONTHS, 2))
SIGNAL = np.concatenate([np.full((PATHS, 1), 0.5), RANDOM.normal(size=(PATHS, MONTHS))], 1)
PRICES = 100 * np.concatenate([np.ones((PATHS, 1, 2)), 1 + RETURNS], 1).cumprod(1)
DATES = pd.date_range("2030-01-31", periods=MONTHS + 1, freq="ME")
EXPECTED = np.concatenate([RETURNS, SIGNAL[:, 1:, None]], 2)
TWO = "assets = ['Equities', 'Bonds']\n"


def table(numbers=PRICES, dates=DATES):
    index = pd.MultiIndex.from_product([range(PATHS), dates], names=["path", "date"])
    frame = pd.DataFrame(numbers.reshape(-1, 2), index, ["Equities", "Bonds"])
    return frame.assign(mood=SIGNAL[:, -len(dates) :].ravel()).reset_index()


@pytest.fixture
def saved(tmp_path):
    def save(frame, lines=TWO, name="paths.csv", **options):
        (frame.to_parquet if name.endswith("parquet") else frame.to_csv)(tmp_path / name, **options)
        (tmp_path / "mine.toml").write_text(f"model = 'fund'\nscenarios = '{name}'\n{lines}")
        return tmp_path / "mine.toml"

    return save


LAYOUTS = {
    "prices": (table(), {"index": False}),
    "shuffled, with pandas' index": (table().sample(frac=1, random_state=0), {}),
    "parquet": (table().set_index(["path", "date"]), {"name": "paths.parquet"}),
    "categories": (table().astype({"path": "category"}).iloc[::-1], {"name": "paths.parquet"}),
    "a spreadsheet's": (
        table().rename(columns={"path": "Path", "date": "DATE"}),
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y", "encoding": "utf-8-sig", "index": False},
    ),
    "dates in years": (table(dates=np.arange(MONTHS + 1) / 12), {}),
    "numbered dates": (table(dates=range(MONTHS + 1)), {"lines": TWO + "horizon = 0.5"}),
    "returns": (table(RETURNS, DATES[1:]), {}),
    "returns after a row of zeros": (table(np.pad(RETURNS, [(0, 0), (1, 0), (0, 0)])), {}),
    "signals named": (table(), {"lines": "signals = ['Mood']"}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_paths_that_were_written(layout, saved):
    frame, options = LAYOUTS[layout]
    problem = build_problem(*read(saved(frame, **options)))
    assert (problem.horizon, problem.steps, problem.state_names) == (0.5, 6, ["wealth", "mood"])
    np.testing.assert_allclose(problem.noise.paths, EXPECTED, atol=1e-6)


def test_the_policy_sees_a_signal_on_its_date_and_no_sooner(saved):
    problem = build_problem(*read(saved(table(), TWO + "[limit]\nkind = 'max_drawdown'")))
    check_problem(problem, "cpu")
    x, u = (torch.tensor(row, dtype=torch.float64).repeat(PATHS, 1) for row in (problem.start, [1.0, 0.0]))
    for month, z in enumerate(problem.noise.paths.unbind(1)):
        np.testing.assert_allclose(x[:, -1], SIGNAL[:, month], atol=1e-6)
        x = problem.transition(x.new_full((PATHS,), month / 12), x, u, z)
    equities = PRICES[..., 0] / 100
    np.testing.assert_allclose(x[:, 0], equities[:, -1], atol=1e-6)
    fall = (1 - equities / np.maximum.accumulate(equities, 1)).max(1)
    np.testing.assert_allclose(problem.limits["max_drawdown"].figure(x), fall, atol=1e-6)


def test_fewer_steps_compound_periods_and_a_shorter_horizon_ends_early(saved):
    paths = build_problem(*read(saved(table(), TWO + "horizon = 0.3333\nsteps = 2"))).noise.paths
    np.testing.assert_allclose(paths[..., :2], PRICES[:, 2:5:2] / PRICES[:, 0:3:2] - 1, atol=1e-6)
    np.testing.assert_allclose(paths[..., 2], SIGNAL[:, 2:5:2], atol=1e-6)


def test_prices_beside_scenarios_name_the_assets_and_give_a_stress_test(saved):
    prices = Path(__file__).parents[2] / "examples/prices.csv"
    problem = build_problem(*read(saved(table(), f"{TWO}prices = '{prices}'")))
    ((label, law),) = problem.scenarios.items()
    x = torch.tensor([[1.0, 0.5]])
    assert "historical" in label and law(x[:, 0], x, x, torch.Generator())[0, 1] == 0.5


def test_one_changed_number_is_another_problem_and_another_format_is_not(saved):
    text, changed = resolve(saved(table())), table()
    changed.loc[703, "Bonds"] *= 1.001
    assert identity(resolve(saved(changed))) != identity(text)
    assert resolve(saved(table(), name="other.parquet")) == text and len(text) < 600


def changed(column, value, row=8):
    frame = table().astype({column: object})
    frame.loc[row, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "lines", "message"),
    [
        (table().drop(columns="path"), TWO, "no column 'path'"),
        (table()[:0], TWO, "no rows"),
        (table()[["path", "date"]], "", "no column of numbers"),
        (table().rename(columns={"mood": "Bonds"}), "", "two columns named 'Bonds'"),
        (table().drop(8), TWO, "path 1 lacks the date 2030-02-28"),
        (pd.concat([table(), table()[8:9]]), TWO, "path 1 has the date 2030-02-28 twice"),
        (changed("path", None), TWO, "row 9 below the header has no path"),
        (changed("date", "soon"), TWO, "'soon' is no date"),
        (changed("Bonds", None), TWO, "'Bonds' holds nothing on path 1 at date 2030-02-28"),
        (changed("mood", "calm"), TWO, "'mood' holds 'calm' on path 1"),
        (changed("Bonds", -3.0), TWO, "'Bonds' holds -3 on path 1 .* prices above 0"),
        (table(), "", "'mood' holds -.* name it in signals"),
        (table(100 * RETURNS, DATES[1:]), TWO, "0.012 for 1.2 %"),
        (table(1 + RETURNS, DATES[1:]), TWO, "0.012 in place of 1.012"),
        (table(), "assets = ['Bond']", "no column 'Bond'; the nearest is 'Bonds'"),
        (table(), TWO + "signals = ['Bonds']", "both an asset and a signal"),
        (table(dates=range(MONTHS + 1)), TWO, "give horizon"),
        (table()[table().date != DATES[2]], TWO, "expected even steps"),
        (table(), TWO + "horizon = 2.0", "6 periods of 0.08333 years, and none ends at horizon = 2"),
        (table(), TWO + "steps = 4", "do not divide into steps = 4"),
        (table(), TWO + "steps = 'six'", "steps = 'six': should be of type integer"),
        (table(), TWO + "returns = 'history'", "returns would have no effect with scenarios"),
        (table(), TWO + "drift = [0.1, 0.1]", "drift would have no effect with scenarios"),
        (table(), TWO + "max_weight = [1, 1, 1]", "3 values but assets has 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_line(frame, lines, message, saved):
    with pytest.raises(ProblemError, match=rf"^[^\n]*{message}[^\n]*$"):
        read(saved(frame, lines))


@pytest.mark.parametrize(
    "content", [None, b"", b"PAR1 cut short", b"path,date,A\n1,2\n", b"path,date,\xe9\n1,2,3\n"]
)
def test_an_unreadable_file_gets_one_line(content, tmp_path):
    if content is not None:
        (tmp_path / "paths").write_bytes(content)
    with pytest.raises(ProblemError, match=r"^[^\n]*paths: (cannot read it|it is neither)[^\n]*$"):
        read("fund", {"scenarios": tmp_path / "paths"})
