"""Write stored/solve-N.tar.xz: a tiny solve that every later release must open.

Run it when a release changes a stored format, with the next N, and keep the earlier archives:

    python tests/pipeline/store_a_solve.py N
    python tests/pipeline/store_a_solve.py N python      # stored/python-N.tar.xz, of a Python problem
"""

import json
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

from harness import PROBLEM, Project
from store_a_solution import anonymous

SETTINGS = ["iterations=50", "width=8", "paths=64"]
PROBLEMS = {
    "solve": ("fund", ["steps=1", "wealth=1,1", "budget=0.11", *SETTINGS]),
    "python": ("drift.py", SETTINGS),
}
QUESTION = ["--time", "0", "--state", "1"]
PASSWORD = "in-a-settings-module"


def main(number, kind="solve"):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder).resolve())
        tiny = PROBLEM.replace("steps=3", "steps=1").replace("[-0.5], [0.5]", "[1.0], [1.0]")
        (project.folder / "drift.py").write_text(tiny.replace("start=[0.0]", "start=[1.0]"))
        (project.folder / "constants.py").write_text(f'NOISE = 0.2\nPASSWORD = "{PASSWORD}"\n')
        problem, settings = PROBLEMS[kind]
        result = project.json("solve", problem, *(f"--set={setting}" for setting in settings))
        advice = project.json("advise", result["run_id"], *QUESTION)
        expected = {
            "run_id": result["run_id"],
            "plan": result["plan"],
            "question": QUESTION,
            "advice": advice,
        }
        (project.folder / "expected.json").write_text(json.dumps(expected))
        shutil.rmtree(project.artifacts(result["run_id"]) / "policy/code")  # today's code is what is tested
        for report in list(project.folder.rglob("report.html")):  # the bulk, and never read back
            report.unlink()
        with closing(sqlite3.connect(project.folder / "mlruns/mlflow.db", isolation_level=None)) as database:
            database.execute("UPDATE tags SET value = 'elsewhere 1 0' WHERE key = 'socc.owner'")
            database.execute("VACUUM")
        archive = Path(__file__).with_name("stored") / f"{kind}-{number}.tar.xz"
        archive.parent.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:xz") as packed:
            for name in ("mlruns", "data", "expected.json"):
                packed.add(project.folder / name, name, filter=anonymous)
    print(archive, archive.stat().st_size, "bytes")


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
