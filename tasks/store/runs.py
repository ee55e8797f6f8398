"""Runs and their files, through MLflow's client."""

from __future__ import annotations

import json
import os
import shutil
import socket
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from socc.tasks import records as tag
from socc.tasks.credentials import sign_in, without_credentials
from socc.tasks.errors import BadInput, Damaged, Denied, one_line
from socc.tasks.files import atomically, digest, digest_of, require_format, scratch
from socc.tasks.records import FORMAT_VERSION, Query, Record
from socc.tasks.store import experiments
from socc.tasks.store.connection import connect, pages
from socc.tasks.store.owners import Owners

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

SAMPLES = "samples/"
SOLVES = ("solve", "retrain")
BATCHES = ("sweep", "backtest")  # the kinds of run that solves nest under
FOLLOW, ADVICE = "follow", "advice"  # a schedule that follows a solve, and each of its firings
LONGEST_TEXT = 5000  # MLflow cuts or refuses longer tags and parameters
RUNS_A_PAGE, EXPERIMENTS_A_SEARCH = 1000, 100


def home_folder() -> Path:
    return Path(os.environ.get("SOCC_HOME") or ".").expanduser().resolve()


class Store:
    """Runs on a tracking server. Their files are cached under `data`, and checked at every use."""

    artifact_location: str | None = None

    def __init__(self, uri: str) -> None:
        self._uri, self._signed_in = without_credentials(uri), sign_in(uri)
        self.data = home_folder() / "data" / "stores" / digest_of(self._uri)[:12]
        # By host, since a network disk may not show one machine's locks to another.
        self.owners = Owners(self.data / "owners" / socket.gethostname())

    @property
    def uri(self) -> str:
        """With no password."""
        return self._uri

    def __iter__(self) -> Iterator[tuple[str, str]]:
        """Prefect stores a flow's parameter as `dict(store)`, and failing that as all its attributes."""
        yield "uri", self.uri

    def __reduce__(self) -> tuple[type[Store], tuple[object, ...]]:
        """A Dask worker opens the same server, with its own login, and its own home as the cache."""
        return Store, (self.uri,)

    @cached_property
    def client(self) -> MlflowClient:
        return connect(self._signed_in)

    @property
    def in_use(self) -> bool:
        """Whether this process may have started a run."""
        return "experiment" in vars(self)

    @cached_property
    def experiment(self) -> str:
        """The ID of the experiment that new solves go to."""
        return experiments.choose(self.client, self.artifact_location)

    def is_mine(self, run: Record) -> bool:
        """Whether it is this user's to tidy. A server's other experiments are other people's."""
        return run.experiment == self.experiment

    # Reading

    def select(self, query: Query) -> list[Record]:
        """Newest first."""
        from mlflow.entities import ViewType

        terms = [f"tags.`{key}` = '{value}'" for key, value in query.tags.items()]
        terms += [f"tags.`{tag.KIND}` != ''"] * (not query.tags)
        terms += [f"attributes.status = '{query.status}'"] * bool(query.status)
        terms += [f"attributes.run_id LIKE '{query.prefix}%'"] * bool(query.prefix)
        where = [query.experiment] if query.experiment else list(self.experiment_names())
        found: list[Record] = []
        for first in range(0, len(where), EXPERIMENTS_A_SEARCH):
            search = partial(
                self.client.search_runs,
                where[first : first + EXPERIMENTS_A_SEARCH],
                " and ".join(terms),
                ViewType.ALL if query.deleted else ViewType.ACTIVE_ONLY,
                min(query.limit or RUNS_A_PAGE, RUNS_A_PAGE),
            )
            found += map(_record, islice(pages(search), query.limit))
        return _newest(found, query.limit)

    def experiment_names(self) -> dict[str, str]:
        return experiments.in_use(self.client)

    def search(self, tags: Mapping[str, str], status: str | None = None) -> list[Record]:
        """socc's runs with these tags, in every experiment and deleted ones too, newest first."""
        return [run for run in self.select(Query(tags, status)) if run.kind]

    def lookup(self, run_id: str) -> Record | None:
        from mlflow.exceptions import MlflowException

        try:
            return _record(self.client.get_run(run_id))
        except Denied:  # what a server with logins says of any ID that it does not know
            return None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def solves(self, limit: int | None = None, kinds: Sequence[str] = SOLVES) -> list[Record]:
        """Those not deleted, newest first: of the experiment that the environment names, or else of all."""
        where: list[str | None] = [None]
        if experiments.asked_for():
            where = [
                key for key, name in self.experiment_names().items() if experiments.is_asked_for(key, name)
            ]
        queries = [
            Query({tag.KIND: kind}, experiment=experiment, deleted=False, limit=limit)
            for kind in kinds
            for experiment in where
        ]
        return _newest([run for query in queries for run in self.select(query)], limit)

    def get(self, run_id: str, what: str = "the solve") -> Record:
        run = self.lookup(run_id)
        if run is None:
            raise Damaged(
                f"{what}, run {run_id}, was deleted, or you may not read it; `socc solve` computes it again"
            )
        if run.deleted and not self._outlives_its_solve(run):
            restore = "`socc clean` restores it if a solve needs it, and " * (run.kind == "stage")
            raise Damaged(f"{what}, run {run_id}, was deleted; {restore}`socc solve` computes it again")
        require_format(run, int(run.tags.get(tag.FORMAT, 0)), FORMAT_VERSION)
        return run

    def _outlives_its_solve(self, run: Record) -> bool:
        """Whoever deletes a solve with its stages does not mean the other solves that reused them."""
        return run.kind == "stage" and ((solve := self.lookup(run.parent)) is None or solve.deleted)

    def find(self, given: str, kinds: Sequence[str] = SOLVES) -> Record:
        """The run that a user's RUN names, deleted or not."""
        prefix = given.strip().lower()
        found = self.select(Query(prefix=prefix)) if prefix.isascii() and prefix.isalnum() else []
        wanted = [run for run in found if run.kind in kinds]
        if len(wanted) > 1:
            some = ", ".join(run.run_id[:12] for run in wanted[:4])
            raise BadInput(f"{len(wanted)} runs start with {given!r} ({some}); give more of the ID")
        if not wanted:
            hint = f"{found[0]} is not a solve" if found else f"no solve's ID starts with {given!r}"
            raise BadInput(f"{hint}; `socc runs` lists the solves")
        return wanted[0]

    def find_solve(self, given: str) -> Record:
        return self.get(self.find(given).run_id)

    def path(self, run: Record, name: str) -> Path:
        if name.startswith(SAMPLES):  # named for their contents, so that equal samples are kept once
            return self.data / SAMPLES / f"{Path(name).stem}-{run.files[name][:16]}.parquet"
        return self.folder(run.run_id) / name

    def folder(self, run_id: str) -> Path:
        return self.data / "runs" / run_id

    def fetch(self, run: Record, name: str) -> Path:
        """One of the run's files, exactly as it was written."""
        path, expected = self.path(run, name), run.files[name]
        if digest(path) != expected:
            self._download(run, name, path)
            if (found := digest(path)) != expected:
                fault = "missing" if found is None else "truncated or altered"
                raise Damaged(f"{path}, of {run}, is {fault}; `socc solve` computes it again")
        return path

    def verified(self, run_id: str, what: str) -> Record:
        run = self.get(run_id, what)
        for name in run.files:
            self.fetch(run, name)
        return run

    def _download(self, run: Record, name: str, path: Path) -> None:
        folder = name.rpartition("/")[0] or None
        if any(listed.path == name for listed in self.client.list_artifacts(run.run_id, folder)):
            with scratch() as temporary, atomically(path) as unfinished:
                shutil.copyfile(self.client.download_artifacts(run.run_id, name, str(temporary)), unfinished)

    # Writing

    def start(self, name: str, kind: str, tags: Mapping[str, str], params: Mapping[str, object]) -> str:
        """A child goes where its parent is, so a worker needs no setting of its own."""
        experiment = self.get(tags[tag.PARENT]).experiment if tag.PARENT in tags else self.experiment
        ours = {tag.FORMAT: str(FORMAT_VERSION), tag.KIND: kind, tag.OWNER: self.owners.this_process()}
        run = self.client.create_run(experiment, run_name=name[:240], tags=ours | dict(tags))
        self.log(run.info.run_id, params=params)
        return str(run.info.run_id)

    @contextmanager
    def ending(self, run_id: str) -> Iterator[str]:
        """End the run as FINISHED, FAILED or KILLED, by how the block ends."""
        with self.failing(run_id):
            yield run_id
        self.client.set_terminated(run_id)

    @contextmanager
    def failing(self, run_id: str) -> Iterator[str]:
        """End the run as FAILED or KILLED if the block raises."""
        try:
            yield run_id
        except BaseException as error:
            with suppress(Exception):  # the store itself may be what failed
                self.fail(run_id, error)
            raise

    def fail(self, run_id: str, error: BaseException) -> None:
        failed = isinstance(error, Exception)
        self.client.set_terminated(run_id, "FAILED" if failed else "KILLED")
        if failed:
            self.log(run_id, tags={tag.ERROR: one_line(error)})

    def log(
        self,
        run_id: str,
        *,
        tags: Mapping[str, str] = {},
        params: Mapping[str, object] = {},
        metrics: Mapping[str, float] = {},
        losses: Sequence[tuple[int, float, int]] = (),
        step: int = 0,
    ) -> None:
        """A loss is (iteration, value, milliseconds since 1970), by which MLflow knows one sent twice."""
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        self.client.log_batch(
            run_id,
            [Metric(key, value, now, step) for key, value in metrics.items()]
            + [Metric("loss", loss, when, iteration) for iteration, loss, when in losses],
            [Param(key, str(value)[:LONGEST_TEXT]) for key, value in params.items()],
            [RunTag(key, value[:LONGEST_TEXT]) for key, value in tags.items()],
        )

    def log_files(self, run_id: str, folder: Path, checked: Iterable[Path]) -> None:
        """Store all that `folder` holds. `checked` are the files that `fetch` will be asked for."""
        digests = {path.relative_to(folder).as_posix(): digest(path) for path in checked}
        self.log(run_id, tags={tag.FILES: json.dumps(self.get(run_id).files | digests)})
        run = self.get(run_id)
        for name in digests:
            if name.startswith(SAMPLES):
                with atomically(self.path(run, name)) as unfinished:
                    shutil.copyfile(folder / name, unfinished)
        self._upload(run_id, folder)

    def _upload(self, run_id: str, folder: Path) -> None:
        self.client.log_artifacts(run_id, str(folder))

    # Ending

    def delete(self, run: Record) -> None:
        """Mark the run deleted, which can be undone until its files go."""
        if run.status == "RUNNING":
            self.client.set_terminated(run.run_id, "KILLED")
        self.client.delete_run(run.run_id)

    def remove_files(self, run: Record) -> None:
        """Those on this machine. A server frees its own at its next `mlflow gc`."""
        shutil.rmtree(self.folder(run.run_id), ignore_errors=True)

    def alive(self, run: Record) -> bool | None:
        """Whether a process is at work on the run. None if it was started where this one cannot see."""
        return run.status == "RUNNING" and self.owners.alive(run.tags[tag.OWNER])

    def mark_killed(self, *, own: bool = False) -> list[Record]:
        """End the runs whose process has gone, or with `own` this process's, and their children."""
        released = self.owners.released()  # before the search, so that it finds all their runs
        running = [run for run in self.select(Query(status="RUNNING", deleted=False)) if run.kind]
        killed: list[Record] = []
        for run in reversed(running):  # parents first
            parent = self.lookup(run.parent) if run.parent else None
            orphan = parent is not None and parent.status != "RUNNING"
            ours = own and run.tags[tag.OWNER] == self.owners.this_process()
            if orphan or ours or self.alive(run) is False:
                now = self.lookup(run.run_id)  # it may have finished since the search
                if now and now.status == "RUNNING" and not now.deleted:
                    with suppress(Denied):  # another user's
                        self.client.set_terminated(run.run_id, "KILLED")
                        killed.append(run)
        for lock in released:
            with suppress(OSError):
                lock.unlink()
        return killed


def _newest(runs: Iterable[Record], limit: int | None) -> list[Record]:
    return sorted(runs, key=lambda run: -run.started)[:limit]


def _record(run: Run) -> Record:
    info, data = run.info, run.data
    deleted = info.lifecycle_stage != "active"
    return Record(
        info.run_id,
        info.run_name,
        info.experiment_id,
        info.status,
        deleted,
        info.start_time,
        data.tags,
        data.metrics,
    )
