"""`advise`, `advise --budget` and the served model describe one policy."""

import math
import subprocess
import sys

import pandas as pd
import pytest
import torch

from socc.tasks.advice import advise
from socc.tasks.definition import Definition
from socc.tasks.errors import BadInput
from socc.tasks.policy import FIGURES, MOST_PLANS, Mandate, PublishedPolicy
from socc_models import InfeasibleBudget, Solution, solve

BUDGET, DRIFT, VOLATILITY, STEPS = 0.2, 0.06, 0.2, 4
FUND = f"""
model = "fund"
drift = {DRIFT}
volatility = {VOLATILITY}
horizon = 1.0
steps = {STEPS}
budget = {BUDGET}

[limit]
kind = "cvar"
level = 0.95
reference = 1.0
"""
# Its two states move as one, so paths keep to the diagonal of their box.
TWINS = """
from socc_models import Box, Problem

problem = Problem(
    horizon=1.0,
    steps=2,
    initial=Box([0.0, 0.0], [0.0, 0.0]),
    controls=Box([0.0], [0.1]),
    drift=lambda t, x, u: u.expand(-1, 2),
    diffusion=[[1.0], [1.0]],
    reward=lambda x: x[:, 0],
    cost=lambda x: x[:, 1] ** 2,
)
"""


def published(file, text, mandate, **settings):
    file.write_text(text)
    definition = Definition.read(str(file), {})
    solution = solve(definition.build(), effort="quick", device="cpu", settings=settings)
    return PublishedPolicy(definition, solution, solution.plan(*mandate).key, mandate)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fund")
    published(folder / "fund.toml", FUND, Mandate([1.0], BUDGET), plan_paths=2048).save(folder / "policy")
    return folder / "policy"


@pytest.fixture
def policy(folder):
    return PublishedPolicy.load(folder)


def final_wealth(act, wealth, first_step):
    generator, dt = torch.Generator().manual_seed(0), 1 / STEPS
    x = torch.full((100_000, 1), wealth)
    for step in range(first_step, STEPS):
        returns = DRIFT * dt + VOLATILITY * dt**0.5 * torch.randn(x.shape, generator=generator)
        x = x + act(step * dt, x) * x * returns
    return x[:, 0]


def assert_served_as_advised(row, advice):
    assert [row["stock"], *row[list(FIGURES)]] == pytest.approx(
        [*advice["control"], *(advice[name] for name in FIGURES)], abs=1e-5
    )


def test_under_cvar_the_budget_that_advice_prints_gives_the_same_advice(policy):
    planned = advise(policy, 0.5, [0.88], None)
    printed = float(f"{planned['remaining_budget']:.6g}")
    given = advise(policy, 0.5, [0.88], printed)
    assert (given["control"], given["value"]) == (planned["control"], planned["value"])
    earned = final_wealth(policy.solution.policy(policy.key).act, 0.88, first_step=2).mean()
    assert planned["value"] == pytest.approx(float(earned), abs=0.002)
    assert advise(policy, 0.5, [0.88], printed + 0.1)["control"] > planned["control"]
    served = policy.predict(pd.DataFrame({"time": 0.5, "wealth": 0.88, "budget": [math.nan, printed]}))
    for _, row in served.iterrows():
        assert_served_as_advised(row, planned)


def test_at_time_0_the_plans_own_start_needs_no_simulation(policy, monkeypatch):
    monkeypatch.delattr(Solution, "plan")
    planned = advise(policy, 0.0, [1.0], None)
    assert planned["control"] == policy.solution.policy(policy.key).act(0.0, [1.0])[0].tolist()
    assert advise(policy, 0.0, [1.0], BUDGET) == planned


@pytest.mark.parametrize(("wealth", "budget"), [(0.92, None), (1.0, 0.1)])
def test_at_time_0_another_start_or_budget_gets_a_plan_of_its_own(policy, monkeypatch, wealth, budget):
    advice, plan = advise(policy, 0.0, [wealth], budget), policy.solution.plan([wealth], budget or BUDGET)
    assert advice["control"] == plan.act(0.0, [wealth])[0].tolist()
    assert (advice["remaining_budget"], advice["value"]) == pytest.approx((plan.budget, plan.reward.mean))
    losses = 1 - final_wealth(plan.act, wealth, first_step=0)
    assert losses.topk(len(losses) // 20).values.mean() < 1.02 * plan.budget

    monkeypatch.delattr(Solution, "plan")  # it is remembered
    rows = pd.DataFrame({"time": 0.0, "wealth": [wealth] * 2 * MOST_PLANS, "budget": budget or math.nan})
    assert_served_as_advised(policy.predict(rows).iloc[-1], advice)


def test_a_start_from_which_the_budget_cannot_be_met_is_refused_or_served_as_nan(policy):
    with pytest.raises(InfeasibleBudget) as refusal:
        advise(policy, 0.0, [0.9], 0.05)
    assert refusal.value.least_budget == pytest.approx(0.1, abs=1e-4)  # all cash
    served = policy.predict(pd.DataFrame({"time": 0.0, "wealth": [0.9, 1.0, 50.0], "budget": 0.05}))
    assert served["value"][:2].isna().tolist() == [True, False]
    assert served["covered"].tolist() == [True, True, False]


def test_one_request_may_ask_for_only_so_many_new_plans(policy):
    rows = pd.DataFrame({"time": 0.0, "wealth": torch.linspace(1.01, 1.2, MOST_PLANS + 1).tolist()})
    with pytest.raises(BadInput, match=f"at most {MOST_PLANS} in one request"):
        policy.predict(rows)


def test_the_served_model_loads_and_plans_without_the_trainer(folder):
    code = (
        "import sys, socc.tasks.policy as served;"
        "served._load_pyfunc(sys.argv[1]).answer(0.0, [1.1], None);"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code, folder], capture_output=True, text=True, check=True)
    assert "socc_models.solution" in done.stdout.split() and "socc_models.training" not in done.stdout


def test_a_state_far_from_all_paths_is_refused_even_inside_their_box(tmp_path):
    twins = published(
        tmp_path / "twins.py", TWINS, Mandate([0.0, 0.0], 2.0), iterations=2, scouting=2, width=8
    )
    assert advise(twins, 0.5, [1.0, 1.0], None)["control"]
    with pytest.raises(BadInput, match="far from every path"):
        advise(twins, 0.5, [1.0, -1.0], None)
