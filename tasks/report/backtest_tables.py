"""A backtest's figures as tables of text, for its report and for the terminal."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from socc_models.evaluation.numerals import percent, plain

HEADINGS = {"return": "return a year", "turnover": "turnover a year"}


class Table(NamedTuple):
    heads: list[str]
    rows: list[list[str]]


def tables(result: Mapping[str, Any]) -> dict[str, Table]:
    """`result` is what `socc backtest --json` prints."""
    strategies = result["strategies"]
    figures = [key for key in strategies["plan"] if key != "tails"]
    return {
        "mandates": Table(
            ["start", "end", "verdict", *strategies, "the plan's tail", "run"],
            list(map(_mandate, result["mandates"])),
        ),
        "strategies": Table(
            ["strategy", *(HEADINGS.get(key, key.replace("_", " ")) for key in figures)],
            [
                [name, *(percent(own[key]) if math.isfinite(own[key]) else "" for key in figures)]
                for name, own in strategies.items()
            ],
        ),
        "tails": Table(
            ["strategy", "limit", "tail reached", "the model expected", "chance of as many"],
            [
                [name, limit, *_tally(own["tails"][limit])]
                for limit in strategies["plan"]["tails"]
                for name, own in strategies.items()
            ],
        ),
    }


def _mandate(mandate: Mapping[str, Any]) -> list[str]:
    tails = mandate["tails"]
    words = [
        f"{name}: " * (len(tails) > 1)
        + "not " * (not tail["reached"])
        + f"reached (edge {plain(tail['below'])})"
        for name, tail in tails.items()
    ]
    return [
        mandate["start"],
        mandate["end"],
        mandate["verdict"],
        *map(plain, mandate["outcomes"].values()),
        "; ".join(words) if mandate["complete"] else "cut short",
        mandate["run_id"][:8],
    ]


def _tally(tally: Mapping[str, float]) -> list[str]:
    chance = percent(tally["chance_of_as_many"]) if tally["reached"] else ""
    return [f"{tally['reached']} of {tally['mandates']}", f"{tally['expected']:.2f}", chance]
