"""`socc clean` frees what nothing needs, and nothing else."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
from harness import ALL, BRIEFLY, finish, ran, wait_until

from socc.flows.solve import solve
from socc.tasks import housekeeping, tables
from socc.tasks.advice import load_policy
from socc.tasks.errors import BadInput, ServiceError
from socc.tasks.files import atomically
from socc.tasks.local_store import LocalStore, open_store
from socc.tasks.records import FILES, Record
from socc.tasks.request import Request
from socc.tasks.results import SETS
from socc.tasks.store import private_tables

ELSEWHERE = ["unshare", "-rpf", "--mount-proc"]  # the same host name, and other process IDs


def clean(store, *given, **options):
    litter = housekeeping.find_litter(store, housekeeping.to_free(store, given, **options))
    housekeeping.remove(store, litter)
    return {run.run_id for run in litter.runs}


def stages(result):
    return {stage["run_id"] for stage in result["stages"].values()}


def assert_usable(store, run_id):
    """What `advise`, `export` and `--from` read."""
    run = store.find_solve(run_id[:8])
    assert load_policy(store, run).key
    assert tables.export(store, run, store.home / "exported", "csv")
    assert list(Request.resumed(store, run, {}).kept) == ALL


def sql(project, statement):
    with closing(sqlite3.connect(project.folder / "mlruns/mlflow.db")) as database, database:
        database.execute(statement)


def test_deleting_a_solve_with_its_stages_spares_the_solve_that_reused_them(copy, store, solve_here):
    second = solve_here()["run_id"]
    for run_id in (copy.run_id, *stages(copy.result)):
        store.client.delete_run(run_id)
    assert_usable(store, second)

    cleaned = copy.json("clean", "--yes")
    assert (cleaned["runs"], cleaned["files"]) == ([copy.run_id], [])
    assert set(cleaned["kept"]) == stages(copy.result)
    assert not copy.artifacts(copy.run_id).exists()
    assert_usable(store, second)
    # `mlflow gc` takes whatever is marked as deleted.
    assert {(run.deleted, run.parent) for run in map(store.lookup, stages(copy.result))} == {(False, second)}

    store.client.delete_run(copy.result["stages"]["samples"]["run_id"])
    with pytest.raises(BadInput, match="`socc clean` restores it"):
        assert_usable(store, second)
    assert clean(store) == set()
    assert_usable(store, second)


def test_freeing_a_solve_removes_only_what_it_alone_needs(copy, store):
    second = solve(Request.resumed(store, store.get(copy.run_id), {}, "value"), store, "cpu")["run_id"]
    shown = copy.run("clean", copy.run_id[:6]).stdout
    assert shown.count(f"for run {second[:8]}") == 5 and "Nothing was removed" in shown
    assert_usable(store, copy.run_id)

    assert clean(store, copy.run_id) == {copy.run_id, *(copy.result["stages"][n]["run_id"] for n in ALL[5:])}
    kept = Request.resumed(store, store.get(second), {}).kept
    assert list(kept) == ALL[:6]
    store.client.delete_run(second)  # without its stages
    assert clean(store, second) == {second, *kept.values()}
    assert not [*copy.folder.glob("mlruns/artifacts/*"), *copy.folder.glob("data/samples/*")]
    assert not store.solves()


def test_a_solve_that_starts_during_the_cleaning_keeps_its_stages(copy, store, monkeypatch):
    request, delete, later = Request.resumed(store, store.get(copy.run_id), {}), store.delete, []

    def delete_after_a_solve(run):
        """The last moment: `clean` has looked, and found no need of these stages."""
        if not later:
            later.append(solve(request, open_store(), "cpu"))
        delete(run)

    monkeypatch.setattr(store, "delete", delete_after_a_solve)
    clean(store, copy.run_id)
    assert_usable(store, later[0]["run_id"])
    assert [run.run_id for run in store.search({}) if run.deleted] == [copy.run_id]


def test_a_registered_model_outlasts_deletion_cleaning_and_moves(copy, store, tmp_path, monkeypatch):
    policy = copy.artifacts(copy.run_id) / "policy"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    mlflow.register_model(f"runs:/{copy.run_id}/policy", "desk")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    for source in (str(policy), f"file:///before/a/move/{copy.run_id}/artifacts/policy"):
        store.client.create_model_version("desk", source)
    with pytest.raises(BadInput, match="of the registered model 'desk'"):
        clean(store, copy.run_id)
    for run_id in (copy.run_id, *stages(copy.result)):
        store.client.delete_run(run_id)
    assert clean(store) == set()

    copy.folder.rename(moved := tmp_path / "moved 100%")
    monkeypatch.chdir(moved)
    assert_usable(store := open_store(), copy.run_id)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)
    for version in "123":
        found = mlflow.artifacts.download_artifacts(f"models:/desk/{version}")
        assert Path(found) == moved / policy.relative_to(copy.folder)
    store.client.delete_registered_model("desk")
    assert len(clean(store, copy.run_id)) == 8


def test_a_run_is_dead_only_when_its_process_is_even_from_another_pid_namespace(copy, store):
    works = (
        shutil.which("unshare") and not subprocess.run([*ELSEWHERE, "true"], capture_output=True).returncode
    )
    through = ELSEWHERE if works else []
    process = copy.start("solve", "drift.py", *BRIEFLY, "--set", "control.iterations=10000000")
    wait_until(lambda: ("control", "RUNNING") in copy.rows() or process.poll() is not None)
    running = {run.run_id for run in store.search({}, "RUNNING")}
    assert copy.json("runs", through=through)["runs"][0]["status"] == "RUNNING"
    assert copy.run("clean", "--yes", through=through).stdout == "Nothing to remove.\n"
    with pytest.raises(BadInput, match="still running"):
        clean(store, store.solves()[0].run_id, force=True)

    process.kill()
    finish(process, -signal.SIGKILL)
    assert copy.json("runs", through=through)["runs"][0]["status"] == "KILLED"
    (stray := copy.folder / "data/samples/test-0123456789abcdef.parquet").touch()
    assert clean(store) == running and len(running) == 2
    assert not stray.exists() and not any(copy.artifacts(run_id).exists() for run_id in running)
    assert_usable(store, copy.run_id)


def test_only_files_that_socc_wrote_are_litter(tmp_path, monkeypatch):
    store = LocalStore(tmp_path / "mlruns/mlflow.db", tmp_path)
    monkeypatch.setattr(store, "select", lambda query: [])
    tags = {FILES: json.dumps(dict.fromkeys(SETS.values(), "0f" * 32))}
    gone = Record("1", "samples", "0", "FINISHED", True, 0, tags, {})
    ours = [store.path(gone, name) for name in gone.files]
    with atomically(ours[0]) as unfinished:
        unfinished.touch()
    names = ["my_prices.parquet", "test-2024.parquet", f"prices-{'0' * 16}.parquet", "download.partial"]
    theirs = [unfinished.with_name(name) for name in names]
    for path in (*ours, unfinished, *theirs):
        path.touch()
        os.utime(path, (0, 0))
    clean(store)
    assert set(unfinished.parent.iterdir()) == set(theirs)


def test_a_run_from_another_machine_is_freed_only_by_force(copy, store):
    run_id = store.start("far away", "solve", {"socc.owner": "elsewhere 1 0"}, {})
    assert not store.mark_killed() and not clean(store)
    with pytest.raises(BadInput, match="--force"):
        clean(store, run_id)
    assert clean(store, run_id, force=True) == {run_id}


def test_a_sweep_is_freed_with_its_solves_once_it_has_ended(copy, store):
    request = Request.resumed(store, store.get(copy.run_id), {})
    with store.ending(store.start("a sweep", "sweep", {}, {})) as sweep:
        store.fail(member := request.start(store, sweep), ValueError("no good"))
        assert not clean(store)
        with pytest.raises(BadInput, match=r"\(a sweep\) is still running"):
            clean(store, member)
    assert clean(store, sweep) == {sweep, member}
    assert_usable(store, copy.run_id)


def test_an_unknown_schema_is_read_through_mlflow_and_never_written(copy, store, tmp_path, monkeypatch):
    known = store.search({})
    monkeypatch.setattr(private_tables, "REVISIONS", {"of another release"})
    assert open_store().search({}) == known
    assert_usable(open_store(), copy.run_id)

    monkeypatch.chdir(moved := shutil.copytree(copy.folder / "mlruns", tmp_path / "moved/mlruns").parent)
    with pytest.raises(ServiceError, match="move the project back, or upgrade socc"):
        open_store()
    assert (moved / "mlruns/mlflow.db").read_bytes() == store.database.read_bytes()

    sql(copy, "UPDATE alembic_version SET version_num = 'f00d'")
    assert "f00d" in copy.refusal("runs", status=1)


def test_solves_go_to_the_experiment_that_the_environment_names(copy, store, tmp_path, monkeypatch):
    theirs = store.client.create_experiment("pensions", (tmp_path / "theirs").as_uri())
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "pensions")
    result = solve(Request.resumed(store, store.find_solve(copy.run_id), {}), open_store(), "cpu")
    assert ran(result) == [] and store.get(result["run_id"]).experiment == theirs
    assert [run.run_id for run in open_store().solves()] == [result["run_id"]]
    assert "policy" in {file.path for file in store.client.list_artifacts(result["run_id"])}
    assert clean(store, copy.run_id) == {copy.run_id}
    assert_usable(store, result["run_id"])

    store.client.delete_experiment(theirs)
    with pytest.raises(BadInput, match="'pensions', and that experiment was deleted"):
        _ = open_store().experiment
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "99")
    with pytest.raises(BadInput, match="MLFLOW_EXPERIMENT_ID is '99'"):
        _ = open_store().experiment
