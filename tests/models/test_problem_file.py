import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from socc_models import CVaR, ProblemError
from socc_models.problem_file import MAX_BYTES, MODELS, build_problem, identity, resolve, template
from socc_models.settings import is_setting

LIMITS = {
    "Expected shortfall": ({"floor": 1.0}, "expected shortfall below 1"),
    "probability of shortfall": ({"floor": 1.0}, "probability of ending below 1"),
    "mean-squared-miss": ({"target": 2.0}, "mean squared miss of 2"),
    "CVaR": ({"level": 0.9, "reference": 1.0}, "90 % CVaR of the loss from 1"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
        return tmp_path / "mine.toml"

    return save


@pytest.mark.parametrize("model", MODELS)
def test_a_template_states_the_defaults_and_explains_each(model, saved):
    assert resolve(saved(template(model)), {"name": model}) == resolve(model)
    assert all(field.description for field in MODELS[model].model_fields.values())


@pytest.mark.parametrize("model", MODELS)
def test_no_parameter_is_taken_for_a_stages_setting(model):
    assert {key for key in MODELS[model].model_fields if is_setting(key)} == {"start", "budget"}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("kind", LIMITS)
def test_every_model_takes_every_everyday_limit(model, kind, saved):
    numbers, words = LIMITS[kind]
    text = resolve(
        model, {f"limit.{key}": str(value) for key, value in numbers.items()} | {"limit.kind": kind}
    )
    assert str(build_problem(text).cost) == words
    assert resolve(saved(text)) == text


def test_overrides_may_be_text():
    typed = {
        "drift": "0.05, .07",
        "volatility": "[0.1,0.2]",
        "assets": "a,b",
        "long_only": "True",
        "name": "7",
    }
    given = {"drift": [0.05, 0.07], "volatility": [0.1, 0.2], "assets": ["a", "b"], "long_only": True}
    assert resolve("fund", typed) == resolve("fund", given | {"name": "7"})
    assert build_problem(resolve("fund", typed)).control_names == ["a", "b", "cash"]


def test_a_new_kind_of_limit_does_not_inherit_the_old_budget(saved):
    overrides = {"limit": "cvar", "limit.level": 0.95, "limit.reference": 1}
    problem = build_problem(resolve(saved(template("fund")), overrides))
    assert isinstance(problem.cost, CVaR) and problem.budget is None


def test_identity_ignores_only_what_training_ignores():
    usual = identity(resolve("fund"))
    assert identity(resolve("fund", {"start": 1.1, "budget": 0.1, "name": "other", "horizon": 2})) == usual
    assert identity(resolve("fund", {"limit.floor": 1.0})) != usual
    assert identity(resolve("fund", {"max_budget": 0.1})) != usual


def test_a_file_typed_loosely_means_the_same(saved):
    loose = '\ufeffModel = "Fund"\r\nRisk-Aversion =\u00a02\r\n[Limit]\r\nFloor = 1\r\n'
    assert identity(resolve(saved(loose))) == identity(
        resolve("fund", {"risk_aversion": 2, "limit.floor": 1})
    )


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\u00a0"), min_size=1))
def test_any_name_stays_text(name):
    assert build_problem(resolve("fund", {"name": name})).name == name


@given(
    st.sampled_from([*MODELS["fund"].model_fields, "limit.kind", "limit.floor", "model", "version"]),
    st.recursive(st.floats() | st.integers() | st.booleans() | st.text(max_size=5), st.lists, max_leaves=4),
)
def test_any_value_gives_a_problem_or_one_line(key, value):
    try:
        assert tomllib.loads(resolve("fund", {key: value}))["version"] == 1
    except ProblemError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("volatilty = 0.2", "unknown key 'volatilty'; the nearest valid one is 'volatility'"),
        ("price = 'a.csv'", "the nearest valid one is 'prices'"),
        ("volatility = 20", r"volatility\[0\] = 20: should be less than or equal to 3 .*0.2 is 20 %"),
        ("steps = 'many'", "steps = 'many': should be of type integer"),
        ("steps = 1000000", "steps = 1000000: should be less than or equal to 10000"),
        ("horizon = nan", "horizon = nan: should be of type finite number|should be a finite number"),
        ("wealth = [2, 1]", "wealth: expected .* low <= high"),
        ("drift = [0.1, 0.2]", "volatility has 1 values but drift has 2"),
        ("start = [1, 2]", "one number for each of wealth"),
        ("rate = 0,02", "not valid TOML at 'rate = 0,02'"),
        ("rate = 0.0\nRate = 0.1", "'rate' is given twice"),
        ("version = 2", "reads only version = 1"),
        ("[limit]\nflor = 1", "the nearest valid one is 'limit.floor'"),
        ("[limit]\nkind = 'cvr'", "the nearest valid one is 'cvar'"),
        ("[limit]\nkind = 'cvar'\nlevel = 0.95", "needs limit.reference"),
        ("[limit]\nkind = 'cvar'\nlevel = 95\nreference = 1", "between 0 and 1, such as 0.95; got 95"),
        ("[limit]\nfloor = 1\nbudget = 0.1", r"'budget' .* move it above the line \[limit\]"),
    ],
)
def test_a_fault_is_named_with_its_remedy(lines, message, saved):
    with pytest.raises(ProblemError, match=f"mine.toml: .*({message})"):
        resolve(saved(f"model = 'fund'\n{lines}\n"))


@pytest.mark.parametrize(
    "lines",
    [
        "limit = ['cvar', 'expected_shortfall']",
        "[limit]\nkind = 'cvar + expected_shortfall'",
        "[[limit]]\nkind = 'cvar'\n[[limit]]\nkind = 'expected_shortfall'",
        "[limit]\nkind = 'cvar'\n[limit]\nkind = 'expected_shortfall'",
        "[limit.cvar]\nlevel = 0.9\n[limit.expected_shortfall]\nfloor = 1",
    ],
)
def test_two_limits_are_refused_by_name(lines, saved):
    with pytest.raises(ProblemError, match="one limit, got 'cvar' and 'expected_shortfall'"):
        resolve(saved(f"model = 'fund'\n{lines}\n"))


def test_unknown_missing_and_huge_sources_are_refused(saved):
    with pytest.raises(ProblemError, match="the nearest is 'pension'"):
        resolve("pensoin")
    with pytest.raises(ProblemError, match=r"absent\.toml: cannot read it"):
        resolve("absent.toml")
    with pytest.raises(ProblemError, match="at most 5,000,000"):
        resolve(saved("#" * (MAX_BYTES + 1)))
