"""Two users on a tracking server with logins, and what a solve does when that server falls silent."""

import shutil
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import pytest
from harness import ALL, TINY, ran
from team import postgres, postgres_folder, serving

from socc.flows.solve import solve
from socc.tasks import housekeeping, stages
from socc.tasks.errors import BadInput, Denied, Outage, ServiceError
from socc.tasks.local_store import open_store
from socc.tasks.progress import Watcher, watcher
from socc.tasks.request import Request
from socc.tasks.store import connection


@pytest.fixture
def log_in(store, tmp_path, monkeypatch):
    """Make this process that user's, in a home of their own, and open their store."""

    def log_in(team, user, experiment=""):
        variables = {"SOCC_HOME": str(tmp_path / user), "MLFLOW_EXPERIMENT_NAME": experiment}
        for name, value in (team.login(user) | variables).items():
            monkeypatch.setenv(name, value)
        return open_store()

    return log_in


def solve_on(store, only=None):
    return solve(replace(Request.new("drift.py", overrides=TINY), only=only), store, "cpu")


def clean(store, *given):
    housekeeping.remove(store, housekeeping.find_litter(store, housekeeping.to_free(store, given)))


def two_users_work_side_by_side(team, log_in, only=None):
    """Returns Alice's result. Bob builds on it, and she then frees it."""
    alice = log_in(team, "alice")
    first = solve_on(alice, only)
    alice.fail(failed := alice.start("failed", "solve", {}, {}), ValueError("no good"))

    bob = log_in(team, "bob")
    for unknown in ("f" * 12, "f" * 32):
        with pytest.raises(BadInput, match="no solve's ID starts with"):
            bob.find_solve(unknown)
    assert bob.lookup("f" * 32) is None
    second = solve(Request.resumed(bob, bob.find_solve(first["run_id"][:8]), {}, "value"), bob, "cpu")[
        "run_id"
    ]
    assert bob.experiment_names()[bob.get(second).experiment] == "socc-bob"
    assert [run.run_id for run in bob.solves(2)] == [second, failed]
    clean(bob)
    with pytest.raises(Denied, match="MANAGE"):
        clean(bob, first["run_id"])
    assert not any(run.deleted for run in bob.search({}))
    bob.client.create_registered_model("desk")
    bob.client.create_model_version("desk", f"runs:/{first['run_id']}/policy", first["run_id"])
    with pytest.raises(Denied, match="MLFLOW_EXPERIMENT_NAME is 'socc', and"):
        solve_on(log_in(team, "bob", "socc"))

    with pytest.raises(BadInput, match="registered model 'desk'"):
        clean(log_in(team, "alice"), first["run_id"])
    log_in(team, "bob").client.delete_registered_model("desk")
    clean(alice := log_in(team, "alice"), first["run_id"][:8])
    clean(alice)
    gone = {first["run_id"], failed, *(first["stages"][name]["run_id"] for name in ran(first)[5:])}
    assert {run.run_id for run in alice.search({}) if run.deleted} == gone
    shutil.rmtree(bob.data)
    bob = log_in(team, "bob")
    assert list(Request.resumed(bob, bob.find_solve(second[:8]), {}).kept) == ALL[:6]
    return first


def test_two_users_work_side_by_side(team, log_in):
    """Publishing a model is slow, and the test of a cluster does it on this server."""
    assert ran(two_users_work_side_by_side(team, log_in, only="value")) == ALL[:6]


@pytest.mark.skipif(postgres_folder() is None, reason="needs Postgres's initdb on the PATH")
def test_two_users_work_side_by_side_on_postgres(tmp_path, log_in, copy):
    with postgres() as database, serving(tmp_path / "server", database) as team:
        assert two_users_work_side_by_side(team, log_in)["plan"] == copy.result["plan"]


def test_a_wrong_password_is_named_and_not_shown(team, log_in, monkeypatch):
    store = log_in(team, "alice")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "a guess")
    with pytest.raises(
        ServiceError, match="did not accept the login; set MLFLOW_TRACKING_USERNAME"
    ) as refusal:
        store.solves()
    assert "a guess" not in str(refusal.value)


@pytest.mark.parametrize("name", ["", "socc"])
def test_databricks_is_asked_nothing_until_the_experiment_is_a_path(monkeypatch, name):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "databricks://a-profile")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    with pytest.raises(BadInput, match="MLFLOW_EXPERIMENT_NAME=/Users/"):
        open_store()


@contextmanager
def hung(team):
    """The server takes connections and answers none. The client is less patient than usual meanwhile."""
    processes = team.project.processes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(connection, "SECONDS_OF_SILENCE", 0.5)
        patch.setattr(connection, "SECONDS_BETWEEN_PROBES", 0.1)
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            patch.undo()
            for process in processes:
                process.resume()


def test_a_hung_server_is_reported_and_used_again_once_it_answers(team, log_in):
    store = log_in(team, "alice")
    with hung(team):
        for _ in range(2):
            with pytest.raises(Outage, match=f"{team.uri} stopped answering"):
                store.solves()
    store.solves()


def test_an_outage_in_mid_stage_loses_neither_the_stage_nor_its_losses(team, log_in, copy, monkeypatch):
    local, store = open_store(), log_in(team, "bob", "/Users/bob@example.com/socc")
    stage, outage, write = "boundary_control", ExitStack(), stages.write_result
    back = threading.Timer(1, outage.close)

    class Interrupting(Watcher):
        began = False

        def advance(self, name, done, total):
            if name == stage and not self.began:
                self.began = True
                outage.enter_context(hung(team))

    def write_and_end_the_outage_soon(name, *rest):
        write(name, *rest)
        if name == stage:
            back.start()

    def losses(store, result):
        history = store.client.get_metric_history(result["stages"][stage]["run_id"], "loss")
        return sorted((loss.step, loss.value) for loss in history)

    monkeypatch.setattr(stages, "SECONDS_BETWEEN_LOSSES", 0)
    monkeypatch.setattr(stages, "write_result", write_and_end_the_outage_soon)
    token = watcher.set(interrupting := Interrupting())
    with outage:
        try:
            result = solve_on(store, only=stage)
        finally:
            watcher.reset(token)
    assert interrupting.began and losses(store, result) == losses(local, copy.result)
    assert [run.run_id for run in store.solves()] == [result["run_id"]]
    assert store.experiment_names()[store.experiment] == "/Users/bob@example.com/socc"
