"""What the commands show a person: progress bars and short tables."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from socc.flows.running import STANDARD_OUTPUT, printable
from socc.tasks.progress import Watcher, watcher


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=STANDARD_OUTPUT, flush=True)


def in_a_cell(value: object) -> str:
    """A mapping is a figure for each limit."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name} = {in_a_cell(figure)}" for name, figure in value.items())
    return "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    def cells(row: Sequence[object]) -> list[Text]:
        return [Text(printable(in_a_cell(cell))) for cell in row]

    grid = Table(box=None, show_header=bool(header), pad_edge=False)
    for title in cells(header):
        grid.add_column(title, overflow="fold")
    for row in rows:
        grid.add_row(*cells(row))
    Console(file=STANDARD_OUTPUT, width=None if STANDARD_OUTPUT.isatty() else 1000).print(grid)


def show_solve(result: Mapping[str, Any]) -> None:
    from socc_models import Estimate
    from socc_models.evaluation.numerals import with_error

    say("", result["headline"], *(f"Warning: {warning}" for warning in result["warnings"]), "")
    rows: list[Sequence[object]] = [("verdict", result["verdict"])]
    if plan := result["plan"]:
        rows.append(("reward", with_error(Estimate(**plan["reward"]))))
        if "cost" in plan:
            rows.append(("cost", with_error(Estimate(**plan["cost"]))))
        else:
            rows += [(name, with_error(Estimate(**cost))) for name, cost in plan["costs"].items()]
        rows += [
            ("budget", plan["budget"]),
            ("shadow price", plan.get("shadow_price", plan.get("shadow_prices"))),
        ]
    table([*rows, ("least budget", result["least_budget"]), ("run", result["run_id"])])
    say(f"report        {result['report']}")  # on one line whatever its length, so that it can be clicked


class Bars(Watcher):
    """A bar for the stage under way where there is a terminal, and a line for each that is done."""

    def __init__(self) -> None:
        console = Console(file=sys.stderr)
        self.live = bars.Progress(
            bars.TextColumn("{task.description:<17}"),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
            bars.TextColumn("left"),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not console.is_terminal,
        )
        self.bar, self.began = self.live.add_task("starting", total=None), time.monotonic()

    def begin(self, stage: str) -> None:
        self.live.remove_task(self.bar)
        self.bar, self.began = self.live.add_task(stage, total=None), time.monotonic()

    def advance(self, stage: str, done: int, total: int) -> None:
        self.live.update(self.bar, completed=done, total=total)

    def end(self, stage: str, *, reused: bool) -> None:
        self.note(f"{stage:<17} {'reused' if reused else f'done in {time.monotonic() - self.began:.0f} s'}")

    def note(self, line: str) -> None:
        self.live.console.print(Text(printable(line)), soft_wrap=True)


@contextmanager
def watching(quiet: bool) -> Iterator[None]:
    if quiet:
        yield
        return
    watcher.set(shown := Bars())
    with shown.live:
        yield
