"""Kill one solve again and again with SIGKILL, resume it each time, and compare it with an unbroken run.

python -m benchmarks.kills [--kills 30] [--seed 0]

An unbroken run is timed first. Each kill falls in one of its phases, all equally likely, at a random point
of that phase. The exit status is 1 if the two runs differ.
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from benchmarks.pipeline import Folder, as_options
from socc.tasks.local_store import LocalStore
from socc_models.solution.solution import NETWORKS
from socc_models.stages import STAGES

SMALL = {"steps": "4", "budget": "0.11", "iterations": "40", "scouting": "10", "paths": "256"}
SOLVE = ("socc", "solve", "fund", "--json", *as_options(SMALL))
PHASES = ("starting", *STAGES, "publishing")
ITS_OWN = ("run_id", "stages", "report")


def store_in(folder: Folder) -> LocalStore:
    return LocalStore(folder.path / "mlruns/mlflow.db", folder.path)


def phases(folder: Folder, process: subprocess.Popen[bytes], launched: float) -> Iterator[int]:
    """The phase that the solve is in, again and again until it ends."""
    store = store_in(folder)
    while process.poll() is None:
        solves = [run for run in store.solves(1) if run.started > 1000 * launched]
        yield 1 + len(solves[0].stages) if solves else 0
        time.sleep(0.02)


def unbroken(folder: Folder) -> tuple[dict[str, Any], list[float]]:
    """The result, and the seconds that each phase took."""
    seconds, last = [0.0] * len(PHASES), time.time()
    process = folder.start(*SOLVE)
    for phase in phases(folder, process, last):
        seconds[phase] += (now := time.time()) - last
        last = now
    out, err = process.communicate()
    if process.returncode:
        raise RuntimeError(err.decode())
    return json.loads(out), seconds


def kill(folder: Folder, phase: int, delay: float) -> str | None:
    """The phase in which it was killed, or None if it finished first."""
    launched, deadline = time.time(), float("inf")
    process = folder.start(*SOLVE)
    for current in phases(folder, process, launched):
        if current >= phase:
            deadline = min(deadline, time.monotonic() + delay)
        if time.monotonic() >= deadline:
            os.kill(process.pid, signal.SIGKILL)
            break
    _, err = process.communicate()
    if process.returncode not in (0, -signal.SIGKILL):
        raise RuntimeError(f"a resumed solve failed: {err.decode()}")
    return PHASES[current] if process.returncode else None


def weights(folder: Folder, result: dict[str, Any]) -> dict[tuple[str, str], bytes]:
    files = {name: store_in(folder).folder(result["stages"][name]["run_id"]) for name in NETWORKS}
    return {
        (name, key): array.tobytes()
        for name, place in files.items()
        for key, array in load_file(Path(place, f"{name}.safetensors")).items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    arguments = parser.parse_args()
    dice, killed = random.Random(arguments.seed), Counter[str]()
    moments = sorted((dice.randrange(len(PHASES)), dice.random()) for _ in range(arguments.kills))
    with tempfile.TemporaryDirectory() as root:
        whole, broken = Folder(root, smoke=False), Folder(root, smoke=False)
        expected, seconds = unbroken(whole)
        for phase, share in moments:
            while not (where := kill(broken, phase, share * seconds[phase])):
                share /= 2
            killed[where] += 1
            print(f"kill {killed.total()}: {where}", file=sys.stderr, flush=True)
        found = json.loads(broken.timed(*SOLVE)[1])
        runs = store_in(broken).search({})
        finished = Counter(run.name for run in runs if run.kind == "stage" and run.status == "FINISHED")
        broken.timed("socc", "clean", "--yes")
        checks = {
            "every figure of the result is the same": all(
                found[key] == expected[key] for key in expected if key not in ITS_OWN
            ),
            "the five networks are the same, bit for bit": weights(broken, found) == weights(whole, expected),
            "each stage finished once": finished == Counter(list(STAGES)),
            "no run is left RUNNING": all(run.status != "RUNNING" for run in runs),
            "the database is whole": broken.query("PRAGMA integrity_check") == "ok",
            "after `socc clean`, every stage is reused": all(
                stage["reused"] for stage in json.loads(broken.timed(*SOLVE)[1])["stages"].values()
            ),
        }
    print("| what | measured |\n|---|---|")
    print(f"| {killed.total()} kills | {', '.join(f'{killed[name]} in {name}' for name in PHASES)} |")
    for name, passed in checks.items():
        print(f"| {name} | {'yes' if passed else 'NO'} |")
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
