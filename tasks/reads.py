"""What a problem's code reads from outside, as Python's audit events tell."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from socc.tasks.sources import INSTALLED

SYSTEM = [Path(folder) for folder in ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")]
CONNECTIONS = {"socket.connect", "sqlite3.connect", "subprocess.Popen", "os.system"}


@dataclass
class Reads:
    files: set[Path] = field(default_factory=set)
    """Neither code, nor a library's or the system's own files."""
    connected: bool = False


_watchers: ContextVar[tuple[Reads, ...]] = ContextVar("watchers", default=())


@contextmanager
def watching() -> Iterator[Reads]:
    _listen()
    token = _watchers.set((*_watchers.get(), reads := Reads()))
    try:
        yield reads
    finally:
        _watchers.reset(token)


@cache
def _listen() -> None:
    sys.addaudithook(_hear)  # a hook cannot be removed, so there is only ever one


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    for reads in _watchers.get():
        if event in CONNECTIONS:
            reads.connected = True
        elif event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_ACCMODE:
            path = Path(os.path.realpath(os.fsdecode(arguments[0])))
            is_data = path.suffix not in (".py", ".pyc") and os.path.isfile(path)
            if is_data and not any(map(path.is_relative_to, (*INSTALLED, *SYSTEM))):
                reads.files.add(path)
