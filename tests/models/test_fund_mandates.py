"""What a fund's problem file states, against books kept in NumPy."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from socc_models import Box, CVaR, Empirical, Polytope, ProblemError, Sampled, Simplex
from socc_models.catalogue import battery, fund
from socc_models.catalogue.fund import Fund
from socc_models.catalogue.writing import commented
from socc_models.dynamics.checks import check_problem
from socc_models.prices import calibrate
from socc_models.problem_file import build_problem, identity, migrated, resolve, template

PRICES = Path(__file__).parents[2] / "examples/prices.csv"
MARKET = "assets = ['A', 'B', 'C']\ndrift = [0.04, 0.06, 0.12]\nvolatility = [0.1, 0.2, 0.3]\n"
HISTORY = f"prices = '{PRICES}'\nreturns = 'history'\n"
TAIL = "[[limit]]\nname = 'tail'\nkind = 'cvar'\nlevel = 0.95\nreference = 1.0\nbudget = 0.12\n"
TURNOVER = "[[limit]]\nname = 'trading'\nkind = 'turnover'\nbudget = 1.2\n"
DRAWDOWN = "[[limit]]\nname = 'fall'\nkind = 'Expected maximum drawdown'\n"
PAYMENTS = """
[[payment]]
time = 0.25
amount = -0.05
every = 0.25
until = 0.75
[[payment]]
time = 0.6
amount = 0.2
"""
PAID = [0, 0, -0.05, 0, 0, -0.05, 0, 0.2, -0.05, 0, 0, 0]
MONTHLY = "horizon = 1.0\nsteps = 12\nrate = 0.02\ncontribution = -0.03\n"


@pytest.fixture
def resolved(tmp_path):
    def resolved(lines, overrides=None):
        (tmp_path / "mine.toml").write_text(f"model = 'fund'\n{lines}", encoding="utf-8")
        return resolve(tmp_path / "mine.toml", overrides)

    return resolved


@pytest.fixture
def stated(resolved):
    return lambda *given: build_problem(resolved(*given))


def books(returns, weights, cost, held):
    """Final wealth, turnover and maximum drawdown of MONTHLY with PAYMENTS, from returns (n, 12, assets)."""
    wealth, turnover, units = np.ones(len(returns)), 0, [np.ones(len(returns))]
    for month, paid in zip(returns.swapaxes(0, 1), PAID, strict=True):
        wanted = wealth[:, None] * weights
        traded, held = np.abs(wanted - held).sum(1), wanted * (1 + month)
        after = held.sum(1) + (wealth - wanted.sum(1)) * (1 + 0.02 / 12) - cost * traded
        turnover += traded / wealth
        units.append(units[-1] * after / wealth)
        wealth = after + paid - 0.03 / 12
    return wealth, turnover, (1 - units / np.maximum.accumulate(units)).max(0)


def follow(problem, control, noise):
    """The final states and each limit's mean figure before any threshold, under noise (n, steps, m)."""
    x, u = (torch.tensor(row, dtype=torch.float64).repeat(len(noise), 1) for row in (problem.start, control))
    figures = dict.fromkeys(problem.constraints, 0)
    for step, z in enumerate(torch.as_tensor(noise).unbind(1)):
        t = x.new_full((len(x),), step * problem.dt)
        for name, limit in problem.constraints.items():
            figures[name] += limit.running(t, x, u) * problem.dt if limit.running else 0
        if problem.transition:
            x = problem.transition(t, x, u, z)
        else:
            shock = problem.diffusion(t, x, u) @ z[..., None] * problem.dt**0.5
            x = x + problem.drift(t, x, u) * problem.dt + shock[..., 0]
    return x, {name: figures[name] + limit.figure(x) for name, limit in problem.constraints.items()}


@pytest.mark.parametrize("cost", [0.0, 0.01])
@pytest.mark.parametrize("law", ["diffusion", "normal", "history"])
def test_wealth_turnover_and_drawdown_are_those_of_plain_books(law, cost, stated):
    market = HISTORY + "assets = ['Equities', 'Bonds', 'Gold']\n" if law == "history" else MARKET
    keys = f"{market}{MONTHLY}long_only = true\ntrading_cost = {cost}\nholdings = [0.1, 0.5, 0.0]\n"
    problem = stated(keys + PAYMENTS + TAIL + TURNOVER + DRAWDOWN * (law != "diffusion"))
    check_problem(problem, "cpu")
    random = np.random.default_rng(0)
    if law == "history":
        returns = noise = random.choice(problem.noise.rows.numpy(), (50, 12))
    else:
        noise = random.standard_normal((50, 12, 3))
        returns = np.array([0.04, 0.06, 0.12]) / 12 + noise * [0.1, 0.2, 0.3] / 12**0.5
    x, figures = follow(problem, [0.2, 0.3, 0.4, 0.1], noise)
    wealth, turnover, drawdown = books(returns, [0.2, 0.3, 0.4], cost, [0.1, 0.5, 0.0])
    np.testing.assert_allclose(x[:, 0], wealth)
    np.testing.assert_allclose(figures["tail"], 1 - wealth)
    np.testing.assert_allclose(figures["trading"], turnover)
    if law != "diffusion":
        np.testing.assert_allclose(figures["fall"], drawdown)
    assert problem.budget == {"tail": 0.12, "trading": 1.2}


