"""What an evaluation concludes, and how it says so."""

import json
import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from socc_models import Box, CVaR, Estimate, Problem, ProblemError, Solution
from socc_models.catalogue import fund
from socc_models.evaluation.numerals import plain, with_error
from socc_models.evaluation.outcomes import Figures
from socc_models.solution.plan import PlanKey


def drifting(**changes):
    """dX = u dt + 0.3 dW, where reward and cost both favour the highest drift."""
    base = Problem(
        horizon=1.0,
        steps=4,
        initial=Box([0.0], [1.0]),
        controls=Box([-0.1], [0.1]),
        drift=lambda t, x, u: u,
        diffusion=lambda t, x, u: x.new_full((1, 1), 0.3),
        reward=lambda x: x[:, 0],
        cost=lambda x: -x[:, 0],
    )
    return replace(base, **changes)


def test_a_binding_budget_is_met_within_the_model(fund_solution, fund_evaluation):
    summary = json.loads(json.dumps(fund_evaluation.summary(), allow_nan=False))
    assert (summary["verdict"], summary["start"], summary["budget"]) == ("met", [1.0], 0.08)
    assert "within the model" in summary["headline"]
    assert not summary["undertrained"] and not summary["short_frontier"]
    assert summary["plan"]["cost"]["mean"] == pytest.approx(0.08, abs=3e-4)
    stored = fund_solution.policy(PlanKey(**summary["plan"]["key"]))
    assert stored.act(0.0, [1.0])[0].tolist() == summary["first_control"]


def test_metrics_are_the_summarys_numbers_under_plain_names(fund_evaluation):
    metrics = fund_evaluation.metrics()
    assert metrics["plan.reward"] == fund_evaluation.plan.reward.mean
    assert metrics["plan.cost_stderr"] == fund_evaluation.plan.cost.stderr
    assert all(re.fullmatch(r"[a-z0-9_.]+", name) for name in metrics)


def test_an_infeasible_budget_is_reported_with_the_least_that_is_met(infeasible_evaluation):
    summary = infeasible_evaluation.summary()
    assert (summary["verdict"], summary["plan"], summary["constant"]) == ("no policy found", None, None)
    assert summary["least_budget"] == pytest.approx(0.054, abs=0.002)
    assert plain(summary["least_budget"], 6) in summary["headline"]


def test_a_budget_past_the_frontier_is_slack(evaluated, fund_solution):
    reported = []
    found = evaluated(fund_solution, lambda *told: reported.append(told), start=[1.1], budget=0.5, paths=64)
    assert (found.summary()["verdict"], found.plan.shadow_price) == ("slack", 0)
    assert found.plan.reward.mean == pytest.approx(1.1 * (1 + 1.5 * 0.06 / 12) ** 24, abs=0.004)
    assert reported == sorted(reported) and reported[-1][0] == reported[-1][1]


def test_a_binding_plan_that_leaves_budget_unspent_says_so(fund_evaluation):
    short = replace(fund_evaluation, key=fund_evaluation.key._replace(unspent=0.0123))
    (added,) = set(short.summary()["warnings"]) - set(fund_evaluation.summary()["warnings"])
    assert "0.0123" in added and "larger max_budget" in added


def test_a_start_outside_the_solved_range_is_refused(evaluated, fund_solution):
    with pytest.raises(ProblemError, match=r"outside the range solved, \[0.9, 1.2\]"):
        evaluated(fund_solution, start=[5.0])


def test_without_a_start_or_a_budget_the_middles_are_taken(evaluated, fund_solution):
    problem = replace(fund_solution.problem, start=None, budget=None)
    found = evaluated(Solution(problem, fund_solution.networks, device="cpu"), paths=256)
    assert found.start == pytest.approx([1.05])
    assert found.budget == pytest.approx(found.frontier["cost"][[0, -1]].mean())
    assert found.summary()["verdict"] == "met"


def test_a_plan_that_overspends_on_the_test_paths_is_never_called_met(evaluated, briefly):
    problem = drifting(initial=Box([0.0], [0.0]), controls=Box([0.0], [0.0]), cost=lambda x: x[:, 0] ** 4)
    solution = briefly(problem, iterations=1)
    samples = solution.system.samples(seed=0)
    wilder = replace(samples, test=replace(samples.test, increments=3 * samples.test.increments))
    budget = 1.5 * 3 * 0.3**4
    assert evaluated(solution, budget=budget, paths=64).plan is not None
    summary = evaluated(
        Solution(problem, solution.networks, wilder, "cpu"), budget=budget, paths=64
    ).summary()
    assert (summary["verdict"], summary["plan"]) == ("no policy found", None)


def overspending(monkeypatch, solution, spent):
    """Its `plan` claims any budget for the policy that spends another."""
    plan = solution.plan([1.0], spent, paths=256)

    def claim(start, budget, paths):
        (name,) = plan.budgets
        plan.budgets, plan.costs = {name: budget}, {name: Estimate(budget, 0.0)}
        return plan

    monkeypatch.setattr(solution, "plan", claim)
    return solution


def test_a_plan_that_plain_simulation_contradicts_is_never_called_met(evaluated, fund_solution, monkeypatch):
    summary = evaluated(overspending(monkeypatch, fund_solution, 0.12), budget=0.07, paths=1024).summary()
    assert (summary["verdict"], summary["plan"]) == ("no policy found", None)
    assert "in plain simulation" in summary["headline"]
    assert any("turned down" in warning for warning in summary["warnings"])


