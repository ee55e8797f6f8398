"""Inputs that break similar tools."""

import math
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from solver_cases import BRIEF, TINY, effort_problem

from benchmarks.references import cvar_on_grid, stretched_grid
from socc_models import (
    Box,
    CVaR,
    ExpectedShortfall,
    InfeasibleBudget,
    ProblemError,
    Solution,
    TrainingError,
    solve,
)
from socc_models.catalogue import fund
from socc_models.dynamics.discontinuities import is_discontinuous
from socc_models.dynamics.samples import draw_samples, with_enough_starts
from socc_models.training.batches import batches
from socc_models.training.improvement import find_ties
from socc_models.training.job import Target, whole_frontier


def brief(**changes):
    return solve(effort_problem(**changes), settings=BRIEF, device="cpu")


def test_a_binding_budget(spending):
    plan = spending.plan([0.0], 1.0)
    assert float(spending.value(0.0, [[0.0]], 1.0)) == pytest.approx(1, abs=0.02)
    assert plan.reward.mean == pytest.approx(1, abs=0.005)
    assert float(plan.act(0.5, [[0.5]])) == pytest.approx(1, abs=0.05)
    assert plan.binding
    assert plan.shadow_price == pytest.approx(0.5, abs=0.04)


def test_a_slack_budget(spending):
    plan = spending.plan([0.0], 10.0)
    assert (plan.reward.mean, plan.cost.mean) == pytest.approx((2, 4), rel=0.005)
    assert float(spending.value(0.0, [[0.0]], 10.0)) == pytest.approx(2, abs=0.02)
    assert (plan.binding, plan.shadow_price) == (False, 0)


def test_a_budget_on_the_boundary_is_met(spending):
    assert spending.plan([0.0], 0.0).cost.mean == 0


def test_a_budget_just_below_the_boundary_is_refused(spending):
    with pytest.raises(InfeasibleBudget) as refusal:
        spending.plan([0.0], -1e-4)
    assert refusal.value.least_budget == pytest.approx(0, abs=1e-4)


def test_an_infeasible_budget_gives_the_least_one():
    with pytest.raises(InfeasibleBudget) as refusal:
        brief(cost=lambda x: torch.full_like(x[:, 0], 0.3)).plan([0.0], 0.2)
    assert refusal.value.least_budget == pytest.approx(0.3, abs=0.003)


def test_a_straight_frontier_spends_its_budget():
    solution = brief(running_cost=lambda t, x, u: u[:, 0].abs())
    plan = solution.plan([0.0], 1.0)
    assert (plan.reward.mean, plan.cost.mean) == pytest.approx((1, 1), abs=0.01)
    assert float(solution.value(0.0, [[0.0]], 1.0)) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("money", "risk"), [(1e8, 1e6), (1e-7, 1e-9)])
def test_units_do_not_change_the_policy(money, risk):
    problem = effort_problem(
        drift=lambda t, x, u: money * u,
        diffusion=lambda t, x, u: x.new_full((1, 1), 0.2 * money),
        running_cost=lambda t, x, u: risk * u[:, 0] ** 2,
    )
    scaled, x = solve(problem, settings=BRIEF | {"iterations": 600}, device="cpu"), [[0.3], [0.5], [0.7]]
    controls = scaled.plan([0.0], risk).act(0.5, money * torch.tensor(x))
    torch.testing.assert_close(controls, torch.ones(3, 1), atol=0.03, rtol=0)
    assert float(scaled.value(0.0, [[0.0]], risk)) == pytest.approx(money, rel=0.02)


def test_a_probability_far_from_the_start():
    solution = brief(initial=Box([-1.8], [-1.8]), cost=lambda x: x[:, 0] < 0, running_cost=None)
    assert float(solution.boundary(0.0, [[-1.8]])) == pytest.approx(0.5 * math.erfc(0.5**0.5), abs=0.01)


