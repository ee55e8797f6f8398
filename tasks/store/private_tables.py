"""The only code that knows MLflow's own tables, for the two things that its client does not serve.

Importing the client takes longer than all the rest of `socc runs` or `socc advise`, and no public call
changes where a run's files are. A schema that is not in `REVISIONS` is neither read nor written.
"""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from socc.tasks import records as tag
from socc.tasks.errors import ServiceError
from socc.tasks.records import Query, Record

REVISIONS = {"a8f7c2d654e9"}  # MLflow 3.19
PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
LISTED = "(SELECT value FROM json_each(?))"  # any number of IDs, as one parameter
IN_A_RUN = re.compile(r"(?:file:)?/.*/([0-9a-f]{32})/artifacts(/.*)?")


class UnknownSchema(ServiceError):
    """Another release of MLflow has laid out the database."""


def select(file: Path, query: Query) -> list[Record]:
    conditions = [
        "run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?)" for _ in query.tags
    ] + ["run_uuid GLOB ?", "status GLOB ?", "experiment_id GLOB ?"]
    values = [part for pair in query.tags.items() for part in pair]
    values += [f"{query.prefix}*", query.status or "*", query.experiment or "*"]
    conditions += ["lifecycle_stage = 'active'"] * (not query.deleted)
    with _connect(file) as database:
        database.execute("BEGIN")
        rows = database.execute(
            "SELECT run_uuid, name, experiment_id, status, lifecycle_stage, start_time FROM runs "
            f"WHERE {' AND '.join(conditions)} ORDER BY start_time DESC LIMIT ?",
            [*values, query.limit or -1],
        )
        found = {
            run_id: Record(run_id, name, str(experiment), status, stage != "active", started, {}, {})
            for run_id, name, experiment, status, stage, started in rows
        }
        for table, field in [("tags", "tags")] + [("latest_metrics", "metrics")] * query.metrics:
            entries = f"SELECT run_uuid, key, value FROM {table} WHERE run_uuid IN {LISTED}"
            for run_id, key, value in database.execute(entries, [json.dumps(list(found))]):
                known: dict[str, Any] = getattr(found[run_id], field)
                known[key] = value
    return list(found.values())


def experiment_names(file: Path) -> dict[str, str]:
    with _connect(file) as database:
        return {
            str(key): name for key, name in database.execute("SELECT experiment_id, name FROM experiments")
        }


def follow_move(file: Path, location: str) -> None:
    """MLflow keeps absolute paths, by which a copied project would write into its original."""
    with _connect(file) as database, database:
        stale = database.execute(
            "SELECT DISTINCT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) "
            "WHERE key = ? AND artifact_location != ? AND artifact_location LIKE 'file:%'",
            (tag.FORMAT, location),
        ).fetchall()
        for (old,) in stale:
            for table, column in PATHS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": location},
                )
        _follow_runs(database, location)


def _follow_runs(database: sqlite3.Connection, location: str) -> None:
    """The model versions that release 0.1.0 left behind in a move, or that were given a plain path."""
    for column in ("source", "storage_location"):
        for (old,) in database.execute(f"SELECT DISTINCT {column} FROM model_versions").fetchall():
            if (inside := IN_A_RUN.fullmatch(old or "")) and not old.startswith(f"{location}/"):
                database.execute(
                    f"UPDATE model_versions SET {column} = :folder || :rest WHERE {column} = :old "
                    "AND EXISTS (SELECT 1 FROM runs WHERE run_uuid = :run AND artifact_uri = :folder)",
                    {
                        "old": old,
                        "run": inside[1],
                        "folder": f"{location}/{inside[1]}/artifacts",
                        "rest": inside[2] or "",
                    },
                )


@contextmanager
def _connect(file: Path) -> Iterator[sqlite3.Connection]:
    try:
        # "ro" could not roll back what a killed writer left.
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", timeout=60, uri=True)) as database:
            if (revision := _revision(database)) not in REVISIONS:
                raise UnknownSchema(
                    f"{file} has the MLflow schema {revision}, and this socc knows {', '.join(REVISIONS)}"
                )
            yield database
    except sqlite3.Error as error:
        raise ServiceError(f"cannot use the tracking database {file}: {error}") from error


def _revision(database: sqlite3.Connection) -> str | None:
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchall():
        return max((str(row[0]) for row in database.execute("SELECT * FROM alembic_version")), default=None)
    return None
