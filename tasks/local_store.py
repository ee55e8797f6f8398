"""The store in a SQLite file. It is read with sqlite3, since importing MLflow alone takes seconds."""

from __future__ import annotations

import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from filelock import FileLock

from socc.tasks import records as tag
from socc.tasks.errors import BadInput, ServiceError
from socc.tasks.files import atomically, digest_of
from socc.tasks.reachable import require_reachable
from socc.tasks.records import Record
from socc.tasks.store import SAMPLES, Store, home_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient

SQLITE = "sqlite:///"
ARTIFACT_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


def open_store() -> Store:
    """The store that `MLFLOW_TRACKING_URI` names, or else the home's own."""
    uri, home = os.environ.get("MLFLOW_TRACKING_URI"), home_folder()
    if not uri:
        return LocalStore(home / "mlruns" / "mlflow.db", home)
    if uri.startswith(SQLITE):
        return LocalStore(Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).resolve(), home)
    if uri.startswith(("http://", "https://")):
        require_reachable(uri, "the tracking server", "MLFLOW_TRACKING_URI")
    elif uri.startswith("file:") or not ("://" in uri or uri == "databricks"):
        raise BadInput(f"MLFLOW_TRACKING_URI is {uri!r}; expected http(s)://HOST:PORT or sqlite:///FILE.db")
    return Store(uri)


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL, make_url

    uri = URL.create("sqlite", database=str(path)).render_as_string()
    if make_url(uri).database != str(path):
        raise BadInput(f"SQLAlchemy cannot address {path}; set SOCC_HOME to a folder with a plainer name")
    return uri


class LocalStore(Store):
    """Files lie beside the database, wherever that has been moved; samples lie in the home's data/."""

    def __init__(self, database: Path, home: Path) -> None:
        self.database, self.home = database, home
        self.artifacts = database.parent / "artifacts"
        self.artifact_location: str = self.artifacts.as_uri()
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
        from mlflow import MlflowClient

        if not self.database.exists():
            self._create()
        return MlflowClient(self.uri)

    def _create(self) -> None:
        """MLflow's own creation survives neither a race nor an interruption."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
        from sqlalchemy import Engine, event

        def unsynced(connection: sqlite3.Connection, _: object) -> None:
            connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

        with FileLock(f"{self.database}.lock"):
            if self.database.exists():
                return
            for leftover in self.database.parent.glob(f"{self.database.name}.*.partial*"):
                leftover.unlink()
            event.listen(Engine, "connect", unsynced)  # `atomically` syncs it once, at the end
            try:
                with atomically(self.database) as partial:
                    SqlAlchemyStore(sqlite_uri(partial), self.artifact_location).engine.dispose()
            finally:
                event.remove(Engine, "connect", unsynced)

    def _follow_move(self) -> None:
        """MLflow keeps absolute paths, by which a copied project would write into its original."""
        with self._connect("rw") as database, database:
            stale = database.execute(
                "SELECT DISTINCT artifact_location "
                "FROM experiments JOIN experiment_tags USING (experiment_id) "
                "WHERE key = ? AND artifact_location != ? AND artifact_location LIKE 'file:%'",
                (tag.FORMAT, self.artifact_location),
            ).fetchall()
            for (old,) in stale:
                for table, column in ARTIFACT_COLUMNS.items():
                    database.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": old, "new": self.artifact_location},
                    )

    @contextmanager
    def _connect(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(f"{self.database.as_uri()}?mode={mode}", 60, uri=True)) as database:
                yield database
        except sqlite3.Error as error:
            raise ServiceError(f"cannot use the tracking database {self.database}: {error}") from error

    def _select(self, conditions: Sequence[str], values: Sequence[str]) -> list[Record]:
        if not self.database.exists():
            return []
        runs = f"FROM runs WHERE {' AND '.join(conditions)}"
        with self._connect("rw") as database:  # "ro" could not roll back what a killed writer left
            database.execute("BEGIN")
            rows = database.execute(
                f"SELECT run_uuid, name, status, lifecycle_stage != 'active', start_time {runs} "
                "ORDER BY start_time DESC",
                values,
            )
            found = {row[0]: Record(row[0], row[1], row[2], bool(row[3]), row[4], {}, {}, {}) for row in rows}
            for table, field in (("tags", "tags"), ("params", "params"), ("latest_metrics", "metrics")):
                query = f"SELECT run_uuid, key, value FROM {table} WHERE run_uuid IN (SELECT run_uuid {runs})"
                for run_id, key, value in database.execute(query, values):
                    entries: dict[str, Any] = getattr(found[run_id], field)
                    entries[key] = value
        return list(found.values())

    def search(self, tags: Mapping[str, str], status: str | None = None) -> list[Record]:
        tagged = "run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value GLOB ?)"
        pairs = [(tag.KIND, "*"), *tags.items()]
        return self._select(
            ["status GLOB ?", *[tagged] * len(pairs)],
            [status or "*", *(part for pair in pairs for part in pair)],
        )

    def lookup(self, run_id: str) -> Record | None:
        return next(iter(self._select(["run_uuid = ?"], [run_id])), None)

    def starting_with(self, prefix: str) -> list[Record]:
        return self._select(["run_uuid GLOB ?"], [f"{prefix}*"])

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

    def remove(self, run: Record) -> None:
        super().remove(run)
        shutil.rmtree(self.artifacts / run.run_id, ignore_errors=True)
