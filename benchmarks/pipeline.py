"""Time the pipeline as a user meets it, in a temporary folder. Run it on an otherwise idle machine.

python benchmarks/pipeline.py                 # everything, as a Markdown table
python benchmarks/pipeline.py stops sweep     # some parts: demo, overhead, stops, sweep
python benchmarks/pipeline.py --smoke         # barely trained, to see that it runs
"""

import argparse
import json
import os
import signal
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from socc.flows.services import free_port

BIN = Path(sys.executable).parent
ELSEWHERE = ("SOCC_HOME", "MLFLOW_TRACKING_URI", "PREFECT_API_URL")
UNTRAINED = {"iterations": "5", "scouting": "2"}
Rows = Iterator[tuple[str, str, str]]


def as_options(settings: dict[str, str]) -> list[str]:
    return [f"--set={key}={value}" for key, value in settings.items()]


class Folder:
    """A new project folder, in which commands are timed."""

    def __init__(self, root: str, smoke: bool) -> None:
        self.path = Path(tempfile.mkdtemp(dir=root))
        self.brief = as_options(UNTRAINED | {"paths": "64"}) if smoke else []
        self.env = {key: value for key, value in os.environ.items() if key not in ELSEWHERE}
        self.env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"

    def start(self, *words: str, **variables: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            words,
            cwd=self.path,
            env=self.env | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def timed(self, *words: str) -> tuple[float, bytes]:
        began, process = time.perf_counter(), self.start(*words)
        out, err = process.communicate()
        if process.returncode not in (0, 3):
            raise RuntimeError(err.decode())
        return time.perf_counter() - began, out

    def median(self, *words: str) -> float:
        return statistics.median(self.timed(*words)[0] for _ in range(3))

    def query(self, sql: str) -> Any:
        if not (file := self.path / "mlruns/mlflow.db").exists():
            return None
        with closing(sqlite3.connect(file, timeout=60)) as database:
            return database.execute(sql).fetchone()[0]


def wait_until(condition: Callable[[], object], process: subprocess.Popen[bytes]) -> None:
    while not condition():
        if process.poll() is not None:
            raise RuntimeError(process.communicate()[1].decode())
        time.sleep(0.05)


def demo(new: Callable[[], Folder]) -> Rows:
    folder = new()
    solve = ("socc", "solve", "fund", "--json", *folder.brief, *["--budget=1"] * bool(folder.brief))
    yield "`socc solve fund`, in a new folder", f"{folder.timed(*solve)[0]:.1f} s", "under 180 s"
    seconds, printed = folder.timed(*solve)
    result = json.loads(printed)
    reused = sum(stage["reused"] for stage in result["stages"].values())
    yield f"the same again, {reused} of 7 stages reused", f"{seconds:.1f} s", "under 20 s"
    yield "`socc --help`", f"{folder.median('socc', '--help'):.2f} s", "under 1 s"
    advise = ("socc", "advise", result["run_id"], "--time=0.5", "--state=1.0")
    yield "`socc advise`", f"{folder.median(*advise):.1f} s", "under 4 s"
    yield "`socc advise --budget`", f"{folder.median(*advise, '--budget=0.2'):.1f} s", "under 4 s"
    yield from served(folder, result["run_id"])


def served(folder: Folder, run_id: str) -> Rows:
    port = free_port(0)
    body = json.dumps({"dataframe_records": [{"time": 0.5, "wealth": 1.0}]}).encode()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"}
    )

    def ask() -> float | None:
        began = time.perf_counter()
        with suppress(OSError), urllib.request.urlopen(request) as reply:
            reply.read()
            return time.perf_counter() - began
        return None

    began = time.perf_counter()
    server = folder.start(
        *f"mlflow models serve -m runs:/{run_id}/policy --env-manager local -h 127.0.0.1 -p {port}".split(),
        MLFLOW_TRACKING_URI="sqlite:///mlruns/mlflow.db",
    )
    try:
        wait_until(ask, server)
        yield "`mlflow models serve`, to its first answer", f"{time.perf_counter() - began:.1f} s", ""
        latency = statistics.median(ask() or float("nan") for _ in range(50))
        yield "one served answer", f"{1000 * latency:.0f} ms", ""
    finally:
        os.killpg(server.pid, signal.SIGKILL)


def overhead(new: Callable[[], Folder]) -> Rows:
    """What the pipeline adds does not grow with the iterations, and few of them add little noise."""
    folder = new()
    code = (
        "from socc_models import solve; from socc_models.problem_file import build_problem, resolve; "
        f"solve(build_problem(resolve('fund')), settings={UNTRAINED})"
    )
    library = folder.median(sys.executable, "-P", "-c", code)
    for seed, place in enumerate(("a new folder", "a folder in use")):
        seconds, _ = folder.timed(
            "socc", "solve", "fund", "--budget=1", f"--seed={seed}", *as_options(UNTRAINED)
        )
        last = "SELECT max(start_time) FROM runs WHERE name = 'evaluation'"
        evaluation = (
            folder.query(f"SELECT end_time - start_time FROM runs WHERE start_time = ({last})") / 1000
        )
        yield (
            f"added to the library's `solve`, in {place}",
            f"{seconds - library - evaluation:.1f} s",
            "under 12 s",
        )
    yield "evaluation and report, which the library's `solve` leaves out", f"{evaluation:.1f} s", ""


def stops(new: Callable[[], Folder]) -> Rows:
    folder = new()
    training = "SELECT count(*) FROM runs WHERE name = 'control' AND status = 'RUNNING'"
    endless = as_options(UNTRAINED | {"control.iterations": "10000000"})
    for command, number in (("solve", signal.SIGINT), ("solve", signal.SIGTERM), ("sweep", signal.SIGINT)):
        process = folder.start("socc", command, "fund", *endless)
        wait_until(lambda: folder.query(training), process)
        began = time.perf_counter()
        os.killpg(process.pid, number)
        process.communicate()
        yield (
            f"`socc {command}`, from {number.name} to its end",
            f"{time.perf_counter() - began:.2f} s",
            "under 5 s",
        )


def sweep(new: Callable[[], Folder]) -> Rows:
    """Two seeds, which share no stage. Start-up is the same for any number, so it is also shown left out."""
    whole, working = [], []
    for workers in (1, 2):
        folder = new()
        words = (
            "socc",
            "sweep",
            "fund",
            "--effort=quick",
            "--seeds=2",
            f"--workers={workers}",
            *folder.brief,
        )
        whole.append(folder.timed(*words)[0])
        stages = "SELECT run_uuid FROM tags WHERE key = 'socc.kind' AND value = 'stage'"
        span = f"SELECT max(end_time) - min(start_time) FROM runs WHERE run_uuid IN ({stages})"
        working.append(folder.query(span) / 1000)
    for what, (one, two), target in (
        ("first stage to last", working, "1.7 or more"),
        ("whole command", whole, ""),
    ):
        yield f"sweep, one worker over two, {what}", f"{one:.0f} s / {two:.0f} s = {one / two:.2f}", target


PARTS = {part.__name__: part for part in (demo, overhead, stops, sweep)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--smoke", action="store_true")
    arguments = parser.parse_args()
    print("| what | measured | target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        for name in arguments.parts or PARTS:
            for row in PARTS[name](lambda: Folder(root, arguments.smoke)):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
