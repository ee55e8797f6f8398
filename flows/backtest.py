"""A batch that solves each mandate of a backtest, and then follows their plans along the real data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from socc.flows.batch import Batch, Member, run_batch
from socc.flows.cluster import MOST_SOLVES
from socc.tasks.backtest_results import log_results
from socc.tasks.definition import Definition, data_files
from socc.tasks.errors import BadInput, Unfinished
from socc.tasks.lineage import log_data
from socc.tasks.reads import watching
from socc.tasks.request import Request
from socc.tasks.store import Store
from socc_models.backtest import Desk, open_desk


@dataclass(frozen=True)
class Mandates:
    """A backtest that has been checked in full, with a request for each of the desk's periods."""

    desk: Desk
    requests: Sequence[Request]
    params: Mapping[str, object]


def mandates(
    problem: str,
    since: date,
    until: date | None,
    mixes: Mapping[str, str],
    effort: str,
    seed: int,
    overrides: Mapping[str, object],
) -> Mandates:
    settings, parameters = Request.split(effort, seed, overrides)
    with watching() as reads:
        desk = open_desk(problem, since, until, parameters, mixes)
    if len(desk.periods) > MOST_SOLVES:
        raise BadInput(
            f"the backtest has {len(desk.periods):,} mandates, and the most is {MOST_SOLVES:,}; "
            "start later, or lengthen the horizon"
        )
    data = data_files(reads, problem)
    requests = [
        Request(Definition.of_text(*desk.problem(period), data), effort, settings).checked()
        for period in desk.periods
    ]
    params = {"since": desk.periods[0].start, "until": desk.periods[-1].end, "effort": effort, "seed": seed}
    return Mandates(desk, requests, params | {"mixes": dict(mixes)})


def backtest(asked: Mandates, store: Store, scheduler: str, device: str, patience: float) -> dict[str, Any]:
    """Returns what `socc backtest --json` prints."""
    desk, definition = asked.desk, asked.requests[0].definition
    members = [
        Member(f"mandate from {period.start}", request)
        for period, request in zip(desk.periods, asked.requests, strict=True)
    ]

    def conclude(run_id: str) -> dict[str, Any]:
        log_data(store, run_id, definition.data)
        if failed := [member for member in members if "error" in member.result]:
            raise Unfinished(
                f"{len(failed)} of {len(members)} solves failed, and the others are kept; "
                f"the {failed[0].title}: {failed[0].result['error']}"
            )
        return log_results(store, run_id, definition.name, desk, [m.result["run_id"] for m in members])

    title, params = f"{definition.name}: backtest from {desk.periods[0].start}", {"problem": definition.name}
    batch = Batch("backtest", title, {**params, **asked.params}, members, conclude)
    return run_batch(batch, store, scheduler, device, patience)
