"""Schedules and cancelling on a Prefect server that a team shares."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import BRIEFLY, TINY, all_in_prefect, fetch, finish, holding, ran, wait_until
from team import PASSWORDS

from socc.flows import prefect_tables
from socc.flows.cancelling import Cancelled
from socc.flows.schedule import own_name, timetable
from socc.flows.sweep import members, sweep
from socc.tasks.errors import BadInput, ServiceError

NEW_YEAR = "0 7 1 1 *"


def test_two_schedules_keep_apart_and_overdue_firings_run_once(empty, team, prefect_url):
    def ask(path, body=None):
        return json.loads(fetch(f"{prefect_url}/{path}", body))

    empty.env |= team.login_by_uri("bob") | {
        "PREFECT_API_URL": prefect_url,
        "MLFLOW_EXPERIMENT_NAME": "daily",
    }
    crons = [NEW_YEAR, "0 8 1 1 *"]
    stopped, kept = [empty.start("schedule", "drift.py", *BRIEFLY, "--cron", cron) for cron in crons]
    for cron, process in zip(crons, (stopped, kept), strict=True):
        assert cron in (process.stdout.readline() or process.stderr.read())
    served = ask("deployments/filter", {})  # other tests' too, some on an interval
    by_cron = {each["schedules"][0]["schedule"].get("cron"): each["id"] for each in served}
    deployments = [f"deployments/{by_cron[cron]}" for cron in crons]
    stopped.send_signal(signal.SIGINT)
    finish(stopped)
    assert [ask(deployment)["paused"] for deployment in deployments] == [True, False]

    def due(year):
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": f"{year}-01-01T08:00:00Z"}}
        return f"flow_runs/{ask(f'{deployments[1]}/create_flow_run', {'state': state})['id']}"

    firings = [due(year) for year in (2020, 2021, 2022, 2999)]
    dated = (line for line in kept.stdout if line[0].isdigit())
    assert "skipped 2 overdue firings" in next(dated) and "0 of 7 stages reused" in next(dated)
    wait_until(lambda: ask(firings[0])["state_type"] != "RUNNING")
    assert [ask(firing)["state_name"] for firing in firings[1:]] == ["Skipped", "Skipped", "Scheduled"]
    kept.send_signal(signal.SIGINT)
    finish(kept)
    assert PASSWORDS["bob"] not in all_in_prefect(prefect_url)
    assert not holding(PASSWORDS["bob"], empty.folder, team.project.folder)


def test_a_schedule_keeps_its_name_over_a_restart_and_its_twin_gets_another(store):
    job = (store, {"problem": "drift.py"}, NEW_YEAR)
    with own_name(*job) as first, own_name(*job) as twin:
        assert first != twin
    with own_name(*job) as again:
        assert again == first


@pytest.mark.parametrize("cron", ["0 0 30 2 *", "0 0 31 4,6 *"])
def test_a_cron_that_never_fires_is_refused(cron):
    assert timetable("0 0 29 2 *", None, "Europe/Paris")
    with pytest.raises(BadInput, match="never fires"):
        timetable(cron, None, "Europe/Paris")


@contextmanager
def cancelled(project, prefect_url, ready):
    """Press Cancel on the project's newest flow once `ready`, and expect the block to end by that."""

    def press():
        wait_until(ready, patience=120)
        newest = "SELECT value FROM tags JOIN runs USING (run_uuid) WHERE key = 'prefect.flow_run'"
        flow_run = f"{prefect_url}/flow_runs/{project.rows(f'{newest} ORDER BY start_time')[-1][0]}"
        fetch(f"{flow_run}/set_state", {"state": {"type": "CANCELLING"}})
        return flow_run

    with ThreadPoolExecutor() as threads, pytest.raises(Cancelled, match="cancelled in Prefect"):
        pressed = threads.submit(press)
        yield
    assert json.loads(fetch(pressed.result()))["state_type"] == "CANCELLED"


def test_cancelling_stops_a_solve_in_mid_stage_and_keeps_the_finished_ones(copy, solve_here, prefect_url):
    with cancelled(copy, prefect_url, lambda: ("value", "RUNNING") in copy.rows()):
        solve_here(**{"value.iterations": "10000000"})
    assert [status for _, status in copy.rows()[8:]] == ["KILLED", "KILLED"]
    assert ran(solve_here()) == []


def test_a_sweep_with_no_worker_gives_up_and_can_be_cancelled_while_it_waits(copy, store, prefect_url):
    from distributed import LocalCluster

    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    solves = members("drift.py", "standard", range(1), TINY, {})
    with LocalCluster(n_workers=0, **local) as cluster:
        with cancelled(copy, prefect_url, lambda: len(copy.rows()) == 10):
            sweep(solves, store, cluster.scheduler_address, "cpu", patience=600)
        with pytest.raises(ServiceError, match="has had no worker for 1 s; start one"):
            sweep(solves, store, cluster.scheduler_address, "cpu", patience=1)
    assert [status for name, status in copy.rows() if "sweep" in name] == ["KILLED", "FAILED"]


def test_only_a_known_schema_skips_prefects_migrations(monkeypatch):
    """After an upgrade of Prefect, add its newest migration to KNOWN if the other tests then pass."""
    assert prefect_tables.schema_is_known()
    monkeypatch.setattr(prefect_tables, "KNOWN", ("an older one",))
    assert not prefect_tables.schema_is_known()
