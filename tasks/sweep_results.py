"""A sweep's table, and its frontiers with their spread across seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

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
        rows = list(map(_row, solves))
        columns = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
        write_csv(pa.table({key: [row.get(key) for row in rows] for key in columns}), folder / FILES["table"])
        _plot(store, variants, folder / FILES["plot"])
        store.log_files(run_id, folder, folder.iterdir())
    store.log(run_id, metrics={"solves": len(solves), "failed": sum("error" in solve for solve in solves)})
    run = store.get(run_id)
    paths = {key: str(store.fetch(run, name)) for key, name in FILES.items()}
    return paths | {"variants": [_across_seeds(name, seeds) for name, seeds in variants.items()]}


def _figures(solve: Solve) -> dict[str, Any]:
    """The plan's reward and its cost, or each of its costs as cost.NAME."""
    plan = solve.get("plan") or {}
    each = {} if "cost" in plan else {f"cost.{name}": cost for name, cost in plan.get("costs", {}).items()}
    return {"reward": plan.get("reward", {})} | (each or {"cost": plan.get("cost", {})})


def _row(solve: Solve) -> dict[str, object]:
    plan, row = (
        solve.get("plan") or {},
        {key: solve.get(key) for key in ("variant", "seed", "run_id", "verdict")},
    )
    prices = plan.get("shadow_price", plan.get("shadow_prices"))
    for key, given in {
        "least_budget": solve.get("least_budget"),
        "budget": plan.get("budget"),
        "shadow_price": prices,
    }.items():
        row |= (
            {f"{key}.{name}": at for name, at in given.items()}
            if isinstance(given, Mapping)
            else {key: given}
        )
    for name, figure in _figures(solve).items():
        row |= {name: figure.get("mean"), f"{name}_stderr": figure.get("stderr")}
    return row | {"error": solve.get("error")}


def _across_seeds(name: str, solves: Sequence[Solve]) -> dict[str, object]:
    verdicts = pd.Series([solve.get("verdict", "failed") for solve in solves]).value_counts()
    found: dict[str, object] = {"variant": name, "verdicts": {key: int(n) for key, n in verdicts.items()}}
    planned = [_figures(solve) for solve in solves if solve.get("plan")]
    for figure in ("reward", "cost"):
        found[figure], found[f"{figure}_spread"] = _spread(
            [at[figure]["mean"] for at in planned if figure in at]
        )
    if planned and "cost" not in planned[0]:
        each = {key: _spread([at[key]["mean"] for at in planned]) for key in planned[0] if key != "reward"}
        for place, figure in enumerate(("cost", "cost_spread")):
            found[figure] = {key.removeprefix("cost."): pair[place] for key, pair in each.items()}
    return found


def _spread(means: Sequence[float]) -> tuple[float | None, float | None]:
    return float(np.mean(means)) if means else None, float(np.std(means, ddof=1)) if len(means) > 1 else None


def _plot(store: Store, variants: Mapping[str, Sequence[Solve]], path: Path) -> None:
    """A panel for each limit."""
    finished = {name: [it for it in solves if "error" not in it] for name, solves in variants.items()}
    least = next((solves[0]["least_budget"] for solves in finished.values() if solves), None)
    limits = list(least) if isinstance(least, Mapping) else [None]
    figure, lines = Figure(figsize=(8, 5 * len(limits)), layout="constrained"), {}
    panels = figure.subplots(len(limits), squeeze=False)[:, 0]
    for axes, limit in zip(panels, limits, strict=True):
        lines = {name: _draw(store, axes, solves, limit) for name, solves in finished.items() if solves}
        axes.set_xlabel(limit or "expected cost", parse_math=False)
        axes.set_ylabel("expected reward")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    for label in panels[0].legend(list(lines.values()), list(lines), frameon=False).get_texts():
        label.set_parse_math(False)
    panels[0].set_title("Frontiers: the mean and the range across seeds; dots are the plans", fontsize=11)
    figure.savefig(path, dpi=130)


def _draw(store: Store, axes: Axes, solves: Sequence[Solve], limit: str | None) -> Line2D:
    runs = [store.get(solve["stages"]["evaluation"]["run_id"]) for solve in solves]
    frontiers = [read_table(store.fetch(run, "frontier.parquet")).to_pandas() for run in runs]
    own = [rows[rows["limit"] == limit] if limit else rows for rows in frontiers]
    curves = [rows.sort_values("cost")[["cost", "reward"]].to_numpy().T for rows in own]
    costs = np.unique(np.concatenate([cost for cost, _ in curves]))
    costs = costs[costs >= max(cost[0] for cost, _ in curves)]  # budgets that every seed can meet
    rewards = np.array([np.interp(costs, *curve) for curve in curves])
    (line,) = axes.plot(costs, rewards.mean(0))
    axes.fill_between(costs, rewards.min(0), rewards.max(0), color=line.get_color(), alpha=0.25, linewidth=0)
    for plan in filter(None, (solve["plan"] for solve in solves)):
        cost = plan["costs"][limit] if limit else plan["cost"]
        axes.plot(cost["mean"], plan["reward"]["mean"], "o", color=line.get_color(), markersize=5)
    return line
