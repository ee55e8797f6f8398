"""What an evaluation concludes, and how it says so."""

import json
import re
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from socc_models import Box, Estimate, Problem, ProblemError, Solution
from socc_models.evaluation.numerals import plain, with_error
from socc_models.solution.plan import PlanKey
from socc_models.dynamics.samples import draw_samples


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
    samples = draw_samples(solution.system, seed=0)
    wilder = replace(samples, test=replace(samples.test, increments=3 * samples.test.increments))
    budget = 1.5 * 3 * 0.3**4
    assert evaluated(solution, budget=budget, paths=64).plan is not None
    summary = evaluated(
        Solution(problem, solution.networks, wilder, "cpu"), budget=budget, paths=64
    ).summary()
    assert (summary["verdict"], summary["plan"]) == ("no policy found", None)
    assert "on fresh paths" in summary["headline"]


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
