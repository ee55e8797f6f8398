"""The commands that need no flow: problem files, and what can be done with stored runs."""

import sys
import webbrowser
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from socc.flows import options
from socc.flows.running import print_json
from socc.tasks.errors import BadInput

if TYPE_CHECKING:
    from socc.tasks.records import Record
    from socc.tasks.store import Store

FILE = click.Path(dir_okay=False, path_type=Path)
force = click.option("--force", is_flag=True, help="Replace the file if it exists.")


def _write_new(path: Path, text: str, force: bool) -> None:
    from socc.tasks.files import atomically

    if path.exists() and not force and path.read_bytes() != text.encode():
        raise BadInput(f"{path} exists; name another file with --out, or replace it with --force")
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")


@click.command()
@click.argument("model")
@click.option("--out", type=FILE, help="Where to write it.  [default: MODEL.toml]")
@force
def new(model: str, out: Path | None, force: bool) -> None:
    """Write a commented problem file for a built-in MODEL."""
    from socc.flows.display import say
    from socc_models.problem_file import template

    text, path = template(model), out or Path(f"{model.strip().lower()}.toml")
    _write_new(path, text, force)
    say(f"Wrote {path}. Edit it, then: socc solve {path}")


@click.command()
@click.argument("prices", type=click.Path(path_type=Path))
@click.option("--out", type=FILE, help="Write a fund problem file.")
@click.option("--day-first/--month-first", default=None, help="How to read dates such as 01/02/2024.")
@click.option("--shrink/--no-shrink", default=True, help="Shrink the sample drifts.  [default: shrink]")
@click.option("--assets", metavar="A,B", help="Use only these columns.")
@force
@options.as_json
def calibrate(
    prices: Path,
    out: Path | None,
    day_first: bool | None,
    shrink: bool,
    assets: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Estimate a fund's market from a CSV file of PRICES."""
    from socc.flows.display import say
    from socc_models import prices as estimation

    chosen = [name.strip() for name in assets.split(",")] if assets else None
    calibration = estimation.calibrate(prices, day_first=day_first, shrink=shrink, assets=chosen)
    if out is not None:
        if out.resolve() == prices.resolve():
            raise BadInput(f"--out names the prices file itself; name another, such as {out.stem}.toml")
        _write_new(out, calibration.problem_file(out), force)
    if as_json:
        print_json(calibration.summary())
    else:
        advice = f"Wrote {out}. Next: socc solve {out}" if out else "--out FILE.toml writes a problem file."
        say(*calibration.describe().splitlines(), "", advice)


@click.command()
@click.argument("run")
@click.option(
    "--time", type=float, required=True, metavar="T", help="From the start, in the horizon's units."
)
@click.option("--state", required=True, metavar="X", help="The state now, such as 1.0,0.5.")
@options.budget("The budget that remains, if it is not the plan's.")
@options.as_json
def advise(run: str, time: float, state: str, budget: str | None, as_json: bool) -> None:
    """Say what to do at a date and a state, by RUN's policy.

    At time 0, another start or budget than RUN's gets a new plan, which is checked by simulation.
    """
    from socc.tasks.local_store import open_store

    numbers, store = options.numbers(state, "--state"), open_store()
    solve = store.find_solve(run)
    from socc.tasks import advice
    from socc.tasks.summaries import warnings_of
    from socc_models.settings import parse

    with redirect_stdout(sys.stderr):
        answer = advice.advise(advice.load_policy(store, solve), time, numbers, parse("budget", budget))
    warnings = warnings_of(store, solve)
    if as_json:
        print_json(answer | {"warnings": warnings})
        return
    from socc.flows.display import say, table

    table(zip(answer.pop("control_names"), answer.pop("control"), strict=True), ("control", "now"))
    say("")
    table((name.replace("_", " "), figure) for name, figure in answer.items())
    if warnings:
        say("", *(f"Warning: {warning}" for warning in warnings))


def _by_limit(metrics: Mapping[str, float], prefix: str) -> dict[str, float] | None:
    own = (name for name in sorted(metrics) if name.startswith(prefix) and not name.endswith("_stderr"))
    return {name.removeprefix(prefix): metrics[name] for name in own} or None


def _listed(store: Store, run: Record, whole_id: bool) -> dict[str, Any]:
    return {
        "run_id": run.run_id if whole_id else run.run_id[:8],
        "started": run.began,
        "name": run.name,
        "status": "KILLED" if run.status == "RUNNING" and store.alive(run) is False else run.status,
    }


def _follows(store: Store, limit: int, whole_ids: bool) -> list[dict[str, Any]]:
    """The schedules that follow a solve, each with its latest advice, and its last firing's failure."""
    from socc.tasks.records import ERROR, FOLLOWS
    from socc.tasks.store import FOLLOW

    return [
        _listed(store, run, whole_ids)
        | {
            "follows": run.tags[FOLLOWS][: None if whole_ids else 8],
            "time": run.metrics.get("time"),
            "remaining_budget": run.metrics.get(
                "remaining_budget", _by_limit(run.metrics, "remaining_budget.")
            ),
            "error": run.tags.get(ERROR) or None,
        }
        for run in store.solves(limit, [FOLLOW])
    ]


def _show_follows(follows: list[dict[str, Any]]) -> None:
    from socc.flows.display import say, table

    errors = [(row["run_id"], row.pop("error")) for row in follows]
    say("")
    header = ["schedule", *(key.replace("_", " ") for key in list(follows[0])[1:])]
    table([list(row.values()) for row in follows], header)
    if faults := [f"{run_id}  Last failure: {error}" for run_id, error in errors if error]:
        say("", *faults)


@click.command()
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="How many to list.")
@options.as_json
def runs(limit: int, as_json: bool) -> None:
    """List the solves, and the schedules that follow one, newest first."""
    from socc.flows.display import say, table
    from socc.tasks.local_store import open_store
    from socc.tasks.records import ERROR, VERDICT
    from socc.tasks.summaries import warnings_of

    store = open_store()
    solves, follows = store.solves(limit + 1), _follows(store, limit, as_json)
    rows: list[dict[str, Any]] = [
        _listed(store, run, as_json)
        | {"verdict": run.tags.get(VERDICT)}
        | {
            name: run.metrics.get(name, _by_limit(run.metrics, prefix))
            for name, prefix in (("budget", "plan.budget."), ("cost", "plan.costs."))
        }
        | {"reward": run.metrics.get("reward")}
        | {"warnings": warnings_of(store, run), "error": run.tags.get(ERROR)}
        for run in solves[:limit]
    ]
    if as_json:
        print_json({"runs": rows, "follows": follows})
        return
    if not rows:
        say("No solves here yet. Try: socc solve fund")
    else:
        errors = [(row["run_id"], row.pop("error")) for row in rows]
        faults = [f"{row['run_id']}  Warning: {warning}" for row in rows for warning in row["warnings"]]
        faults += [f"{run_id}  Failed: {error}" for run_id, error in errors if error]
        counted = [row | {"warnings": len(row["warnings"]) or None} for row in rows]
        table([list(row.values()) for row in counted], ["run", *list(rows[0])[1:]])
        if len(solves) > limit:
            say("and older ones; --limit shows more")
        if faults:
            say("", *faults)
    if follows:
        _show_follows(follows)


