"""How long a solved fund takes to answer."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median

import torch

from benchmarks.speed.bench import Bench, Result
from benchmarks.tables import Row


def measure(bench: Bench) -> Result:
    effort = "standard" if ("fund", "standard") in bench.solves else "quick"
    (solution, _), (start, budget) = bench.solved("fund", effort), bench.compared("fund")[0]
    plan, points = solution.plan(start, budget), 1000 if bench.tiny else 100_000
    x = torch.linspace(0.9, 1.2, points)[:, None]
    p = solution.boundary(1.0, x) + 0.03

    def row(name: str, call: Callable[[], object], repeats: int, target: float) -> Row:
        repeats = 1 if bench.tiny else repeats
        taken = 1000 * median(bench.timed(call)[1] for _ in range(repeats))
        return {
            "call": name,
            "calls": repeats,
            "median, ms": taken,
            "target, ms": target,
            "ratio": taken / target,
        }

    rows = [
        row("plan", lambda: solution.plan(start, budget), 3, 2000),
        row("one act", lambda: plan.act(1.0, [1.0]), 500, 1),
        row(f"value on {points:,} points", lambda: solution.value(1.0, x, p), 3, 2000),
    ]
    return {"title": "After a solve", "caption": f"The fund, solved at {effort} effort.", "tables": [rows]}
