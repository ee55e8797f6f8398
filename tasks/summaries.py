"""What a solve concluded, read back without the solver."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from socc.tasks import records as tag
from socc.tasks.errors import BadInput
from socc.tasks.records import Record
from socc.tasks.store import Store

SUMMARY = "summary.json"


def read_summary(store: Store, solve: Record) -> dict[str, Any]:
    return dict(json.loads(store.fetch(store.get(solve.stages["evaluation"]), SUMMARY).read_bytes()))


def stored_summary(store: Store, solve: Record) -> dict[str, Any] | None:
    """None if the solve has no evaluation, or that was deleted or damaged."""
    if "evaluation" in solve.stages:
        with suppress(BadInput):
            return read_summary(store, solve)
    return None


def as_tag(warnings: Iterable[str]) -> str:
    """One warning a line, and empty if there is none."""
    return "\n".join(" ".join(warning.split()) for warning in warnings)


def warnings_of(store: Store, solve: Record) -> list[str]:
    """Release 0.1.0 wrote no tag, and kept a solve's warnings in its summary alone."""
    if tag.WARNINGS in solve.tags:
        return solve.tags[tag.WARNINGS].splitlines()
    return list((stored_summary(store, solve) or {}).get("warnings", []))
