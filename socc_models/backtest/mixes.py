"""The constant mixes that a fund's plan is set beside: equal weights, and the user's own."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence

import torch

from socc_models.backtest.strategies import BEST_CONSTANT, PLAN
from socc_models.catalogue.fund import Fund
from socc_models.catalogue.parameters import nearest, place_of
from socc_models.errors import ProblemError
from socc_models.problem.statement import Problem

EQUAL_WEIGHTS = "equal_weights"
ENTRY = r"\s*(.+?)\s*:\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*(?:,|$)"
LONGEST_NAME = 60
MOST_LEVERAGE = 5.0  # weights that sum to more were meant as percentages
ROUNDING = 1e-4


def benchmarks(fund: Fund, mixes: Mapping[str, str]) -> dict[str, list[float]]:
    """Controls by name. A mix is written as "A:0.6,B:0.3", and the rest is cash."""
    assets = fund.asset_names
    found = {EQUAL_WEIGHTS: [1 / len(assets)] * len(assets)}
    for name, text in mixes.items():
        if place_of(name, [PLAN, BEST_CONSTANT, *found]) is not None:
            raise ProblemError(f"a strategy is already called {name!r}; give the mix another name")
        if len(name) > LONGEST_NAME:
            raise ProblemError(f"a mix's name has {len(name)} characters; shorten it to {LONGEST_NAME}")
        try:
            found[name] = _weights(text, assets, fund.long_only)
        except ProblemError as error:
            raise ProblemError(f"the mix {name!r} {error}") from None
    return {name: [*own, 1 - math.fsum(own)] if fund.long_only else own for name, own in found.items()}


def breaking_rules(controls: Mapping[str, Sequence[float]], problem: Problem) -> list[str]:
    """A warning for each mix that the plan would not be allowed to hold."""
    allowed, u = problem.control_set.on(torch.device("cpu")), torch.tensor(list(controls.values()))
    outside = (allowed.project(u) - u).abs().amax(1) > ROUNDING
    return [
        f"The mix {name!r} breaks the fund's rules on weights, and is held all the same."
        for name, breaks in zip(controls, outside, strict=True)
        if breaks
    ]


def _weights(text: str, assets: Sequence[str], long_only: bool) -> list[float]:
    known = [*assets, "cash"]
    if re.sub(ENTRY, "", text) or not text:
        raise ProblemError(f"is {text!r:.80}; expected weights such as {assets[0]}:0.6,{known[1]}:0.4")
    given: dict[str, float] = {}
    for asset, weight in re.findall(ENTRY, text):
        if (place := place_of(asset, known)) is None:
            raise ProblemError(
                f"names {asset!r}, which is no asset; the nearest is {nearest(asset, known)!r}"
            )
        if known[place] in given:
            raise ProblemError(f"names {asset!r} twice; give each asset once")
        given[known[place]] = float(weight)
    total, weights = sum(given.values()), [given.get(asset, 0.0) for asset in assets]
    if "cash" in given and abs(total - 1) > ROUNDING:
        raise ProblemError(f"sums to {total:g} with its cash; make that 1, or leave cash out to be the rest")
    if long_only and min(given.values()) < 0:
        raise ProblemError("has a weight below 0, but the fund is long-only")
    if (invested := sum(map(abs, weights))) > (most := 1 if long_only else MOST_LEVERAGE) + ROUNDING:
        raise ProblemError(
            f"has weights that sum to {invested:g}; expected at most {most:g}, and 0.6 is 60 %"
        )
    return weights
