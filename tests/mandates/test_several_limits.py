"""One solve for every vector of budgets, against the closed form of `two_efforts`."""

import math

import pytest
import torch
from mandate_cases import walk

from socc.tasks.report import render_report
from socc_models import CVaR, InfeasibleBudget, Normal, ProblemError, Solution, solve
from socc_models.evaluation import evaluate
from socc_models.settings import stage_settings

BOTH_BIND = {"first": 0.16, "both": 0.65, "idle": 0.5}  # a = 0.4, b = 0.7
IMPOSSIBLE = {"first": 0.09, "both": 1.5, "idle": -0.6}  # a <= 0.3 and a >= 0.6


@pytest.mark.parametrize(
    ("budgets", "reward", "prices"),
    [
        (BOTH_BIND, 1.1, [1 / 0.8 - 1 / 1.4, 1 / 1.4, 0]),
        ({"first": 0.6, "both": 0.5, "idle": 0.5}, 1.0, [0, 1, 0]),
        ({"first": 0.9, "both": 0.58, "idle": -0.7}, 1.0, [0, 1 / 0.6, 1.4 / 0.6 - 1]),
    ],
)
def test_a_plan_meets_each_limit_and_prices_only_those_that_bind(efforts, budgets, reward, prices):
    plan = efforts.plan([0.0], budgets)
    assert all(plan.costs[name].mean <= budget for name, budget in budgets.items())
    assert plan.reward.mean == pytest.approx(reward, abs=0.02)
    assert list(plan.shadow_prices.values()) == pytest.approx(prices, rel=0.25)
    assert plan.remaining(0.0, [0.0])[0].tolist() == pytest.approx(list(budgets.values()), abs=1e-5)
    assert float(efforts.value(0.0, [0.0], budgets)) == pytest.approx(reward, abs=0.05)


def test_the_networks_give_each_least_budget_and_the_control(efforts):
    assert efforts.boundary(0.0, [0.0])[0].tolist() == pytest.approx([0, 0, -1], abs=0.03)
    assert efforts.control(0.0, [0.0], BOTH_BIND)[0][0].tolist() == pytest.approx([0.4, 0.7], abs=0.05)
    assert float(efforts.value(0.0, [0.0], IMPOSSIBLE)) == -math.inf


def test_an_impossible_pair_is_named_with_budgets_that_work(efforts):
    with pytest.raises(InfeasibleBudget, match=r"first = 0\.09 together with idle = -0\.6") as refusal:
        efforts.plan([0.0], IMPOSSIBLE)
    nearest = refusal.value.least_budget
    assert refusal.value.conflict == ("first", "idle") and nearest["both"] == 1.5
    assert math.sqrt(nearest["first"]) == pytest.approx(-nearest["idle"], abs=0.04)
    assert efforts.plan([0.0], nearest).costs["first"].mean <= nearest["first"]


@pytest.mark.parametrize(
    ("budgets", "words"),
    [
        (0.5, "a number for each name of 'first', 'both', 'idle'"),
        ({"first": 0.5, "both": 0.5}, "no budget for the limit 'idle'"),
        (BOTH_BIND | {"tail": 1}, "names 'tail', which is no limit"),
    ],
)
def test_budgets_must_name_the_limits(efforts, budgets, words):
    with pytest.raises(ProblemError, match=words):
        efforts.plan([0.0], budgets)


def test_a_saved_solution_gives_the_same_plan(efforts, tmp_path):
    efforts.save(tmp_path)
    assert (
        Solution.load(tmp_path, efforts.problem).plan([0], BOTH_BIND).key == efforts.plan([0], BOTH_BIND).key
    )


def test_a_solution_and_a_plan_print_and_plot(efforts):
    plan = efforts.plan([0.0], BOTH_BIND)
    assert "least idle" in repr(efforts) and repr(plan).endswith("of a budget of 0.5, slack")
    curve = efforts.plot_frontier([0.0]).axes[1].lines[0]
    assert curve.get_ydata() == pytest.approx((2 * curve.get_xdata()) ** 0.5, abs=0.05)
    assert [ax.get_title() for ax in plan.plot_paths(50).axes] == ["x0", "u0", "u1"]


@pytest.mark.parametrize(
    ("budgets", "verdict"), [(BOTH_BIND, "met"), ({"both": 0.5}, "met"), (IMPOSSIBLE, "no policy found")]
)
def test_an_evaluation_judges_every_limit(efforts, budgets, verdict):
    found = evaluate(efforts, stage_settings()["evaluation"] | {"budget": budgets, "paths": 1024})
    summary = found.summary()
    assert summary["verdict"] == verdict and summary["budget"].items() >= budgets.items()
    assert summary["conflict"] == ([] if found.plan else ["first", "idle"])
    assert not summary["warnings"] and "How the limits trade" in render_report(efforts.problem, found, {})


def test_two_cvars_each_get_their_own_threshold():
    """In one step the loss is u (Z - 0.5), whose CVaR is u (pdf(quantile) / tail - 0.5): 0.298 and 1.563."""
    problem = walk(
        Normal(1),
        steps=1,
        transition=lambda t, x, u, z: x + u * (0.5 - z),
        limits={"half": CVaR(0.5), "tail": CVaR(0.95)},
    )
    solution = solve(problem, effort="quick", settings={"iterations": 200, "batch": 64})
    for budgets, share, slack in (
        ({"half": 0.15, "tail": 1.2}, 0.503, "tail"),
        ({"half": 0.25, "tail": 0.6}, 0.384, "half"),
    ):
        plan = solution.plan([0.0], budgets)
        u = float(plan.act(0.0, torch.zeros(1, 1)))
        assert share - 0.03 < u <= share + 0.002 and plan.shadow_prices[slack] == 0
