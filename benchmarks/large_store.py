"""Time `socc runs`, reuse and `socc clean` on a local store of many solves. Run it on an idle machine.

python -m benchmarks.large_store [--solves 1000]

One small solve is real. The rest are copies of its eight runs, under other IDs and fingerprints and with
samples of their own. Each time is the median of three whole commands.
"""

import argparse
import json
import os
import re
import resource
import sqlite3
import statistics
import tempfile
import uuid
from collections.abc import Iterable, Sequence
from contextlib import closing

from benchmarks.pipeline import UNTRAINED, Folder, as_options
from socc.tasks import records as tag
from socc.tasks.local_store import LocalStore

SOLVE = (
    "socc",
    "solve",
    "fund",
    "--json",
    *as_options(UNTRAINED | {"steps": "4", "budget": "1", "paths": "64"}),
)
TABLES = ("runs", "tags", "params", "metrics", "latest_metrics")


class Copier:
    """MLflow's client would take minutes to write as many runs, so this copies their rows."""

    def __init__(self, store: LocalStore) -> None:
        self.store, self.runs = store, store.search({})
        with closing(sqlite3.connect(store.database)) as database:
            self.rows = {table: database.execute(f"SELECT * FROM {table}").fetchall() for table in TABLES}
        self.files = [str(store.path(run, name)) for run in self.runs for name in run.files]
        self.own = [run.run_id for run in self.runs]
        self.own += [run.tags[tag.FINGERPRINT] for run in self.runs if tag.FINGERPRINT in run.tags]
        self.own += [sha[:16] for run in self.runs if run.name == "samples" for sha in run.files.values()]

    def add(self, count: int, status: str = "FINISHED") -> list[str]:
        """Returns the IDs of the new solves."""
        with closing(sqlite3.connect(self.store.database)) as database, database:
            return [self._add(database, status) for _ in range(count)]

    def _add(self, database: sqlite3.Connection, status: str) -> str:
        new = {old: (2 * uuid.uuid4().hex)[: len(old)] for old in self.own} | {"FINISHED": status}
        pattern = re.compile("|".join(new))

        def renamed(text: str) -> str:
            return pattern.sub(lambda found: new[found[0]], text)

        for table, rows in self.rows.items():
            copies = [[renamed(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", copies)
        for file in self.files:
            os.makedirs(os.path.dirname(copy := renamed(file)), exist_ok=True)
            os.link(file, copy)
        return new[self.runs[-1].run_id]


def report(what: str, folder: Folder, commands: Iterable[Sequence[str]]) -> list[bytes]:
    def busy() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    walls, busies, printed = [], [], []
    for command in commands:
        before = busy()
        seconds, out = folder.timed(*command)
        walls.append(seconds)
        busies.append(busy() - before)
        printed.append(out)
    print(f"| {what} | {statistics.median(walls):.2f} s | {statistics.median(busies):.2f} s |", flush=True)
    return printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--solves", type=int, default=1000)
    count = parser.parse_args().solves
    with tempfile.TemporaryDirectory() as root:
        folder = Folder(root, smoke=False)
        folder.timed(*SOLVE)
        copier = Copier(LocalStore(folder.path / "mlruns/mlflow.db", folder.path))
        print("| what | wall time | processor time |\n|---|---|---|")
        report("`socc solve`, every stage reused, in a store of one solve", folder, [SOLVE] * 3)
        solves, failed = copier.add(count - 1), max(count // 100, 1)

        report(f"`socc runs`, in a store of {count:,}", folder, [("socc", "runs")] * 3)
        report(f"`socc runs --limit {count}`", folder, [("socc", "runs", f"--limit={count}")] * 3)
        for out in report("`socc solve`, every stage reused", folder, [SOLVE] * 3):
            assert all(stage["reused"] for stage in json.loads(out)["stages"].values())
        clean = ("socc", "clean", "--yes", "--json")
        littered = (clean for _ in range(3) if copier.add(failed, "FAILED"))
        for out in report(f"`socc clean`, which removes {failed} failed solves", folder, littered):
            assert len(json.loads(out)["runs"]) == 8 * failed
        for out in report("`socc clean RUN`", folder, [(*clean, run_id[:8]) for run_id in solves[:3]]):
            assert len(json.loads(out)["runs"]) == 8


if __name__ == "__main__":
    main()
