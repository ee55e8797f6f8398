"""The battery's statement, against books kept in NumPy. Nothing here trains."""

import math
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from socc_models import CVaR, ProblemError
from socc_models.catalogue import battery
from socc_models.dynamics.checks import check_problem
from socc_models.problem_file import build_problem, identity, read, resolve

ROOT = Path(__file__).parents[2]
FORECAST = [30.0, -12.0, -40.0, 5.0, 80.0, 140.0, 60.0, 35.0]
ERRORS = {"persistence": 0.7, "innovations": [-3.0, 0.5, 40.0]}
BOTH = {"cycles": "cycles", "tail": CVaR(0.9)}


def follow(problem, start, shares, noise):
    """Each state (steps + 1, n, d), and the profit and cycles (n,), under controls and noise (steps, n)."""
    states, profit, cycles = [torch.tensor(start, dtype=torch.float64).expand(shares.shape[1], -1)], 0, 0
    counted = next(iter(problem.constraints.values())).running
    for step, (u, z) in enumerate(zip(*(torch.tensor(a)[..., None] for a in (shares, noise)), strict=True)):
        t, x = torch.full_like(u[:, 0], step * problem.dt), states[-1]
        profit += problem.running_reward(t, x, u) * problem.dt if problem.running_reward else 0
        cycles += counted(t, x, u) * problem.dt
        moved = problem.transition(t, x, u, z) if problem.noise else x + problem.drift(t, x, u) * problem.dt
        states.append(moved)
    return torch.stack(states).numpy(), (profit + problem.reward(states[-1])).numpy(), cycles.numpy()


@pytest.mark.parametrize("hours", [1.0, 0.25])
@pytest.mark.parametrize("limits", [None, BOTH])
def test_a_timetable_earns_what_books_kept_by_hand_say(hours, limits):
    problem = battery(
        horizon=8 * hours,
        forecast=FORECAST,
        **ERRORS,
        capacity=10,
        power=2,
        efficiency=0.81,
        wear_cost=3,
        final_price=20,
        limits=limits,
    )
    check_problem(problem, "cpu")
    shares = np.array([[0.0, 1, 0.5, 0.25, -1, -1, -0.5, 0.1]] * 50).T
    noise = np.random.default_rng(0).choice(ERRORS["innovations"], shares.shape)
    states, profit, cycles = follow(problem, [34.0, 4.0, 0.0][: problem.initial.size], shares, noise)

    prices = np.array(
        [
            FORECAST[i] + 4 * 0.7**i + sum(0.7 ** (i - 1 - j) * noise[j] for j in range(i)) + 0 * noise[0]
            for i in range(8)
        ]
    )
    stored, drawn = (2 * hours * np.maximum(sign * shares, 0) for sign in (1, -1))
    cash = (prices * (0.9 * drawn - stored / 0.9) - 3 * drawn).sum(0)
    assert states[:-1, :, 0] == pytest.approx(prices)
    assert profit == pytest.approx(cash + 20 * (4 + (stored - drawn).sum(0)))
    assert cycles == pytest.approx((stored + drawn).sum(0) / 20)
    if limits:
        assert problem.limits["tail"].loss(torch.tensor(states[-1])).numpy() == pytest.approx(-profit)


@pytest.mark.parametrize("prices", [{"steps": 8}, {"forecast": FORECAST}])
@pytest.mark.parametrize("final", [[0, 0], [3.7, 3.7], [1, 2.5]])
def test_any_controls_end_at_the_final_charge_within_the_ratings(prices, final):
    problem = battery(horizon=4, power=0.7, final_charge=final, **prices)
    shares = np.random.default_rng(0).uniform(-2, 2, (8, 200)).clip(-1, 1)
    shares[:, :3] = [-1, 0, 1]
    for start in (problem.initial.low, problem.initial.high):
        charge = follow(problem, start, shares, 0 * shares)[0][..., 1]
        assert final[0] - 1e-9 <= charge[-1].min() <= charge[-1].max() <= final[1] + 1e-9
        assert -1e-9 <= charge.min() <= charge.max() <= 4 + 1e-9
        assert np.abs(np.diff(charge, axis=0)).max() <= 0.35 + 1e-9


