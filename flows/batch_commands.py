"""The command that runs many solves at once: sweep."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import click

from socc.flows import options
from socc.flows.cluster import MOST_SOLVES, cluster
from socc.flows.running import OTHER, complain, print_json
from socc.flows.solve_commands import session
from socc.tasks.errors import BadInput


def _values(text: str) -> list[str]:
    """a,b,c; or 1,0;0,1 where the values hold commas themselves."""
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(";" if ";" in text else ",")))))


def _check_seeds_differ(seeds: int, given: Iterable[str]) -> None:
    """A seed given as a setting overrides the sweep's own."""
    if not (named := [key for key in given if key.rpartition(".")[2] == "seed"]):
        return
    from socc_models.settings import keys

    known = keys()
    free = set(known["seed"]).difference(*(known.get(key, []) for key in named))
    if free <= set(known["evaluation.seed"]):
        raise BadInput(
            f"with {', '.join(named)} set, --seeds {seeds} would train the same networks {seeds} times; "
            "leave that out, and give the first seed as --seed N"
        )


@click.command()
@click.argument("problem")
@click.option(
    "--vary",
    multiple=True,
    metavar="KEY=A,B,C",
    callback=options.pairs,
    help="Values of a parameter, a setting, budget, start or effort. Repeat it for every combination.",
)
@click.option("--seeds", type=click.IntRange(1), default=1, metavar="N", help="Seeds for each combination.")
@options.on_dask
@options.solving
@options.as_json
def sweep(
    problem: str,
    vary: dict[str, str],
    seeds: int,
    workers: int | None,
    scheduler: str | None,
    wait: str,
    start: str | None,
    budget: str | None,
    effort: str | None,
    seed: int | None,
    settings: dict[str, str],
    device: str,
    as_json: bool,
) -> int:
    """Solve variants of PROBLEM in parallel, on Dask."""
    fixed, patience = options.overrides(settings, start, budget), options.seconds(wait, "--wait")
    varied = {key: _values(text) for key, text in vary.items()}
    for key in varied:
        if key == "seed" or key in fixed or f"evaluation.{key}" in fixed:
            raise BadInput(
                "use --seeds N to vary the seed" if key == "seed" else f"{key} is both set and varied"
            )
    if seeds > 1:
        _check_seeds_differ(seeds, [*fixed, *varied])
    if not 0 < (count := seeds * math.prod(map(len, varied.values()))) <= MOST_SOLVES:
        raise BadInput(f"the sweep has {count:,} solves; expected 1 to {MOST_SOLVES:,}")
    with session(quiet=as_json) as (store, ready), cluster(scheduler, workers, count, device) as address:
        from socc.flows import sweep as sweeping

        first = seed or 0
        solves = sweeping.members(problem, effort or "standard", range(first, first + seeds), fixed, varied)
        _ = store.experiment
        ready()
        result = sweeping.sweep(solves, store, address(), device, patience)
    (print_json if as_json else _show_sweep)(result)
    if failed := [solve for solve in result["solves"] if "error" in solve]:
        complain(f"{len(failed)} of {count} solves failed; the first: {failed[0]['error']}")
    return OTHER if failed else 0


def _show_sweep(result: Mapping[str, Any]) -> None:
    from socc.flows.display import say, table

    say("")
    table(
        [
            [variant["variant"], ", ".join(f"{n} {verdict}" for verdict, n in variant["verdicts"].items())]
            + [variant[key] for key in ("reward", "reward_spread", "cost", "cost_spread")]
            for variant in result["variants"]
        ],
        ["variant", "verdicts", "reward", "sd over seeds", "cost", "sd over seeds"],
    )
    say("", f"run    {result['run_id']}", f"table  {result['table']}", f"plot   {result['plot']}")
