"""How time and peak memory grow with a problem's size. Each size runs in a fresh process, on Linux."""

from __future__ import annotations

import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.speed.bench import Bench, Result
from benchmarks.tables import Row
from socc_models import Box, Problem, solve
from socc_models.evaluation import evaluate
from socc_models.problem.coefficients import Coefficients
from socc_models.settings import stage_settings


class Size(NamedTuple):
    steps: int = 10
    states: int = 10
    controls: int = 4
    paths: int = 1024
    """In the evaluation."""
    iterations: int = 60


class Usage(NamedTuple):
    solve: float
    evaluation: float
    megabytes: float
    gpu_megabytes: float


LONG = Size(steps=2000, states=2, controls=1, paths=256, iterations=2)


def steering(size: Size) -> Problem:
    """A regulator whose numbers of states and controls are free of each other."""
    gains = Coefficients(np.random.default_rng(0).normal(1, 1, (size.controls, size.states)) / size.controls)
    noise = Coefficients(0.3 * np.eye(size.states))
    return Problem(
        horizon=1.0,
        steps=size.steps,
        initial=Box([0.5] * size.states, [1.5] * size.states),
        controls=Box([-3.0] * size.controls, [3.0] * size.controls),
        drift=lambda t, x, u: u @ gains.to(u) - 0.2 * x,
        diffusion=lambda t, x, u: noise.to(x),
        reward=lambda x: -x.square().mean(1),
        cost=lambda x: x.new_zeros(len(x)),
        running_cost=lambda t, x, u: u.square().mean(1),
        max_budget=0.6,
        budget=0.3,
    )


def run(size: Size, device: torch.device, cuda: str) -> Usage:
    bench, settings = Bench(device), {"iterations": size.iterations, "cuda": cuda}
    bench.warm_up()
    solution, solving = bench.timed(lambda: solve(steering(size), device=device, settings=settings))
    evaluation = stage_settings()["evaluation"] | {"paths": size.paths}
    evaluating = bench.timed(lambda: evaluate(solution, evaluation))[1]
    # getrusage would report the parent's peak where that is the higher.
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    on_gpu = torch.cuda.max_memory_reserved(device) if device.type == "cuda" else 0
    return Usage(solving, evaluating, int(kilobytes) / 2**10, on_gpu / 2**20)


def in_fresh_process(size: Size, bench: Bench) -> Usage:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(run, size, bench.device, bench.cuda).result()


def measure(bench: Bench) -> Result:
    base = Size(2, 1, 1, 64, 2) if bench.tiny else Size()
    grown = ["steps"] if bench.tiny else ["steps", "states", "controls", "paths"]
    sizes = {"base": base} | {
        f"10 x {name}": base._replace(**{name: 10 * getattr(base, name)}) for name in grown
    }
    sizes["long"] = LONG._replace(steps=20) if bench.tiny else LONG
    usages = {name: in_fresh_process(size, bench) for name, size in sizes.items()}

    def row(name: str) -> Row:
        usage, usual = usages[name], usages["base"]
        cells: dict[str, str | float] = {"size": name, **sizes[name]._asdict()}
        cells |= {"solve, s": usage.solve, "evaluation, s": usage.evaluation, "peak, MB": usage.megabytes}
        if usage.gpu_megabytes:
            cells["GPU peak, MB"] = usage.gpu_megabytes
        if name != "long":
            cells["solve / base"] = usage.solve / usual.solve
            cells["evaluation / base"] = usage.evaluation / usual.evaluation
            cells["peak / base"] = usage.megabytes / usual.megabytes
        return cells

    caption = (
        "A linear-quadratic problem at standard effort but for the few iterations a network shown, so "
        "set-up weighs more than in a real solve. Paths are the evaluation's. "
        "Peak memory is the whole process's, Python and torch included."
    )
    return {"title": "Growth", "caption": caption, "tables": [[row(name) for name in sizes]]}
