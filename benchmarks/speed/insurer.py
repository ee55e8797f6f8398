"""`socc solve insurer`, from the command's start to its end."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed.bench import Bench, Result
from benchmarks.tables import Row

TARGET = 600  # seconds


def measure(bench: Bench) -> Result:
    settings = bench.settings | ({"steps": 4, "paths": 64} if bench.tiny else {})
    command = [str(Path(sys.executable).with_name("socc")), "solve", "insurer", "--json"]
    command += [f"--device={bench.device}", *(f"--set={key}={value}" for key, value in settings.items())]
    with TemporaryDirectory() as home:
        _, seconds = bench.timed(lambda: subprocess.run(command, cwd=home, check=True, capture_output=True))
        summary = json.loads(next(Path(home).rglob("summary.json")).read_bytes())
    least = summary["over_starts"]["boundary"]["simulated"]
    row: Row = {
        "seconds": seconds,
        f"seconds / {TARGET}": seconds / TARGET,
        "least cost": f"{least['mean']:.5f} ± {least['stderr']:.5f}",
    } | {
        f"{name} error, %": 100 * abs(found["error"]["mean"] / found["simulated"]["mean"])
        for name, found in summary["at_start"].items()
    }
    caption = (
        "`socc solve insurer`: all seven stages at 256 steps. The least cost is a simulated mean over the "
        "starts. Errors are the networks' at the mean start, as shares of the simulated values."
    )
    return {"title": "The insurer", "caption": caption, "tables": [[row]]}
