"""From a backtest's finished solves to its figures, its tables and its report."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from socc.tasks import records as tag
from socc.tasks.advice import load_policy
from socc.tasks.files import scratch, to_json
from socc.tasks.progress import watcher
from socc.tasks.records import Record
from socc.tasks.report.backtest_page import render_backtest
from socc.tasks.request import EVALUATION, Request
from socc.tasks.results import REPORT
from socc.tasks.store import Store
from socc.tasks.summaries import SUMMARY, as_tag, read_summary
from socc.tasks.tables import write_csv
from socc_models.backtest import Backtest, Desk, Strategies, walk
from socc_models.errors import in_words
from socc_models.evaluation.result import numbers_in

FILES = {"report": REPORT, "values": "values.csv", "decisions": "decisions.csv"}
Summary = Mapping[str, Any]


def log_results(store: Store, run_id: str, name: str, desk: Desk, solves: Sequence[str]) -> dict[str, Any]:
    """`solves` are the IDs of the mandates' solves, in the order of the desk's periods."""
    runs = [store.get(solve) for solve in solves]
    summaries = [read_summary(store, run) for run in runs]
    seed = Request.of(store, runs[0]).settings[EVALUATION]["seed"]
    found = walk(desk, _strategies(store, runs, summaries, seed), seed)
    mandates = [
        mandate.summary()
        | {"run_id": run.run_id, "refused": summary["plan"] is None}
        | {key: summary[key] for key in ("verdict", "budget", "least_budget", "warnings")}
        for mandate, run, summary in zip(found.mandates, runs, summaries, strict=True)
    ]
    result: dict[str, Any] = {
        "mandates": mandates,
        "strategies": {strategy: found.figures(strategy) for strategy in found.names},
        "warnings": [*_refusals(mandates, summaries), *found.warnings()],
    }
    with scratch() as folder:
        (folder / REPORT).write_text(render_backtest(name, found, result), encoding="utf-8")
        (folder / SUMMARY).write_text(to_json(result), encoding="utf-8")
        _write_tables(found, folder)
        store.log_files(run_id, folder, folder.iterdir())
    metrics = dict(numbers_in("strategies", result["strategies"]))
    store.log(run_id, tags={tag.WARNINGS: as_tag(result["warnings"])}, metrics=metrics)
    run = store.get(run_id)
    return result | {key: str(store.fetch(run, file)) for key, file in FILES.items()}


def _strategies(
    store: Store, runs: Sequence[Record], summaries: Sequence[Summary], seed: int
) -> Iterator[Strategies]:
    """One at a time, so that only one mandate's networks are in memory."""
    watcher.get().begin("real prices")
    for done, (run, summary) in enumerate(zip(runs, summaries, strict=True)):
        watcher.get().advance("real prices", done, len(runs))
        policy, constant = load_policy(store, run), summary["constant"] and summary["constant"]["control"]
        yield Strategies.of(policy.solution, summary["start"], summary["budget"], policy.key, constant, seed)


def _refusals(mandates: Sequence[Summary], summaries: Sequence[Summary]) -> Iterator[str]:
    for mandate, summary in zip(mandates, summaries, strict=True):
        if mandate["refused"]:
            yield (
                f"No policy was found for the mandate from {mandate['start']}, where the least budget met is "
                f"{in_words(mandate['least_budget'])}. The plan and the best constant both held the mix "
                "that comes nearest to the budget."
            )
        elif summary["constant"] and not summary["constant"]["meets_limit"]:
            yield (
                f"No constant mix was found within the budget of the mandate from {mandate['start']}, so "
                "the best constant is the one that comes nearest."
            )


def _write_tables(found: Backtest, folder: Path) -> None:
    """Users' names get a prefix, so that none is taken for another column."""
    values = {name: found.values(name) for name in found.names}
    columns = {f"value.{name}": list(own.values()) for name, own in values.items()}
    write_csv(pa.table({"date": list(values[found.names[0]])} | columns), folder / FILES["values"])
    heads = [f"control.{name}" for name in found.desk.control_names]
    rows = [
        {"date": day, "strategy": name} | dict(zip(heads, control, strict=True))
        for name in found.names
        for day, control in found.decisions(name)
    ]
    write_csv(pa.Table.from_pylist(rows), folder / FILES["decisions"])
