"""Obeying Cancel in Prefect's UI. Prefect itself stops only the flows that one of its runners started."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from prefect import State, get_client, runtime, states
from prefect.exceptions import CancelledRun

from socc.tasks.progress import Watcher, watcher

SECONDS_BETWEEN_LOOKS = 2.0


class Cancelled(BaseException):
    """Like Ctrl-C it is no failure: it passes `except Exception`, and its runs end as KILLED."""

    def __str__(self) -> str:
        return "cancelled in Prefect; finished stages are kept, and the same command resumes after them"


def unless_cancelled[T](work: Callable[[], T]) -> T | State[T]:
    """What a flow returns. `work` ends at its first report of progress after the flow run is cancelled."""
    lookout = _Lookout(watcher.get(), UUID(runtime.flow_run.id))
    token = watcher.set(lookout)
    threading.Thread(target=lookout.keep_looking, daemon=True).start()
    try:
        result = work()
        lookout.look()
        lookout.obey()
        return result
    except Cancelled:
        return states.Cancelled(message="Stopped on request")  # raising would end the flow as Crashed
    finally:
        lookout.ended.set()
        watcher.reset(token)


@contextmanager
def cancellable() -> Iterator[None]:
    """Round the call of such a flow: raises `Cancelled` if the flow was."""
    try:
        yield
    except CancelledRun:
        raise Cancelled from None


class _Lookout(Watcher):
    """It asks from a thread of its own, so that a slow Prefect server does not hold up training."""

    def __init__(self, inner: Watcher, flow_run: UUID) -> None:
        self.inner, self.flow_run = inner, flow_run
        self.client = get_client(sync_client=True)  # the flow's own, which is open while it runs
        self.cancelled, self.ended = threading.Event(), threading.Event()

    def look(self) -> None:
        with suppress(Exception):
            state = self.client.read_flow_run(self.flow_run).state
            if state and (state.is_cancelling() or state.is_cancelled()):
                self.cancelled.set()

    def keep_looking(self) -> None:
        while not self.ended.wait(SECONDS_BETWEEN_LOOKS):
            self.look()

    def obey(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    def begin(self, stage: str) -> None:
        self.obey()
        self.inner.begin(stage)

    def advance(self, stage: str, done: int, total: int) -> None:
        self.obey()
        self.inner.advance(stage, done, total)

    def end(self, stage: str, *, reused: bool) -> None:
        self.inner.end(stage, reused=reused)

    def note(self, line: str) -> None:
        self.inner.note(line)
