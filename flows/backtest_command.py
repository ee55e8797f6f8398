"""The command that tries a problem's plans on real prices."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import click

from socc.flows import options
from socc.flows.cluster import cluster
from socc.flows.running import INFEASIBLE, complain, print_json
from socc.flows.solve_commands import session

DATE = click.DateTime(["%Y-%m-%d", "%Y-%m", "%Y"])
TITLES = {
    "mandates": "Final wealth in each mandate:",
    "strategies": "Over the whole backtest:",
    "tails": "In the complete mandates:",
}


@click.command()
@click.argument("problem")
@click.option(
    "--since", type=DATE, required=True, metavar="DATE", help="The first start, such as 2020-01-31."
)
@click.option(
    "--until", type=click.DateTime(["%Y-%m-%d"]), metavar="DATE", help="The end.  [default: the last price]"
)
@click.option(
    "--mix",
    "mixes",
    multiple=True,
    metavar="NAME=A:0.6,B:0.4",
    callback=options.pairs,
    help="Constant weights to compare with; the rest is cash. May be repeated.",
)
@options.on_dask
@options.solving
@options.as_json
def backtest(
    problem: str,
    since: datetime,
    until: datetime | None,
    mixes: dict[str, str],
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
    """Run one mandate after another on a fund's real prices.

    PROBLEM is a fund's problem file that names its prices. Each mandate is calibrated on the prices before
    its start, and the last may be cut short.
    """
    overrides, patience = options.overrides(settings, start, budget), options.seconds(wait, "--wait")
    dates = since.date(), until.date() if until else None
    with session(quiet=as_json) as (store, ready):
        from socc.flows import backtest as backtesting

        asked = backtesting.mandates(problem, *dates, mixes, effort or "standard", seed or 0, overrides)
        with cluster(scheduler, workers, len(asked.requests), device) as address:
            _ = store.experiment
            ready()
            result = backtesting.backtest(asked, store, address(), device, patience)
    (print_json if as_json else _show)(result)
    if all(mandate["refused"] for mandate in result["mandates"]):
        complain("no policy found that meets the budget of any mandate; the report has the least budgets")
        return INFEASIBLE
    return 0


def _show(result: Mapping[str, Any]) -> None:
    from socc.flows.display import say, table
    from socc.tasks.report.backtest_tables import tables

    for name, found in tables(result).items():
        if found.rows:
            say("", TITLES[name])
            table(found.rows, found.heads)
    say("", *(f"Warning: {warning}" for warning in result["warnings"]))
    say(f"run     {result['run_id']}", f"report  {result['report']}")
