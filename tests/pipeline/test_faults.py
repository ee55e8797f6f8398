"""Signals, races and broken stores, on real processes."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from harness import ALL, BRIEFLY, fetch, finish, ran, unused_port, wait_until

# Its drift is NaN throughout the stage control, while the variable BREAK is set.
# A fault that no fingerprint sees. Branching on t keeps the function from being stored as a graph.
DIVERGING = """
import dataclasses, traceback
from drift import problem

def drift(t, x, u):
    stages = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "run_stage"]
    broken = any((stage.f_locals["name"], stage.f_locals["device"]) == ("control", "cpu") for stage in stages)
    return u * float("nan") if t.min() >= 0 and broken else u

problem = dataclasses.replace(problem, drift=drift)
"""
SOLVE = ("solve", "drift.py", *BRIEFLY, "--json")
FOR_EVER = ("--set", "control.iterations=10000000")


def running(project, stage):
    return (stage, "RUNNING") in project.rows()


def kill_when(project, condition, *words):
    process = project.start(*words)
    wait_until(lambda: condition() or process.poll() is not None, pause=0.002)
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_until(lambda: not project.processes(), patience=30)


def test_after_sigkill_at_any_point_the_solve_resumes_to_the_same_numbers(solved, empty, prefect_url):
    kill_when(empty, lambda: list(empty.folder.glob("mlruns/mlflow.db.*.partial")), *SOLVE)
    assert not empty.rows()
    empty.env["PREFECT_API_URL"] = prefect_url
    for stage in ("samples", "boundary_control", "control", "evaluation"):
        kill_when(empty, lambda stage=stage: running(empty, stage), *SOLVE)
    finished = [name for name, status in empty.rows() if status == "FINISHED"]
    assert finished == ALL[:-1]  # none was run twice
    assert empty.json("runs")["runs"][0]["status"] == "KILLED"

    result = empty.solve()
    assert ran(result) == ["evaluation"] and result["plan"] == solved.result["plan"]
    solves = [status for name, status in empty.rows() if name.startswith("drift")]
    assert solves == ["KILLED"] * 4 + ["FINISHED"]
    assert "RUNNING" not in {status for _, status in empty.rows()}
    for (flow_run,) in empty.rows("SELECT value FROM tags WHERE key = 'prefect.flow_run'"):
        assert json.loads(fetch(f"{prefect_url}/flow_runs/{flow_run}"))["state_type"] in (
            "CRASHED",
            "COMPLETED",
        )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_process_and_no_running_run(copy, number):
    del copy.env["PREFECT_API_URL"]
    process = copy.start(*SOLVE, *FOR_EVER)
    wait_until(lambda: running(copy, "control"))
    os.killpg(process.pid, number)  # a terminal signals the whole group
    assert "stopped" in json.loads(finish(process, 1).stdout)["error"]
    assert [status for _, status in copy.rows()[-2:]] == ["KILLED", "KILLED"]
    assert not copy.processes()


def test_failed_training_exits_1_and_nothing_of_it_is_published_or_reused(copy):
    (copy.folder / "diverging.py").write_text(DIVERGING)
    words = ("solve", "diverging.py", *BRIEFLY)
    error = copy.json(*words, "--device", "cpu", status=1)["error"]
    assert "drift returned NaN" in error and copy.rows()[-1] == ("control", "FAILED")
    failed = copy.json("runs")["runs"][0]
    assert (failed["status"], failed["verdict"], failed["error"]) == ("FAILED", None, error)
    assert f"Failed: {error}" in copy.run("runs").stdout
    assert not (copy.artifacts(failed["run_id"]) / "policy").exists()
    assert "not a finished solve" in copy.refusal("advise", failed["run_id"], "--time", 0, "--state", 0)
    assert ran(copy.json(*words)) == ["control", "value", "evaluation"]


def test_three_solves_at_once_in_a_new_folder_agree(solved, empty):
    for process in [empty.start(*SOLVE) for _ in range(3)]:
        assert json.loads(finish(process).stdout)["plan"] == solved.result["plan"]
    assert {status for _, status in empty.rows()} == {"FINISHED"}
    assert empty.rows("SELECT count(*) FROM experiments WHERE name LIKE 'socc%'") == [(1,)]


def assert_whole(project):
    assert project.rows("PRAGMA integrity_check") == [("ok",)]
    assert project.json("advise", project.run_id, "--time", 0, "--state", 0)["control"]


def namespaces_work():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", "/tmp"]
    return shutil.which("unshare") and subprocess.run(probe, capture_output=True).returncode == 0


needs_mounts = pytest.mark.skipif(not namespaces_work(), reason="needs a private mount namespace")


def mounting(script):
    """A command prefix under which `script`'s mounts exist for that command alone."""
    return ["unshare", "-rm", "sh", "-c", f'{script} && cd "$PWD" && exec "$@"', "sh"]


@needs_mounts
def test_a_full_disk_gets_one_line_and_earlier_runs_stay_whole(copy):
    line = copy.refusal(
        *SOLVE, "--seed", 1, status=1, through=mounting("mount -t tmpfs -o size=64k tmpfs data")
    )
    assert "No space left on device" in line
    assert [status for _, status in copy.rows()[-2:]] == ["FAILED", "FAILED"]
    assert_whole(copy)


def test_a_database_that_cannot_grow_gets_one_line_and_stays_whole(copy):
    copy.run("runs")  # records the move
    limited = ["sh", "-c", 'ulimit -f 200 && exec "$@"', "sh"]
    assert "free space" in copy.refusal(*SOLVE, "--seed", 1, status=1, through=limited)
    assert_whole(copy)


@needs_mounts
def test_a_read_only_folder_refuses_to_solve_but_still_advises(copy):
    read_only = mounting('mount --bind "$PWD" "$PWD" && mount -o remount,bind,ro "$PWD"')
    assert "is read-only" in copy.refusal(*SOLVE, status=1, through=read_only)
    assert copy.json("advise", copy.run_id, "--time", 0, "--state", 0, through=read_only)["control"]


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "PREFECT_API_URL"])
def test_an_unreachable_server_is_named_without_its_password(empty, variable):
    line = empty.refusal(*SOLVE, status=1, **{variable: f"http://me:secret@127.0.0.1:{unused_port()}"})
    assert "cannot reach" in line and variable in line and "secret" not in line


def test_a_moved_project_advises_from_elsewhere(copy, tmp_path):
    ask = ("advise", copy.run_id, "--time", 0.5, "--state", 0.1)
    before = copy.json(*ask)
    copy.folder.rename(tmp_path / "moved")
    copy.folder.mkdir()
    assert copy.json(*ask, SOCC_HOME=str(tmp_path / "moved")) == before
    assert not list(copy.folder.iterdir())


INTERRUPTED_WRITE = """
import os, signal, time, sqlalchemy
from socc.flows.running import run
from socc.tasks.local_store import open_store

def command():
    store = open_store()
    with store.ending(store.start("interrupted", "solve", {}, {})) as run_id:
        interrupt = lambda *_: os.kill(os.getpid(), signal.SIGINT)
        sqlalchemy.event.listen(sqlalchemy.Engine, "commit", interrupt, once=True)
        store.log(run_id, params={"written": "whole"})
        while True:
            time.sleep(0.01)

run(command)
"""


def test_a_signal_waits_for_the_databases_write_to_end(copy):
    copy.program = sys.executable
    assert "stopped" in copy.run("-c", INTERRUPTED_WRITE, status=1).stderr
    assert copy.rows()[-1] == ("interrupted", "KILLED")
    assert copy.rows("SELECT value FROM params WHERE key = 'written'") == [("whole",)]