def test_a_cvar_limit_against_a_grid():
    problem = fund(limit=CVaR(0.9, reference=1.0), steps=6, budget=0.2)
    grid, thresholds = stretched_grid(0.01, 8, 0.9, 0.15, 151), np.linspace(0.08, 0.2, 7)
    (best,), _ = cvar_on_grid(problem, grid, 1.0, [0.2], thresholds, np.geomspace(0.02, 2, 25), controls=21)
    plan = solve(problem, effort="quick", device="cpu").plan([1.0], 0.2)
    span = (1 + 0.06 * 1.5 / 3) ** 6 - 1
    assert plan.reward.mean == pytest.approx(best, abs=0.01 * span)
    assert plan.cost.stderr < 0.001  # hundreds of paths reach the tail, so no unseen event widens it much
    worst = (1 - plan.simulate(200_000).states[:, -1, 0]).topk(20_000).values
    assert float(worst.mean()) < 0.2 + 0.003


def test_a_column_of_rewards_is_the_same_as_a_row():
    problems = effort_problem(), effort_problem(reward=lambda x: x)
    row, column = (solve(p, settings=TINY, device="cpu").value(0.0, [[0.0]], 9.0) for p in problems)
    assert row == column


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reward": lambda x: x - x[:, 0]}, r"reward returned shape \((\d+), \1\).*expected \(\1,\)"),
        (
            {
                "initial": Box([0, 0], [1, 1]),
                "drift": lambda t, x, u: u[:, 0],
                "diffusion": lambda t, x, u: x.new_ones(2, 1),
            },
            r"drift returned shape \((\d+),\).*expected \(\1, 2\)",
        ),
        ({"reward": lambda x: torch.tensor(np.sin(x.numpy()[:, 0]))}, "reward goes through NumPy"),
        ({"reward": lambda x: torch.tensor(np.sin(x.detach().numpy()[:, 0]))}, "reward .* no gradient"),
        ({"drift": lambda t, x, u: x + torch.tensor(u.detach().numpy())}, "drift .* no gradient"),
        ({"drift": lambda t, x, u: u @ torch.ones(1, 1, dtype=torch.float64)}, r"drift raised .*\.to\(x\)"),
        ({"state_names": ["a", "b"]}, "state_names must list 1"),
        ({"steps": 10**6}, "at most 10,000"),
        ({"horizon": math.nan}, "horizon must be a finite number"),
    ],
)
def test_a_malformed_problem_is_refused_before_training(changes, message):
    with pytest.raises(ProblemError, match=message):
        solve(effort_problem(**changes), settings={"iterations": 10**7}, device="cpu")


def test_a_nan_names_its_function_and_date():
    with pytest.raises(TrainingError, match=r"diffusion returned NaN .* t = 0\.125 \(step 1\)"):
        brief(initial=Box([0.04], [0.04]), diffusion=lambda t, x, u: x.sqrt()[:, :, None])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda s: s.plan([50.0, 0.0], 0.5), r"\[-0.5, 0.5\] x \[-0.5, 0.5\]"),
        (lambda s: s.plan([0.0, 0.0], 1.5), "at most max_budget, 1"),
        (lambda s: s.boundary(1.5, [[0.0, 0.0]]), "0 to 1"),
        (lambda s: s.boundary(math.nan, [[0.0, 0.0]]), "0 to 1"),
        (lambda s: s.boundary(0.0, [[math.nan, 0.0]]), r"NaN.*\[-0.5, 0.5\]"),
        (lambda s: s.value(0.0, [[0.0, 0.0]], math.nan), "NaN.*to 1"),
        (lambda s: s.boundary(0.0, [[0.0, 0.0, 0.0]]), r"shape \(n, 2\)"),
    ],
)
def test_a_request_outside_what_was_solved_gives_the_range(tracking, ask, message):
    with pytest.raises(ProblemError, match=message):
        ask(tracking)


