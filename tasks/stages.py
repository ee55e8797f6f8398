"""One Prefect task a stage. Tasks pass run IDs, and read all else from the store."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from mlflow.exceptions import MlflowException
from prefect import task
from prefect.cache_policies import NO_CACHE

from socc.tasks import records as tag
from socc.tasks.errors import BadInput, ServiceError
from socc.tasks.files import scratch
from socc.tasks.lineage import log_samples
from socc.tasks.progress import watcher
from socc.tasks.records import Query, Record
from socc.tasks.request import EVALUATION, Request
from socc.tasks.results import read_result, write_result
from socc.tasks.sources import masking_errors
from socc.tasks.store import Store
from socc.tasks.store.connection import patiently
from socc_models.dynamics.functions import pick_device
from socc_models.stages import STAGES, run_stage

SECONDS_BETWEEN_LOSSES = 10
PATIENCE = (30, 600)  # the least and the most seconds that a trained stage waits for the tracking server


@dataclass(frozen=True)
class StageRun:
    run_id: str
    reused: bool


def reuse_or_run(
    name: str, store: Store, solve: str, upstream: Mapping[str, StageRun], device: str
) -> StageRun:
    """The stage's run for the solve with ID `solve`: an intact earlier one that fits, or else a new one."""
    request = Request.of(store, run := store.get(solve))
    upstream_ids = {key: stage.run_id for key, stage in upstream.items()}
    fingerprint = request.fingerprint(name, upstream_ids)
    earlier = request.kept.get(name)
    if earlier is None and name != request.only:
        earlier = _claim(store, run, name, fingerprint)
    watcher.get().begin(name)
    run_id = earlier or _run(name, store, solve, request, upstream_ids, device)
    store.log(solve, tags={tag.STAGE + name: run_id})
    watcher.get().end(name, reused=earlier is not None)
    return StageRun(run_id, reused=earlier is not None)


# Prefect's own cache pickles results, and cannot see that a run was deleted.
TASKS = {name: task(name=name, cache_policy=NO_CACHE, persist_result=False)(reuse_or_run) for name in STAGES}


def _claim(store: Store, solve: Record, name: str, fingerprint: str) -> str | None:
    """The newest that fits, since later stages were built on it; but a `socc stage` run has no later stages.

    Only the solve's own experiment is searched, so that no solve comes to rest on another user's runs.
    """
    fitting = store.select(Query({tag.FINGERPRINT: fingerprint}, "FINISHED", solve.experiment, deleted=False))
    for run in sorted(fitting, key=lambda run: tag.FORCED in run.tags):
        store.log(solve.run_id, tags={tag.STAGE + name: run.run_id})  # first, so that `socc clean` spares it
        with suppress(BadInput):
            if not store.verified(run.run_id, "the stage").deleted:
                return run.run_id
    if fitting:
        store.client.delete_tag(solve.run_id, tag.STAGE + name)
    return None


def _run(
    name: str, store: Store, solve: str, request: Request, upstream: Mapping[str, str], device: str
) -> str:
    problem, settings = request.definition.build(), request.settings[name]
    tags = {tag.PARENT: solve, tag.FINGERPRINT: request.fingerprint(name, upstream)}
    tags |= {tag.FORCED: "true"} if name == request.only else {}
    params = {"problem": request.definition.name, "device": pick_device(device)} | settings
    params |= {f"upstream.{key}": run_id for key, run_id in upstream.items()}
    run_id = store.start(name, "stage", tags, params)
    with store.failing(run_id), masking_errors(), scratch() as folder:
        runs = {key: store.get(upstream_id, f"the stage {key}") for key, upstream_id in upstream.items()}
        inputs = {key: read_result(store, key, run, device) for key, run in runs.items()}
        if "samples" in runs:
            uses = ["calibration", "test"] if name == EVALUATION else ["training"]
            log_samples(store, run_id, runs["samples"], uses)
        curve, began = LossCurve(store, run_id, name), time.monotonic()
        try:
            result = run_stage(name, problem, inputs, settings, device, curve.add)
        except Exception:
            with suppress(Exception):
                curve.flush()  # it shows how training diverged
            raise
        if name == EVALUATION:
            result = replace(result, trained_briefly=request.trains_briefly)
        write_result(name, result, request, inputs, folder, device)
        checked = [path for path in folder.rglob("*") if path.is_file()]
        request.definition.write_readable(folder / "problem")
        metrics, seconds = result.metrics() if name == EVALUATION else {}, time.monotonic() - began

        def finish() -> None:
            curve.flush()
            store.log_files(run_id, folder, checked)
            store.log(run_id, metrics=metrics | {"seconds": seconds})
            store.client.set_terminated(run_id)

        # Waiting is worth as long as training again would take.
        patiently(finish, min(max(seconds, PATIENCE[0]), PATIENCE[1]))
    return run_id


class LossCurve:
    """Passes progress to the watcher at once, and losses to MLflow in batches."""

    def __init__(self, store: Store, run_id: str, stage: str) -> None:
        self.store, self.run_id, self.stage = store, run_id, stage
        self.losses: list[tuple[int, float, int]] = []
        self.flushed = time.monotonic()

    def add(self, done: int, total: int, loss: float) -> None:
        watcher.get().advance(self.stage, done, total)
        if self.stage != EVALUATION and math.isfinite(loss):
            self.losses.append((done, loss, int(time.time() * 1000)))
        if time.monotonic() - self.flushed > SECONDS_BETWEEN_LOSSES:
            # Training goes on through an outage, and the next batch has these losses too.
            with suppress(ServiceError, MlflowException):
                self.flush()
            self.flushed = time.monotonic()

    def flush(self) -> None:
        if self.losses:
            self.store.log(self.run_id, losses=self.losses)
        self.losses = []
