"""The one use of Prefect's private parts: a new database without its hundred migrations.

They take longer than all the rest of a private server's start. A schema that is not known here gets them
all the same.
"""

from importlib.util import find_spec
from pathlib import Path

KNOWN = ("2026_11_20_000000_80b8c25269b8_add_worker_id_to_logs",)  # the newest migration of Prefect 3.10.0


def schema_is_known() -> bool:
    """Prefect reads its settings when it is imported, so this only looks at its files."""
    spec = find_spec("prefect")
    assert spec is not None and spec.origin is not None
    migrations = Path(spec.origin).parent.glob("server/database/_migrations/versions/sqlite/2*.py")
    return max((path.stem for path in migrations), default=None) in KNOWN


def create_tables(database: str) -> None:
    """Only for a known schema."""
    import sqlalchemy
    from prefect.server.database.orm_models import Base
    from sqlalchemy.schema import CreateIndex, CreateTable

    with sqlalchemy.create_engine(f"sqlite:///{database}").begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        for table in Base.metadata.tables.values():
            connection.execute(CreateTable(table))
            for index in table.indexes:
                connection.execute(CreateIndex(index, if_not_exists=True))  # two share a name