def test_a_battery_at_rest_moves_only_when_the_final_charge_demands_it():
    problem, rest = battery(horizon=8, forecast=FORECAST, final_charge=3.5), np.zeros((8, 1))
    assert follow(problem, [30.0, 1.0], rest, rest)[0][:, 0, 1].tolist() == [1] * 6 + [1.5, 2.5, 3.5]


def test_a_forecast_with_no_history_has_the_normal_errors_that_are_stated():
    problem = battery(horizon=4, forecast=FORECAST, reversion=0.4, volatility=6)
    prices = follow(problem, [40.0, 0.0], np.zeros((1, 2)), np.array([[0.0, 1.0]]))[0][1, :, 0]
    assert prices[0] == pytest.approx(-12 + 10 * math.exp(-0.2))
    assert prices[1] - prices[0] == pytest.approx(6 * math.sqrt((1 - math.exp(-0.4)) / 0.8))


def test_constants_follow_the_state_to_its_device():
    problem = battery(horizon=8, forecast=FORECAST, **ERRORS, final_charge=2, wear_cost=1, limits=BOTH)
    t, x, u = (torch.zeros(5, *shape, device="meta") for shape in ((), (3,), (1,)))
    assert problem.transition(t, x, u, u).is_meta


def test_a_file_without_the_new_keys_keeps_the_identity_of_its_stored_runs():
    assert identity(resolve("battery")) == (
        '{"version": 1, "model": "battery", "horizon": 24.0, "steps": 24, "capacity": 4.0, "power": 1.0, '
        '"efficiency": 0.85, "mean_price": 60.0, "swing": 25.0, "peak": 17.0, "reversion": 0.3, '
        '"volatility": 8.0, "limit": {"kind": "cycles"}}'
    )


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"final_charge": 5}, "final_charge reaches 5 MWh; expected at most capacity = 4"),
        ({"initial_charge": [1, 50]}, "initial_charge reaches 50 MWh"),
        ({"horizon": 2, "initial_charge": 0, "final_charge": 3}, "in 2 hours only from 1 to 4 MWh"),
        ({"wear_cost": -1}, "wear_cost = -1: should be greater than or equal to 0"),
        ({"forecast": FORECAST, "steps": 24}, "the forecast has 8 prices, so delete steps = 24"),
        ({"forecast": FORECAST, "swing": 3}, "swing would have no effect with forecast"),
        (
            {"forecast": FORECAST, "volatility": 3, **ERRORS},
            "volatility would have no effect with innovations",
        ),
        ({"forecast": FORECAST, "persistence": 0.5}, "persistence and innovations go together"),
        (ERRORS, "innovations are the errors of a forecast"),
        ({"prices": "history.csv"}, "'prices' belongs in a problem file$"),
    ],
)
def test_a_mistaken_parameter_is_named(parameters, message):
    with pytest.raises(ProblemError, match=message):
        battery(**parameters)


def manuals(language):
    (text,) = re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs/battery.md").read_text("utf-8"), re.DOTALL
    )
    return text


def test_the_tutorials_file_is_the_example_and_its_limits_can_be_met():
    example = ROOT / "examples/battery.toml"
    assert tomllib.loads(manuals("toml")) == tomllib.loads(example.read_text("utf-8"))
    text, tables = read(example)
    problem, forecast = build_problem(text, tables), np.array(tomllib.loads(text)["forecast"])
    check_problem(problem, "cpu")

    # The best timetable on the forecast: energy stored, then energy drawn, in each hour.
    one_way, charge = math.sqrt(0.85), np.kron([1, -1], np.tri(24))
    costs, rows = np.r_[forecast / one_way, 5 - forecast * one_way], np.r_[charge, -charge, np.ones((1, 48))]
    best = linprog(costs, rows, [2] * 48 + [8], charge[-1:], [0], (0, 1))
    shares = np.tile(best.x[:24] - best.x[24:], (4000, 1)).T
    assert follow(problem, [forecast[0], 2, 0], shares, 0 * shares)[1] == pytest.approx(-best.fun)

    noise = np.random.default_rng(0).choice(problem.noise.rows[:, 0].numpy(), shares.shape)
    _, profit, cycles = follow(problem, [forecast[0], 2, 0], shares, noise)
    assert cycles.mean() <= problem.budget["cycles"]
    assert -np.sort(profit)[:200].mean() <= problem.budget["tail"]


def test_the_manual_follows_a_real_day():
    exec(manuals("python"), names := {})
    assert names["profit"] == 105
