"""The flow of seven tasks."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any
from uuid import UUID

from prefect import flow, get_client, runtime
from prefect.exceptions import PrefectException
from prefect.states import Crashed

from socc.flows.cancelling import cancellable, unless_cancelled
from socc.tasks import records as tag
from socc.tasks.publish import publish
from socc.tasks.records import Record
from socc.tasks.request import Request
from socc.tasks.results import REPORT
from socc.tasks.stages import TASKS, StageRun
from socc.tasks.store import Store
from socc_models.stages import STAGES


@flow(name="socc-solve", flow_run_name="solve-{run_id:.8}", validate_parameters=False, persist_result=False)
def solve_flow(store: Store, run_id: str, device: str) -> Any:
    return unless_cancelled(partial(_run_stages, store, run_id, device))


def _run_stages(store: Store, run_id: str, device: str) -> dict[str, StageRun]:
    """Tasks are called, not submitted: one at a time has every core, and stops at once on Ctrl-C."""
    store.log(run_id, tags={tag.FLOW_RUN: str(runtime.flow_run.id)})
    done: dict[str, StageRun] = {}
    for name in Request.of(store, store.get(run_id)).stages:
        done[name] = TASKS[name](
            name, store, run_id, {key: done[key] for key in STAGES[name].upstream}, device
        )
    return done


def solve(request: Request, store: Store, device: str = "auto") -> dict[str, Any]:
    """Run the request under a new parent run. Returns what `socc solve --json` prints."""
    mark_crashed(store.mark_killed())
    with store.ending(request.start(store)) as run_id, cancellable():
        stages = solve_flow(store, run_id, device)
        result = {"run_id": run_id, "stages": {name: asdict(run) for name, run in stages.items()}}
        if request.only is not None:
            return result
        summary = publish(store, run_id)
        return result | {"report": str(store.fetch(store.get(run_id), REPORT))} | summary


def mark_crashed(killed: Iterable[Record]) -> None:
    """A lasting Prefect server would show a killed solve's flow as running for ever."""
    for flow_run in {run.tags[tag.FLOW_RUN] for run in killed if tag.FLOW_RUN in run.tags}:
        with get_client(sync_client=True) as client, suppress(PrefectException):
            if (state := client.read_flow_run(UUID(flow_run)).state) and not state.is_final():
                client.set_flow_run_state(
                    UUID(flow_run), Crashed(message="Its process was killed"), force=True
                )
