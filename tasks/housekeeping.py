"""Freeing what nothing needs: dead runs, the solves that the user names, and files that no run refers to."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from socc.tasks import records as tag
from socc.tasks.errors import BadInput, Denied
from socc.tasks.files import PARTIAL, require_format
from socc.tasks.records import Query, Record
from socc.tasks.store import BATCHES, FOLLOW, SAMPLES, SOLVES, Store
from socc.tasks.store.registry import registered

# As `Store.path` and `atomically` name them. Any other file in that folder is the user's.
SAMPLES_FILE = r"(training|calibration|test)-[0-9a-f]{16}\.parquet"
UNFINISHED_FILE = SAMPLES_FILE + r"\.[0-9a-f]{8}" + re.escape(PARTIAL)


class Kept(NamedTuple):
    """A run that would go, were it not needed."""

    run: Record
    needed_by: str
    heir: str | None
    """The solve that becomes its parent, where its own goes."""


@dataclass(frozen=True)
class Litter:
    runs: list[Record]
    files: list[Path]
    kept: list[Kept]
    named: Sequence[str]
    """The runs that the user asked to free."""
    looked: float


def to_free(store: Store, given: Iterable[str], *, force: bool = False) -> list[str]:
    """The IDs of the solves, batches and follows that a user's RUNs name, unless one of them is in use."""
    named = [store.find(text, (*SOLVES, *BATCHES, FOLLOW)) for text in given]
    models, followers = (registered(store), _followers(store)) if named else ({}, {})
    for run in named:
        if follow := followers.get(run.run_id):
            elsewhere = f", or if it has stopped, run `socc clean {follow.run_id[:8]} --force`"
            raise BadInput(
                f"{run} is followed by a schedule, {follow}; stop that first"
                + ("" if store.alive(follow) else elsewhere)
            )
        if run.run_id in models:
            raise BadInput(f"{run} holds {models[run.run_id]}; delete that version in MLflow first")
        for busy in filter(None, [run, store.lookup(run.parent) if run.parent else None]):
            if alive := store.alive(busy):
                raise BadInput(f"{busy} is still running; stop it, or wait until it ends")
            if alive is None and not busy.deleted and not (force and busy is run):
                raise BadInput(
                    f"{busy} shows as running, and was started on another machine or from another folder; "
                    f"if it has stopped, free it with `socc clean {busy.run_id[:8]} --force`"
                )
    return [run.run_id for run in named]


def find_litter(store: Store, named: Sequence[str] = ()) -> Litter:
    """What only the named runs need or, with none named, what is dead."""
    looked, family = time.time(), _Family(store)
    dead = family.dead()
    unwanted = family.belongings(named) if named else family.tidied(dead)
    followed = {solve: f"the schedule of {follow}" for solve, follow in _followers(store).items()}
    pinned = followed | registered(store) if unwanted else {}
    holders = [
        run
        for run in family.runs.values()
        if run.run_id in pinned or family.is_busy(run) or not (run.run_id in dead or run.run_id in unwanted)
    ]
    needs = {run.run_id: (pinned.get(run.run_id, "a running process"), "") for run in holders}
    # The last to claim a stage inherits it: the oldest of the finished solves.
    for solve in sorted(holders, key=lambda run: (run.status == "FINISHED", -run.started)):
        needs |= dict.fromkeys(solve.stages.values(), (str(solve), solve.run_id))

    going, kept = [], []
    for run in (run for run in family.runs.values() if run.run_id in unwanted):
        if run.run_id not in needs:
            going.append(run)
        elif run.run_id in pinned or not family.is_busy(run):
            needed_by, heir = needs[run.run_id]
            if not run.deleted or named or store.is_mine(run):
                kept.append(Kept(run, needed_by, heir if heir and run.parent not in needs else None))
    if not named:  # a dead run that is needed stays as it is, and is no news
        kept = [entry for entry in kept if entry.run.deleted]
    staying = [
        run
        for run in family.runs.values()
        if run.run_id in needs
        or (run.run_id not in unwanted and (not run.deleted or store.folder(run.run_id).exists()))
    ]
    unused = _samples(store, going) if named else _written(store, SAMPLES_FILE)
    files = [path for path in unused - _samples(store, staying) if _older(path, looked)]
    if not named:  # what was begun since a run that is still going began may be that run's
        settled = min([looked, *(run.started / 1000 for run in staying if store.alive(run) is not False)])
        files += [path for path in _written(store, UNFINISHED_FILE) if _older(path, settled)]
    going = [run for run in going if not run.deleted or store.folder(run.run_id).exists()]
    return Litter(going, sorted(files), kept, named, looked)


