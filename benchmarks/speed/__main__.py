"""Measures socc's speed, and writes docs/speed-results.md and docs/error-against-time.png.

Each part's results are kept in build/speed/, so the parts can be run one at a time. Use an idle machine.
"""

from __future__ import annotations

import argparse
import json
import platform
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil
import torch

from benchmarks.speed.bench import Bench
from benchmarks.speed.picture import draw
from benchmarks.tables import table
from socc_models.dynamics.functions import pick_device
from socc_models.settings import CHOICES

ROOT = Path(__file__).parents[2]
# Imported only when run, since Cooper is an optional extra.
PARTS = {
    "cooper": "cooper_peer",
    "slides": "slides",
    "latency": "latency",
    "hjb": "hjb",
    "insurer": "insurer",
    "growth": "growth",
    "compile": "compiling",
}


def describe_machine(bench: Bench) -> str:
    device = bench.device
    processor = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
    card = (
        f"{torch.cuda.get_device_name(device)} (socc with cuda={bench.cuda}, peers eager), with an "
        if device.type == "cuda"
        else ""
    )
    return (
        f"{card}{processor}, torch threads: {torch.get_num_threads()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()}, "
        f"Python {platform.python_version()}, torch {torch.__version__}"
    )


def section(result: dict[str, Any]) -> str:
    tables = [table(rows) for rows in result["tables"]]
    return "\n\n".join(
        [f"## {result['title']}", result["caption"], *tables, f"Machine: {result['machine']}."]
    )


def write_page(stored: Path, folder: Path) -> None:
    blocks = ["# Speed results", "Written by `python -m benchmarks.speed`."]
    for file in filter(Path.exists, (stored / f"{part}.json" for part in PARTS)):
        result = json.loads(file.read_text())
        blocks.append(section(result))
        if "curves" in result:
            draw(result["curves"], folder / "error-against-time.png")
            blocks.append("![Error against time, for socc and Cooper](error-against-time.png)")
    (folder / "speed-results.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--cuda", choices=CHOICES["cuda"], default="eager", help="socc's setting of that name"
    )
    parser.add_argument("--only", default=",".join(PARTS), metavar="PART,...", help="default: %(default)s")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs; docs/ is left alone")
    options = parser.parse_args()
    chosen = set(options.only.split(","))
    if unknown := chosen - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}; choose from {', '.join(PARTS)}")
    stored = ROOT / "build" / ("speed-tiny" if options.tiny else "speed")
    stored.mkdir(parents=True, exist_ok=True)
    bench = Bench(pick_device(options.device), options.cuda, options.tiny)
    bench.warm_up()
    for part in (part for part in PARTS if part in chosen):
        result = import_module(f"benchmarks.speed.{PARTS[part]}").measure(bench)
        result["machine"] = describe_machine(bench)
        (stored / f"{part}.json").write_text(json.dumps(result))
        print(section(result), end="\n\n", flush=True)
        write_page(stored, stored if options.tiny else ROOT / "docs")


if __name__ == "__main__":
    main()
