"""What a plan promises however badly its networks were trained, judged by plain simulation."""

import itertools

import pytest
import torch
from solver_cases import BRIEF, TINY, effort_problem

from benchmarks.plain_simulation import hold, reward_within, simulate
from socc_models import Box, CVaR, InfeasibleBudget, ProblemError, Solution, TrainingError, solve
from socc_models.catalogue import fund
from socc_models.settings import stage_settings
from socc_models.solution.solution import NETWORKS
from socc_models.stages import run_stage

# A problem, its start, constant controls to try, and budgets that some of those meet.
CASES = {
    "inside the box": (effort_problem(steps=4), [0.0], [[u / 10] for u in range(21)], [0.0, 0.3, 1.5]),
    "a corner of the box": (
        effort_problem(
            steps=4,
            controls=Box([-1.0] * 3, [1.0] * 3),
            drift=lambda t, x, u: (u.prod(1) + 0.1 * u[:, 0])[:, None],
            running_cost=lambda t, x, u: 1 + u[:, 1],
        ),
        [0.0],
        list(itertools.product([-1.0, 1.0], repeat=3)),
        [0.0, 3.0],
    ),
    "CVaR on a simplex": (
        fund(drift=[0.04, 0.09], volatility=[0.1, 0.25], steps=4, long_only=True, limit=CVaR(0.9, 1.0)),
        [1.0],
        [[a / 5, b / 5, 1 - (a + b) / 5] for a in range(6) for b in range(6 - a)],
        [0.001, 0.15, 1.0],
    ),
    "a probability": (
        effort_problem(steps=4, reward=lambda x: -x[:, 0], cost=lambda x: x[:, 0] < 1.8, running_cost=None),
        [0.0],
        [[u / 20] for u in range(30, 41)],
        [0.2, 0.6],
    ),
}


@pytest.fixture(scope="module", params=CASES)
def untrained(request):
    problem, *rest = CASES[request.param]
    return solve(problem, settings=TINY, device="cpu"), *rest


def test_a_plan_is_never_worse_than_the_best_constant_control(untrained):
    solution, start, constants, budgets = untrained
    figures = [simulate(solution.problem, start, hold(u)) for u in constants]
    rewards = [reward.mean for reward, _ in figures]
    for budget in budgets:
        best = max(reward.mean for reward, cost in figures if cost.bound(3) <= budget)
        earned = reward_within(solution.problem, start, solution.plan(start, budget).act, budget)
        assert earned >= best - 0.005 * (max(rewards) - min(rewards))


def test_a_refusals_least_budget_is_accepted_and_is_no_more_than_a_constants(untrained):
    solution, start, constants, _ = untrained
    with pytest.raises(InfeasibleBudget) as refusal:
        solution.plan(start, -1.0)
    least = refusal.value.least_budget
    reward_within(solution.problem, start, solution.plan(start, least).act, least)
    assert least <= min(simulate(solution.problem, start, hold(u))[1].bound(6) for u in constants) + 1e-5


@pytest.mark.parametrize("settings", [{}, {"iterations": 60}], ids=["quick", "fewer iterations"])
def test_an_absurd_learning_rate_fails_aloud_or_still_meets_the_budget(settings):
    problem = fund(steps=4)
    try:
        solution = solve(problem, effort="quick", settings=settings | {"learning_rate": 0.9}, device="cpu")
    except TrainingError:
        assert not settings, "fewer iterations than quick effort gives are kept to, whatever comes of it"
        return
    assert reward_within(problem, [1.0], solution.plan([1.0], 0.12).act, 0.12) > 1.05


def test_few_iterations_are_an_allowance_that_no_stage_restarts_on():
    """Steps 1 and 4 try two methods and refit their critic, which stays within three times the setting."""
    problem, settings = effort_problem(steps=2), stage_settings("quick", overrides={"iterations": 25})
    results, counts = {}, []
    for name in ("samples", *NETWORKS):
        results[name] = run_stage(
            name, problem, results, settings[name], "cpu", lambda done, total, loss: counts.append(done)
        )
    assert 25 <= max(counts) <= 3 * 25


def test_a_state_too_large_for_its_spread_gets_its_true_cost_or_a_refusal_that_names_precision():
    level = 1e6
    problem = effort_problem(
        steps=50,
        initial=Box(level, level),
        diffusion=[[2.0]],
        reward=lambda x: level - x[:, 0],
        cost=lambda x: (level - x[:, 0]).relu(),
        running_cost=None,
    )
    try:
        plan = solve(problem, settings=BRIEF, device="cpu").plan([level], 0.2)
    except ProblemError as refusal:
        assert "precision" in str(refusal)
    else:
        reward_within(problem, [level], plan.act, 0.2)


@pytest.mark.parametrize("paths", [1, 0, -5, 100.5, "many"])
def test_a_plan_refuses_too_few_paths_for_a_standard_error(spending, paths):
    with pytest.raises(ProblemError, match=f"paths must be a whole number from 64 .* got '?{paths}"):
        spending.plan([0.0], 1.0, paths=paths)


def test_a_state_far_from_all_paths_is_not_covered_though_it_is_inside_their_box(tmp_path):
    """Both states feel the same noise, so paths keep to the diagonal."""
    problem = effort_problem(
        initial=Box([0.0, 0.0], [0.0, 0.0]),
        drift=lambda t, x, u: 0.1 * u.repeat(1, 2),
        diffusion=[[1.0], [1.0]],
    )
    solved = solve(problem, settings=TINY, device="cpu")
    solved.save(tmp_path)
    x = torch.tensor([[1.0, 1.0], [-1.0, -1.0], [1.0, -1.0]])
    for solution in (solved, Solution.load(tmp_path, problem, "cpu")):
        low, high = solution.covered_range(0.5)
        assert ((low < x) & (x < high)).all()
        assert solution.covers(0.5, x).tolist() == [True, True, False]
        assert (
            solution.covers(0.5, solution.plan([0.0, 0.0], 1.0).simulate().states[:, 4]).float().mean() > 0.99
        )


def test_a_budget_that_is_too_close_to_call_gets_more_paths_before_a_refusal():
    """The final state is N(0, 0.2^2) whatever is done, so the cost is 3 x 0.2^4."""
    problem = effort_problem(steps=4, controls=Box(0.0, 0.0), cost=lambda x: x[:, 0] ** 4, running_cost=None)
    solution, cost = solve(problem, settings=TINY, device="cpu"), 3 * 0.2**4
    with pytest.raises(InfeasibleBudget) as refusal:
        solution.plan([0.0], cost / 2, paths=1024)
    budget = (cost + refusal.value.least_budget) / 2
    assert cost < budget
    plan = solution.plan([0.0], budget, paths=1024)
    assert plan.cost.mean == pytest.approx(cost, abs=3 * plan.cost.stderr)