def size(store: Store, litter: Litter) -> int:
    """The bytes that it takes on this machine."""
    held = [path for run in litter.runs for path in store.folder(run.run_id).rglob("*")]
    total = 0
    for path in litter.files + held:
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total


def remove(store: Store, litter: Litter) -> None:
    """Remove what the user agreed to, as far as it is still not needed.

    A solve first claims a stage and then checks that it is not deleted. This first deletes and then checks
    for claims, and only then removes files. However the two interleave, one of them gives way.
    """
    agreed, refused = {run.run_id for run in litter.runs}, list[Record]()
    for run in reversed(litter.runs):  # a solve first, so that its stages stay readable meanwhile
        if not run.deleted and (now := store.lookup(run.run_id)) and not now.deleted:
            try:
                store.delete(now)
            except Denied:
                refused.append(run)
    after = find_litter(store, litter.named)
    for run, _, heir in after.kept:
        try:
            if run.deleted:
                store.client.restore_run(run.run_id)  # or `mlflow gc` would take it
            if heir and not refused:
                store.log(run.run_id, tags={tag.PARENT: heir})
        except Denied:
            refused.append(run)
    for run in after.runs:
        if run.run_id in agreed and run.deleted:
            store.remove_files(run)
    for path in set(litter.files) & set(after.files):
        if _older(path, after.looked):
            path.unlink(missing_ok=True)
    if refused:
        raise Denied(
            f"the tracking server did not let you delete or restore {len(refused)} runs, such as "
            f"{refused[-1]}; that takes the permission MANAGE on their experiment, so ask its owner"
        )


class _Family:
    """Every run that can be read, newest first, and how they nest."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.runs = {run.run_id: run for run in store.select(Query(metrics=False)) if run.kind}
        self.children: dict[str, list[Record]] = defaultdict(list)
        for run in self.runs.values():
            if not run.deleted:  # a later format may name what it needs in another way
                require_format(run, int(run.tags.get(tag.FORMAT, 0)), tag.FORMAT_VERSION)
            self.children[run.parent].append(run)

    def is_busy(self, run: Record) -> bool:
        """Whether a process is at work on it or on its parent. A batch's solves lend one another stages."""
        parent = self.runs.get(run.parent)
        return bool(self.store.alive(run) or (parent and run.kind in SOLVES and self.store.alive(parent)))

    def dead(self) -> set[str]:
        """A solve that ended badly lives on while it has finished stages, which the next resumes from."""

        def is_dead(run: Record) -> bool:
            ended = run.status != "FINISHED" and self.store.alive(run) is False
            return run.deleted or (ended and all(map(is_dead, self.children.get(run.run_id, ()))))

        return {key for key, run in self.runs.items() if is_dead(run)}

    def tidied(self, dead: set[str]) -> set[str]:
        return {key for key in dead if self.runs[key].deleted or self.store.is_mine(self.runs[key])}

    def belongings(self, named: Sequence[str]) -> set[str]:
        """The named runs, all that nests under them, and the stages they reused whose own solve has gone."""
        found, waiting = set[str](), [self.runs[key] for key in named if key in self.runs]
        while waiting:
            found.add((run := waiting.pop()).run_id)
            reused = [self.runs[key] for key in run.stages.values() if key in self.runs]
            parts = self.children.get(run.run_id, []) + list(filter(self._is_orphan, reused))
            waiting += [
                part for part in parts if part.experiment == run.experiment and part.run_id not in found
            ]
        return found

    def _is_orphan(self, run: Record) -> bool:
        return run.parent not in self.runs or self.runs[run.parent].deleted


def _followers(store: Store) -> dict[str, Record]:
    """The follow of each solve that a schedule may still be advising from."""
    running = store.select(Query({tag.KIND: FOLLOW}, "RUNNING", deleted=False, metrics=False))
    return {run.tags[tag.FOLLOWS]: run for run in running if store.alive(run) is not False}


def _samples(store: Store, runs: Iterable[Record]) -> set[Path]:
    with_samples = (run for run in runs if SAMPLES in run.tags.get(tag.FILES, ""))
    return {store.path(run, name) for run in with_samples for name in run.files if name.startswith(SAMPLES)}


def _written(store: Store, pattern: str) -> set[Path]:
    return {path for path in (store.data / SAMPLES).glob("*") if re.fullmatch(pattern, path.name)}


def _older(path: Path, moment: float) -> bool:
    """A run names its samples before it writes them, so one written since the look may be needed."""
    try:
        return path.stat().st_mtime < moment
    except FileNotFoundError:
        return False