def test_payments_reach_a_fund_of_one_state(stated):
    x, _ = follow(stated(MONTHLY + PAYMENTS), [0.5], np.zeros((1, 12, 1)))
    np.testing.assert_allclose(x, [books(np.full((1, 12, 1), 0.005), [0.5], 0, 0)[0]])


def test_turnover_is_per_year_and_counts_the_first_purchase(stated):
    problem = stated("drift = 0.0\nhorizon = 4.0\nbudget = 0.5\n[limit]\nkind = 'turnover'")
    assert follow(problem, [0.8], np.zeros((1, 24, 1)))[1]["turnover"].item() == pytest.approx(0.8 / 4)
    assert problem.budget == {"turnover": 0.5}


def test_a_ruined_fund_stays_finite_and_on_its_device(stated):
    problem = stated(f"trading_cost = 0.01\n[[payment]]\ntime = 0.5\namount = -3.0\n{TURNOVER}{DRAWDOWN}")
    x, figures = follow(problem, [1.5], np.random.default_rng(0).standard_normal((20, 24, 1)))
    assert (x[:, 0] < 0).all() and all(figure.isfinite().all() for figure in figures.values())
    t, x, u = (torch.empty(5, *size, device="meta") for size in ((), (4,), (1,)))
    assert problem.transition(t, x, u, u).is_meta and problem.limits["trading"].running(t, x, u).is_meta


def test_history_is_the_files_own_months_with_the_shrunk_means(stated):
    noise, found = stated(f"{HISTORY}{MONTHLY}").noise, calibrate(PRICES)
    months = found.history.prices[1:] / found.history.prices[:-1] - 1
    assert isinstance(noise, Empirical)
    np.testing.assert_allclose(noise.rows, months - months.mean(0) + found.drift / 12, atol=1e-4)


def test_longer_steps_compound_history_and_keep_your_own_drifts(stated):
    problem = stated(f"{HISTORY}assets = ['Equities']\ndrift = [0.2]\nhorizon = 2.0\nsteps = 2")
    assert isinstance(problem.noise, Sampled)
    check_problem(problem, "cpu")
    generator, found = torch.Generator().manual_seed(0), calibrate(PRICES).estimates
    years = problem.noise.draw(100_000, generator)
    assert years.mean() == pytest.approx(0.2, abs=0.003)
    assert years.log1p().std() == pytest.approx(found.volatility[0], rel=0.05)
    x = torch.ones(100_000, 1)
    lower = problem.scenarios["drifts one standard error lower"](x[:, 0], x, x, generator)
    assert lower.mean() == pytest.approx(1.2 - found.drift_error[0], abs=0.003)


def best_mix(problem):
    """The admissible weights of the highest drift."""
    drifts = torch.tensor([[0.04, 0.06, 0.12, 0.0][: problem.controls.size]])
    return problem.controls.on(torch.device("cpu")).project(1e3 * drifts)[0].tolist()


@pytest.mark.parametrize(
    ("rules", "best"),
    [
        ("long_only = true\nweights = [0, 0.4]", [0.2, 0.4, 0.4, 0]),
        ("long_only = true\nmax_weight = 0.3", [0.3, 0.3, 0.3, 0.1]),
        ("long_only = true\nmin_weight = 0.1\nmax_weight = [1, 1, 0.5]", [0.1, 0.4, 0.5, 0]),
        ("long_only = true\n[[group]]\nassets = ['b', 'C']\nmax = 0.45", [0.55, 0, 0.45, 0]),
        ("long_only = true\n[[Group]]\nAssets = ['A', 'cash']\nmin = 0.3", [0.3, 0, 0.7, 0]),
        ("min_weight = -0.5\nmax_weight = 2\n[[group]]\nassets = 'cash'\nmin = -0.2", [-0.5, -0.3, 2]),
    ],
)
def test_caps_and_groups_hold(rules, best, stated):
    assert best_mix(stated(MARKET + rules)) == pytest.approx(best, abs=1e-4)


