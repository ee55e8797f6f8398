"""Each law of noise reaches training and planning as it is: skew, rare jumps and dependence in time."""

import numpy as np
import pytest
import torch
from mandate_cases import BRIEF, crashes, walk

from socc_models import Box, Empirical, Normal, ProblemError, Sampled, Scenarios, Solution, solve
from socc_models.dynamics.checks import check_problem
from socc_models.dynamics.latin_hypercube import draw_in_blocks
from socc_models.dynamics.rollout import record
from socc_models.dynamics.system import System
from socc_models.evaluation import evaluate
from socc_models.settings import stage_settings

SKEWED = np.random.default_rng(0).lognormal(size=(500, 2)) - 2
WEIGHTS = np.random.default_rng(1).dirichlet(np.ones(500))
LOSSES = np.maximum(-SKEWED[:, 0], 0)
# E[z-] for the crashes is 0.99 E[(-0.3 - Z)+] + 0.01 x 19.7.
LAWS = {
    "normal": (Normal(3), 0.398942),
    "sampled": (Sampled(crashes), 0.99 * 0.266761 + 0.197),
    "empirical": (Empirical(SKEWED), LOSSES.mean()),
    "weighted": (Empirical(SKEWED, WEIGHTS), LOSSES @ WEIGHTS),
    "two rows": (Empirical([-1.0, 2.0], [0.25, 0.75]), 0.25),
}


def stream(noise, use="training", **changes):
    system = System(walk(noise, **changes), torch.device("cpu"))
    return system, system.draws(getattr(system.samples(0), use)).seeded(0, "test")


@pytest.mark.parametrize("name", LAWS)
def test_paths_and_the_look_ahead_both_have_the_laws_mean_and_the_look_ahead_is_quiet(name):
    (noise, expected), n = LAWS[name], 8192
    system, draws = stream(noise)
    date, x, u = torch.zeros(n), torch.zeros(n, 1), torch.ones(n, 1)
    points, weights = system.nodes(date, x, u, draws, 1, torch.ones(1))
    ahead = ((-points[..., 0]).relu() * weights).sum(0)
    plain = (-record(system, lambda date, x: u, x, draws).states.diff(dim=1)).relu().flatten()
    for values in (ahead, plain):
        assert float(values.mean()) == pytest.approx(
            expected, abs=4 * float(values.std()) / len(values) ** 0.5 + 2e-3
        )
    assert ahead.std() < plain.std() / 4


def test_a_table_of_a_samplers_draws_is_far_closer_to_its_mean_than_chance_would_be():
    rows = draw_in_blocks(Sampled(crashes), 64_000, 1, seed=0)
    assert abs(float(rows.mean()) - 0.1) < float(rows.std()) / 64_000**0.5 / 10


def test_scenarios_stay_whole_and_no_path_serves_two_uses():
    paths = Scenarios(np.arange(400)[:, None] + np.arange(4) / 8)
    seen = []
    for use, count in (("training", 200), ("calibration", 120), ("test", 80)):
        system, draws = stream(paths, use)
        moves = record(system, lambda date, x: x**0, torch.zeros(count, 1), draws).states.diff(dim=1)[..., 0]
        assert torch.equal(moves - moves[:, :1], (torch.arange(4) / 8).expand(count, -1))
        seen += moves[:, 0].tolist()
    assert sorted(seen) == list(range(400))


@pytest.fixture(scope="module")
def trending():
    """Each path keeps the sign of its first move, which only dependence in time lets a policy use."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (1000, 1))
    problem = walk(
        Scenarios(signs * np.random.default_rng(1).uniform(0.5, 1.5, (1000, 4))),
        initial=Box([0.0, 0.0], [0.0, 0.0]),
        transition=lambda t, x, u, z: torch.cat([x[:, :1] + u * z, z], 1),
        limits={"loss": lambda x: x[:, 0] < -0.3},
    )
    return solve(problem, effort="quick", settings=BRIEF)


def test_a_plan_uses_the_trend_and_its_error_counts_only_the_paths_that_exist(trending):
    plan = trending.plan([0.0, 0.0], {"loss": 0.3})
    assert plan.reward.mean == pytest.approx(1.5, abs=4 * plan.reward.stderr)
    assert plan.reward.stderr == pytest.approx(float(plan.simulate(200).reward.std()) / 200**0.5, rel=1e-3)


def test_scenarios_cannot_show_a_rarer_event_than_they_could_hold(trending):
    with pytest.raises(ProblemError, match=r"too few to show that loss is as low as 0\.0001"):
        trending.plan([0.0, 0.0], {"loss": 1e-4})


def test_a_crash_that_calibration_never_meets_is_not_taken_for_impossible():
    paths = np.full((200, 4), 0.1)
    paths[np.random.default_rng(0).permutation(200)[:2], 1] = -5.0  # both fall among the training paths
    problem = walk(Scenarios(paths), controls=Box(1.0, 1.0), limits={"ruin": lambda x: x[:, 0] < 0})
    solution = solve(problem, settings={"iterations": 2, "scouting": 2, "batch": 32, "samples.seed": 0})
    assert solution.draws("calibration").shocks.table.min() > 0
    with pytest.raises(ProblemError, match="too few"):
        solution.plan([0.0], {"ruin": 0.001})
    found = evaluate(solution, stage_settings(overrides={"paths": 64})["evaluation"])
    assert found.budget >= 5 / 60  # one that nobody asked for rises to what the paths can show


def test_a_sampler_on_numpys_global_generator_follows_the_seed_and_leaves_that_generator_alone():
    problem, before = walk(Sampled(lambda n, _: np.random.standard_t(4, n))), np.random.get_state()[1].copy()
    check_problem(problem)
    first, again = (System(problem, torch.device("cpu")).samples(0) for _ in range(2))
    assert (first.test.increments == again.test.increments).all()
    assert (first.test.increments != first.training.increments).any()
    assert (np.random.get_state()[1] == before).all()


def test_an_evaluation_leaves_out_what_scenarios_cannot_give(trending):
    found = evaluate(trending, stage_settings()["evaluation"] | {"budget": {"loss": 0.3}})
    assert (found.test_paths, found.residuals, found.martingale) == (200, {}, None)
    assert found.summary()["plan"]["costs"]["loss"]["mean"] <= 0.3


def test_a_saved_solution_knows_its_table(trending, tmp_path):
    trending.save(tmp_path)
    changed = trending.problem.noise.paths.clone()
    changed[777, 2] += 0.5
    other = walk(**vars(trending.problem) | {"noise": Scenarios(changed)})
    assert Solution.load(tmp_path, trending.problem).value(0, [0, 0], 0.3) == trending.value(0, [0, 0], 0.3)
    with pytest.raises(ProblemError, match=r"differ in .*noise"):
        Solution.load(tmp_path, other)
