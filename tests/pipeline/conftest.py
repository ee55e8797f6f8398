import json
import os
import shutil

import pytest
from harness import BRIEFLY, TINY, Project, answers, wait_until
from team import serving

from socc.flows.services import Service


@pytest.fixture(scope="session")
def prefect_url():
    """One real Prefect server, for the tests that are not about the private one."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    with Service("prefect", "full", environment=inherited) as server:
        url = server.read_line()
        wait_until(lambda: answers(f"{url}/health"))
        yield url


@pytest.fixture(scope="session")
def team(tmp_path_factory):
    """One real MLflow server with logins. Tests that solve on it name an experiment of their own."""
    with serving(tmp_path_factory.mktemp("team")) as team:
        yield team


@pytest.fixture(scope="session")
def solved(tmp_path_factory):
    """A first solve in a new folder, whose name would derail a careless URI. Tests leave it as it is."""
    project = Project(tmp_path_factory.mktemp("solved") / "50% off? é #1")
    project.output = project.run("solve", "drift.py", *BRIEFLY, "--json")
    project.result = json.loads(project.output.stdout)
    project.run_id = project.result["run_id"]
    return project


@pytest.fixture
def copy(solved, tmp_path, prefect_url):
    shutil.copytree(solved.folder, tmp_path / "copy")
    project = Project(tmp_path / "copy", PREFECT_API_URL=prefect_url)
    project.result, project.run_id = solved.result, solved.run_id
    yield project
    project.stop_everything()


@pytest.fixture
def empty(tmp_path):
    project = Project(tmp_path / "new")
    yield project
    project.stop_everything()


@pytest.fixture
def store(copy, monkeypatch, prefect_url):
    """The copy's store, with this process set up to run flows on it: quicker than a command."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from socc.tasks.local_store import open_store

    monkeypatch.chdir(copy.folder)
    for name in ("SOCC_HOME", "MLFLOW_TRACKING_URI"):
        monkeypatch.delenv(name, raising=False)
    with temporary_settings({PREFECT_API_URL: prefect_url}):
        yield open_store()
        EventsWorker.drain_all()
        APILogWorker.drain_all()


@pytest.fixture
def solve_here(store):
    from socc.flows.solve import solve
    from socc.tasks.request import Request

    def solve_here(problem="drift.py", seed=0, **overrides):
        return solve(Request.new(problem, seed=seed, overrides=TINY | overrides), store, "cpu")

    return solve_here
