"""Whether the process that started a run is alive.

A process holds a lock on a file of its own, which the kernel releases however the process ends. Unlike a
process ID, that means the same in every container that shares the folder, and after a reboot.
"""

import fcntl
import os
import socket
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from socc.tasks.files import PARTIAL, digest_of

SUFFIX = ".lock"


@dataclass(frozen=True)
class Owners:
    folder: Path

    def this_process(self) -> str:
        """The value of the tag `socc.owner`."""
        owner = _identity(os.getpid())
        if not self.alive(owner):
            self._lock(self.file(owner))
        return owner

    def alive(self, owner: str) -> bool | None:
        """None if its lock is not in this folder, so that there is no telling."""
        return _is_locked(self.file(owner))

    def released(self) -> set[Path]:
        return {file for file in self.folder.glob(f"*{SUFFIX}") if _is_locked(file) is False}

    def file(self, owner: str) -> Path:
        return self.folder / f"{digest_of(owner)[:24]}{SUFFIX}"

    def _lock(self, file: Path) -> None:
        """The file gets its name only once it is locked, and its descriptor is never closed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(f"{uuid.uuid4().hex}{PARTIAL}")
        fcntl.flock(os.open(partial, os.O_CREAT | os.O_RDWR, 0o644), fcntl.LOCK_EX)
        partial.replace(file)


@cache
def _identity(pid: int) -> str:
    """Three words, as release 0.1.0 expects. The first matches no host, so it takes no run for dead."""
    return f"{socket.gethostname()}/{uuid.uuid4().hex} {pid} 0"


def _is_locked(file: Path) -> bool | None:
    try:
        with file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
