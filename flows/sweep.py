"""Many solves on Dask, as one graph of stage tasks in which shared stages appear once."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import product
from typing import Any

from distributed import Client
from prefect import flow, runtime
from prefect.context import FlowRunContext
from prefect.futures import PrefectFuture
from prefect_dask.task_runners import DaskTaskRunner

from socc.flows.cancelling import cancellable, unless_cancelled
from socc.flows.solve import mark_crashed
from socc.tasks import records as tag
from socc.tasks.errors import BadInput, ServiceError, one_line
from socc.tasks.progress import watcher
from socc.tasks.publish import publish
from socc.tasks.request import Request
from socc.tasks.stages import TASKS, StageRun
from socc.tasks.store import Store
from socc.tasks.sweep_results import log_results
from socc_models import ProblemError
from socc_models.stages import STAGES

Futures = dict[str, PrefectFuture[StageRun]]


@dataclass
class Member:
    """One solve of a sweep. It has a `request` unless its values were refused."""

    values: dict[str, str]
    seed: int
    request: Request | None = None
    result: dict[str, Any] = field(default_factory=dict)

    @property
    def variant(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.values.items())

    @property
    def title(self) -> str:
        return ", ".join(filter(None, [self.variant, f"seed {self.seed}"]))


# Dask sends a flow's code and parameters along with every task, so the solves stay out of both.
_sweeps: dict[str, Sequence[Member]] = {}


def members(
    problem: str, effort: str, seeds: range, fixed: Mapping[str, str], varied: Mapping[str, Sequence[str]]
) -> list[Member]:
    found = [
        Member(dict(zip(varied, values, strict=True)), seed)
        for values, seed in product(product(*varied.values()), seeds)
    ]
    for member in found:
        overrides = dict(fixed) | member.values
        try:
            member.request = Request.new(problem, overrides.pop("effort", effort), member.seed, overrides)
        except (BadInput, ProblemError) as error:
            member.result = {"error": one_line(error)}
    if all(member.request is None for member in found):
        raise BadInput(found[0].result["error"])
    return found


def sweep(
    solves: Sequence[Member], store: Store, scheduler: str, device: str, patience: float
) -> dict[str, Any]:
    """Returns what `socc sweep --json` prints. It gives up after `patience` seconds with no worker."""
    mark_crashed(store.mark_killed())
    name = next(member.request.definition.name for member in solves if member.request)
    varied = {key: ", ".join(dict.fromkeys(m.values[key] for m in solves)) for key in solves[0].values}
    params = {"problem": name, "seeds": len({member.seed for member in solves}), "varied": varied}

    title = f"{name}: sweep over {', '.join(varied) or 'seeds'}"
    with store.ending(store.start(title, "sweep", {}, params)) as run_id, cancellable():
        _sweeps[run_id] = solves
        sweep_flow.with_options(task_runner=DaskTaskRunner(address=scheduler))(
            store, run_id, device, patience
        )
        store.mark_killed()  # a stage whose worker died was run again by another
        results = [
            {"variant": m.variant or name, "values": m.values, "seed": m.seed} | m.result for m in solves
        ]
        return {"run_id": run_id, "solves": results} | log_results(store, run_id, results)


@flow(name="socc-sweep", flow_run_name="sweep-{sweep_id:.8}", validate_parameters=False, persist_result=False)
def sweep_flow(store: Store, sweep_id: str, device: str, patience: float) -> Any:
    return unless_cancelled(partial(_fan_out, store, sweep_id, device, patience))


def _fan_out(store: Store, sweep_id: str, device: str, patience: float) -> None:
    store.log(sweep_id, tags={tag.FLOW_RUN: str(runtime.flow_run.id)})
    submitted: Futures = {}
    waiting: list[tuple[Member, str, Futures]] = []
    for member in _sweeps.pop(sweep_id):
        if member.request is None:
            watcher.get().note(f"{member.title}: refused: {member.result['error']}")
            continue
        run_id = member.request.start(store, sweep_id, f"{member.request.definition.name}: {member.title}")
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
