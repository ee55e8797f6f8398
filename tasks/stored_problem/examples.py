"""Arguments to call a problem's functions with, and whether two functions answer them alike."""

from __future__ import annotations

import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from socc_models.dynamics.checks import probe_points
from socc_models.dynamics.system import System

Function = Callable[..., Any]
Answers = list[list[Tensor] | None]
"""For each call, the value and then its gradients; None where the function raised."""

ARGUMENTS = {
    "initial": "n generator",
    "drift": "t x u",
    "diffusion": "t x u",
    "transition": "t x u z",
    "draw": "n generator",
    "reward": "x",
    "limits": "x",
    "terminal": "x",
    "running": "t x u",
    "cost": "x",
    "outcome": "x",
    "running_reward": "t x u",
    "running_cost": "t x u",
    "scenarios": "t x u generator",
}
"""What a function is called with, by the name of the field that holds it."""


class Call(NamedTuple):
    rows: int
    seed: int
    reach: float = 0.0
    """How far the states are moved from the starts, in units of their size."""
    gradients: bool = False
    time: float | None = None
    """That of every row, as in a simulation."""


# F and G are often flat round the starts, and a branch may need every row to be on one side.
CHECKS = [Call(61, 1, gradients=True), Call(257, 2), Call(2, 3), Call(61, 4, 2.0, gradients=True)]
CHECKS += [Call(1, seed, reach) for seed, reach in enumerate([0.0, 0.0, 0.5, 0.5, 2.0, 2.0, 20.0, 20.0])]
VALUE_CHECKS = [call for call in CHECKS if not call.gradients]
MOST_ROWS, MOST_NUMBERS = 2**14, 2**22


def example_points(system: System) -> dict[str, Tensor]:
    """Rows for each tensor that ARGUMENTS names."""
    date, x, u = probe_points(system)
    return {"t": system.clock(date), "x": x, "u": u, "z": system.dynamics.some_noise(len(x))}


class Examples:
    """The arguments of one field's function."""

    def __init__(self, points: Mapping[str, Tensor], field: str, times: Sequence[float] = ()) -> None:
        self.points, self.field, self.names = points, field, ARGUMENTS[field].split()
        widest = max(rows[0].numel() for rows in points.values())
        self.large = [Call(min(MOST_ROWS, MOST_NUMBERS // widest**2), 5)]
        """For a branch on the number of rows, which no trace shows."""
        self.each_date = [Call(2, seed, time=time) for seed, time in enumerate(times) if "t" in self.names]
        """For a branch on the date."""

    def arguments(self, call: Call) -> list[Any]:
        generator = torch.Generator().manual_seed(call.seed)
        found: dict[str, Any] = {"n": call.rows, "generator": generator}
        for name, points in sorted(self.points.items()):
            found[name] = points[torch.randperm(call.rows + len(points), generator=generator) % len(points)]
            found[name] = found[name][: call.rows].clone()
        if call.time is not None:
            found["t"].fill_(call.time)
        size = self.points["x"].abs().amax(0)
        shares = 2 * torch.rand(found["x"].shape, generator=generator, dtype=size.dtype) - 1
        found["x"] += call.reach * shares * size.where(size > 0, 1)
        if call.reach:  # beside a limit's thresholds, the states are a slice of a wider table
            found["x"] = found["x"].repeat(1, 2)[:, : len(size)]
        for name in self.points.keys() - {"t"}:
            found[name].requires_grad_(call.gradients)
        return [found[name] for name in self.names]

    def answers(self, function: Function, calls: Sequence[Call] = CHECKS) -> Answers:
        return [self._answer(function, call) for call in calls]

    def _answer(self, function: Function, call: Call) -> list[Tensor] | None:
        arguments = self.arguments(call)
        leaves = [given for given in arguments if isinstance(given, Tensor) and given.requires_grad]
        try:
            with seeded(call.seed), torch.set_grad_enabled(call.gradients):
                value = as_tensor(function(*arguments))
                slopes: Sequence[Tensor] = [torch.zeros_like(leaf) for leaf in leaves]
                if leaves and value.requires_grad:
                    uneven = 2 + torch.arange(value.numel()).cos().view(value.shape).to(value)
                    slopes = torch.autograd.grad((value * uneven).sum(), leaves, materialize_grads=True)
        except Exception:
            return None
        return [found.detach().double().clone() for found in (value, *slopes)]


def as_tensor(answer: object) -> Tensor:
    return answer if isinstance(answer, Tensor) else torch.as_tensor(answer, dtype=torch.float64)


def agree(found: Answers, expected: Answers) -> bool:
    """Equal but for rounding, wherever the expected function answered. A link keeps no slopes."""
    return all(
        theirs is None or (ours is not None and all(map(_close, ours, theirs, strict=False)))
        for ours, theirs in zip(found, expected, strict=True)
    )


def _close(found: Tensor, expected: Tensor) -> bool:
    typical = float(expected.nan_to_num(0, 0, 0).abs().mean())
    return found.shape == expected.shape and found.allclose(expected, 1e-5, 1e-6 * typical, equal_nan=True)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """The rounding of a sum depends on how many threads share it."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def in_single_precision(answers: Answers) -> list[Tensor | None]:
    """The values, less the last digits, which NumPy's threads change from one process to the next."""
    return [answer[0].float() if answer else None for answer in answers]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For functions that draw from a global stream, and that warn of states far outside their domain."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
            torch.default_generator.manual_seed(seed)
            np.random.seed(seed)
            random.seed(seed)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)
