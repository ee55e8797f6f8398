"""Tables for other tools, as Parquet or CSV."""

import csv
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from socc.tasks.errors import BadInput
from socc.tasks.files import atomically
from socc.tasks.records import Record
from socc.tasks.store import Store

FORMULA_STARTS = ("=", "+", "-", "@")


def as_cell(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_STARTS):
        return f"'{cell}"
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def read_table(path: Path) -> pa.Table:
    with path.open("rb") as stream:  # pyarrow would read some folder names as a URI or a partition
        return pq.ParquetFile(stream).read()


def write_csv(table: pa.Table, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(as_cell, table.column_names))
        for batch in table.to_batches(4096):
            writer.writerows(map(as_cell, row) for row in zip(*batch.to_pydict().values(), strict=True))


def export(store: Store, solve: Record, folder: Path, kind: str) -> dict[str, str]:
    """Write the solve's frontier and paths into the folder, and return where."""
    if "evaluation" not in solve.stages:
        raise BadInput(f"{solve} has no evaluation; `socc solve --from {solve.run_id[:8]}` runs it")
    evaluation = store.get(solve.stages["evaluation"], f"the stage evaluation of {solve}")
    written = {}
    for name in (Path(name).stem for name in evaluation.files if name.endswith(".parquet")):
        source, target = (
            store.fetch(evaluation, f"{name}.parquet"),
            folder / f"{name}-{solve.run_id[:8]}.{kind}",
        )
        with atomically(target) as partial:
            (write_csv if kind == "csv" else pq.write_table)(read_table(source), partial)
        written[name] = str(target)
    return written
