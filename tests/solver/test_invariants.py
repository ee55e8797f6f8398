"""What holds by construction, at any state and however little the networks were trained."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2
from solver_cases import TINY, Tracking, effort_problem

from socc_models import Box, ProblemError, Simplex, solve
from socc_models.dynamics.quadrature import quadrature_nodes, rules
from socc_models.dynamics.system import System
from socc_models.networks.storage import FORMAT_VERSION, load_network, write_tensors
from socc_models.solution.answers import spline_between_alphas

CPU = torch.device("cpu")
times = st.floats(0, 1)
states = st.lists(st.floats(-30, 30), min_size=2, max_size=2)


@pytest.fixture(scope="module")
def on_simplex():
    problem = effort_problem(
        initial=Box([1.0], [2.0]),
        controls=Simplex(3),
        drift=lambda t, x, u: x * (u @ x.new_tensor([[0.02], [0.05], [0.08]])),
        diffusion=lambda t, x, u: (x * u * x.new_tensor([0.05, 0.15, 0.3]))[:, None],
        cost=lambda x: (x[:, 0] - 1.5) ** 2,
        running_cost=None,
    )
    return solve(problem, settings={"iterations": 20}, device="cpu")


@given(t=times, x=states)
def test_value_starts_at_the_boundary_value_then_rises_concavely(tracking, t, x):
    least, at_least = tracking.boundary(t, [x]), tracking.boundary_value(t, [x])
    values = tracking.value(
        t, [x] * 41, tracking.boundary(t, [x] * 41).double() + torch.linspace(0, 2, 41).double()
    )
    rounding = 1e-5 * (1 + values.abs().max())
    assert tracking.value(t, [x], least) == at_least
    assert (values.diff() >= -rounding).all()
    assert (values.diff(n=2) <= rounding).all()
    assert tracking.value(t, [x], least - 0.01 - 1e-4 * least.abs()) == -math.inf


def test_the_spline_from_nodes_to_lines_follows_a_smooth_curve():
    nodes, lines, spline = spline_between_alphas(CPU)
    torch.testing.assert_close(
        spline @ (3 * nodes).double().sin(), (3 * lines).double().sin(), atol=5e-4, rtol=0
    )


@given(x=states, slack=st.floats(0, 5))
def test_at_the_horizon_the_boundary_is_g_and_the_value_is_f(tracking, x, slack):
    x = torch.tensor([x])
    assert tracking.boundary(1.0, x) == Tracking.problem.cost(x)
    assert tracking.value(1.0, x, Tracking.problem.cost(x) + slack) == Tracking.problem.reward(x)


@given(t=times, x=states, short=st.floats(0, 5))
def test_without_slack_the_control_is_the_least_cost_one(tracking, t, x, short):
    t = min(t, 0.99)
    u, _ = tracking.control(t, [x], tracking.boundary(t, [x]) - short)
    torch.testing.assert_close(u, tracking.boundary_control(t, [x]))


@given(t=times, x=st.floats(allow_nan=False, allow_infinity=False), p=st.floats(allow_nan=False))
def test_weights_stay_on_the_simplex_at_any_state(on_simplex, t, x, p):
    for u in (on_simplex.boundary_control(t, [[x]]), on_simplex.control(t, [[x]], p)[0]):
        assert (u >= 0).all()
        assert float(u.sum()) == pytest.approx(1, abs=1e-5)


@given(st.lists(st.floats(-5, 5), min_size=4, max_size=4))
def test_the_projection_is_the_nearest_point_of_the_simplex(raw):
    raw = torch.tensor([raw])
    nearest = Simplex(4).on(CPU).project(raw)
    assert ((torch.eye(4) - nearest) @ (raw - nearest).T <= 1e-5).all()


@pytest.mark.parametrize("noises", [1, 2, 10, 100])
def test_every_quadrature_rule_has_the_right_variance_and_together_they_are_normal(noises):
    nodes, weights = rules(noises, CPU).double().chunk(2)
    variances = (weights * nodes**2).sum(0)
    torch.testing.assert_close(variances, torch.full_like(variances, noises), atol=0, rtol=1e-5)
    for chance in (0.003, 0.1, 0.3, 0.5, 0.9):
        tail = (weights * (nodes**2 > chi2.isf(chance, noises))).sum(0).mean()
        assert float(tail) == pytest.approx(chance, abs=2e-4)


@pytest.mark.parametrize("ruler", [torch.ones(2), None], ids=["along the main direction", "radial"])
@pytest.mark.parametrize("strata", [1, 2])
def test_quadrature_nodes_give_the_mean_of_a_kink_under_correlated_noise(ruler, strata):
    draws = (system := System(effort_problem(), CPU)).draws(system.samples(0).test).seeded(0, "test")
    sigma, across = torch.tensor([[1.0, 0.5, 0.0], [-0.3, 0.8, 0.6]]), torch.tensor([1.0, -2.0])
    points, weights = quadrature_nodes(torch.zeros(50_000, 2), sigma, 0.25, ruler, draws, strata)
    means = (weights * (points @ across).relu()).sum(0)
    exact = 0.5 * float((across @ sigma).norm()) / math.sqrt(2 * math.pi)
    assert float(means.mean()) == pytest.approx(exact, abs=4 * float(means.std()) / math.sqrt(len(means)))


def test_samples_have_variance_dt_and_share_no_paths():
    samples = System(Tracking.problem, CPU).samples(0)
    rows = samples.training.increments.reshape(-1, 2).astype(float)
    assert rows.T @ rows / len(rows) == pytest.approx(torch.eye(2).numpy() / Tracking.steps, abs=1e-6)
    assert not (samples.training.increments == samples.test.increments).all(axis=(1, 2)).any()


def test_a_seed_gives_one_result_and_torchs_globals_are_left_alone():
    def answer(seed):
        return solve(effort_problem(), seed=seed, settings=TINY, device="cpu").value(0.5, [[0.1]], 5.0)

    state, first = torch.get_rng_state(), answer(0)
    assert torch.equal(torch.get_rng_state(), state)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            assert answer(0) == first != answer(1)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("version", "advice"), [(FORMAT_VERSION + 1, "upgrade"), (1, "solve again")])
def test_networks_of_another_format_are_refused(tmp_path, version, advice):
    write_tensors(tmp_path / "network", {}, {"version": version})
    with pytest.raises(ProblemError, match=f"format {version}.*{advice}"):
        load_network(tmp_path / "network", "cpu")
