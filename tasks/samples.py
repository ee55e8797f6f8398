"""Samples as Parquet: a file a set, and a row a path."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from socc.tasks.files import require_format
from socc.tasks.tables import read_table
from socc_models.dynamics.samples import PathSet

FORMAT_VERSION = 1


def write_paths(paths: PathSet, file: Path) -> None:
    states, (_, steps, noises) = paths.starts.shape[1], paths.increments.shape
    rows = pa.FixedSizeListArray.from_arrays
    table = pa.table(
        {
            "start": rows(paths.starts.ravel(), states),
            "increments": rows(rows(paths.increments.ravel(), noises), steps),
        },
        metadata={"socc.format": str(FORMAT_VERSION)},
    )
    pq.write_table(table, file, compression="none", use_dictionary=False)  # random numbers do not compress


def read_paths(file: Path) -> PathSet:
    table = read_table(file)
    require_format(file, int(table.schema.metadata[b"socc.format"]), FORMAT_VERSION)
    starts, increments = (table[name].combine_chunks() for name in ("start", "increments"))
    return PathSet(
        np.array(starts.flatten()).reshape(len(table), -1),
        np.array(increments.flatten().flatten()).reshape(len(table), increments.type.list_size, -1),
    )
