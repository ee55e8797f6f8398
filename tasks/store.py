"""The MLflow store, through its client. Runs are always named by ID, never by MLflow's active run."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from socc.tasks import records as tag
from socc.tasks.errors import BadInput, Damaged, one_line
from socc.tasks.files import atomically, digest, digest_of, require_format, scratch
from socc.tasks.records import FORMAT_VERSION, Record, this_process

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

EXPERIMENT = "socc"
SAMPLES = "samples/"
SOLVES = ("solve", "retrain")
LONGEST_TEXT = 5000  # MLflow cuts or refuses longer tags and parameters


def home_folder() -> Path:
    return Path(os.environ.get("SOCC_HOME") or ".").expanduser().resolve()


class Store:
    """Runs on a tracking server. Their files are cached under `data`, and checked at every use."""

    artifact_location: str | None = None

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self.data = home_folder() / "data" / "stores" / digest_of(uri)[:12]

    @property
    def uri(self) -> str:
        return self._uri

    def __reduce__(self) -> tuple[type[Store], tuple[object, ...]]:
        """A Dask worker opens the same server, with its own home as the cache."""
        return Store, (self.uri,)

    @cached_property
    def client(self) -> MlflowClient:
        from mlflow import MlflowClient

        return MlflowClient(self.uri)

    @property
    def in_use(self) -> bool:
        """Whether this process may have started a run."""
        return "experiment" in vars(self)

    @cached_property
    def experiment(self) -> str:
        from mlflow.exceptions import MlflowException

        # A deleted experiment blocks its name.
        for name in itertools.chain([EXPERIMENT], (f"{EXPERIMENT}-{n}" for n in itertools.count(2))):
            if (found := self.client.get_experiment_by_name(name)) is None:
                tags = {tag.FORMAT: str(FORMAT_VERSION), "mlflow.experimentKind": "custom_model_development"}
                try:
                    return str(self.client.create_experiment(name, self.artifact_location, tags))
                except MlflowException:
                    if (found := self.client.get_experiment_by_name(name)) is None:  # else a race, lost
                        raise
            if found.lifecycle_stage == "active":
                return str(found.experiment_id)
        raise AssertionError("the names never run out")

    # Reading

    def search(self, tags: Mapping[str, str], status: str | None = None) -> list[Record]:
        """The runs with these tags, deleted ones too, newest first."""
        from mlflow.entities import ViewType

        terms = [f"tags.`{key}` = '{value}'" for key, value in tags.items()] + [f"tags.`{tag.KIND}` != ''"]
        terms += [f"attributes.status = '{status}'"] if status else []
        found: list[Record] = []
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment], " and ".join(terms), ViewType.ALL, page_token=token
            )
            found += map(_record, page)
            if not (token := page.token):
                return found

    def lookup(self, run_id: str) -> Record | None:
        from mlflow.exceptions import MlflowException

        try:
            return _record(self.client.get_run(run_id))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def starting_with(self, prefix: str) -> list[Record]:
        if found := self.lookup(prefix):
            return [found]
        return [run for run in self.solves() if run.run_id.startswith(prefix)]

    def solves(self) -> list[Record]:
        found = [run for kind in SOLVES for run in self.search({tag.KIND: kind})]
        return sorted(found, key=lambda run: -run.started)

    def get(self, run_id: str, what: str = "the solve") -> Record:
        run = self.lookup(run_id)
        if run is None or run.deleted:
            raise Damaged(f"{what}, run {run_id}, was deleted; `socc solve` computes it again")
        require_format(run, int(run.tags.get(tag.FORMAT, 0)), FORMAT_VERSION)
        return run

    def find_solve(self, given: str) -> Record:
        """The solve that a user's RUN names."""
        prefix = given.strip().lower()
        found = self.starting_with(prefix) if prefix.isascii() and prefix.isalnum() else []
        solves = [run for run in found if run.tags.get(tag.KIND) in SOLVES]
        if len(solves) > 1:
            some = ", ".join(run.run_id[:12] for run in solves[:4])
            raise BadInput(f"{len(solves)} runs start with {given!r} ({some}); give more of the ID")
        if not solves:
            hint = f"{found[0]} is not a solve" if found else f"no solve's ID starts with {given!r}"
            raise BadInput(f"{hint}; `socc runs` lists the solves")
        return self.get(solves[0].run_id)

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
            with scratch() as temporary, atomically(path) as partial:
                shutil.copyfile(self.client.download_artifacts(run.run_id, name, str(temporary)), partial)

    # Writing

    def start(self, name: str, kind: str, tags: Mapping[str, str], params: Mapping[str, object]) -> str:
        ours = {tag.FORMAT: str(FORMAT_VERSION), tag.KIND: kind, tag.OWNER: this_process()}
        run = self.client.create_run(self.experiment, run_name=name[:240], tags=ours | dict(tags))
        self.log(run.info.run_id, params=params)
        return str(run.info.run_id)

    @contextmanager
    def ending(self, run_id: str) -> Iterator[str]:
        """End the run as FINISHED, FAILED or KILLED, by how the block ends."""
        try:
            yield run_id
        except BaseException as error:
            with suppress(Exception):  # the store itself may be what failed
                self.fail(run_id, error)
            raise
        self.client.set_terminated(run_id)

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
        losses: Sequence[tuple[int, float]] = (),
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        self.client.log_batch(
            run_id,
            [Metric(key, value, now, 0) for key, value in metrics.items()]
            + [Metric("loss", loss, now, iteration) for iteration, loss in losses],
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
                with atomically(self.path(run, name)) as partial:
                    shutil.copyfile(folder / name, partial)
        self._upload(run_id, folder)

    def _upload(self, run_id: str, folder: Path) -> None:
        self.client.log_artifacts(run_id, str(folder))

    def remove(self, run: Record) -> None:
        """Delete the run and its files here. A server frees its own at its next `mlflow gc`."""
        if run.status == "RUNNING" and not run.deleted:
            self.client.set_terminated(run.run_id, "KILLED")
        if not run.deleted:
            self.client.delete_run(run.run_id)
        shutil.rmtree(self.folder(run.run_id), ignore_errors=True)

    def mark_killed(self, *, own: bool = False) -> list[Record]:
        """End the runs whose process has gone, or with `own` this process's, and their children."""
        running = [run for run in self.search({}, "RUNNING") if not run.deleted]
        killed: list[Record] = []
        for run in reversed(running):  # parents first
            parent = self.lookup(run.tags[tag.PARENT]) if tag.PARENT in run.tags else None
            orphan = parent is not None and parent.status != "RUNNING"
            gone = orphan or run.abandoned or (own and run.tags[tag.OWNER] == this_process())
            if gone and self.get(run.run_id).status == "RUNNING":  # it may have finished since the search
                self.client.set_terminated(run.run_id, "KILLED")
                killed.append(run)
        return killed


def _record(run: Run) -> Record:
    info, data = run.info, run.data
    deleted = info.lifecycle_stage != "active"
    return Record(
        info.run_id,
        info.run_name,
        info.status,
        deleted,
        info.start_time,
        data.tags,
        data.params,
        data.metrics,
    )