def test_the_plainest_set_of_controls_is_kept(stated):
    assert stated(f"{MARKET}long_only = true\nmax_weight = 1").controls == Simplex(4)
    assert stated(f"{MARKET}max_weight = [1, 2, 3]").controls == Box([0, 0, 0], [1, 2, 3])


def test_a_text_stored_when_long_only_overrode_weights_builds_what_was_trained(resolved):
    text = resolved(f"{MARKET}long_only = true\nweights = [0, 0.4]")
    assert isinstance(build_problem(text).controls, Polytope)
    assert build_problem(migrated(text)).controls == Simplex(4)
    for same in (resolved("long_only = true"), resolved("weights = [0, 0.4]")):
        assert migrated(same) == same


WHOLE = f"{MARKET}{MONTHLY}start = [1.1]\n[[group]]\nassets = ['A']\nmax = 0.4\n{PAYMENTS}{TAIL}{TURNOVER}"


def test_the_canonical_text_reads_back_and_only_budgets_need_no_training(resolved):
    text = resolved(WHOLE)
    assert resolved(text.replace('model = "fund"', "")) == text
    assert build_problem(text).start == (1.1, 0, 0, 0)
    assert identity(resolved(WHOLE, {"limit.tail.budget": "0.2"})) == identity(text)
    for key, value in {"limit.tail.max_budget": 1, "group.0.max": 0.5, "payment.1.amount": 0.1}.items():
        assert identity(resolved(WHOLE, {key: value})) != identity(text)


def test_set_reaches_every_new_key(stated):
    typed = {
        "max_weight": ".3,.4,.5",
        "group": "[{name = 'Risky', assets = ['B', 'C'], max = 0.9}]",
        "group.risky.max": "0.6",
        "limit.trading.budget": "2",
        "limit.trading.kind": "turnover",
    }
    problem = stated(f"{MARKET}budget = 0.1\n[limit]\nkind = 'cvar'\nlevel = 0.9\nreference = 1", typed)
    assert (problem.controls.high, problem.controls.bounds) == ((0.3, 0.4, 0.5), (0.6,))
    assert problem.budget == {"cvar": 0.1, "trading": 2}
    assert stated(TAIL + TURNOVER, {"limit.tail.kind": "drawdown"}).budget == {"trading": 1.2}
    with pytest.raises(ProblemError, match=r"say which, as in limit\.NAME\.level"):
        stated(TAIL + TURNOVER, {"limit.level": 0.9})
    with pytest.raises(ProblemError, match="no limit 'tial' to set; the file has 0, 1, tail, trading"):
        stated(TAIL + TURNOVER, {"limit.tial.level": 0.9})


def test_the_templates_examples_work_once_switched_on(stated):
    above, examples = template("fund").split("# For up to four limits")
    keys = [
        line
        for line in above.partition("\n[limit]")[0].split("\n")
        if not line.startswith(("budget", "model"))
    ]
    tables = [line[2:] for line in examples.split("\n") if line.startswith("# [[") or " = " in line]
    problem = stated("\n".join(keys + tables))
    assert problem.budget == {"tail": 0.12} and problem.controls.bounds == (0.45,)
    assert all(f"# {key} =" in above for key in ("min_weight", "max_weight", "returns", "scenarios"))


def test_the_manuals_mandate_states_what_it_says(stated):
    manual = (PRICES.parents[1] / "docs/models.md").read_text("utf-8")
    lines = manual.partition('```toml\nmodel = "fund"')[2].partition("```")[0]
    problem = stated(lines, {"prices": PRICES})
    assert problem.controls == Polytope([0] * 5, [0.4] * 4 + [1], [[1, 1, 0, 0, 0]], [0.6], total=1)
    assert problem.budget == {"tail": 0.1, "turnover": 1.2}


def test_python_takes_the_same_parameters_and_a_file_can_be_written_from_them():
    parameters = {
        "group": [{"assets": ("stock",), "max": 0.5}],
        "limits": {"tail": CVaR(0.9, 1.0), "fall": "max_drawdown"},
        "budget": {"fall": 0.1},
    }
    assert fund(**parameters).state_names == ["wealth", "drawdown", "max drawdown"]
    text = commented(Fund.checked(**parameters))
    assert tomllib.loads(text)["limit"][1] == {"name": "fall", "kind": "max_drawdown", "budget": 0.1}
    assert build_problem(text).controls == fund(**parameters).controls


