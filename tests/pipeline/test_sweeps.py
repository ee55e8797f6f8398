import csv
import os
import signal
import sqlite3
from collections import Counter
from contextlib import ExitStack, closing

import pytest
from harness import (
    ALL,
    BRIEFLY,
    Project,
    all_in_prefect,
    dead_proxy,
    finish,
    holding,
    ran,
    unused_port,
    wait_until,
)
from team import PASSWORDS

# Its drift raises while a stage with a batch of 77 is running. Reading t keeps it from being a graph.
FRAGILE = """
import dataclasses, traceback
from drift import problem

def drift(t, x, u):
    stages = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "run_stage"]
    assert t.min() >= 0 and all(stage.f_locals["settings"].get("batch") != 77 for stage in stages)
    return u

problem = dataclasses.replace(problem, drift=drift)
"""


def test_a_local_sweep_shares_stages_and_outlives_its_failures(copy):
    del copy.env["PREFECT_API_URL"]
    copy.env |= dead_proxy()
    (copy.folder / "fragile.py").write_text(FRAGILE)
    varied = ("--vary", "budget=1,2", "--vary", "value.batch=64,77,=0")
    result = copy.json("sweep", "fragile.py", *BRIEFLY, *varied, "--workers", 2, status=1)

    solves = {(s["values"]["budget"], s["values"]["value.batch"]): s for s in result["solves"]}
    for budget in "12":
        assert solves[budget, "64"]["plan"]["budget"] == float(budget)
        assert "drift" in solves[budget, "77"]["error"]
        assert "batch must be" in solves[budget, "=0"]["error"]
    assert (ran(solves["1", "64"]), ran(solves["2", "64"])) == (ALL, ["evaluation"])
    runs = Counter(copy.rows()[8:])
    assert all(runs[name, "FINISHED"] == 1 for name in ALL[:-1]) and runs["value", "FAILED"] == 1
    assert "RUNNING" not in {status for _, status in runs}
    children = copy.rows(f"SELECT run_uuid FROM tags WHERE value = '{result['run_id']}'")
    assert {run for (run,) in children} == {s["run_id"] for s in solves.values() if "run_id" in s}
    with open(result["table"], encoding="utf-8", newline="") as file:
        assert float(next(csv.DictReader(file))["reward"]) == solves["1", "64"]["plan"]["reward"]["mean"]
    tags = dict(copy.rows("SELECT run_uuid, value FROM tags WHERE key = 'socc.warnings'"))
    assert tags[solves["1", "64"]["run_id"]].splitlines() == solves["1", "64"]["warnings"]
    assert (copy.folder / result["plot"]).read_bytes().startswith(b"\x89PNG")
    assert copy.json("advise", solves["2", "64"]["run_id"], "--time", 0, "--state", 0)["control"]
    assert not copy.processes()


def test_ctrl_c_ends_a_sweep_with_its_workers(copy):
    process = copy.start("sweep", "drift.py", *BRIEFLY, "--set", "control.iterations=10000000")
    wait_until(lambda: ("control", "RUNNING") in copy.rows() or process.poll() is not None)
    os.killpg(process.pid, signal.SIGINT)
    assert "stopped" in finish(process, 1).stderr
    assert [status for _, status in copy.rows()[8:]] == ["KILLED"] * 3
    wait_until(lambda: not copy.processes(), patience=30)


def test_workers_share_nothing_but_the_two_servers(solved, empty, tmp_path, team, prefect_url):
    address = f"tcp://127.0.0.1:{(scheduler := unused_port())}"
    local = ("--host", "127.0.0.1")
    no_dashboard = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    homes = [tmp_path / "worker-a", tmp_path / "worker-b"]
    with ExitStack() as servers:
        command = ("scheduler", *local, "--port", scheduler, *no_dashboard)
        servers.enter_context(Project(tmp_path / "scheduler").server("dask", *command))
        wait_until(lambda: holding("Scheduler at", tmp_path / "scheduler"))
        for home, login in zip(homes, (team.login, team.login_by_uri), strict=True):
            worker = Project(home, HOME=str(home), **login("alice"))
            (home / "constants.py").write_text("raise ImportError('the stored problem must be used')")
            command = ("worker", address, *local, "--nthreads", 1, "--memory-limit", 0, "--no-nanny")
            servers.enter_context(worker.server("dask", *command, *no_dashboard))
        empty.env |= team.login_by_uri("alice") | {"PREFECT_API_URL": prefect_url}
        empty.env["MLFLOW_EXPERIMENT_NAME"] = "sweeps"

        result = empty.json("sweep", "drift.py", *BRIEFLY, "--seeds", 2, "--scheduler", address)
        first, second = result["solves"]
        assert first["plan"] == solved.result["plan"] and second["plan"] != first["plan"]
        rewards = [solve["plan"]["reward"]["mean"] for solve in (first, second)]
        assert result["variants"][0]["reward_spread"] == pytest.approx(abs(rewards[0] - rewards[1]) / 2**0.5)
        assert all(list(home.glob("data/**/training-*.parquet")) for home in homes)
        assert not any((folder / "mlruns").exists() for folder in (*homes, empty.folder))
        statuses = "SELECT status FROM runs JOIN experiments e USING (experiment_id) WHERE e.name = 'sweeps'"
        with closing(sqlite3.connect(team.project.folder / "server.db")) as database:
            assert database.execute(statuses).fetchall() == [("FINISHED",)] * 17
        assert PASSWORDS["alice"] not in all_in_prefect(prefect_url) + str(result)
        assert not holding(PASSWORDS["alice"], tmp_path, team.project.folder)

        assert ran(empty.solve()) == []
        ask = ("--time", 0.5, "--state", 0.1)
        assert empty.json("advise", first["run_id"][:8], *ask) == solved.json("advise", solved.run_id, *ask)
