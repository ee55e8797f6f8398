"""Following a live mandate: advice for the state file's latest row, kept in MLflow."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from socc.tasks import records as tag
from socc.tasks.advice import advise, load_policy
from socc.tasks.errors import BadInput, one_line
from socc.tasks.files import digest_of
from socc.tasks.policy import FIGURES, TIME, PublishedPolicy
from socc.tasks.records import Record
from socc.tasks.state_file import Row, latest_row
from socc.tasks.store import ADVICE, FOLLOW, Store
from socc.tasks.summaries import as_tag, warnings_of
from socc_models import ProblemError
from socc_models.evaluation.result import numbers_in

ADVISED = "advised"  # how many firings have given advice: the step of a follow's metrics


@dataclass(frozen=True)
class LiveMandate:
    solve: Record
    policy: PublishedPolicy
    file: Path

    @staticmethod
    def open(store: Store, solve: Record, file: Path) -> LiveMandate:
        return LiveMandate(solve, load_policy(store, solve), file.absolute())

    def check(self) -> None:
        """Refuse now what the first firing would refuse. The first row may be still to come."""
        if row := self.read():
            self.answer(row)

    def start(self, store: Store) -> str:
        """The run that the firings nest under. While it runs, `socc clean` spares the solve."""
        name, tags = f"{self.solve.name}: following {self.file.name}", {tag.FOLLOWS: self.solve.run_id}
        return store.start(name, FOLLOW, tags, {"state_file": self.file})

    def read(self) -> Row | None:
        states, budgets = self.policy.state_columns, self.policy.budget_columns
        with _blaming(str(self.file)):
            if self.policy.key is None:  # no plan keeps count of the budget
                return latest_row(self.file, [*states, *budgets])
            return latest_row(self.file, states, budgets)

    def answer(self, row: Row) -> dict[str, Any]:
        """What `socc advise` says, with the question, and with states and controls by name."""
        policy, solution = self.policy, self.policy.solution
        time, state = row.values[TIME], [row.values[name] for name in policy.state_columns]
        limits = zip(solution.system.limit_names, policy.budget_columns, strict=True)
        budgets = {limit: row.values[column] for limit, column in limits if column in row.values}
        with _blaming(f"{self.file}, row {row.number}"):
            found = advise(policy, time, state, budgets or None)
        return {
            TIME: time,
            "state": dict(zip(solution.state_names, state, strict=True)),
            "control": dict(zip(found["control_names"], found["control"], strict=True)),
        } | {name: found[name] for name in FIGURES}


def log_advice(store: Store, follow_id: str, file: Path, tags: Mapping[str, str] = {}) -> dict[str, Any]:
    """One firing, as a run of its own. Returns the answer, with `run_id` and `warnings`."""
    follow = store.lookup(follow_id)
    if follow is None or follow.deleted or follow.status != "RUNNING":
        raise BadInput(
            f"this schedule's run, {follow_id[:8]}, was deleted or ended; start the schedule again"
        )
    own = {tag.PARENT: follow_id, tag.FOLLOWS: follow.tags[tag.FOLLOWS], **tags}
    try:
        with store.ending(store.start(ADVICE, ADVICE, own, {"state_file": file})) as run_id:
            answer, warnings = _new_advice(store, follow, run_id, file)
            metrics = dict(pair for name, entry in answer.items() for pair in numbers_in(name, entry))
            store.log(run_id, tags={tag.WARNINGS: as_tag(warnings)}, metrics=metrics)
            step = int(follow.metrics.get(ADVISED, 0)) + 1
            store.log(follow_id, tags={tag.ERROR: ""}, metrics=metrics | {ADVISED: step}, step=step)
    except Exception as error:
        with suppress(Exception):  # the store itself may be what failed
            store.log(follow_id, tags={tag.ERROR: one_line(error)})
        raise
    return answer | {"run_id": run_id, "warnings": warnings}


def _new_advice(store: Store, follow: Record, run_id: str, file: Path) -> tuple[dict[str, Any], list[str]]:
    mandate = LiveMandate.open(store, store.get(follow.tags[tag.FOLLOWS], "the followed solve"), file)
    if (row := mandate.read()) is None:
        raise BadInput(f"{file} has no row below its header; add today's")
    # By its numbers, since saving a file again does not make its state today's.
    identity, time = digest_of([mandate.solve.run_id, str(file), row.values]), row.values[TIME]
    earlier = store.search({tag.ROW: identity})
    if done := next((run for run in earlier if run.status == "FINISHED" and not run.deleted), None):
        raise BadInput(
            f"{file} has no new state: its latest row, for time {time:g}, was advised on {done.began}, "
            f"in run {done.run_id[:8]}; add today's row"
        )
    store.log(run_id, tags={tag.ROW: identity})
    if time < (reached := follow.metrics.get(TIME, time)):
        raise BadInput(
            f"{file} ends at time {time:g}, but time {reached:g} has been advised already; add today's row, "
            "or start the schedule again if that later time was a mistake"
        )
    stale = [f"This row may be out of date: the firing of {run.began} read it too." for run in earlier[-1:]]
    return mandate.answer(row), stale + warnings_of(store, mandate.solve)


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (BadInput, ProblemError) as error:
        raise BadInput(f"{place}: {error}") from None
