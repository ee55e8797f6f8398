"""Files that are whole or absent, and digests that say whether they still are."""

import hashlib
import json
import math
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from socc.tasks.errors import BadInput

PARTIAL = ".partial"


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes `path`'s place once it is on the disk in full."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="socc-") as folder:
        yield Path(folder)


def digest(path: Path) -> str | None:
    """The file's SHA-256, or None if there is no such file."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except FileNotFoundError:
        return None


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def to_json(value: object) -> str:
    """Strict JSON, in which NaN and infinities are null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [finite(inner) for inner in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=2)


def require_format(what: object, found: int, known: int) -> None:
    if found > known:
        raise BadInput(f"{what} has format {found}, and this socc reads up to {known}; upgrade socc")