def test_another_model_keeps_its_own_limit_beside_an_everyday_one():
    problem = battery(limits={"wear": "cycles", "loss": CVaR(0.9)})
    check_problem(problem, "cpu")
    t, x, u = torch.zeros(1), torch.tensor([[50.0, 0.5, 7.0]]), -torch.ones(1, 1)
    assert problem.limits["wear"].running(t, x, u) == 0.5 / 8 and problem.limits["loss"].loss(x) == -37


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (MARKET + "max_weight = [0.3, 0.3]", "max_weight has 2 values but drift has 3"),
        ("long_only = true\nmax_weight = 15", "max_weight is 15, .* 0.15 is 15 %"),
        ("long_only = true\nmin_weight = -0.1", "min_weight is -0.1, but a long-only"),
        ("weights = [0, 0.4]\nmax_weight = 0.6", "max_weight and weights = .* keep one"),
        ("min_weight = 0.5\nmax_weight = 0.4", "'stock' must be at least 0.5 and at most 0.4"),
        (MARKET + "long_only = true\nmin_weight = 0.4", "least weights sum to 1.2"),
        ("[[group]]\nassets = ['stok']\nmax = 1", r"group\[0\] names 'stok', .* nearest is 'stock'"),
        ("[[group]]\nassets = ['stock', 'Stock']\nmax = 1", "names 'Stock' twice"),
        ("[[group]]\nassets = ['stock']", "needs min, max or both"),
        ("[[group]]\nmax = 1", "needs assets"),
        ("[[group]]\nassets = ['stock']\nmax = '1'", r"group\[0\].max = '1': should be of type number"),
        ("[[group]]\nassets = ['stock']\nmax = 1\nrate = 0.0", "unknown key 'rate'.* above the first table"),
        ("[[groups]]\nassets = ['stock']", "the nearest valid one is 'group'"),
        (
            MARKET
            + "[[group]]\nassets = ['A', 'B']\nmax = 0.3\n[[group]]\nname = 'a'\nassets = 'A'\nmin = 0.4",
            "no weights meet the group 'a' together with .* the groups above it",
        ),
        ("[[payment]]\ntime = 0\namount = 1", "must be above 0"),
        ("[[payment]]\ntime = 2030\namount = 1", "reaches 2030 years, but horizon = 2"),
        ("[[payment]]\ntime = 1\namount = 1\nuntil = 2", "add every"),
        ("[[payment]]\ntime = 1\namount = 1e6", "the money put in is 1,000,000.9"),
        ("returns = 'history'", "needs past returns; add prices"),
        ("returns = 'past'", "should be 'normal' or 'history'"),
        (
            HISTORY + "volatility = [0.1, 0.1, 0.1, 0.1]",
            'volatility would have no effect with returns = "history"',
        ),
        ("signals = ['x']", "add scenarios"),
        (TAIL + TAIL, "two limits have the name 'tail'"),
        ("budget = 0.1\n" + TAIL + TURNOVER, "delete the budget above the tables"),
        (TAIL + "[[limit]]\nname = 'other'", "'other' needs a kind.* turnover, max_drawdown"),
        (TURNOVER + "level = 0.9", "unknown key 'limit.trading.level'.* takes no numbers"),
        (TURNOVER + "rate = 0.0", "'rate' is no part of the limit; move it above the first table"),
        (TURNOVER.replace("1.2", "'low'"), "limit.trading.budget = 'low': should be of type number"),
        (TURNOVER.replace("trading", "a=b"), "no = or comma"),
        (TAIL.replace("level = 0.95", ""), "needs limit.tail.level"),
        (TAIL + TURNOVER + "max_budget = 1,5", "not valid TOML at 'max_budget = 1,5'"),
        ("".join(TAIL.replace("tail", name) for name in "abcde"), "5 limits; socc solves at most 4"),
        (TAIL.replace("limit", "limits"), r"give each limit a table \[\[limit\]\]"),
    ],
)
def test_a_mistake_gets_one_line(lines, message, resolved):
    with pytest.raises(ProblemError, match=rf"^[^\n]*mine.toml: [^\n]*{message}[^\n]*$"):
        resolved(lines)


KEYS = ["group", "group.0.max", "group.0.assets", "payment.0.time", "payment.0.every", "payment.0.until"]
KEYS += [
    "limit",
    "limit.kind",
    *(f"limit.0.{key}" for key in ("name", "kind", "level", "budget", "max_budget")),
]
TABLES = {
    "group": [{"assets": ["stock"], "max": 0.5}],
    "payment": [{"time": 1, "amount": 0.1, "every": 1}],
    "limit": [{"name": "tail", "kind": "cvar", "level": 0.9, "reference": 1}],
}


@settings(max_examples=150)
@given(
    st.sampled_from(KEYS),
    st.recursive(
        st.floats() | st.integers() | st.booleans() | st.text(max_size=5),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["name", "kind", "max"]), inner),
        max_leaves=4,
    ),
)
def test_any_value_in_a_table_gives_a_problem_or_one_line(key, value):
    try:
        build_problem(resolve("fund", TABLES | {key: value}))
    except ProblemError as error:
        assert "\n" not in str(error)
