"""What a problem's code reads from outside, as Python's audit events tell."""

import os
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from socc.tasks.sources import INSTALLED

SYSTEM = [Path(folder) for folder in ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")]
CONNECTIONS = {"socket.connect", "sqlite3.connect", "subprocess.Popen", "os.system"}
TABLES = (".csv", ".tsv", ".parquet", ".feather", ".arrow", ".npy", ".npz", ".xlsx", ".xls", ".h5", ".pt")
DATA = (*TABLES, ".safetensors", ".hdf5", ".nc", ".orc", ".json", ".jsonl", ".txt", ".gz", ".db", ".duckdb")


@dataclass
class Reads:
    files: set[Path] = field(default_factory=set)
    """Neither code, nor a library's or the system's own files."""
    connected: bool = False
    while_importing: bool = True
    """Whether it counts what a library does as it is imported."""


_watchers: ContextVar[tuple[Reads, ...]] = ContextVar("watchers", default=())


@contextmanager
def watching(*, while_importing: bool = True) -> Iterator[Reads]:
    _listen()
    token = _watchers.set((*_watchers.get(), reads := Reads(while_importing=while_importing)))
    try:
        yield reads
    finally:
        _watchers.reset(token)


def may_name_data(texts: Collection[str], folders: Collection[str]) -> bool:
    """Whether the texts lead to a file from one of the folders. Any that they do lead to counts as read.

    A reader in C or Rust, such as pyarrow's, raises no audit event, so the name is the only sign of it.
    """
    inner = {path for at in folders for text in texts if os.path.isdir(path := os.path.join(at, text))}
    paths = {os.path.join(folder, text) for folder in {*folders, *inner} for text in texts}
    files = {Path(path).resolve() for path in paths if os.path.isfile(path)}
    for reads in _watchers.get():
        reads.files |= files
    # The code may work out the rest of a name, as in f"{folder}/{day}.csv".
    has_folder = any(text in inner and text.strip(os.sep) for text in texts)
    return bool(files) or has_folder or any(text.lower().endswith(DATA) for text in texts)


@cache
def _listen() -> None:
    sys.addaudithook(_hear)  # a hook cannot be removed, so there is only ever one


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    for reads in _watchers.get():
        if event in CONNECTIONS:
            reads.connected |= reads.while_importing or not _library_is_loading()
        elif event == "open" and not isinstance(arguments[0], int) and not arguments[2] & os.O_ACCMODE:
            path = Path(os.path.realpath(os.fsdecode(arguments[0])))
            is_data = path.suffix not in (".py", ".pyc") and os.path.isfile(path)
            if is_data and not any(map(path.is_relative_to, (*INSTALLED, *SYSTEM))):
                reads.files |= {path} if reads.while_importing or not _library_is_loading() else set()


def _library_is_loading() -> bool:
    """Whether the innermost module whose top level is running is an installed one, and is being imported."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            is_imported = frame.f_back and frame.f_back.f_code.co_filename.startswith("<frozen importlib")
            return bool(is_imported) and any(
                map(Path(frame.f_code.co_filename).resolve().is_relative_to, INSTALLED)
            )
    return False
