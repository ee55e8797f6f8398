"""Solves on a timetable, as a served Prefect deployment."""

import asyncio
import json
import os
import re
from datetime import datetime, timedelta
from pathlib import Path
from uuid import UUID
from zoneinfo import available_timezones

from prefect import flow, get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.settings import get_current_settings
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from socc.flows.running import printable
from socc.tasks.errors import BadInput, one_line
from socc.tasks.files import digest_of
from socc.tasks.reachable import without_credentials

MANDATE = (
    "Each firing is a new mandate, with the full horizon and budget. One that is under way continues through "
    "`socc advise` on its own run, with its remaining budget."
)


@flow(name="socc-schedule", description=MANDATE, persist_result=False)
def firing(problem: str, effort: str, seed: int, overrides: dict[str, str], device: str) -> str:
    """Read the problem again, with its prices, and solve what has changed."""
    from socc.flows.solve import solve
    from socc.tasks.local_store import open_store
    from socc.tasks.request import Request
    from socc_models import InfeasibleBudget

    def tell(line: str) -> None:
        print(printable(f"{datetime.now():%Y-%m-%d %H:%M:%S}  {line}"), flush=True)

    try:
        store = open_store()
        result = solve(Request.new(problem, effort, seed, overrides), store, device)
    except Exception as error:
        tell(f"failed: {one_line(error)}")
        raise
    reused = sum(stage["reused"] for stage in result["stages"].values())
    tell(
        f"run {result['run_id']}: {result['verdict']}; a new mandate, with the full horizon and budget; "
        f"{reused} of {len(result['stages'])} stages reused"
    )
    for warning in result["warnings"]:
        tell(f"Warning: {warning}")
    if result["plan"] is None:  # so that Prefect's automations see a failure
        raise InfeasibleBudget(result["budget"], result["least_budget"])
    return str(result["run_id"])


def timetable(cron: str | None, seconds: float | None, timezone: str) -> Schedule:

    if timezone not in available_timezones():
        raise BadInput(f"--timezone is {timezone!r}; expected a name such as UTC or Europe/Paris")
    if seconds is not None:
        return Interval(timedelta(seconds=seconds), timezone=timezone)
    try:
        return Cron(str(cron), timezone=timezone)
    except ValueError:
        raise BadInput(f"--cron is {cron!r}; expected five fields, such as '0 7 * * 1-5'") from None


def ui_address(api: str) -> str:
    return without_credentials(get_current_settings().ui_url or api.rstrip("/").removesuffix("/api"))


def run_firings(job_text: str) -> None:
    job = json.loads(job_text)
    parameters = job["parameters"]
    # Two schedules that share a Prefect server must not take each other's firings.
    stem = re.sub(r"\W+", "-", Path(parameters["problem"]).stem)
    name = f"{stem}-{digest_of([os.getcwd(), parameters])[:6]}"

    async def serve() -> None:
        runner = Runner(name, query_seconds=2, prefetch_seconds=0, limit=1)
        deployment = await firing.ato_deployment(
            name,
            schedule=timetable(*job["timetable"]),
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
            client.set_flow_run_state(run.id, Crashed(message="The schedule was stopped"), force=True)
