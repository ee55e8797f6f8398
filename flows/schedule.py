"""Solves or advice on a timetable, as a served Prefect deployment."""

import asyncio
import itertools
import json
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import available_timezones

from filelock import FileLock, Timeout
from prefect import flow, get_client, runtime, states
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.server.schemas.schedules import CronSchedule
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType

from socc.flows.cancelling import Cancelled
from socc.flows.running import printable
from socc.tasks.credentials import without_credentials
from socc.tasks.errors import BadInput, one_line
from socc.tasks.files import digest_of
from socc.tasks.records import FLOW_RUN
from socc.tasks.store import Store

MANDATE = (
    "Each firing is a new mandate, with the full horizon and budget. One that is under way continues through "
    "`socc advise` on its own run, with its remaining budget, or through `socc schedule --follow`."
)
FOLLOWING = "Each firing advises on the state file's latest row, and trains nothing."


@flow(name="socc-follow", description=FOLLOWING, persist_result=False)
def following(follow: str, state_file: str) -> str:
    """Read the state file again, and log the advice under the run `follow`."""
    from socc.flows.display import in_a_cell
    from socc.tasks.following import log_advice

    with _firing() as store:
        advice = log_advice(store, follow, Path(state_file), {FLOW_RUN: str(runtime.flow_run.id)})
    run_id, warnings = advice.pop("run_id"), advice.pop("warnings")
    parts = [f"{name.replace('_', ' ')} {in_a_cell(entry)}" for name, entry in advice.items()]
    _tell(f"run {run_id}: " + "; ".join(parts + [f"Warning: {warning}" for warning in warnings]))
    return str(run_id)


@flow(name="socc-schedule", description=MANDATE, persist_result=False)
def firing(problem: str, effort: str, seed: int, overrides: dict[str, str], device: str) -> Any:
    """Read the problem again, with its prices, and solve what has changed."""
    from socc.flows.solve import solve
    from socc.tasks.request import Request
    from socc_models import InfeasibleBudget

    try:
        with _firing() as store:
            result = solve(Request.new(problem, effort, seed, overrides), store, device)
    except Cancelled:
        _tell("cancelled in Prefect")
        return states.Cancelled(message="Its solve was cancelled")
    reused = sum(stage["reused"] for stage in result["stages"].values())
    _tell(
        f"run {result['run_id']}: {result['verdict']}; a new mandate, with the full horizon and budget; "
        f"{reused} of {len(result['stages'])} stages reused"
    )
    for warning in result["warnings"]:
        _tell(f"Warning: {warning}")
    if result["plan"] is None:  # so that Prefect's automations see a failure
        raise InfeasibleBudget(result["budget"], result["least_budget"])
    return str(result["run_id"])


def _tell(line: str) -> None:
    print(printable(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {line}"), flush=True)


@contextmanager
def _firing() -> Iterator[Store]:
    """What every firing does: it stands for those that are overdue, and says why it fails."""
    from socc.tasks.local_store import open_store

    try:
        if skipped := _skip_overdue(UUID(runtime.flow_run.id)):
            _tell(f"skipped {skipped} overdue firing{'s' * (skipped > 1)}, for which this one stands")
        yield open_store()
    except Exception as error:
        _tell(f"failed: {one_line(error)}")
        raise


def _skip_overdue(flow_run: UUID) -> int:
    """This firing is about to read the latest data, so the others that are due would only repeat it."""
    skipped: set[UUID] = set()
    with get_client(sync_client=True) as client:
        this, now = client.read_flow_run(flow_run), datetime.now(UTC)
        while this.deployment_id and (
            overdue := {
                run.id
                for run in client.get_scheduled_flow_runs_for_deployments([this.deployment_id], now)
                if run.parameters == this.parameters and run.id not in skipped
            }
        ):
            skipped |= overdue
            for run_id in overdue:
                state: Any = states.Cancelled(name="Skipped", message=f"{this.name} ran in its place")
                client.set_flow_run_state(run_id, state)
    return len(skipped)


def timetable(cron: str | None, seconds: float | None, timezone: str) -> Schedule:
    if timezone not in available_timezones():
        raise BadInput(f"--timezone is {timezone!r}; expected a name such as UTC or Europe/Paris")
    if seconds is not None:
        return Interval(timedelta(seconds=seconds), timezone=timezone)
    try:
        schedule = Cron(str(cron), timezone=timezone)
    except ValueError:
        raise BadInput(f"--cron is {cron!r}; expected five fields, such as '0 7 * * 1-5'") from None
    with suppress(ValueError):  # how the server's own calendar says that it finds no date
        if asyncio.run(CronSchedule(cron=str(cron), timezone=timezone).get_dates(1)):
            return schedule
    raise BadInput(f"--cron is {cron!r}, which never fires; give a day that its month has")


@contextmanager
def own_name(store: Store, parameters: Mapping[str, Any], when: object) -> Iterator[str]:
    """A deployment's name that no other living schedule has, since Prefect replaces deployments by name.

    The same command gets the same name again, so that its history and automations outlast a restart.
    """
    place = [socket.gethostname(), os.getcwd(), str(store.data), store.experiment]
    stem = re.sub(r"\W+", "-", Path(parameters.get("problem") or parameters["state_file"]).stem)[:50]
    first = f"{stem}-{digest_of([place, parameters, when])[:8]}"
    (folder := store.data / "schedules").mkdir(parents=True, exist_ok=True)
    for name in itertools.chain([first], (f"{first}-{n}" for n in itertools.count(2))):
        try:
            held = FileLock(folder / f"{name}.lock").acquire(timeout=0)
        except Timeout:
            continue
        with held:
            yield name
        return


def ui_address(api: str) -> str:
    return without_credentials(get_current_settings().ui_url or api.rstrip("/").removesuffix("/api"))


def run_firings(job_text: str) -> None:
    job = json.loads(job_text)
    name, parameters, schedule = job["name"], job["parameters"], timetable(*job["timetable"])

    async def serve() -> None:
        runner = Runner(name, query_seconds=2, prefetch_seconds=0, limit=1)
        fired = following if "follow" in parameters else firing
        deployment = await fired.ato_deployment(
            name,
            schedule=schedule,
            parameters=parameters,
            paused=False,
            entrypoint_type=EntrypointType.MODULE_PATH,  # a wheel has no source folder to point at
        )
        deployment_id = await runner.aadd_deployment(deployment)
        if job["now"]:
            async with get_client() as client:
                await client.create_flow_run_from_deployment(deployment_id)
        print(deployment_id, flush=True)
        await runner.start()

    asyncio.run(serve())


def withdraw(deployment: UUID) -> None:
    """Pause the schedule, and end the firings that it has begun."""
    with get_client(sync_client=True) as client:
        client.pause_deployment(deployment)
        for run in client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": [deployment]}}),
            flow_run_filter=FlowRunFilter.model_validate(
                {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
            ),
        ):
            client.set_flow_run_state(run.id, states.Crashed(message="The schedule was stopped"), force=True)
