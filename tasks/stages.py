"""One Prefect task a stage. Tasks pass run IDs, and read all else from the store."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from mlflow.entities import Dataset, DatasetInput, InputTag
from mlflow.exceptions import MlflowException
from prefect import task
from prefect.cache_policies import NO_CACHE

from socc.tasks import records as tag
from socc.tasks.errors import BadInput
from socc.tasks.files import scratch, to_json
from socc.tasks.progress import watcher
from socc.tasks.records import Record
from socc.tasks.request import EVALUATION, Request
from socc.tasks.results import SETS, read_result, write_result
from socc.tasks.store import Store
from socc_models.stages import STAGES, run_stage

SECONDS_BETWEEN_LOSSES = 10


@dataclass(frozen=True)
class StageRun:
    run_id: str
    reused: bool


def reuse_or_run(
    name: str, store: Store, solve: str, upstream: Mapping[str, StageRun], device: str
) -> StageRun:
    """The stage's run for the solve with ID `solve`: an intact earlier one that fits, or else a new one."""
    request = Request.of(store, store.get(solve))
    upstream_ids = {key: run.run_id for key, run in upstream.items()}
    fingerprint = request.fingerprint(name, upstream_ids)
    earlier = request.kept.get(name) or (None if name == request.only else _reusable(store, fingerprint))
    watcher.get().begin(name)
    run_id = earlier or _run(name, store, solve, request, upstream_ids, device)
    store.log(solve, tags={tag.STAGE + name: run_id})
    watcher.get().end(name, reused=earlier is not None)
    return StageRun(run_id, reused=earlier is not None)


# Prefect's own cache pickles results, and cannot see that a run was deleted.
TASKS = {name: task(name=name, cache_policy=NO_CACHE, persist_result=False)(reuse_or_run) for name in STAGES}


def _reusable(store: Store, fingerprint: str) -> str | None:
    """The newest, since later stages were built on it; but a `socc stage` run has no later stages."""
    for run in sorted(
        store.search({tag.FINGERPRINT: fingerprint}, "FINISHED"), key=lambda r: tag.FORCED in r.tags
    ):
        with suppress(BadInput):
            return store.verified(run.run_id, "the stage").run_id
    return None


def _run(
    name: str, store: Store, solve: str, request: Request, upstream: Mapping[str, str], device: str
) -> str:
    problem, settings = request.definition.build(), request.settings[name]
    tags = {tag.PARENT: solve, tag.FINGERPRINT: request.fingerprint(name, upstream)}
    tags |= {tag.FORCED: "true"} if name == request.only else {}
    params = {"problem": request.definition.name, "device": device} | settings
    params |= {f"upstream.{key}": run_id for key, run_id in upstream.items()}
    with store.ending(store.start(name, "stage", tags, params)) as run_id, scratch() as folder:
        runs = {key: store.get(upstream_id, f"the stage {key}") for key, upstream_id in upstream.items()}
        inputs = {key: read_result(store, key, run, device) for key, run in runs.items()}
        if "samples" in runs:
            _log_datasets(
                store,
                run_id,
                runs["samples"],
                ["calibration", "test"] if name == EVALUATION else ["training"],
            )
        curve, began = LossCurve(store, run_id, name), time.monotonic()
        try:
            result = run_stage(name, problem, inputs, settings, device, curve.add)
        except Exception:
            curve.flush()  # it shows how training diverged
            raise
        curve.flush()
        if name == EVALUATION:
            result = replace(result, trained_briefly=request.trains_briefly)
        write_result(name, result, problem, inputs, folder)
        checked = [path for path in folder.rglob("*") if path.is_file()]
        request.definition.write_readable(folder / "problem")
        store.log_files(run_id, folder, checked)
        metrics = result.metrics() if name == EVALUATION else {}
        store.log(run_id, metrics=metrics | {"seconds": time.monotonic() - began})
    return run_id


def _log_datasets(store: Store, run_id: str, samples: Record, uses: list[str]) -> None:
    source = {use: to_json({"uri": f"data/samples/{store.path(samples, SETS[use]).name}"}) for use in uses}
    datasets = [
        DatasetInput(
            Dataset(use, samples.files[SETS[use]][:16], "local", source[use]),
            [InputTag("mlflow.data.context", use)],
        )
        for use in uses
    ]
    try:
        store.client.log_inputs(run_id, datasets)
    except MlflowException:  # two runs may race to register one dataset; it is there now
        store.client.log_inputs(run_id, datasets)


class LossCurve:
    """Passes progress to the watcher at once, and losses to MLflow in batches."""

    def __init__(self, store: Store, run_id: str, stage: str) -> None:
        self.store, self.run_id, self.stage = store, run_id, stage
        self.losses: list[tuple[int, float]] = []
        self.flushed = time.monotonic()

    def add(self, done: int, total: int, loss: float) -> None:
        watcher.get().advance(self.stage, done, total)
        if self.stage != EVALUATION and math.isfinite(loss):
            self.losses.append((done, loss))
        if time.monotonic() - self.flushed > SECONDS_BETWEEN_LOSSES:
            self.flush()

    def flush(self) -> None:
        if self.losses:
            self.store.log(self.run_id, losses=self.losses)
        self.losses, self.flushed = [], time.monotonic()
