"""Finding what nothing needs: dead runs, and files that no run refers to."""

import time
from dataclasses import dataclass
from pathlib import Path

from socc.tasks import records as tag
from socc.tasks.files import PARTIAL
from socc.tasks.records import Record
from socc.tasks.store import SAMPLES, Store


@dataclass(frozen=True)
class Litter:
    runs: list[Record]
    files: list[Path]
    bytes: int


def find_litter(store: Store) -> Litter:
    """Finished stages always stay, even a dead solve's, since the next solve resumes from them."""
    began, runs = time.time(), store.search({})
    dead = {run.run_id for run in runs if _dead(run)}
    deleted = {run.run_id for run in runs if run.deleted}
    # MLflow's UI shows a stage only under its parent, so a dead solve stays while it has a live one.
    for run in runs:  # newest first, so children come before their parents
        if run.run_id not in dead and run.tags.get(tag.PARENT) not in deleted:
            dead.discard(run.tags.get(tag.PARENT, ""))
    living = [run for run in runs if run.run_id not in dead]
    needed = {store.path(run, name) for run in living for name in run.files if name.startswith(SAMPLES)}
    # What was written since a run that is still going began may be that run's.
    settled = min(
        [began, *(run.started / 1000 for run in living if run.status == "RUNNING" and not _dead(run))]
    )
    candidates = [*(store.data / SAMPLES).glob("*.parquet"), *(store.data / SAMPLES).glob(f"*{PARTIAL}")]
    files = sorted(path for path in candidates if path not in needed and path.stat().st_mtime < settled)
    gone = [
        run for run in runs if run.run_id in dead and (not run.deleted or store.folder(run.run_id).exists())
    ]
    held = [path for run in gone for path in store.folder(run.run_id).rglob("*") if path.is_file()]
    return Litter(gone, files, sum(path.stat().st_size for path in files + held))


def remove(store: Store, litter: Litter) -> None:
    """Looks again first, since a solve may have started while the user was asked."""
    still = find_litter(store)
    for run in litter.runs:
        if run.run_id in {other.run_id for other in still.runs}:
            store.remove(run)
    for path in set(litter.files) & set(still.files):
        path.unlink(missing_ok=True)


def _dead(run: Record) -> bool:
    return run.deleted or run.status in ("FAILED", "KILLED") or (run.status == "RUNNING" and run.abandoned)
