"""A usual floor is a sum of money, so it is no default for someone who counts in another unit."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from socc_models import ExpectedShortfall, ProblemError
from socc_models.catalogue import MODELS, fund
from socc_models.problem_file import build_problem, resolve

ASKS_FOR_THE_FLOOR = r"usual limit \(expected shortfall below .*limit\.floor=.*ExpectedShortfall\(floor\)"
RESCALED = [
    ("fund", {"wealth": [9e5, 1.2e6], "start": [1e6]}),
    ("fund", {"wealth": [9.0, 12.0], "budget": 0.8}),
    ("fund", {"wealth": [0.009, 0.012]}),
    ("fund", {"wealth": [1.0, 2e6], "start": [1e6]}),
    ("fund", {"contribution": 5e4}),
    ("pension", {"savings": [2e4, 8e4], "contribution": 6e3}),
    ("pension", {"savings": [0.0, 0.0], "contribution": 6e3}),
    ("pension", {"savings": [0.02, 0.08], "contribution": 0.006}),
]


@pytest.fixture
def saved(tmp_path):
    def save(model, parameters, rest=""):
        lines = "".join(f"{key} = {value}\n" for key, value in parameters.items())
        (tmp_path / "mine.toml").write_text(f"model = '{model}'\n{lines}{rest}", encoding="utf-8")
        return tmp_path / "mine.toml"

    return save


@pytest.mark.parametrize(("model", "parameters"), RESCALED)
def test_another_scale_of_money_asks_for_the_floor_however_it_is_stated(model, parameters, saved):
    typed = {key: str(value) for key, value in parameters.items()}
    for state in (
        lambda: MODELS[model].build(**parameters),
        lambda: resolve(saved(model, parameters)),
        lambda: resolve(saved(model, parameters, "[limit]\n")),
        lambda: resolve(saved(model, parameters, "[limit]\nkind = 'expected_shortfall'\n")),
        lambda: resolve(model, typed),
        lambda: resolve(model, typed | {"limit": "expected shortfall"}),
    ):
        with pytest.raises(ProblemError, match=ASKS_FOR_THE_FLOOR):
            state()


def test_the_refusal_gives_both_scales():
    with pytest.raises(ProblemError, match=r"is 1,000,000, .* below 1\.1\) .*\(0\.08\) .* for 0\.9 to 1\.2"):
        fund(wealth=[9e5, 1.2e6], start=[1e6])


@pytest.mark.parametrize(("model", "parameters"), RESCALED)
def test_a_stated_floor_stands_even_if_it_is_the_usual_one(model, parameters, saved):
    floor = MODELS[model].build().cost.floor
    assert MODELS[model].build(**parameters, limit=ExpectedShortfall(floor)).cost.floor == floor
    for stored in (
        resolve(saved(model, parameters, f"[limit]\nfloor = {floor}\n")),
        resolve(model, parameters | {"limit.floor": floor}),
    ):
        assert build_problem(stored).cost.floor == floor


def test_a_floor_in_millions_does_not_inherit_the_usual_budget():
    assert build_problem(resolve("fund", {"wealth": "9e5,1.2e6", "limit.floor": "1.1e6"})).budget is None


@given(low=st.floats(0.5, 2), width=st.floats(1, 2), contribution=st.floats(-0.3, 0.3))
def test_a_modest_change_keeps_the_usual_limit(low, width, contribution):
    problem = fund(wealth=[low, width * low], contribution=contribution)
    assert (problem.cost.floor, problem.budget) == (1.1, 0.08)


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("fund", {"wealth": [0.5, 2.0]}),
        ("pension", {"horizon": 5.0, "savings": [0.0, 4.0]}),
        ("pension", {"horizon": 45.0, "contribution": 0.3}),
        ("hedge", {"spot": 5e4, "strike": 5e4, "capital": [500.0, 5e3]}),
        ("battery", {"mean_price": 6e4, "swing": 2.5e4, "volatility": 8e3}),
    ],
)
def test_the_usual_budget_stays_where_the_scale_does_or_it_is_no_sum_of_money(model, parameters):
    assert build_problem(resolve(model, parameters)).budget == MODELS[model].build().budget
