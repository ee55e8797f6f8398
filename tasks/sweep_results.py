"""A sweep's table, and its frontiers with their spread across seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from socc.tasks.files import scratch
from socc.tasks.store import Store
from socc.tasks.tables import read_table, write_csv

FILES = {"table": "solves.csv", "plot": "frontiers.png"}
Solve = Mapping[str, Any]


def log_results(store: Store, run_id: str, solves: Sequence[Solve]) -> dict[str, Any]:
    variants: dict[str, list[Solve]] = {}
    for solve in solves:
        variants.setdefault(solve["variant"], []).append(solve)
    with scratch() as folder:
        write_csv(pa.Table.from_pylist(list(map(_row, solves))), folder / FILES["table"])
        _plot(store, variants, folder / FILES["plot"])
        store.log_files(run_id, folder, folder.iterdir())
    store.log(run_id, metrics={"solves": len(solves), "failed": sum("error" in solve for solve in solves)})
    run = store.get(run_id)
    paths = {key: str(store.fetch(run, name)) for key, name in FILES.items()}
    return paths | {"variants": [_across_seeds(name, seeds) for name, seeds in variants.items()]}


def _row(solve: Solve) -> dict[str, object]:
    plan = solve.get("plan") or {}
    row = {key: solve.get(key) for key in ("variant", "seed", "run_id", "verdict", "least_budget")}
    row |= {key: plan.get(key) for key in ("budget", "shadow_price")}
    for name in ("reward", "cost"):
        row |= {name: plan.get(name, {}).get("mean"), f"{name}_stderr": plan.get(name, {}).get("stderr")}
    return row | {"error": solve.get("error")}


def _across_seeds(name: str, solves: Sequence[Solve]) -> dict[str, object]:
    verdicts = pd.Series([solve.get("verdict", "failed") for solve in solves]).value_counts()
    found: dict[str, object] = {"variant": name, "verdicts": {key: int(n) for key, n in verdicts.items()}}
    for figure in ("reward", "cost"):
        means = [solve["plan"][figure]["mean"] for solve in solves if solve.get("plan")]
        found[figure] = float(np.mean(means)) if means else None
        found[f"{figure}_spread"] = float(np.std(means, ddof=1)) if len(means) > 1 else None
    return found


def _plot(store: Store, variants: Mapping[str, Sequence[Solve]], path: Path) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes, lines = figure.subplots(), {}
    for name, solves in variants.items():
        if not (solves := [solve for solve in solves if "error" not in solve]):
            continue
        runs = [store.get(solve["stages"]["evaluation"]["run_id"]) for solve in solves]
        frontiers = [read_table(store.fetch(run, "frontier.parquet")).sort_by("cost") for run in runs]
        curves = [(frontier["cost"].to_numpy(), frontier["reward"].to_numpy()) for frontier in frontiers]
        costs = np.unique(np.concatenate([cost for cost, _ in curves]))
        costs = costs[costs >= max(cost[0] for cost, _ in curves)]  # budgets that every seed can meet
        rewards = np.array([np.interp(costs, *curve) for curve in curves])
        (lines[name],) = axes.plot(costs, rewards.mean(0))
        colour = lines[name].get_color()
        axes.fill_between(costs, rewards.min(0), rewards.max(0), color=colour, alpha=0.25, linewidth=0)
        for plan in filter(None, (solve["plan"] for solve in solves)):
            axes.plot(plan["cost"]["mean"], plan["reward"]["mean"], "o", color=colour, markersize=5)
    for label in axes.legend(list(lines.values()), list(lines), frameon=False).get_texts():
        label.set_parse_math(False)
    axes.set(xlabel="expected cost", ylabel="expected reward")
    axes.set_title("Frontiers: the mean and the range across seeds; dots are the plans", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(path, dpi=130)
