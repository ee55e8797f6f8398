"""Which problem a seed and an index stand for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from benchmarks.random_problems import desks, funds, plants, stores
from benchmarks.random_problems.case import Case
from benchmarks.random_problems.dice import Dice
from benchmarks.random_problems.idle import with_idle_state
from benchmarks.random_problems.mandates import as_mandate
from socc_models import Box, Problem

COARSE_STEPS, LONG_STEPS, IDLE_EVERY = 24, (121, 250), 9


class Family(NamedTuple):
    build: Callable[[Dice, int], Case]
    steps: tuple[int, int]
    coarsens: bool = False
    """Whether a policy for fewer dates is a good one for more."""


FAMILIES = {
    "fund": Family(funds.fund, (3, 60), coarsens=True),
    "pension": Family(funds.pension, (5, 60), coarsens=True),
    "insurer": Family(funds.insurer, (4, 52), coarsens=True),
    "insurer_solvency": Family(funds.insurer_solvency, (4, 52), coarsens=True),
    "hedge": Family(funds.hedge, (4, 40)),
    "battery": Family(stores.battery, (6, 72)),
    "regulator": Family(plants.regulator, (3, 60), coarsens=True),
    "jagged_store": Family(stores.jagged_store, (3, 96)),
    "block_sale": Family(desks.block_sale, (3, 80)),
    "option_book": Family(desks.option_book, (5, 63)),
    "reservoir": Family(plants.reservoir, (4, 52)),
    "machine": Family(plants.machine, (3, 40)),
}
# The first 13 hold every family. Funds fall on odd and even places alike, so two shards take equally long.
CYCLE = (
    *("fund", "jagged_store", "pension", "fund", "battery", "block_sale", "option_book", "insurer_solvency"),
    *("machine", "hedge", "regulator", "reservoir", "insurer", "fund", "fund", "jagged_store"),
    *("fund", "battery", "block_sale", "fund", "pension", "machine", "fund", "option_book"),
    *("jagged_store", "fund", "insurer_solvency", "regulator", "fund", "fund", "reservoir", "pension"),
    *("hedge", "fund", "battery", "block_sale", "fund", "machine", "jagged_store", "option_book"),
)
LONG_FAMILIES = ("pension", "insurer", "battery", "regulator", "option_book", "block_sale")


def _is_long(seed: int, index: int) -> bool:
    """In each cycle one fund and two other problems are long."""
    lap, place = divmod(index, len(CYCLE))
    rng = Dice(seed, lap, 1).rng
    others = rng.choice([i for i, name in enumerate(CYCLE) if name in LONG_FAMILIES], 2, replace=False)
    return place in (*others, rng.choice([i for i, name in enumerate(CYCLE) if name == "fund"]))


def draw_case(seed: int, index: int) -> Case:
    name, dice = CYCLE[index % len(CYCLE)], Dice(seed, index, 2)
    family = FAMILIES[name]
    steps = dice.count(*(LONG_STEPS if _is_long(seed, index) else family.steps))
    case = family.build(Dice(seed, index, 3, steps=steps), steps)
    if family.coarsens and steps > 1.5 * COARSE_STEPS:
        case = replace(case, coarse=family.build(Dice(seed, index, 3, steps=steps), COARSE_STEPS).problem)
    if isinstance(case.problem.initial, Box) and (seed + index) % IDLE_EVERY == 0:
        case = with_idle_state(case, *dice.pick((0.0, 0.0), (0.0, 1.0), (2000.0, 2030.0)))
    words = f"{steps} steps, {len(case.start)} states, {case.risk or 'running cost'}, {case.description}"
    case = replace(case, family=name, description=words)
    return as_mandate(case, Dice(seed, index, 4)) if index // len(CYCLE) % 2 else case


def draw(seed: int, index: int) -> tuple[Problem, list[float], str]:
    """Problem `index` of `seed`, its start and its description."""
    case = draw_case(seed, index)
    return case.problem, case.start, f"{case.family}: {case.description}"
