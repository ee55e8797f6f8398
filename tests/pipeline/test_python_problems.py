"""A Python problem with data files and a settings module, through the whole pipeline."""

import json
import shutil
import subprocess
import sys

import pytest
from harness import ALL, ROOT, TINY, all_in_prefect, holding, ran

from socc.flows.solve import solve
from socc.tasks.advice import advise, load_policy
from socc.tasks.files import digest
from socc.tasks.request import Request
from socc.tasks.tables import export

PASSWORD = "correct-horse-battery"
DESK = """
import json, os
from pathlib import Path
import numpy as np, torch
from filelock import FileLock
import settings
from socc_models import Box, ExpectedShortfall, Problem

here = Path(__file__).parent
PRICES = np.loadtxt(here / "prices.csv")
FEE = float(os.environ.get("DESK_FEE", 0.1))

def revenue(t, x, u):
    assert FileLock  # a library that socc's own model does not need
    price = torch.as_tensor(PRICES[t.round().long().numpy() * 48]).to(u)
    return price * u[:, 0] / 100 - FEE * u[:, 0] ** 2

problem = Problem(
    horizon=2.0, steps=2, initial=Box([0.9], [1.1]), controls=Box([0.0], [1.0]), start=[1.0], budget=5.0,
    drift=lambda t, x, u: -u, diffusion=[[settings.NOISE]], reward=lambda x: x[:, 0], running_reward=revenue,
    cost=ExpectedShortfall(json.loads((here / "limit.json").read_text())["floor"]),
)
"""
HOST = """
import json, os, sys
import mlflow.pyfunc, pandas as pd, torch
from socc_models.solution import solution

solution.Solution.load = None  # as good as another version of socc
before = dict(os.environ)
answer = mlflow.pyfunc.load_model(sys.argv[1]).predict(pd.DataFrame({"time": [1.0], "x0": [0.9]}))
changed = [name for name, value in os.environ.items() if before.get(name) != value]
print(json.dumps([answer["u0"][0], changed, [name for name in sys.modules if name.startswith("socc.")]]))
"""


def write_desk(folder, price=190, floor=-40):
    folder.mkdir(exist_ok=True)
    (folder / "desk.py").write_text(DESK)
    (folder / "settings.py").write_text(f'NOISE = 0.1\nPASSWORD = "{PASSWORD}"\n')
    (folder / "prices.csv").write_text("\n".join(str(price if row == 48 else 50) for row in range(96)))
    (folder / "limit.json").write_text(json.dumps({"floor": floor}))
    return str(folder / "desk.py")


def inputs(store, run_id):
    found = store.client.get_run(run_id).inputs.dataset_inputs
    return {used.dataset.name: used.dataset.digest for used in found}


def test_a_run_holds_its_problem_and_its_lineage_but_neither_the_program_nor_its_secret(
    copy, store, solve_here, prefect_url, tmp_path
):
    first = solve_here(write_desk(source := tmp_path / "desk"))
    run, prices = store.get(first["run_id"]), digest(source / "prices.csv")
    assert inputs(store, run.run_id).keys() == {"prices.csv", "training", "calibration", "test"}
    assert prices.startswith(inputs(store, run.run_id)["prices.csv"])
    assert ran(solve_here(write_desk(source, price=3000))) == ALL
    shutil.rmtree(source)

    advice = copy.json("advise", run.run_id, "--time", 1, "--state", 0.9)
    assert export(store, run, tmp_path, "csv").keys() == {"frontier", "paths"}
    alone = solve(Request.resumed(store, run, {}, "value"), store, "auto")
    assert store.client.get_run(alone["stages"]["value"]["run_id"]).data.params["device"] in ("cpu", "cuda")
    again = solve(Request.resumed(store, store.get(alone["run_id"]), {}), store, "cpu")
    assert ran(again) == ["evaluation"] and inputs(store, again["run_id"]) == inputs(store, run.run_id)
    assert again["plan"]["reward"] == pytest.approx(first["plan"]["reward"], rel=1e-3)

    model = copy.artifacts(run.run_id) / "policy"
    quiet = {"DO_NOT_TRACK": "1", "MLFLOW_DISABLE_TELEMETRY": "true", "OMP_NUM_THREADS": "1"}
    host = subprocess.run([sys.executable, "-c", HOST, model], env=quiet, capture_output=True, text=True)
    assert host.returncode == 0, host.stderr
    assert json.loads(host.stdout) == [pytest.approx(advice["control"][0]), [], []]
    required = {line.partition("==")[0] for line in (model / "requirements.txt").read_text().split()}
    assert {"filelock", "torch", "safetensors"} <= required and not {"socc", "prefect"} & required

    assert not holding(PASSWORD, copy.folder) and PASSWORD not in all_in_prefect(prefect_url)
    assert not holding(str(source), model)


def test_a_number_from_json_or_the_environment_reaches_every_fingerprint(tmp_path, monkeypatch):
    def fingerprints(**changes):
        request = Request.new(write_desk(tmp_path, **changes))
        return {request.fingerprint(name, {}) for name in ALL}

    before = fingerprints()
    assert fingerprints() == before and not before & fingerprints(floor=-41)
    monkeypatch.setenv("DESK_FEE", "0.1000001")
    assert not before & fingerprints()


def test_a_function_that_reads_a_file_as_it_runs_solves_and_is_never_reused(
    copy, store, solve_here, tmp_path
):
    file = write_desk(source := tmp_path / "desk")
    (source / "desk.py").write_text(
        DESK.replace("as_tensor(PRICES", "as_tensor(np.loadtxt(here / 'prices.csv')")
    )
    run = store.get(solve_here(file)["run_id"])
    assert store.client.get_run(run.run_id).data.params["model.running_reward"].startswith("link")
    assert Request.new(file).definition.identity() != Request.of(store, run).definition.identity()
    assert advise(load_policy(store, run), 1.0, [0.9], None)["control"]
    assert not holding(PASSWORD, copy.folder)
    assert "socc==" in (copy.artifacts(run.run_id) / "policy/requirements.txt").read_text()


def test_a_problem_files_prices_are_an_input_of_its_run(copy, store):
    shutil.copy(ROOT / "examples/prices.csv", copy.folder)
    (copy.folder / "fund.toml").write_text('model = "fund"\nprices = "prices.csv"\n')
    run_id = Request.new("fund.toml", overrides=TINY).start(store)
    assert inputs(store, run_id) == {"prices.csv": digest(copy.folder / "prices.csv")[:16]}
