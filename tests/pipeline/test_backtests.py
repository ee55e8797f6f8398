import numpy as np
import pandas as pd
import pytest
from harness import BRIEFLY

ASSET, MIX = "<i>$a^$", "_<b>$\\x$"
FUND = """
model = "fund"
name = "<script>"
prices = "prices.csv"
min_weight = [0.5, 0]
max_weight = 0.6
horizon = 0.5
steps = 2
limit = [{name = "<u>", kind = "cvar", level = 0.9, reference = 1.0, budget = 0.08}]
"""


def test_a_backtest_goes_on_through_a_refused_mandate(empty):
    """The asset that the fund must hold turns wild in the first mandate, so the second has no plan."""
    days = pd.date_range("2015-01-31", "2020-10-31", freq="ME", name="Date")
    moves = np.random.default_rng(0).normal(0.008, 0.01, (len(days), 2))
    moves[61:67, 0] = [0.4, -0.45, 0.4, -0.45, 0.3, -0.45]
    pd.DataFrame(100 * np.exp(moves.cumsum(0)), days, [ASSET, "B"]).to_csv(empty.folder / "prices.csv")
    (empty.folder / "fund.toml").write_text(FUND)
    asked = ("--since", "2020-01-01", "--mix", f"{MIX}=B:0.6", "--workers", 1)
    result = empty.json("backtest", "fund.toml", *asked, *BRIEFLY, "--set", "batch=64", "--set", "width=16")

    first, second = result["mandates"]
    assert (first["start"], first["complete"], first["refused"]) == ("2020-01-31", True, False)
    assert (second["start"], second["complete"], second["refused"]) == ("2020-07-31", False, True)
    assert "No policy was found for the mandate from 2020-07-31" in result["warnings"][0]
    assert list(result["strategies"]) == ["plan", "best_constant", "equal_weights", MIX]
    plan = result["strategies"]["plan"]
    assert plan["total_return"] == pytest.approx(first["outcome"] * second["outcome"] - 1)
    assert plan["max_drawdown"] > 0 and plan["tails"]["<u>"]["reached"] == 1
    assert pd.read_csv(result["values"])["value.plan"].iloc[-1] == pytest.approx(1 + plan["total_return"])
    last = pd.read_csv(result["decisions"]).groupby("strategy")[f"control.{ASSET}"].last()
    assert last["plan"] == last["best_constant"] == pytest.approx(0.5, abs=0.01)

    page = (empty.folder / result["report"]).read_text("utf-8")
    assert "&lt;script&gt;" in page and not any(tag in page for tag in ("<script", "<i>", "<b>", "<u>"))
    solves = {first["run_id"], second["run_id"]}
    assert {
        run for (run,) in empty.rows(f"SELECT run_uuid FROM tags WHERE value = '{result['run_id']}'")
    } == solves
    assert {status for _, status in empty.rows()} == {"FINISHED"}
    assert {run["run_id"] for run in empty.json("runs")["runs"]} == solves
    assert len(empty.json("clean", result["run_id"][:8])["runs"]) == len(empty.rows())
    assert not empty.processes()
