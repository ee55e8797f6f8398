"""Many states that no quadratic describes."""

from dataclasses import replace

from benchmarks.problems import double_well
from socc_models import solve


def test_twelve_particles_that_share_a_budget_come_near_the_grids_frontier():
    one = double_well()
    case = replace(one, problem=replace(one.problem, steps=10), controls=41, copies=12)
    judge = case.judge()
    start = judge.starts[0]
    (budget,) = judge.budgets(start, [0.3])
    plan = solve(judge.problem, effort="quick", device="cpu").plan(start, budget)
    score = judge.score(plan.act, start, budget)
    assert score.gap_as_spent < 0.4
    assert score.overspend < 3 * score.noise