@click.command()
@click.argument("run")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=".", help="The folder.")
@click.option("--format", "kind", type=click.Choice(["csv", "parquet"], case_sensitive=False), default="csv")
@options.as_json
def export(run: str, out: Path, kind: str, as_json: bool) -> None:
    """Write RUN's frontier and simulated paths as CSV or Parquet."""
    from socc.flows.display import say
    from socc.tasks import tables
    from socc.tasks.local_store import open_store

    store = open_store()
    written = tables.export(store, store.find_solve(run), out, kind)
    if as_json:
        print_json(written)
    else:
        say(*written.values())


@click.command()
@click.argument("given", metavar="[RUN]...", nargs=-1)
@click.option("--yes", "-y", is_flag=True, help="Remove without asking.")
@click.option("--force", is_flag=True, help="Free a RUN that shows as running elsewhere, but has stopped.")
@options.as_json
def clean(given: tuple[str, ...], yes: bool, force: bool, as_json: bool) -> None:
    """Show, and on confirmation remove, dead runs and unused samples.

    With RUN, a solve, a sweep, a backtest or a schedule's advice, remove that instead, with the stages and
    samples that only it needs. What another solve, a registered model or a schedule needs always stays.
    """
    from socc.flows.display import say, table
    from socc.tasks import housekeeping
    from socc.tasks.local_store import open_store

    store = open_store()
    litter = housekeeping.find_litter(store, housekeeping.to_free(store, given, force=force))
    size = housekeeping.size(store, litter)
    if not as_json:
        if not (litter.runs or litter.files or litter.kept):
            say("Nothing to remove.")
            return
        states = {"RUNNING": "killed", "FINISHED": "freed"}
        rows = [
            ("deleted" if run.deleted else states.get(run.status, run.status.lower()), str(run))
            for run in litter.runs
        ]
        rows += [("unused", str(path)) for path in litter.files]
        rows += [
            ("to restore" if run.deleted else "kept", f"{run}, for {needed_by}")
            for run, needed_by, _ in litter.kept
        ]
        table(rows)
        question = f"Remove {len(litter.runs)} runs and {len(litter.files)} files ({size / 1e6:.1f} MB)"
        restored = sum(entry.run.deleted for entry in litter.kept)
        with suppress(click.Abort):  # no answer is no
            yes = yes or click.confirm(
                f"{question}, and restore {restored} runs?" if restored else f"{question}?"
            )
    if yes:
        housekeeping.remove(store, litter)
    if as_json:
        found = {"runs": [run.run_id for run in litter.runs], "files": list(map(str, litter.files))}
        kept = [entry.run.run_id for entry in litter.kept]
        print_json(found | {"kept": kept, "bytes": size, "removed": yes})
    else:
        say("Removed." if yes else "Nothing was removed; --yes removes without asking.")


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), help="[default: 5000, or any that is free]")
@click.option("--browser/--no-browser", default=True, help="Open it in a browser.  [default: in a terminal]")
def ui(port: int | None, browser: bool) -> None:
    """Open MLflow on these runs, until stopped."""
    from socc.flows.display import say
    from socc.flows.services import LOOPBACK, Service, free_port
    from socc.tasks.local_store import LocalStore, open_store

    store = open_store()

    def show(server: str) -> None:
        page = f"experiments/{store.experiment}/runs?workflowType=machine_learning"
        say(address := f"{server.rstrip('/')}/#/{page}")
        if browser and sys.stdout.isatty():
            webbrowser.open(address)

    if store.uri.startswith("http"):
        show(store.uri)
        return
    if not isinstance(store, LocalStore):
        raise BadInput("MLFLOW_TRACKING_URI names a database of your own; run `mlflow server` on it")
    if (chosen := free_port(port or 5000) or (None if port else free_port(0))) is None:
        raise BadInput(f"port {port} is taken; name another with --port")
    if not store.database.exists():
        _ = store.experiment
    with (
        suppress(KeyboardInterrupt),
        Service("mlflow", store.uri, store.artifact_location, str(chosen)) as server,
    ):
        store.mark_killed()
        server.read_line()
        show(f"http://{LOOPBACK}:{chosen}")
        say("Ctrl-C stops.")
        server.read_line()
