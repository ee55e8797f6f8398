"""The command line. The package's docstring has the method."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from benchmarks import random_problems
from benchmarks.random_problems.cache import cached_oracle
from benchmarks.random_problems.draws import draw_case
from benchmarks.random_problems.judging import Record, judge
from benchmarks.random_problems.report import line, oracle_line, summary


def whole(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"got {text!r}; expected a whole number, 0 or more")
    return int(text)


def indices(text: str) -> list[int]:
    return [whole(part) for part in text.split(",")]


def shard(text: str) -> slice:
    parts = [whole(part) for part in text.split("/")]
    if len(parts) != 2 or parts[0] >= parts[1]:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected I/N with I below N, such as 0/2")
    return slice(parts[0], None, parts[1])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.random_problems",
        description=random_problems.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--seed", type=whole, help="of the draws, and of the solver")
    job.add_argument("--summary", type=Path, nargs="+", metavar="FILE", help="join files written by --out")
    parser.add_argument("--count", type=whole, default=40, help="how many problems to draw")
    parser.add_argument("--first", type=whole, default=0, help="the index to begin at; 40 for mandates")
    parser.add_argument("--only", type=indices, metavar="3,7", help="these problems alone")
    parser.add_argument("--shard", type=shard, default=slice(None), metavar="I/N", help="every Nth, from I")
    parser.add_argument("--effort", choices=("quick", "standard", "thorough"), default="standard")
    parser.add_argument("--oracles-only", action="store_true", help="fill the cache, and solve nothing")
    parser.add_argument("--out", type=Path, metavar="FILE.jsonl", help="append a line for each problem")
    return parser


def _read(files: Sequence[Path]) -> list[Record]:
    """Where a problem was run again, its last result counts."""
    records = [json.loads(row) for file in files for row in file.read_text().splitlines() if row.strip()]
    latest = {(record["seed"], record["index"]): record for record in records}
    return [latest[key] for key in sorted(latest)]


def _run(options: argparse.Namespace) -> list[Record]:
    records = []
    for index in (options.only or range(options.first, options.first + options.count))[options.shard]:
        began, case = time.perf_counter(), draw_case(options.seed, index)
        oracle = cached_oracle(case, options.seed, index)
        if options.oracles_only:
            print(oracle_line(index, case, oracle, time.perf_counter() - began), flush=True)
            continue
        records.append(judge(case, oracle, options.seed, index, options.effort))
        print(line(records[-1]), flush=True)
        if options.out:
            with options.out.open("a") as file:
                print(json.dumps(records[-1]), file=file)
    return records


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.summary:
        try:
            records = _read(options.summary)
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"--summary expected files written by --out: {error}")
        for record in records:
            print(line(record))
    else:
        if options.out and not options.out.parent.is_dir():
            parser.error(f"--out {options.out}: its folder does not exist; create it first")
        records = _run(options)
        if options.oracles_only:
            return 0
    counts, passed = summary(records)
    print(counts)
    return 0 if passed else 1


if __name__ == "__main__":
    torch.set_num_threads(1)
    sys.exit(main())
