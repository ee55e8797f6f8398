"""How a task tells whoever is watching in this process how far it has come."""

from contextvars import ContextVar


class Watcher:
    """Nobody watches a Dask worker or a scheduled solve."""

    def begin(self, stage: str) -> None: ...

    def advance(self, stage: str, done: int, total: int) -> None: ...

    def end(self, stage: str, *, reused: bool) -> None: ...

    def note(self, line: str) -> None: ...


NOBODY = Watcher()
watcher: ContextVar[Watcher] = ContextVar("watcher", default=NOBODY)
