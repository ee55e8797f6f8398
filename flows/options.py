"""The options that several commands share."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

from socc.tasks.errors import BadInput

SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
UNIT = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?"


def numbers(text: str, option: str) -> list[float]:
    try:
        found = [float(part) for part in text.strip("[]() ").split(",")]
        if all(map(math.isfinite, found)):
            return found
    except ValueError:
        pass
    raise click.UsageError(f"{option} must be finite numbers between commas, such as 1.0,0.5; got {text!r}")


def seconds(text: str, option: str) -> float:
    found = re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?)\s*({UNIT})?", text.strip().lower())
    if not found or not 1 <= (total := float(found[1]) * SECONDS[(found[2] or "s")[0]]) <= 366 * 86400:
        raise BadInput(f"{option} is {text!r}; expected from 1s to a year, written as 90s, 15m, 6h, 1d or 2w")
    return total


def pairs(_: click.Context, option: click.Parameter, given: Iterable[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in given:
        key, _equals, value = (part.strip() for part in text.partition("="))
        if not (key and value):
            raise click.UsageError(f"{option.opts[0]} takes key=value, got {text!r}")
        if found.setdefault(key, value) != value:
            raise click.UsageError(f"{option.opts[0]} gives {key} twice, as {found[key]!r} and {value!r}")
    return found


def overrides(settings: dict[str, str], start: str | None, budget: str | None) -> dict[str, str]:
    given = {"evaluation.start": start, "evaluation.budget": budget}
    return settings | {key: value for key, value in given.items() if value is not None}


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")
seed = click.option("--seed", type=int, metavar="N", help="The random seed.  [default: 0]")
device = click.option(
    "--device", default="auto", metavar="D", help="auto, cpu, cuda or cuda:N.  [default: auto]"
)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs,
    help="A model's parameter, or a setting such as iterations or boundary.loss. May be repeated.",
)


def budget[Command: Callable[..., Any]](meaning: str) -> Callable[[Command], Command]:
    """Its value is the text of the setting `budget`."""

    def joined(context: click.Context, option: click.Parameter, given: Sequence[str]) -> str | None:
        if not any("=" in text for text in given):
            return given[-1] if given else None
        return ",".join(map("=".join, pairs(context, option, given).items()))

    described = f"{meaning} With named limits, NAME=P for each."
    return click.option("--budget", multiple=True, metavar="P", callback=joined, help=described)


def solving[Command: Callable[..., Any]](command: Command) -> Command:
    """What `solve`, `sweep`, `backtest` and `schedule` all take."""
    effort = click.Choice(["quick", "standard", "thorough"], case_sensitive=False)
    for option in (
        device,
        settings,
        seed,
        click.option("--effort", type=effort, help="How long to train.  [default: standard]"),
        budget("The limit on the expected cost."),
        click.option("--start", metavar="X", help="The starting state, such as 1.0,0.5."),
    ):
        command = option(command)
    return command


def on_dask[Command: Callable[..., Any]](command: Command) -> Command:
    """What `sweep` and `backtest` both take."""
    for option in (
        click.option(
            "--wait",
            default="1m",
            show_default=True,
            metavar="TIME",
            help="Give up after so long with no worker.",
        ),
        click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster instead."),
        click.option(
            "--workers", type=click.IntRange(1), metavar="N", help="Local processes.  [default: one a core]"
        ),
    ):
        command = option(command)
    return command
