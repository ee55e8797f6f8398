"""The user's functions as the solver calls them: on one device, in float32, with every shape checked."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.problem.noise import Sampler
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem, check_size

REAL = torch.float32
STATED = ("drift", "diffusion", "transition", "reward", "running_reward")


def terminal_names(limits: int) -> tuple[str, ...]:
    """Of F and of each limit's G."""
    return "reward", "cost", *(f"cost {number}" for number in range(2, limits + 1))


def running_names(limits: int) -> tuple[str, ...]:
    """Of f and of each limit's g."""
    return tuple(f"running_{name}" for name in terminal_names(limits))


def pick_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, card = str(device).partition(":")
    if not re.fullmatch(r"(cpu|cuda)(:(0|[1-9][0-9]*))?", str(device)):
        raise ProblemError(f"device must be 'auto', 'cpu', 'cuda' or a card such as 'cuda:1', got {device!r}")
    if kind == "cuda" and not torch.cuda.is_available():
        raise ProblemError("device 'cuda' was asked for, but torch finds no GPU; use 'cpu' or 'auto'")
    if kind == "cuda" and int(card or 0) >= (cards := torch.cuda.device_count()):
        raise ProblemError(
            f"device '{device}' was asked for, but the last card is 'cuda:{cards - 1}'; use that"
        )
    return torch.device(device)


def draw_starts(problem: Problem, n: int, seed: int) -> Tensor:
    """(n, d) starting states, in float64 on the CPU."""
    sampler = problem.initial.sample if isinstance(problem.initial, Box) else problem.initial
    starts = call_sampler("initial", sampler, n, seed)
    if starts.dim() != 2 or len(starts) != n or not starts.isfinite().all():
        raise ProblemError(f"initial returned shape {tuple(starts.shape)}; expected ({n}, d), all finite")
    return starts


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """For a sampler that ignores its generator. The caller's own streams go on afterwards."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed([seed % 2**32, seed >> 32])
    random.seed(seed)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def call_sampler(name: str, sampler: Sampler, n: int, seed: int) -> Tensor:
    try:
        with global_seed(seed + 1):
            drawn = sampler(n, torch.Generator("cpu").manual_seed(seed))
        return torch.as_tensor(drawn, dtype=torch.float64, device="cpu").detach()
    except Exception as error:
        raise ProblemError(f"{name}(n, generator) raised {type(error).__name__}: {error}") from error


class Functions:
    """Dates are counted in steps."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        self.problem, self.device, constraints = problem, device, problem.constraints
        self.functions = {name: getattr(problem, name) for name in STATED}
        self.labels = {name: name for name in (*STATED, "cost", "running_cost")}
        """What an error calls each function."""
        for name, (label, limit) in zip(
            terminal_names(len(constraints))[1:], constraints.items(), strict=True
        ):
            self.functions |= {name: limit.figure, f"running_{name}": limit.running}
            if problem.limits:
                self.labels |= {name: f"the limit {label!r}", f"running_{name}": f"the limit {label!r}"}
        self.states = draw_starts(problem, 2, seed=0).shape[1]
        check_size("states", self.states)
        self.noises = 0  # until the law of motion has counted them, any number passes

    def clock(self, date: Tensor) -> Tensor:
        return (date.double() * self.problem.dt).to(REAL)

    def __call__(self, name: str, *arguments: Tensor) -> Tensor:
        """The function of that name, on (x,), (t, x, u) or (t, x, u, z)."""
        function = self.functions[name]
        like, n = arguments[-1], len(arguments[-1])
        if function is None:
            return like.new_zeros(n)
        try:
            answer = torch.as_tensor(function(*arguments), dtype=REAL, device=self.device)
        except Exception as error:
            raise ProblemError(explain_failure(self.labels[name], error)) from error
        shape, d = tuple(answer.shape), self.states
        if name == "diffusion":
            m = self.noises or (shape or (0,))[-1]
            if m and shape in ((n, d, m), (d, m)):
                return answer
            expected = f"({n}, {d}, m) or ({d}, m), for m Brownian motions"
        elif name in ("drift", "transition"):
            if shape == (n, d) or (d == 1 and shape == (n,)):
                return answer if answer.dim() == 2 else answer[:, None]
            expected = f"({n}, {d})"
        else:
            if shape in ((n,), (n, 1)):
                return answer if answer.dim() == 1 else answer[:, 0]
            expected = f"({n},)"
        raise ProblemError(f"{self.labels[name]} returned shape {shape} for {n} paths; expected {expected}")


def explain_failure(name: str, error: Exception) -> str:
    if "numpy()" in str(error):
        return f"{name} goes through NumPy, so it has no gradient; write it with torch operations"
    hint = "; move constants with .to(x)" if "dtype" in str(error) or "device" in str(error) else ""
    return f"{name} raised {type(error).__name__}: {error}{hint}"
