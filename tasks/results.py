"""Each stage's result as files, and back."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from socc.tasks.files import to_json
from socc.tasks.records import Record
from socc.tasks.samples import read_paths, write_paths
from socc.tasks.store import SAMPLES, Store
from socc.tasks.summaries import SUMMARY
from socc_models import Problem
from socc_models.dynamics.samples import Samples
from socc_models.networks.network import Network
from socc_models.networks.storage import load_network, save_network

REPORT = "report.html"
SETS = {field.name: f"{SAMPLES}{field.name}.parquet" for field in fields(Samples)}


def write_result(name: str, result: Any, problem: Problem, upstream: Mapping[str, Any], folder: Path) -> None:
    if isinstance(result, Samples):
        (folder / SAMPLES).mkdir()
        for use, file in SETS.items():
            write_paths(getattr(result, use), folder / file)
    elif isinstance(result, Network):
        save_network(result, folder / f"{name}.safetensors")
    else:
        from socc.tasks.report import render_report  # matplotlib is slow to import

        histories = {key: found.history for key, found in upstream.items() if isinstance(found, Network)}
        (folder / REPORT).write_text(render_report(problem, result, histories), encoding="utf-8")
        (folder / SUMMARY).write_text(to_json(result.summary()), encoding="utf-8")
        for table, columns in result.tables().items():
            pq.write_table(pa.table(columns), folder / f"{table}.parquet")


def read_result(store: Store, name: str, run: Record, device: str) -> Samples | Network:
    if name == "samples":
        return Samples(**{use: read_paths(store.fetch(run, file)) for use, file in SETS.items()})
    return load_network(store.fetch(run, f"{name}.safetensors"), device)
