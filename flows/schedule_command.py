"""The command that solves, or follows a live mandate, on a timetable."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

import click

from socc.flows import options
from socc.flows.solve_commands import session

if TYPE_CHECKING:
    from socc.tasks.store import Store


class _Work(NamedTuple):
    """What each firing is to do, checked as far as it can be at the start."""

    title: str
    note: str
    asked: dict[str, Any]
    """What names the deployment, so the same at every restart."""
    parameters: Callable[[], AbstractContextManager[dict[str, Any]]]
    """The flow's, which hold for as long as the block."""


def _solving(problem: str, effort: str, seed: int, overrides: dict[str, str], device: str) -> _Work:
    from socc.flows.schedule import MANDATE
    from socc.tasks.request import Request
    from socc_models.dynamics.functions import pick_device

    pick_device(device)
    Request.new(problem, effort, seed, overrides)
    asked = {"problem": problem, "effort": effort, "seed": seed, "overrides": overrides, "device": device}
    return _Work(f"Solving {problem}", MANDATE, asked, lambda: nullcontext(asked))


def _following(store: Store, run: str, state_file: Path) -> _Work:
    solve = store.find_solve(run)
    from socc.flows.schedule import FOLLOWING
    from socc.tasks.following import LiveMandate

    mandate = LiveMandate.open(store, solve, state_file)
    mandate.check()
    file = {"state_file": str(mandate.file)}

    @contextmanager
    def parameters() -> Iterator[dict[str, Any]]:
        with store.ending(mandate.start(store)) as follow:
            yield file | {"follow": follow}

    return _Work(f"Following {solve} by {state_file}", FOLLOWING, file | {"solve": solve.run_id}, parameters)


@contextmanager
def _serving(job: dict[str, Any]) -> Iterator[Callable[[], str]]:
    """Serve `job` from another process, which can be ended at once, along with a firing under way.

    Yields a function that waits for the next line that a firing prints.
    """
    from socc.flows.schedule import withdraw
    from socc.flows.services import Service

    deployment = None
    try:
        with Service("schedule", json.dumps(job)) as runner:
            deployment = UUID(runner.read_line())
            yield runner.read_line
    finally:
        if deployment is not None:
            with suppress(Exception):
                withdraw(deployment)


@click.command()
@click.argument("problem", required=False)
@click.option("--follow", metavar="RUN", help="Solve nothing, and advise by this solve's policy.")
@click.option(
    "--state-file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="With --follow: a table of the time and each state by name, whose latest row counts.",
)
@click.option("--cron", metavar="TEXT", help="When to fire, such as '0 7 * * 1-5'.")
@click.option("--every", metavar="TIME", help="Or how often, such as 15m, 6h or 1d.")
@click.option("--timezone", default="UTC", show_default=True, metavar="ZONE", help="Such as Europe/Paris.")
@click.option("--now", is_flag=True, help="Fire once at the start too.")
@options.solving
def schedule(
    problem: str | None,
    follow: str | None,
    state_file: Path | None,
    cron: str | None,
    every: str | None,
    timezone: str,
    now: bool,
    start: str | None,
    budget: str | None,
    effort: str | None,
    seed: int | None,
    settings: dict[str, str],
    device: str,
) -> None:
    """Solve PROBLEM on a timetable, or follow RUN's live mandate, until stopped."""
    if (problem is None) == (follow is None) or (follow is None) != (state_file is None):
        raise click.UsageError("give either PROBLEM, or --follow RUN with --state-file FILE")
    if (cron is None) == (every is None):
        raise click.UsageError("give either --cron '0 7 * * 1-5' or --every 1d")
    timetable = (cron, None if every is None else options.seconds(every, "--every"), timezone)
    overrides = options.overrides(settings, start, budget)
    if follow is not None and (overrides or effort or seed is not None or device != "auto"):
        raise click.UsageError(
            "--follow solves nothing, so leave out --start, --budget, --effort, --seed, --set and --device; "
            "the state file gives the state, and may give the budget that remains"
        )
    with session(quiet=True, full_server=True) as (store, ready):
        from socc.flows import schedule as scheduling
        from socc.flows.display import say
        from socc.flows.solve import mark_crashed

        scheduling.timetable(*timetable)
        if follow is not None and state_file is not None:
            work = _following(store, follow, state_file)
        else:
            work = _solving(str(problem), effort or "standard", seed or 0, overrides, device)
        _ = store.experiment
        api, job = ready(), {"timetable": timetable, "now": now}
        with (
            work.parameters() as parameters,
            suppress(KeyboardInterrupt),
            scheduling.own_name(store, work.asked, timetable) as name,
            _serving(job | {"name": name, "parameters": parameters}) as next_line,
        ):
            when = f"every {every}" if every else f"at '{cron}', {timezone}"
            say(f"{work.title} {when}. Ctrl-C stops.", f"Prefect UI: {scheduling.ui_address(api)}", work.note)
            while True:
                say(next_line())
        mark_crashed(store.mark_killed())
