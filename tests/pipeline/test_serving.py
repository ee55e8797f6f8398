"""The policy outside socc, and the MLflow UI."""

import json
import signal

import pytest
from harness import Project, alter, fetch, finish, unused_port

from socc.tasks.errors import Damaged
from socc.tasks.policy import PublishedPolicy


def test_the_model_loads_by_run_id_and_answers_as_advise_does(copy, tmp_path):
    ask = ("advise", copy.run_id, "--time", 0.4, "--state", 0.1)
    planned, given = copy.json(*ask), copy.json(*ask, "--budget", 3)
    port = unused_port()
    elsewhere = Project(
        tmp_path / "elsewhere", MLFLOW_TRACKING_URI=f"sqlite:///{copy.folder}/mlruns/mlflow.db"
    )
    command = ("models", "serve", "-m", f"runs:/{copy.run_id}/policy", "--env-manager", "local", "-p", port)
    with elsewhere.server("mlflow", *command, "-h", "127.0.0.1", health=f"http://127.0.0.1:{port}/ping"):

        def predict(*rows):
            reply = fetch(f"http://127.0.0.1:{port}/invocations", {"dataframe_records": rows})
            return json.loads(reply)["predictions"]

        here = {"time": 0.4, "level": 0.1}
        (alone,) = predict(here)
        far, mixed, funded, broke = predict(
            {"time": 0, "level": 50}, here, here | {"budget": 3}, here | {"budget": -9}
        )
        with pytest.raises(OSError, match="400"):
            predict({"time": 0.4})
    for row, advice in ((alone, planned), (mixed, planned), (funded, given)):
        assert [row["=push"]] == pytest.approx(advice["control"], abs=1e-5) and row["covered"]
        for name in ("remaining_budget", "least_budget", "value"):
            assert row[name] == pytest.approx(advice[name], abs=1e-5)
    assert not far["covered"] and broke["remaining_budget"] < broke["least_budget"]


def test_the_model_refuses_altered_weights(copy):
    folder = copy.artifacts(copy.run_id) / "policy/data/policy"
    alter(folder / "control.safetensors")
    with pytest.raises(Damaged, match=r"control\.safetensors"):
        PublishedPolicy.load(folder)


def test_the_ui_serves_the_runs_and_the_report_on_loopback(copy):
    process = copy.start("ui", "--port", unused_port())
    server = process.stdout.readline().partition("/#")[0]
    assert server.startswith("http://127.0.0.1:")
    assert b"<title>MLflow</title>" in fetch(server)
    report = fetch(f"{server}/get-artifact?run_uuid={copy.run_id}&path=report.html")
    assert report == (copy.artifacts(copy.run_id) / "report.html").read_bytes()
    process.send_signal(signal.SIGINT)
    finish(process)
    assert not copy.processes()
