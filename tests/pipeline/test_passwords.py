"""A password in MLFLOW_TRACKING_URI opens the store, and is found nowhere afterwards."""

import os
import pickle
from dataclasses import replace
from unittest.mock import patch

import pytest
from harness import TINY, all_in_prefect, holding, unused_port
from prefect.logging.handlers import APILogWorker
from team import PASSWORDS, postgres, postgres_folder

from socc.flows.solve import solve, solve_flow
from socc.tasks.credentials import without_credentials
from socc.tasks.local_store import open_store
from socc.tasks.request import Request
from socc.tasks.store import Store

SECRET = PASSWORDS["alice"]


@pytest.fixture(autouse=True)
def own_environment():
    """Opening a store moves its login to MLflow's variables."""
    with patch.dict(os.environ):
        yield


@pytest.mark.parametrize(
    ("uri", "address"),
    [
        ("https://me:p%40ss@host:5000/mlflow", "https://host:5000/mlflow"),
        ("http://me@corp.example:p@s/s#?@[::1]:5000", "http://[::1]:5000"),
        ("me:pass@host:5000", "me@host:5000"),
        ("postgresql+psycopg2://me:12/pass@host/db", "postgresql+psycopg2://me@host/db"),
        ("postgresql://me@host:5432/db?password=pass&sslmode=x", "postgresql://me@host:5432/db?sslmode=x"),
        ("https://host/?api_key=pass&view=1&pwd=pass", "https://host/?view=1"),
        ("mssql+pyodbc:///?odbc_connect=PWD%3Dpass", "mssql+pyodbc:///"),
        *((uri, uri) for uri in ("http://hub:80/user/me@corp.example/", "sqlite:////a@b/c.db", "databricks")),
    ],
)
def test_a_store_shows_prefect_and_dask_only_its_address(uri, address):
    store = Store(uri)
    assert store.uri == without_credentials(address) == address
    assert solve_flow.serialize_parameters({"store": store}) == {"store": {"uri": address}}
    assert b"pass" not in pickle.dumps(store)  # as Dask sends it


def solve_and_fail(prefect_url, capfd, *folders, only=None):
    """Returns a solve's result, having searched what it and a failed one left behind."""
    store, request = open_store(), replace(Request.new("drift.py", overrides=TINY), only=only)
    result = solve(request, store, "cpu")
    assert pickle.loads(pickle.dumps(store)).get(result["run_id"]).status == "FINISHED"
    with pytest.raises(Exception, match=r"no-such-run|denied permission") as failure:
        solve_flow(store, "no-such-run", "cpu")
    APILogWorker.drain_all()
    shown = "".join(capfd.readouterr()) + str(failure.getrepr(style="native"))
    served = all_in_prefect(prefect_url)
    assert result["run_id"] in served and SECRET not in served + shown
    assert not holding(SECRET, *folders)
    return result, shown


def test_a_servers_password_reaches_nothing(store, copy, team, prefect_url, capfd):
    """Of one stage here; the tests of schedules and of a cluster search after whole solves."""
    os.environ.update(team.login_by_uri("alice"), MLFLOW_EXPERIMENT_NAME="passwords")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "false"
    _, shown = solve_and_fail(prefect_url, capfd, copy.folder, team.project.folder, only="samples")
    assert f"at: {team.uri}/#/" in shown


@pytest.mark.skipif(postgres_folder() is None, reason="needs Postgres's initdb on the PATH")
def test_a_databases_password_reaches_nothing(store, copy, prefect_url, capfd):
    with postgres() as database:
        os.environ["MLFLOW_TRACKING_URI"] = database.replace("socc@", f"socc:{SECRET}@")
        result, _ = solve_and_fail(prefect_url, capfd, copy.folder)
    assert result["plan"] == copy.result["plan"]


@pytest.mark.parametrize(
    ("uri", "status", "said"),
    [
        ("me:{}@127.0.0.1:{}", 2, "expected http(s)://"),
        ("http://me:a/#{}@127.0.0.1:{}", 1, "cannot reach"),
        ("postgresql://me:a@{}@127.0.0.1:{}/db", 2, "%40"),
    ],
)
def test_a_mistyped_uri_is_refused_without_its_password(empty, uri, status, said):
    process = empty.start("runs", MLFLOW_TRACKING_URI=uri.format(SECRET, unused_port()), SOCC_DEBUG="1")
    shown = "".join(process.communicate())
    assert process.returncode == status and said in shown and SECRET not in shown
