"""The commands that run one flow: solve and stage."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import TYPE_CHECKING, Any

import click

from socc.flows import options
from socc.flows.running import INFEASIBLE, complain, print_json

if TYPE_CHECKING:
    from socc.tasks.request import Request
    from socc.tasks.store import Store


@contextmanager
def session(*, quiet: bool, full_server: bool = False) -> Iterator[tuple[Store, Callable[[], str]]]:
    """The store, and a function that waits for Prefect. No run of this process outlasts the block.

    A problem file's own prints go to standard error, which leaves standard output to the result.
    """
    from socc.flows.display import watching
    from socc.flows.services import prefect_api
    from socc.tasks.local_store import open_store

    store = open_store()
    with prefect_api(full=full_server) as ready, redirect_stdout(sys.stderr), watching(quiet):
        try:
            yield store, ready
        except BaseException:
            if store.in_use:
                with suppress(Exception):
                    store.mark_killed(own=True)
            raise


def _solve(prepare: Callable[[Store], Request], device: str, quiet: bool) -> dict[str, Any]:
    with session(quiet=quiet) as (store, ready):
        from socc_models.dynamics.functions import pick_device

        pick_device(device)
        request = prepare(store)
        _ = store.experiment  # made while the Prefect server starts
        from socc.flows.solve import solve

        ready()
        return solve(request, store, device)


@click.command()
@click.argument("problem", required=False)
@click.option("--from", "earlier", metavar="RUN", help="Keep RUN's stages, and run those downstream of them.")
@options.solving
@options.as_json
def solve(
    problem: str | None,
    earlier: str | None,
    start: str | None,
    budget: str | None,
    effort: str | None,
    seed: int | None,
    settings: dict[str, str],
    device: str,
    as_json: bool,
) -> int:
    """Solve PROBLEM, reusing every stage that is unchanged."""
    if (problem is None) == (earlier is None):
        raise click.UsageError("give either a PROBLEM, as in `socc solve fund`, or --from RUN")
    if earlier is not None and (effort, seed) != (None, None):
        raise click.UsageError("--from keeps RUN's effort and seed; to change them, solve the problem again")
    overrides = options.overrides(settings, start, budget)

    def prepare(store: Store) -> Request:
        from socc.tasks.request import Request

        if problem is None:
            return Request.resumed(store, store.find_solve(str(earlier)), overrides)
        return Request.new(problem, effort or "standard", seed or 0, overrides)

    result = _solve(prepare, device, as_json)
    from socc.flows.display import in_a_cell, show_solve

    (print_json if as_json else show_solve)(result)
    if result["plan"] is None:
        complain(f"no policy found; the least budget met is {in_a_cell(result['least_budget'])}")
        return INFEASIBLE
    return 0


@click.command()
@click.argument("name")
@click.option(
    "--run", "earlier", metavar="RUN", required=True, help="The solve whose upstream stages to use."
)
@options.seed
@options.settings
@options.device
@options.as_json
def stage(
    name: str, earlier: str, seed: int | None, settings: dict[str, str], device: str, as_json: bool
) -> None:
    """Train the stage NAME alone, from RUN's upstream stages.

    NAME is samples, boundary_control, boundary, boundary_value, control, value or evaluation. --seed and
    --set touch only that stage.
    """

    def prepare(store: Store) -> Request:
        from socc.tasks.request import Request

        overrides = settings | ({} if seed is None else {"seed": str(seed)})
        return Request.resumed(store, store.find_solve(earlier), overrides, name.lower().replace("-", "_"))

    result = _solve(prepare, device, as_json)
    if as_json:
        print_json(result)
    else:
        click.echo(f"run {result['run_id']}\nNext: socc solve --from {result['run_id'][:8]}")