def test_a_sure_overspend_under_a_scenario_is_named_however_small(fund_evaluation):
    def warnings(risk):
        return replace(fund_evaluation, scenarios={"frost": Figures(risk, risk, [risk])}).summary()[
            "warnings"
        ]

    assert any("broken with frost" in warning for warning in warnings(Estimate(0.080002, 1e-7)))
    assert not any("frost" in warning for warning in warnings(Estimate(0.080002, 1e-5)))


@pytest.fixture(scope="module")
def untrained(briefly):
    """All cash has a CVaR of -0.0201, and earns 1.0201."""
    limit = CVaR(0.95, reference=1.0)
    return briefly(
        fund(rate=0.02, horizon=1.0, steps=2, long_only=True, limit=limit, budget=0.1), iterations=1
    )


@pytest.mark.parametrize("budget", [-0.5, -0.02, 0.1])
def test_the_least_budget_is_never_above_that_of_all_cash(evaluated, untrained, budget):
    found = evaluated(untrained, budget=budget, paths=256)
    assert found.least_budget == pytest.approx(-0.0201, abs=1e-5)
    assert (found.plan is None) == (budget < -0.0201)


def test_a_plan_that_is_a_constant_control_says_so(fund_evaluation):
    key = fund_evaluation.key._replace(constant=(0.4,))
    found = replace(fund_evaluation, key=key, plan=replace(fund_evaluation.plan, key=key))
    (note,) = json.loads(json.dumps(found.summary()))["notes"]
    assert note.startswith("The plan is a constant control")


@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_the_default_budget_is_met_on_a_frontier_that_is_one_point(evaluated, briefly, noise):
    problem = drifting(controls=Box([0.1], [0.1]), diffusion=[[noise]], cost=lambda x: x[:, 0] ** 2)
    solution, exact = briefly(problem, iterations=1), 0.6**2 + noise**2
    for seed in range(3):
        found = evaluated(solution, seed=seed, paths=64)
        assert found.plan is not None and exact <= found.budget < exact + noise + 1e-3


@pytest.mark.parametrize(("gain", "gap"), [(0.05, 0.05), (-0.05, 0.0)])
def test_where_the_critic_misled_the_gap_is_the_last_gain_of_training(evaluated, untrained, gain, gap):
    control = replace(untrained.networks["control"], last_gain=Estimate(gain, 0.001))
    found = evaluated(Solution(untrained.problem, {**untrained.networks, "control": control}), paths=64)
    summary = found.summary()
    assert (summary["estimated_gap"]["mean"], summary["gap_method"]) == (gap, "last training round")
    assert any("last round of training" in warning for warning in summary["warnings"]) == (gap > 0)


def test_more_effort_is_advised_only_after_less_than_the_standard(fund_evaluation):
    poor = replace(fund_evaluation, gap=Estimate(0.3, 0.01))
    usual, brief = (replace(poor, trained_briefly=less).summary()["warnings"][0] for less in (False, True))
    assert "30.0 % of the frontier's span" in usual and "effort" not in usual
    assert brief.startswith(usual) and "More effort" in brief


def test_a_very_short_frontier_is_coped_with_and_named(evaluated, briefly):
    found = evaluated(briefly(drifting(), iterations=150))
    summary = found.summary()
    assert summary["verdict"] in ("met", "slack") and not summary["undertrained"]
    assert summary["short_frontier"] and "very short" in summary["notes"][0]
    assert found.plan.reward.mean == pytest.approx(0.6, abs=0.002)
    # The starts alone spread the least cost by 0.29, yet its mean is known far better than their count gives.
    least = found.over_starts["boundary"].simulated
    assert least.stderr < 6e-4 and least.mean == pytest.approx(-0.6, abs=4 * least.stderr + 5e-4)


def test_torchs_defaults_are_neither_used_nor_changed(evaluated, fund_solution):
    """A tensor made without a device would land on "meta", and one without a dtype would be float64."""
    solution = Solution(replace(fund_solution.problem, scenarios={}), fund_solution.networks, device="cpu")
    expected, state = evaluated(solution, paths=64).metrics(), torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            found = evaluated(solution, paths=64)
    finally:
        torch.set_default_dtype(torch.float32)
    assert found.metrics() == expected
    assert torch.get_rng_state().equal(state)


@pytest.mark.gpu
def test_a_gpu_gives_the_same_verdict(evaluated, fund_solution, fund_evaluation, tmp_path):
    fund_solution.save(tmp_path)
    found = evaluated(Solution.load(tmp_path, fund_solution.problem, "cuda"))
    assert found.summary()["verdict"] == "met"
    assert found.plan.reward.mean == pytest.approx(fund_evaluation.plan.reward.mean, abs=0.001)


@given(st.floats(-1e15, 1e15, allow_subnormal=False), st.floats(0, 1e12, allow_subnormal=False))
def test_rounding_for_display_loses_nothing_that_is_known(mean, stderr):
    shown = float(with_error(Estimate(mean, stderr)).partition(" ±")[0].replace(",", ""))
    assert abs(shown - mean) <= 0.06 * stderr + 6e-6 * abs(mean)
