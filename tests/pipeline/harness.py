"""Running `socc` as a user does, on a problem small enough to solve in a second or two."""

import json
import os
import sqlite3
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from socc.flows.services import free_port

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
TINY = {"iterations": "5", "scouting": "2", "paths": "64"}
BRIEFLY = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]
NETWORKS = ["boundary_control", "boundary", "boundary_value", "control", "value"]
ALL = ["samples", *NETWORKS, "evaluation"]

PROBLEM = """
import torch
from constants import NOISE
from socc_models import Box, Problem

print("a problem file may print")
problem = Problem(
    horizon=1.0,
    steps=3,
    initial=Box([-0.5], [0.5]),
    controls=Box([-2.0], [2.0]),
    drift=lambda t, x, u: u,
    diffusion=lambda t, x, u: torch.full((1, 1), NOISE),
    reward=lambda x: x[:, 0],
    cost=lambda x: 0.1 * x[:, 0] ** 2,
    running_cost=lambda t, x, u: u[:, 0] ** 2,
    state_names=["level"],
    control_names=["=push"],
    start=[0.0],
    budget=1.0,
)
"""


class Project:
    """A folder in which commands run. Their processes, however detached, carry its mark."""

    def __init__(self, folder, program=BIN / "socc", **variables):
        self.folder, self.program, self.mark = folder, program, uuid.uuid4().hex
        ours = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "PREFECT_", "SOCC_"))}
        self.env = ours | {"OMP_NUM_THREADS": "1", "TEST_MARK": self.mark} | variables
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "drift.py").exists():
            (folder / "drift.py").write_text(PROBLEM)
            (folder / "constants.py").write_text("NOISE = 0.2\n")

    def start(self, *words, through=(), **variables):
        return subprocess.Popen(
            [*through, self.program, *map(str, words)],
            cwd=self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def run(self, *words, status=0, **options):
        return finish(self.start(*words, **options), status)

    def json(self, *words, status=0, **options):
        return json.loads(self.run(*words, "--json", status=status, **options).stdout)

    def refusal(self, *words, status=2, **options):
        """The one line that the command ends with."""
        (line,) = set(self.run(*words, status=status, **options).stderr.splitlines()) - {
            "a problem file may print"
        }
        assert line.startswith("socc: ")
        return line

    def solve(self, *words, **options):
        return self.json("solve", "drift.py", *BRIEFLY, *words, **options)

    def rows(self, query="SELECT name, status FROM runs ORDER BY start_time"):
        if not (database := self.folder / "mlruns/mlflow.db").exists():
            return []
        with closing(sqlite3.connect(database, timeout=60)) as connection:
            return connection.execute(query).fetchall()

    def artifacts(self, run_id):
        return self.folder / "mlruns/artifacts" / run_id / "artifacts"

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                found += [process] if process.environ().get("TEST_MARK") == self.mark else []
        return found

    def stop_everything(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()

    @contextmanager
    def server(self, program, *words, health=None):
        """Another tool's server, with its output in a file."""
        with (self.folder / f"{program}-{uuid.uuid4().hex[:4]}.log").open("w") as log:
            env = self.env | QUIET | {"PATH": f"{BIN}{os.pathsep}{self.env['PATH']}"}
            command = [BIN / program, *map(str, words)]
            process = subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log)
            try:
                wait_until(lambda: process.poll() is not None or health is None or answers(health))
                assert process.poll() is None, Path(log.name).read_text()
                yield process
            finally:
                self.stop_everything()
                process.wait()


QUIET = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def finish(process, status=0):
    out, err = process.communicate(timeout=900)
    assert process.returncode == status, err
    assert "Traceback" not in err
    return subprocess.CompletedProcess(process.args, status, out, err)


def wait_until(condition, patience=600, pause=0.05):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def fetch(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(
        urllib.request.Request(url, data, {"Content-Type": "application/json"})
    ) as reply:
        return reply.read()


def all_in_prefect(api):
    """The newest of all that a Prefect server serves, as text."""
    orders = {"flow_runs": "EXPECTED_START_TIME", "task_runs": "EXPECTED_START_TIME", "logs": "TIMESTAMP"}
    asked = {kind: {"sort": f"{order}_DESC"} for kind, order in orders.items()}
    asked |= {"deployments": {}, "events": {}}
    return "".join(fetch(f"{api}/{kind}/filter", body).decode() for kind, body in asked.items())


def holding(secret, *folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [file for file in files if secret.encode() in file.read_bytes()]


def dead_proxy():
    """The variables of a machine whose proxy cannot reach that machine's loopback."""
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "ALL_PROXY")
    return dict.fromkeys(names, f"http://127.0.0.1:{unused_port()}") | {"no_proxy": "", "NO_PROXY": ""}


def answers(url):
    with suppress(OSError):
        return fetch(url) is not None
    return False


def unused_port():
    return free_port(0)


def ran(result):
    return [name for name, stage in result["stages"].items() if not stage["reused"]]


def alter(path):
    """Flip one bit near the middle, which leaves the file readable."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)
