"""The store in a SQLite file, and the choice between that and a server."""

from __future__ import annotations

import os
import shutil
import sqlite3
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from filelock import FileLock

from socc.tasks import records as tag
from socc.tasks.credentials import check_login, without_credentials
from socc.tasks.errors import BadInput, ServiceError
from socc.tasks.files import atomically, digest_of
from socc.tasks.reachable import require_reachable
from socc.tasks.records import Query, Record
from socc.tasks.store import SAMPLES, Store, experiments, home_folder, private_tables
from socc.tasks.store.connection import connect, pages
from socc.tasks.store.owners import Owners
from socc.tasks.store.private_tables import UnknownSchema

if TYPE_CHECKING:
    from mlflow import MlflowClient

SQLITE = "sqlite:///"


def open_store() -> Store:
    """The store that `MLFLOW_TRACKING_URI` names, or else the home's own."""
    uri, home = os.environ.get("MLFLOW_TRACKING_URI"), home_folder()
    if not uri:
        return LocalStore(home / "mlruns" / "mlflow.db", home)
    if uri.startswith(SQLITE):
        return LocalStore(Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).resolve(), home)
    check_login(uri)
    if uri.startswith(("http://", "https://")):
        require_reachable(uri, "the tracking server", "MLFLOW_TRACKING_URI")
    elif uri.startswith("file:") or not ("://" in uri or uri == "databricks"):
        shown = without_credentials(uri)
        raise BadInput(f"MLFLOW_TRACKING_URI is {shown!r}; expected http(s)://HOST:PORT or sqlite:///FILE.db")
    experiments.require_path(uri)
    return Store(uri)


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL, make_url

    uri = URL.create("sqlite", database=str(path)).render_as_string()
    if make_url(uri).database != str(path):
        raise BadInput(f"SQLAlchemy cannot address {path}; set SOCC_HOME to a folder with a plainer name")
    return uri


class LocalStore(Store):
    """Files lie beside the database, wherever that has been moved; samples lie in the home's data/.

    A schema that `private_tables` refuses is read through MLflow's client, which is slower.
    """

    def __init__(self, database: Path, home: Path) -> None:
        self.database, self.home = database, home
        self.artifacts = database.parent / "artifacts"
        self.artifact_location: str = self.artifacts.as_uri()
        self.owners = Owners(database.with_name(f"{database.name}.owners"))
        self.data = home / "data"
        if database != (home / "mlruns" / "mlflow.db"):
            self.data /= f"stores/{digest_of(str(database))[:12]}"
        if database.exists() and os.access(database, os.W_OK) and os.access(database.parent, os.W_OK):
            self._follow_move()

    @property
    def uri(self) -> str:
        return sqlite_uri(self.database)

    def __reduce__(self) -> tuple[type[Store], tuple[object, ...]]:
        return LocalStore, (self.database, self.home)

    @cached_property
    def client(self) -> MlflowClient:
        for folder in (self.database.parent, self.data):
            folder.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise ServiceError(
                    f"{folder} is read-only; make it writable, or set SOCC_HOME to another folder"
                )
        if not self.database.exists():
            self._create()
        return connect(self.uri)

    def _create(self) -> None:
        """MLflow's own creation survives neither a race nor an interruption."""
        from sqlalchemy import Engine, event

        opened: list[sqlite3.Connection] = []

        def unsynced(connection: sqlite3.Connection, _: object) -> None:
            opened.append(connection)
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

        with FileLock(f"{self.database}.lock"):
            if self.database.exists():
                return
            for leftover in self.database.parent.glob(f"{self.database.name}.*.partial*"):
                leftover.unlink()
            event.listen(Engine, "connect", unsynced)  # `atomically` syncs it once, at the end
            try:
                with atomically(self.database) as partial:
                    connect(sqlite_uri(partial)).get_experiment("0")
                    for connection in opened:  # MLflow would keep them for good
                        connection.close()
            finally:
                event.remove(Engine, "connect", unsynced)

    def _follow_move(self) -> None:
        try:
            private_tables.follow_move(self.database, self.artifact_location)
        except UnknownSchema as refusal:
            for experiment in pages(self.client.search_experiments):
                old = experiment.artifact_location
                moved = old.startswith("file:") and old != self.artifact_location
                if moved and tag.FORMAT in experiment.tags:
                    raise UnknownSchema(
                        f"{refusal}, so it cannot correct the paths of a project that was moved from "
                        f"{old}; move the project back, or upgrade socc"
                    ) from refusal

    def is_mine(self, run: Record) -> bool:
        return True

    def select(self, query: Query) -> list[Record]:
        with suppress(UnknownSchema):
            return private_tables.select(self.database, query) if self.database.exists() else []
        return super().select(query)

    def experiment_names(self) -> dict[str, str]:
        with suppress(UnknownSchema):
            return private_tables.experiment_names(self.database) if self.database.exists() else {}
        return super().experiment_names()

    def lookup(self, run_id: str) -> Record | None:
        return next((run for run in self.select(Query(prefix=run_id)) if run.run_id == run_id), None)

    def folder(self, run_id: str) -> Path:
        return self.artifacts / run_id / "artifacts"

    def _download(self, run: Record, name: str, path: Path) -> None:
        """There is no other copy."""

    def _upload(self, run_id: str, folder: Path) -> None:
        shutil.rmtree(folder / SAMPLES, ignore_errors=True)
        for source in folder.rglob("*"):
            if source.is_file():
                with atomically(self.folder(run_id) / source.relative_to(folder)) as partial:
                    shutil.copyfile(source, partial)
        # An experiment that the user made has its own place, where MLflow's tools will look.
        if self.client.get_run(run_id).info.artifact_uri != f"{self.artifact_location}/{run_id}/artifacts":
            super()._upload(run_id, folder)

    def remove_files(self, run: Record) -> None:
        shutil.rmtree(self.artifacts / run.run_id, ignore_errors=True)
