import json
import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

from benchmarks.random_problems import cache, draw, judging, oracle
from benchmarks.random_problems.__main__ import main
from benchmarks.random_problems.candidates import Fixed
from benchmarks.random_problems.case import Case, first, zero
from benchmarks.random_problems.draws import FAMILIES, draw_case
from benchmarks.random_problems.idle import with_idle_state
from benchmarks.random_problems.simulation import centre, charged, figure, simulate
from benchmarks.random_problems.stores import Store
from socc_models import Box, CVaR, InfeasibleBudget, Problem


def walk(**changes):
    """dX = u dt + 0.2 dW. With E[sum u^2 dt] <= p, the most that E[X_1] can be is sqrt(p)."""
    fields = {
        "horizon": 1.0,
        "steps": 3,
        "initial": Box([0.0], [0.0]),
        "controls": Box([0.0], [1.0]),
        "drift": lambda t, x, u: u,
        "diffusion": lambda t, x, u: x.new_full((1, 1), 0.2),
        "reward": first,
        "cost": zero,
        "running_cost": lambda t, x, u: u[:, 0] ** 2,
    }
    return Case(Problem(**fields | changes), [0.0], "a walk")


def constant(control):
    return Fixed(torch.tensor([control], dtype=torch.float64))


def short_run(case):
    return simulate(case.problem, case.start, [Fixed(centre(case.problem))], 4, 0)[0]


@pytest.fixture(scope="module")
def walk_oracle():
    return oracle.find_oracle(walk(), 1, 0, work=200)


def test_draws_are_valid_and_cover_every_family_and_limit():
    cases = [draw_case(1, index) for index in range(40)]
    assert {case.family for case in cases} == set(FAMILIES)
    assert len({case.risk and case.risk.kind for case in cases}) == 5
    assert sum(case.problem.steps > 120 for case in cases) == 3
    for case in cases:
        assert all(column.isfinite().all() for column in short_run(case))
        if isinstance(box := case.problem.initial, Box):
            assert all(low <= x <= high for low, x, high in zip(box.low, case.start, box.high, strict=True))


def test_a_draw_depends_on_its_seed_and_index_alone():
    assert draw(1, 3)[1:] == draw(1, 3)[1:] != draw(1, 43)[1:]
    assert torch.equal(short_run(draw_case(1, 3)).reward, short_run(draw_case(1, 3)).reward)


def test_an_idle_state_changes_nothing():
    case = draw_case(1, 4)
    torch.testing.assert_close(short_run(case), short_run(with_idle_state(case, 5.0, 6.0)))


def test_simulated_cvar_is_the_normal_laws():
    problem = walk(cost=CVaR(0.95), running_cost=None).problem
    (run,) = simulate(problem, [0.0], [constant(0.5)], 40_000, 0)
    cvar = figure(charged(problem, run))
    assert figure(run.reward).mean == pytest.approx(0.5)
    assert cvar.mean == pytest.approx(0.2 * norm.pdf(norm.ppf(0.95)) / 0.05 - 0.5, abs=4 * cvar.error)


def test_a_timetable_buys_low_and_sells_high_within_its_cycles():
    policy = Store(np.array([3.0, 1.0, 5.0]), 2.0, 2.0, 1.0, 0.0, 0.0).timetable(0.5)
    states = torch.tensor([[[0.0, 0.0]], [[0.0, 0.0]], [[0.0, 1.0]]], dtype=torch.float64)
    assert [float(policy(date, x)) for date, x in enumerate(states)] == pytest.approx([0, 0.5, -1])


def test_the_oracle_lies_on_the_exact_frontier(walk_oracle):
    assert (walk_oracle.reward_span, walk_oracle.cost_span) == pytest.approx((1, 1), abs=0.04)
    for one in walk_oracle.references:
        assert one.cost < one.budget
        assert float(one.rewards.mean()) == pytest.approx(math.sqrt(one.cost), abs=0.01)


def test_the_cache_returns_what_was_saved(walk_oracle, tmp_path):
    cache.save(walk_oracle, tmp_path / "oracle.npz")
    saved, loaded = walk_oracle.references[1], cache.load(tmp_path / "oracle.npz").references[1]
    assert loaded.budget == saved.budget
    assert torch.equal(loaded.rewards, saved.rewards)


@pytest.mark.parametrize(("share", "verdict"), [(1.0, "right"), (0.9, "short"), (1.01, "false met")])
def test_verdicts(walk_oracle, share, verdict):
    inner = walk_oracle.references[1]
    policy = constant(share * math.sqrt(inner.budget))
    assert judging.compare(walk(), walk_oracle, inner, policy, 1, 0)["verdict"] == verdict


def test_a_refusal_fails_the_run(walk_oracle, monkeypatch, tmp_path, capsys):
    class Refusing:
        def plan(self, start, budget):
            raise InfeasibleBudget(budget, 2 * budget)

    monkeypatch.setattr(judging, "solve", lambda problem, **options: Refusing())
    (tmp_path / "shard.jsonl").write_text(json.dumps(judging.judge(walk(), walk_oracle, 1, 0, "quick")))
    assert main(["--summary", str(tmp_path / "shard.jsonl")]) == 1
    assert "1 false refusals: fail" in capsys.readouterr().out
