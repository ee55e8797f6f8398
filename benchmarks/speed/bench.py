"""What the parts share: the clock, the two judged problems, and socc's solves, each made once."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import numpy as np
import torch

from benchmarks.accuracy import TINY
from benchmarks.judge import PATHS, Judge, RiccatiJudge, Start
from benchmarks.problems import CASES
from benchmarks.tables import Row
from socc_models import Solution, solve
from socc_models.catalogue import fund
from socc_models.catalogue.regulator import Regulator

Point = tuple[Start, float]
Curves = dict[str, dict[str, list[tuple[float, float]]]]
"""problem -> method -> (seconds, error) points"""

SHARES = np.linspace(0.05, 0.95, 10)


class Result(TypedDict):
    title: str
    caption: str
    tables: list[list[Row]]
    curves: NotRequired[Curves]


@dataclass
class Bench:
    device: torch.device
    cuda: str = "eager"
    tiny: bool = False
    judges: dict[str, Judge] = field(default_factory=dict)
    solves: dict[tuple[str, str], tuple[Solution, float]] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, object]:
        return {"cuda": self.cuda, **(TINY if self.tiny else {})}

    def clock(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def timed[T](self, work: Callable[[], T]) -> tuple[T, float]:
        began = self.clock()
        return work(), self.clock() - began

    def warm_up(self) -> None:
        """Torch loads much of itself on first use, which would be charged to whoever ran first."""
        solve(fund(steps=2), effort="quick", device=self.device, settings={"iterations": 2, "scouting": 2})

    def judge(self, name: str) -> Judge:
        if name not in self.judges and name == "regulator":
            starts = [[1.0, 1.0], [0.7, 1.3]]
            self.judges[name] = RiccatiJudge(Regulator.checked(), starts, 512 if self.tiny else PATHS)
        elif name not in self.judges:
            self.judges[name] = CASES[name]().judge(self.tiny)
        return self.judges[name]

    def solved(self, name: str, effort: str) -> tuple[Solution, float]:
        """The solution, and the seconds that it took."""
        if (name, effort) not in self.solves:
            problem = self.judge(name).problem
            self.solves[name, effort] = self.timed(
                lambda: solve(problem, effort=effort, device=self.device, settings=self.settings)
            )
        return self.solves[name, effort]

    def frontier(self, name: str) -> list[Point]:
        """Ten budgets at each of two starts."""
        judge = self.judge(name)
        return [(start, budget) for start in judge.starts for budget in judge.budgets(start, SHARES)]

    def compared(self, name: str) -> list[Point]:
        """The points at which the peers are scored: a middling, a tight and a loose budget."""
        points = self.frontier(name)
        # A tiny solve may meet none but the loosest.
        return points[-1:] if self.tiny else [points[14], points[1], points[7]]
