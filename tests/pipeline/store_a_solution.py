"""Write stored/solution-N.tar.xz: a tiny saved solution under a CVaR limit, with its answers.

Run it when a release changes the networks' format, with the next N, and keep the earlier archives:

    python tests/pipeline/store_a_solution.py N
"""

import json
import sys
import tarfile
import tempfile
from pathlib import Path

from socc_models import CVaR, solve
from socc_models.catalogue import fund

START, BUDGET = [1.0, 0.0], 0.3
STATES, BUDGETS = [START, [0.92, 0.2], [1.15, 0.5], [1.05, 0.1]], [BUDGET, 0.4, 0.25, -2.0]


def problem():
    """Two states, and a third for the limit's threshold."""
    return fund(steps=3, horizon=1.0, trading_cost=0.002, limit=CVaR(0.9, reference=1.0), budget=BUDGET)


def answers(solution, key):
    """All five queries and the plan's two, at the start, between two dates, and at the horizon."""
    found, plan = {}, solution.policy(key)
    for t in (0.0, 0.5, 1.0):
        control, integrand = solution.control(t, STATES, BUDGETS)
        tensors = {
            "boundary_control": solution.boundary_control(t, STATES),
            "boundary": solution.boundary(t, STATES),
            "boundary_value": solution.boundary_value(t, STATES),
            "control": control,
            "integrand": integrand,
            "value": solution.value(t, STATES, BUDGETS),
            "act": plan.act(t, STATES),
            "remaining": plan.remaining(t, STATES),
        }
        found |= {f"{name} at {t}": tensor.flatten().tolist() for name, tensor in tensors.items()}
    return found


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main(number):
    solution = solve(problem(), device="cpu", settings={"iterations": 150, "width": 8, "batch": 128})
    key = solution.plan(START, BUDGET).key
    archive = Path(__file__).with_name("stored") / f"solution-{number}.tar.xz"
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive, "w:xz") as packed:
        solution.save(folder)
        expected = {"key": key._asdict(), "answers": answers(solution, key)}
        Path(folder, "expected.json").write_text(json.dumps(expected))
        for path in sorted(Path(folder).iterdir()):
            packed.add(path, path.name, filter=anonymous)
    print(archive, archive.stat().st_size, "bytes")


if __name__ == "__main__":
    main(int(sys.argv[1]))