def test_coverage_follows_the_paths(spending):
    assert spending.covers(0.5, [[0.5], [50.0]]).tolist() == [True, False]
    assert spending.covers(0.0, [[0.0], [0.5]]).tolist() == [True, False]


def test_a_saved_solution_answers_the_same_in_a_new_process(spending, tmp_path):
    spending.save(tmp_path)
    question = "(s.value(0.5, [[0.4]], 0.3).item(), s.plan([0.0], 1.0).reward.mean)"
    script = (
        "import sys; from solver_cases import *; from socc_models import Solution;"
        f"s = Solution.load(sys.argv[1], effort_problem(), 'cpu'); print({question})"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parent)
    assert printed.decode().strip() == str(eval(question, {"s": spending}))


def test_planning_from_a_saved_solution_never_imports_the_trainer(spending, tmp_path):
    spending.save(tmp_path)
    script = (
        "import sys; from solver_cases import effort_problem; from socc_models import Solution;"
        "plan = Solution.load(sys.argv[1], effort_problem(), 'cpu').plan([0.0], 1.0);"
        "plan.advice(0.5, [[0.5]]); plan.simulate(10); print(*sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parent)
    modules = printed.decode().split()
    assert "socc_models.solution.planning" in modules
    assert [name for name in modules if name.startswith(("socc_models.training", "prefect", "mlflow"))] == []


@pytest.mark.parametrize(
    ("changes", "part"),
    [
        ({"steps": 9}, "steps"),
        ({"cost": lambda x: (x[:, 0] - 1.5).relu()}, "cost"),
        ({"controls": Box([-2.0], [3.0])}, "controls"),
        ({"drift": lambda t, x, u: 1.001 * u}, "drift"),
    ],
)
def test_loading_with_another_problem_is_refused(spending, tmp_path, changes, part):
    spending.save(tmp_path)
    with pytest.raises(ProblemError, match=f"another problem: they differ in {part}"):
        Solution.load(tmp_path, effort_problem(**changes))


def test_loading_with_another_correlation_is_refused(tracking, tmp_path):
    tracking.save(tmp_path)
    with pytest.raises(ProblemError, match="differ in diffusion"):
        Solution.load(tmp_path, replace(tracking.problem, diffusion=[[0.3, 0.0], [0.3, 0.0]]))


def test_queries_answer_where_the_reward_is_undefined():
    problem = effort_problem(initial=Box([20.0], [21.0]), reward=lambda x: x[:, 0].log())
    solution = solve(problem, settings=TINY, device="cpu")
    answers = solution.boundary(0.5, [[-1.0]]), *solution.control(0.875, [[-1.0]], 1.0)
    assert all(answer.isfinite().all() for answer in answers)
    assert float(solution.boundary(1.0, [[-1.0]])) == 0


def test_one_step_with_a_discontinuity_and_a_fixed_control():
    """G = 1{x < 0} has the integrand -phi(x / sd) / sqrt(dt), and w = Phi(-x / sd)."""
    problem = effort_problem(
        steps=1, controls=Box([0.0], [0.0]), cost=lambda x: x[:, 0] < 0, running_cost=None
    )
    solution = solve(problem, settings=BRIEF, device="cpu")
    _, a = solution.control(0.0, [[0.0], [0.2]], 1.0)
    assert a[:, 0].tolist() == pytest.approx([-0.399, -0.242], abs=0.08)
    assert float(solution.boundary(0.0, [[0.0]])) == pytest.approx(0.5, abs=0.01)


def test_no_noise_and_a_constant_cost():
    problem = effort_problem(
        diffusion=[[0.0]], cost=lambda x: torch.full_like(x[:, 0], 0.3), running_cost=None
    )
    plan = solve(problem, settings=BRIEF, device="cpu").plan([0.0], 0.3)
    assert (plan.reward.mean, plan.cost.mean) == pytest.approx((2, 0.3), rel=0.005)


def test_the_least_cvar_is_cash_from_every_start():
    problem = fund(limit=CVaR(0.9, reference=1.0), wealth=[0.5, 2.0], steps=4)
    solution, starts = solve(problem, effort="quick", device="cpu"), torch.tensor([[0.55], [1.0], [1.95]])
    torch.testing.assert_close(solution.boundary(0.0, starts), 1 - starts[:, 0], atol=0.04, rtol=0)
    assert solution.plan([1.95], -0.7).reward.mean > 2.0


def ties_in(solution):
    system, network, draws = solution.system, solution.networks["control"], solution.draws("test").fork(0, "")
    batch = next(batches(system, network, Target(whole_frontier), draws, 512))
    return find_ties(system, network, batch, draws)


def test_a_cheap_control_is_no_tie():
    """With g = u0^2 + u1^2 / 200, doing nothing is the only control of least cost."""
    solution = brief(
        controls=Box([-2.0, -2.0], [2.0, 2.0]),
        drift=lambda t, x, u: u.sum(1),
        running_cost=lambda t, x, u: u[:, 0] ** 2 + u[:, 1] ** 2 / 200,
    )
    assert ties_in(solution) is None


def test_a_free_control_is_a_tie(tracking):
    torch.testing.assert_close(ties_in(tracking), torch.tensor([[0.0, 0.0], [0.0, 1.0]]), atol=1e-3, rtol=0)


def test_a_start_that_cannot_spend_the_budget_finds_it_slack():
    """The second state is the price of effort: at 0.01, full effort costs 0.04."""
    solution = brief(
        initial=Box([0.0, 0.01], [0.0, 1.0]),
        drift=lambda t, x, u: u * x.new_tensor([1, 0]),
        diffusion=[[0.2], [0.0]],
        running_cost=lambda t, x, u: x[:, 1] * u[:, 0] ** 2,
        max_budget=0.2,
    )
    plan = solution.plan([0.0, 0.01], 0.2)
    assert (plan.reward.mean, plan.cost.mean) == pytest.approx((2, 0.04), rel=0.01)
    assert (plan.binding, plan.shadow_price) == (False, 0)


def test_a_limit_that_paths_hardly_reach():
    money = 1e6
    problem = fund(limit=ExpectedShortfall(0.15 * money), wealth=[0.9 * money, 1.2 * money], start=[money])
    plan = solve(problem, settings=BRIEF, device="cpu").plan([money], 0.01 * money)
    assert plan.reward.mean == pytest.approx(money * (1 + 0.06 * 1.5 / 12) ** 24, rel=0.002)


def test_a_discontinuity_is_found_beside_points_where_the_function_is_undefined():
    points = torch.linspace(-1, 3, 40)[:, None]
    assert is_discontinuous(lambda x: x[:, 0].sqrt() + (x[:, 0] > 1.2), points)
    assert not is_discontinuous(lambda x: x[:, 0].log1p(), points - 0.5)


def test_the_integrand_feels_noises_of_opposite_sign():
    problem = effort_problem(
        steps=1,
        controls=Box([0.0], [0.0]),
        diffusion=[[0.2, -0.2]],
        cost=lambda x: x[:, 0].relu(),
        running_cost=None,
    )
    _, a = solve(problem, settings=TINY, device="cpu").control(0.0, [[0.05]], 1.0)
    above = 0.5 * math.erfc(-0.05 / 0.4)
    assert a[0].tolist() == pytest.approx([0.2 * above, -0.2 * above], abs=0.03)


def test_long_noisy_paths_still_train_on_many_starts():
    problem = effort_problem(steps=2000, initial=Box(0.0, 1.0), diffusion=[[0.02] * 100])
    stored = draw_samples(problem, noises=100, seed=0).training
    starts = with_enough_starts(problem, stored, seed=0).starts
    assert len(stored.starts) < 100
    assert np.diff(np.sort(np.r_[0, starts[:, 0], 1])).max() < 0.002
