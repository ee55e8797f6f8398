"""The frontier, the checks and the estimated gap, against solutions that use no network."""

from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.gap_estimate import by_grid, by_riccati, true_gap
from benchmarks.references import solve_on_grid, stretched_grid
from socc_models import solve
from socc_models.catalogue.regulator import Regulator, regulator
from socc_models.settings import stage_settings
from socc_models.stages import run_stage


@pytest.fixture(scope="module")
def exact(fund_solution):
    return solve_on_grid(fund_solution.problem, stretched_grid(0.01, 8, 1.1, 0.15, 201), controls=31)


def test_the_simulated_frontier_lies_just_under_the_exact_one(fund_evaluation, exact):
    points = fund_evaluation.frontier
    assert (np.diff(points["cost"]) > 0).all()
    assert points["cost"][0] == pytest.approx(exact.boundary(1.0), abs=0.001)
    best = exact.value(1.0, points["cost"][1:])
    noise = 4 * (points["reward_stderr"] + points["shadow_price"] * points["cost_stderr"])[1:] + 3e-4
    assert (points["reward"][1:] < best + noise).all() and (points["reward"][1:] > best - noise - 0.004).all()
    assert points["network_value"][1:] == pytest.approx(best, abs=0.01)


def test_the_least_cost_over_the_starts_is_exact_to_its_small_error(fund_evaluation, exact):
    found = fund_evaluation.over_starts["boundary"]
    assert found.simulated.stderr < 2e-4
    assert found.simulated.mean == pytest.approx(
        exact.boundary(np.linspace(0.9, 1.2, 1001)).mean(), abs=0.001
    )
    assert found.network - found.simulated.mean == pytest.approx(found.error.mean)


def test_the_budget_process_is_a_martingale_that_tracks_the_cost(fund_evaluation):
    found = fund_evaluation.martingale
    assert abs(found.end_miss.mean) < 4 * found.end_miss.stderr + 2e-4
    assert 0.95 < found.explained < 1
    assert 0 < found.deepest_dip.mean < found.end_spread


def test_exported_paths_add_up(fund_evaluation):
    paths = {name: column.reshape(-1, 25) for name, column in fund_evaluation.paths.items()}
    assert list(paths) == [
        "path",
        "time",
        "wealth",
        "stock",
        "remaining_budget",
        "reward_so_far",
        "cost_so_far",
    ]
    assert paths["time"][3] == pytest.approx(np.arange(25) / 12) and (paths["path"][3] == 3).all()
    assert paths["remaining_budget"][:, 0] == pytest.approx(0.08, abs=1e-6)
    assert paths["reward_so_far"][:, -1] == pytest.approx(paths["wealth"][:, -1])
    assert paths["cost_so_far"][:, -1] == pytest.approx((1.1 - paths["wealth"][:, -1]).clip(0), abs=1e-6)
    assert paths["remaining_budget"][:, -1] == pytest.approx(paths["cost_so_far"][:, -1], abs=1e-6)


def test_a_well_trained_run_has_a_small_gap_and_is_estimated_to(fund_solution, fund_evaluation):
    truth = true_gap(fund_solution, fund_evaluation, partial(by_grid, fund_solution.problem, 1.1))
    assert truth.mean < 0.01
    assert fund_evaluation.gap.mean == pytest.approx(truth.mean, abs=0.004)
    assert all(residual.euler < 0.2 for residual in fund_evaluation.residuals.values())


def test_a_spoilt_policy_is_flagged_with_about_its_true_gap(evaluated):
    solution = solve(regulator(), effort="quick", device="cpu")
    policy = solution.networks["control"].actor
    with torch.no_grad():
        policy.last.mul_(0.45)  # part of the way to one control for every state
    solution.networks["control"].last_gain = None  # or the gap would be read from training's record
    upstream = {"samples": solution.system.samples(0), **solution.networks}
    solution.networks["value"] = run_stage(
        "value", solution.problem, upstream, stage_settings("quick")["value"], "cpu"
    )
    found = evaluated(solution, paths=1024, budget=0.8)
    truth = true_gap(solution, found, partial(by_riccati, Regulator.checked()))
    assert truth.mean > 0.03
    assert truth.mean / 4 < found.gap.mean < 4 * truth.mean
    assert found.summary()["undertrained"]


def test_an_undertrained_run_is_flagged(evaluated, briefly):
    solution = briefly(regulator(), iterations=4)
    assert evaluated(solution, paths=1024).summary()["undertrained"]
    solution.networks["control"].last_gain = None
    found = evaluated(solution, paths=1024)
    assert found.residuals["value"].euler > 0.2
    summary = found.summary()
    assert "undertrained" in summary["headline"] and "estimated" in summary["warnings"][0]
