"""Runs the commands of docs/tutorial.md as they are written, but briefly trained and with JSON output."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BRIEFLY = ["--effort", "quick", "--set", "iterations=200"]


def test_the_tutorial_leads_from_prices_to_advice(tmp_path):
    shutil.copy(ROOT / "examples/prices.csv", tmp_path)
    ours = {key: value for key, value in os.environ.items() if not key.startswith(("MLFLOW_", "PREFECT_"))}
    commands = re.findall(r"^socc (.*)$", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.MULTILINE)
    answers, run = [], "RUN"
    for command in commands:
        words = shlex.split(command.replace("RUN", run)) + (BRIEFLY if command.startswith("solve") else [])
        done = subprocess.run(
            [Path(sys.executable).with_name("socc"), *words, "--json"],
            cwd=tmp_path,
            env=ours | {"SOCC_HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        answers.append(json.loads(done.stdout))
        run = answers[-1]["run_id"][:8] if command.startswith("solve") else run
    market, first, tighter, today, later = answers

    assert (market["assets"], market["rows_used"]) == (["Equities", "Emerging", "Bonds", "Gold"], 240)
    for solved, budget in ((first, 0.12), (tighter, 0.08)):
        cost = solved["plan"]["cost"]
        assert cost["mean"] <= budget + 4 * cost["stderr"]
        assert "bootstrapped historical returns" in (tmp_path / solved["report"]).read_text("utf-8").lower()
    assert 1.02 < tighter["plan"]["reward"]["mean"] < first["plan"]["reward"]["mean"]
    assert [name for name, stage in tighter["stages"].items() if not stage["reused"]] == ["evaluation"]

    for advice in (today, later):
        assert min(advice["control"]) >= 0 and sum(advice["control"]) == pytest.approx(1, abs=1e-5)
    assert today["remaining_budget"] == pytest.approx(0.08, abs=0.005)
    assert later["value"] < today["value"]
