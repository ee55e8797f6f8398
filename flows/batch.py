"""Many solves under one MLflow run, as a graph of stage tasks on Dask in which shared stages appear once."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

from distributed import Client
from prefect import flow, runtime
from prefect.context import FlowRunContext
from prefect.futures import PrefectFuture
from prefect_dask.task_runners import DaskTaskRunner

from socc.flows.cancelling import cancellable, unless_cancelled
from socc.flows.solve import mark_crashed
from socc.tasks import records as tag
from socc.tasks.errors import ServiceError, one_line
from socc.tasks.progress import watcher
from socc.tasks.publish import publish
from socc.tasks.request import Request
from socc.tasks.stages import TASKS, StageRun
from socc.tasks.store import Store
from socc_models.stages import STAGES

Futures = dict[str, PrefectFuture[StageRun]]


@dataclass
class Member:
    """One solve of a batch. It has a `request` unless it was refused."""

    title: str
    request: Request | None = None
    result: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Batch:
    kind: str
    """One of `socc.tasks.store.BATCHES`."""
    title: str
    params: Mapping[str, object]
    members: Sequence[Member]
    conclude: Callable[[str], dict[str, Any]]
    """Given the batch's run once every member has its result, it logs what they come to, and returns that."""


# Dask sends a flow's code and parameters along with every task, so the solves stay out of both.
_batches: dict[str, Batch] = {}


def run_batch(batch: Batch, store: Store, scheduler: str, device: str, patience: float) -> dict[str, Any]:
    """The run's ID and its conclusion. It gives up after `patience` seconds with no worker."""
    mark_crashed(store.mark_killed())
    with store.ending(store.start(batch.title, batch.kind, {}, batch.params)) as run_id, cancellable():
        _batches[run_id] = batch
        named = batch_flow.with_options(
            name=f"socc-{batch.kind}",
            flow_run_name=f"{batch.kind}-{run_id:.8}",
            task_runner=DaskTaskRunner(address=scheduler),
        )
        conclusion: dict[str, Any] = named(store, run_id, device, patience)
        return {"run_id": run_id} | conclusion


@flow(validate_parameters=False, persist_result=False)
def batch_flow(store: Store, batch_id: str, device: str, patience: float) -> Any:
    return unless_cancelled(partial(_run, store, batch_id, device, patience))


def _run(store: Store, batch_id: str, device: str, patience: float) -> dict[str, Any]:
    store.log(batch_id, tags={tag.FLOW_RUN: str(runtime.flow_run.id)})
    batch = _batches.pop(batch_id)
    _fan_out(store, batch_id, batch.members, device, patience)
    store.mark_killed()  # a stage whose worker died was run again by another
    return batch.conclude(batch_id)


def _fan_out(store: Store, batch_id: str, members: Sequence[Member], device: str, patience: float) -> None:
    submitted: Futures = {}
    waiting: list[tuple[Member, str, Futures]] = []
    for member in members:
        if member.request is None:
            watcher.get().note(f"{member.title}: refused: {member.result['error']}")
            continue
        run_id = member.request.start(store, batch_id, f"{member.request.definition.name}: {member.title}")
        keys: dict[str, str] = {}  # fingerprints, with upstream fingerprints in place of runs still to come
        for name, stage in STAGES.items():
            keys[name] = member.request.fingerprint(name, {key: keys[key] for key in stage.upstream})
            if keys[name] not in submitted:
                upstream: Any = {key: submitted[keys[key]] for key in stage.upstream}
                submitted[keys[name]] = TASKS[name].submit(name, store, run_id, upstream, device)
        waiting.append((member, run_id, {name: submitted[key] for name, key in keys.items()}))

    watcher.get().begin("stages")
    workers = _Workers(patience)
    while waiting:
        time.sleep(0.2)
        watcher.get().advance("stages", sum(map(_done, submitted.values())), len(submitted))
        for entry in [entry for entry in waiting if all(map(_done, entry[2].values()))]:
            waiting.remove(entry)
            _finish(store, *entry)
        if waiting:
            workers.require_one()


class _Workers:
    """Dask keeps a task waiting for ever if no worker joins, or if the last one leaves."""

    def __init__(self, patience: float) -> None:
        context = FlowRunContext.get()
        assert context is not None and isinstance(context.task_runner, DaskTaskRunner)
        self.client: Client = context.task_runner.client
        self.address, self.patience = context.task_runner.address, patience
        self.missed: float | None = None

    def require_one(self) -> None:
        with suppress(OSError):  # a scheduler that has gone has none
            if self.client.status == "running" and self.client.nthreads():
                self.missed = None
                return
        if self.missed is None:
            self.missed = time.monotonic()
            watcher.get().note(f"waiting up to {self.patience:g} s for a worker to join {self.address}")
        if time.monotonic() - self.missed > self.patience:
            raise ServiceError(
                f"the Dask scheduler at {self.address} has had no worker for {self.patience:g} s; start one "
                f"with `dask worker {self.address} --nthreads 1 --memory-limit 0`, or give a longer --wait"
            )


def _done(future: Any) -> bool:
    return bool(future.wrapped_future.done())


def _finish(store: Store, member: Member, run_id: str, futures: Futures) -> None:
    stages: dict[str, Any] = {}
    member.result = {"run_id": run_id, "stages": stages}
    try:
        for name, future in futures.items():  # in order, so that the first failure is the cause
            run = future.result()
            store.log(run_id, tags={tag.STAGE + name: run.run_id})
            shared = store.get(run.run_id, f"the stage {name}").tags[tag.PARENT] != run_id
            stages[name] = asdict(StageRun(run.run_id, reused=shared))
        summary = publish(store, run_id)
        store.client.set_terminated(run_id)
        member.result |= {key: summary[key] for key in ("verdict", "warnings", "least_budget", "plan")}
    except Exception as error:
        member.result["error"] = one_line(error)
        with suppress(Exception):
            store.fail(run_id, error)
    outcome = member.result.get("verdict") or f"failed: {member.result['error']}"
    watcher.get().note(f"{member.title}: {outcome}")
    for warning in member.result.get("warnings", []):
        watcher.get().note(f"{member.title}: Warning: {warning}")
