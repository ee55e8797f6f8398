"""What the built-in models tell a risk committee: their words, a fund's conduct, and a surprise."""

from dataclasses import replace

import pytest
import torch

from socc.tasks.advice import advise
from socc.tasks.definition import Definition
from socc.tasks.policy import Mandate, PublishedPolicy
from socc.tasks.report import committee
from socc.tasks.report.fund_figures import fund_figures
from socc_models import Scenarios
from socc_models.catalogue import MODELS, Battery, Fund, surprise
from socc_models.catalogue.conduct import conduct
from socc_models.evaluation.trial import Trial
from socc_models.settings import EvaluationSettings, stage_settings
from socc_models.solution.plan import PlanKey

TWO = {"drift": [0.05, 0.05], "volatility": [0.2, 0.2]}
BOOKS = {"limits": {"turnover": "turnover", "fall": "max_drawdown"}}


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_has_words(kind):
    model = MODELS[kind].checked()
    assert model.reward_words() and all(sentence.endswith(".") for sentence in model.assumptions())
    assert (model.limit_words("cost") is None) == (model.own_limit is None)
    assert {*model.own_kinds()} <= {*model.own_limit_words}


def test_a_batterys_action_is_its_flow():
    battery = Battery.checked(power=2.0)
    assert battery.action_words([60, 3], [-0.5]) == "Discharge at 1 MW in the first step."
    assert battery.action_words([60, 4], [1.0]).startswith("Neither")


def test_a_funds_assumptions_name_its_payments():
    payments = [{"time": 0.5, "amount": -0.1, "every": 0.5}, {"time": 1.0, "amount": 0.3}]
    assert "bring in 0.2 and take out 0.3" in Fund.checked(payment=payments).assumptions()[-1]


@pytest.mark.parametrize("more", [{}, BOOKS, {"limits": {"fall": "max_drawdown"}}])
def test_conduct_is_the_same_whichever_books_are_states(more):
    """Half the fund is in an asset that halves, so wealth falls to 0.75 and 0.125 is bought."""
    fund = Fund.checked(horizon=2.0, steps=2, **TWO, **more)
    start = torch.tensor([fund.problem().start])

    def act(t, x):
        assert x.shape == start.shape
        return torch.tensor([[0.5, 0.0]])

    found = conduct(fund, act, start, torch.tensor([[[-0.5, 0.3]], [[0.2, 0.0]]]))
    assert found.largest_weight.tolist() == [[0.5, 0.5]]
    assert float(found.turnover) == pytest.approx((0.5 + 0.125 / 0.75) / 2)
    assert float(found.max_drawdown) == pytest.approx(0.25)


@pytest.mark.parametrize(
    "law",
    [
        {"returns": "history", "history": [[-0.1], [-0.1]], "history_period": 1.0, "drift": [-0.1]},
        {
            "scenarios": Scenarios(torch.tensor([-0.1, 0.0]).repeat(400, 2, 1)),
            "assets": ["stock"],
            "signals": ["yield"],
            "signal_starts": [0.0],
        },
    ],
)
def test_a_funds_figures_follow_its_table_of_returns(briefly, law):
    fund = Fund.checked(horizon=2.0, steps=2, **law)
    solution = briefly(fund.problem(), iterations=10)
    trial = Trial(solution, EvaluationSettings(**stage_settings()["evaluation"] | {"paths": 64}))
    found = fund_figures(fund, trial, PlanKey.of(trial.cheapest, torch.zeros(0), torch.ones(1)))
    assert found.max_drawdown.mean.mean == pytest.approx(1 - 0.9**2, abs=1e-4)
    assert found.turnover.mean.mean == pytest.approx(0.5, abs=1e-4) and fund.assumptions()


def test_todays_table_gives_the_trades(infeasible_evaluation):
    fund = Fund.checked(**TWO, assets=["A", "B"], trading_cost=0.01, holdings=[0.0, 0.5])
    found = replace(infeasible_evaluation, start=[1.0, 0.0, 0.5], first_control=[0.7, 0.1])
    assert committee.today(found, fund).rows == [
        ["A", "70.0 %", "0.7000", "+0.7000"],
        ["B", "10.0 %", "0.1000", "-0.4000"],
        ["cash", "20.0 %", "0.2000", "-0.3000"],
    ]


@pytest.mark.parametrize(
    ("control", "said"), [([0.5, 0.5], "100 % of wealth in assets"), ([0.6, 0.0], "in one asset")]
)
def test_only_a_bolder_control_is_a_surprise(control, said):
    fund, usual = Fund.checked(**TWO), [0.3, 0.3]
    assert said in surprise.bolder_after_loss(fund, fund.problem(), control, usual)
    assert surprise.bolder_after_loss(fund, fund.problem(), usual, usual) is None


def test_advice_explains_more_risk_after_a_deep_loss(fund_solution, fund_evaluation):
    definition = Definition.read("fund", {"drift_error": 0.03})
    policy = PublishedPolicy(definition, fund_solution, fund_evaluation.key, Mandate([1.0], 0.08))
    assert "explanation" not in advise(policy, 1.0, [1.05], None)
    assert "no stop-loss" in advise(policy, 1.75, [0.8], None)["explanation"]
    assert "explanation" not in advise(replace(policy, definition=Definition("own")), 1.75, [0.8], None)
