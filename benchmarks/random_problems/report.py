"""Results as lines of text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from benchmarks.random_problems.case import Case
from benchmarks.random_problems.judging import FALSE_MET, FALSE_REFUSAL, RIGHT, SHORT, Record
from benchmarks.random_problems.oracle import Oracle

PASS_PERCENT = 95


def _heading(index: int, family: str, description: str) -> str:
    return f"{index:3} {family:16} {description:78}"


def oracle_line(index: int, case: Case, oracle: Oracle, seconds: float) -> str:
    budgets = "  ".join(
        f"{one.name} {one.budget:.4g} earns {one.rewards.mean():.5g} ({one.source})"
        for one in oracle.references
    )
    spans = f"spans {oracle.reward_span:.3g}, {oracle.cost_span:.3g}"
    return f"{_heading(index, case.family, case.description)} {seconds:3.0f} s  {budgets}  {spans}"


def line(record: Record) -> str:
    figures, notes = [], []
    for entry in record["budgets"]:
        if "error" in entry:
            figures.append(f"{entry['name']} {'refused':>15}")
            notes.append(entry["error"])
            continue
        figures.append(f"{entry['name']} {entry['shortfall']:+6.2f} ± {entry['shortfall_error']:.2f} %")
        if entry["verdict"] == FALSE_MET:
            notes.append(f"spends {entry['cost']:.6g} ± {entry['cost_error']:.2g} of {entry['budget']:.6g}")
    heading = _heading(record["index"], record["family"], record["description"])
    seconds = f"solve {record['solve_seconds']:4.0f} s  plan {record['plan_seconds']:3.0f} s"
    return "  ".join([heading, seconds, *figures, record["verdict"], *dict.fromkeys(notes)])


def summary(records: Sequence[Record]) -> tuple[str, bool]:
    """The counts, and whether the run passes."""
    counts = Counter(record["verdict"] for record in records)
    honest = not (counts[FALSE_MET] or counts[FALSE_REFUSAL])
    passed = bool(records) and honest and 100 * counts[RIGHT] >= PASS_PERCENT * len(records)
    result = "pass" if passed else "fail"
    return (
        f"{len(records)} problems: {counts[RIGHT]} within 1 %, {counts[SHORT]} short, "
        f"{counts[FALSE_MET]} false met, {counts[FALSE_REFUSAL]} false refusals: {result}"
    ), passed
