"""Each stage's result as files, and back."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from socc.tasks.files import to_json
from socc.tasks.records import Record
from socc.tasks.request import EVALUATION, Request
from socc.tasks.samples import read_paths, write_paths
from socc.tasks.store import SAMPLES, Store
from socc.tasks.summaries import SUMMARY
from socc_models import Solution
from socc_models.dynamics.samples import Samples
from socc_models.networks.network import Network
from socc_models.networks.storage import load_network, save_network

REPORT = "report.html"
SETS = {field.name: f"{SAMPLES}{field.name}.parquet" for field in fields(Samples)}


def write_result(
    name: str, result: Any, request: Request, upstream: Mapping[str, Any], folder: Path, device: str
) -> None:
    if isinstance(result, Samples):
        (folder / SAMPLES).mkdir()
        for use, file in SETS.items():
            write_paths(getattr(result, use), folder / file)
    elif isinstance(result, Network):
        save_network(result, folder / f"{name}.safetensors")
    else:
        (folder / REPORT).write_text(_report(result, request, upstream, device), encoding="utf-8")
        (folder / SUMMARY).write_text(to_json(result.summary()), encoding="utf-8")
        for table, columns in result.tables().items():
            pq.write_table(pa.table(columns), folder / f"{table}.parquet")


def _report(found: Any, request: Request, upstream: Mapping[str, Any], device: str) -> str:
    from socc.tasks.report import solve_report  # matplotlib is slow to import

    definition = request.definition
    networks = {key: result for key, result in upstream.items() if isinstance(result, Network)}
    solution = Solution(definition.build(), networks, upstream["samples"], device)
    return solve_report(definition, solution, request.settings[EVALUATION], found)


def read_result(store: Store, name: str, run: Record, device: str) -> Samples | Network:
    if name == "samples":
        return Samples(**{use: read_paths(store.fetch(run, file)) for use, file in SETS.items()})
    return load_network(store.fetch(run, f"{name}.safetensors"), device)
