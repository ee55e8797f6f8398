import re
import runpy
from pathlib import Path

import pytest

from socc_models import solve
from socc_models.prices import calibrate
from socc_models.problem_file import build_problem, resolve

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def calibrated(folder):
    out = folder / "fund.toml"
    out.write_text(calibrate(EXAMPLES / "prices.csv").problem_file(out), encoding="utf-8")
    return build_problem(resolve(out))


PROBLEMS = {
    "endowment.toml": lambda _: build_problem(resolve(EXAMPLES / "endowment.toml")),
    "reservoir.py": lambda _: runpy.run_path(str(EXAMPLES / "reservoir.py"))["problem"],
    "prices.csv": calibrated,
}
TRIED_IN_TEST_BATTERY = {"battery.toml", "power.csv"}  # two limits on 24 steps take minutes to solve


def test_every_example_is_tried():
    assert {path.name for path in EXAMPLES.glob("*.*")} == {*PROBLEMS, *TRIED_IN_TEST_BATTERY}


@pytest.mark.parametrize("name", PROBLEMS)
def test_an_examples_limit_binds_and_is_met(name, tmp_path):
    problem = PROBLEMS[name](tmp_path)
    plan = solve(problem, effort="quick", settings={"iterations": 200}).plan(problem.start, problem.budget)
    assert plan.binding
    # A plan aims up to 3 standard errors low, and its calibration and its test each have an error.
    assert 0 <= problem.budget - plan.cost.mean <= (3 + 3 * 2**0.5) * plan.cost.stderr


def test_the_manuals_problem_file_states_what_it_says(tmp_path):
    (text,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/problems.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "pension.toml").write_text(text)
    problem = build_problem(resolve(tmp_path / "pension.toml"))
    assert (problem.steps, problem.budget, problem.cost.floor) == (25, 0.25, 7.0)
