"""A transition, a product of control sets and two limits, from a Python file to advice and a served model."""

import pandas as pd
import pytest
from harness import BRIEFLY, TINY

from socc.tasks.advice import load_policy
from socc.tasks.definition import Definition
from socc.tasks.sweep_results import log_results
from socc_models.dynamics.system import System

MANDATE = """
import numpy as np
import torch
from socc_models import *

problem = Problem(
    horizon=1.0,
    steps=3,
    initial=Box([0.9], [1.1]),
    controls=[Polytope([0, 0], [0.7, 1], rows=[[1, 1]], bounds=[1]), Choice([0, 1])],
    transition=lambda t, x, u, z: x * (1 + (u[:, :2] * z).sum(1, keepdim=True)) + 0.01 * u[:, 2:],
    noise=NOISE,
    reward=lambda x: x[:, 0],
    limits={"tail/95": CVaR(0.95, reference=1.0), "equities": Expectation(running=lambda t, x, u: u[:, 0])},
    state_names=["wealth"],
    budget={"equities": 0.4},
)
"""
SAMPLED = "Sampled(lambda n, generator: 0.01 + 0.03 * torch.randn(n, 2, generator=generator))"


def test_every_command_speaks_of_each_limit_by_name(copy, store):
    (copy.folder / "returns.csv").write_text("0.06,0.01\n-0.04,0.0\n0.02,0.01\n")
    (copy.folder / "fund.py").write_text(
        MANDATE.replace("NOISE", 'Empirical(np.loadtxt("returns.csv", delimiter=","))')
    )
    assert "names 'tial', which is no limit" in copy.refusal("solve", "fund.py", "--budget", "tial=0.3")
    result = copy.json("solve", "fund.py", *BRIEFLY, "--set", "batch=32", "--budget", "tail/95=0.3")
    plan, run_id = result["plan"], result["run_id"]
    assert plan["budget"] == {"tail/95": 0.3, "equities": 0.4} and "cost" not in plan
    assert all(plan["costs"][name]["mean"] <= budget for name, budget in plan["budget"].items())
    assert copy.json("runs")["runs"][0]["budget"] == {"tail_95": 0.3, "equities": 0.4}

    (copy.folder / "returns.csv").unlink()  # the run has its own table
    policy = load_policy(store, store.get(run_id))
    advice = copy.json("advise", run_id, "--time", 0, "--state", 1, "--budget", "equities=0.4")
    assert advice["remaining_budget"] == pytest.approx(plan["budget"], abs=1e-5)
    rows = policy.predict(pd.DataFrame({"time": [0, 0.4], "wealth": 1.0, "budget.equities": [None, 0.2]}))
    assert rows.loc[0, ["u0", "u1", "u2"]].tolist() == pytest.approx(advice["control"], abs=1e-5)
    assert rows["remaining_budget.equities"].tolist() == pytest.approx([0.4, 0.2], abs=1e-5)

    sweep = log_results(
        store, store.start("sweep", "sweep", {}, TINY), [result | {"variant": "all", "seed": 0}]
    )
    assert pd.read_csv(sweep["table"])["cost.equities"][0] == pytest.approx(plan["costs"]["equities"]["mean"])


@pytest.mark.parametrize(
    "noise", [SAMPLED, "Scenarios(np.random.default_rng(0).normal(0, 0.03, (900, 3, 2)))", "Normal(2)"]
)
def test_a_stored_problem_draws_the_samples_of_the_original(tmp_path, noise):
    (file := tmp_path / "fund.py").write_text(text := MANDATE.replace("NOISE", noise))
    exec(text, names := {})
    stored = Definition.load(Definition.read(str(file), {}).save(tmp_path), tmp_path.joinpath)
    ours, theirs = (
        System(it, "cpu").samples(0).test.increments for it in (stored._build(), names["problem"])
    )
    assert (ours == theirs).all() and not stored.functions("excerpt") and not stored.functions("link")
