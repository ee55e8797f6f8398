"""A Problem as the solver calls it: on one device, in float32, with every answer's shape checked."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NoReturn

import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.control_sets import control_set
from socc_models.errors import ProblemError, TrainingError
from socc_models.limits import CVaR
from socc_models.problem import Problem, check_size
from socc_models.sets import Box

REAL = torch.float32
REWARD, COST = 0, 1  # the columns of every (..., 2) payoff or value


def pick_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind = str(device).partition(":")[0]
    if kind not in ("cpu", "cuda"):
        raise ProblemError(f"device must be 'auto', 'cpu' or 'cuda', got {device!r}")
    if kind == "cuda" and not torch.cuda.is_available():
        raise ProblemError("device 'cuda' was asked for, but torch finds no GPU; use 'cpu' or 'auto'")
    return torch.device(device)


def draw_starts(problem: Problem, n: int, seed: int) -> Tensor:
    """(n, d) starting states, in float64 on the CPU."""
    sampler = problem.initial.sample if isinstance(problem.initial, Box) else problem.initial
    try:
        with torch.random.fork_rng(devices=[]):  # for a sampler that ignores its generator
            torch.default_generator.manual_seed(seed + 1)
            drawn = sampler(n, torch.Generator("cpu").manual_seed(seed))
        starts = torch.as_tensor(drawn, dtype=torch.float64, device="cpu").detach()
    except Exception as error:
        raise ProblemError(f"initial(n, generator) raised {type(error).__name__}: {error}") from error
    if starts.dim() != 2 or len(starts) != n or not starts.isfinite().all():
        raise ProblemError(f"initial returned shape {tuple(starts.shape)}; expected ({n}, d), all finite")
    return starts


class Model:
    """Dates are counted in steps. Under a CVaR limit the state ends with the threshold, which never moves."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        self.problem, self.device = problem, device
        self.steps, self.dt = int(problem.steps), problem.dt
        self.controls = control_set(problem.controls, device)
        self.cvar = problem.cost if isinstance(problem.cost, CVaR) else None
        self.has_running = problem.running_reward is not None or problem.running_cost is not None
        x = draw_starts(problem, 7, seed=0).to(device, REAL)
        self.visible = x.shape[1]
        check_size("states", self.visible)
        self.states = self.visible + (self.cvar is not None)
        self.noises = 0  # any count passes the first call
        self.noises = self.call("diffusion", x[:, 0] * 0, x, self.controls.home.repeat(7, 1)).shape[-1]
        check_size("noises", self.noises)

    @cached_property
    def start_range(self) -> Tensor:
        """(2, d): `initial` if it is a box, else a slightly widened box round its draws."""
        initial = self.problem.initial
        if isinstance(initial, Box):
            return torch.tensor([initial.low, initial.high], dtype=torch.float64, device=self.device)
        low, high = draw_starts(self.problem, 2**14, seed=0).to(self.device).aminmax(dim=0)
        return torch.stack([low.lerp(high, -0.05), low.lerp(high, 1.05)])

    def call(self, name: str, *arguments: Tensor) -> Tensor:
        """One of the user's functions, on (x,) or (t, x, u) without the threshold."""
        function = self.cvar.loss if name == "cost" and self.cvar else getattr(self.problem, name)
        like, n = arguments[-1], len(arguments[-1])
        if function is None:
            return like.new_zeros(n)
        try:
            answer = torch.as_tensor(function(*arguments), dtype=REAL, device=self.device)
        except Exception as error:
            raise ProblemError(explain_failure(name, error)) from error
        shape, d = tuple(answer.shape), self.visible
        if name == "diffusion":
            m = self.noises or (shape or (0,))[-1]
            if m and shape in ((n, d, m), (d, m)):
                return answer
            expected = f"({n}, {d}, m) or ({d}, m), for m Brownian motions"
        elif name == "drift":
            if shape == (n, d) or (d == 1 and shape == (n,)):
                return answer if answer.dim() == 2 else answer[:, None]
            expected = f"({n}, {d})"
        else:
            if shape in ((n,), (n, 1)):
                return answer if answer.dim() == 1 else answer[:, 0]
            expected = f"({n},)"
        raise ProblemError(f"{name} returned shape {shape} for {n} paths; expected {expected}")

    def shown(self, x: Tensor) -> Tensor:
        """The state as the user's functions know it."""
        return x[:, :-1] if self.cvar else x

    def clock(self, date: Tensor) -> Tensor:
        return (date.double() * self.dt).to(REAL)

    def motion(self, date: Tensor, x: Tensor, u: Tensor, stride: int = 1) -> tuple[Tensor, Tensor]:
        """The mean of the next state, and the diffusion, (n, d, m) or (d, m)."""
        arguments = self.clock(date), self.shown(x), u
        drift, sigma = self.call("drift", *arguments), self.call("diffusion", *arguments)
        if self.cvar:
            drift, sigma = pad(drift, (0, 1)), pad(sigma, (0, 0, 0, 1))
        return x.add(drift, alpha=stride * self.dt), sigma

    def final(self, name: str, x: Tensor) -> Tensor:
        """F for "reward" and G for "cost"."""
        answer = self.call(name, self.shown(x))
        return self.cvar.bound(answer, x[:, -1]) if name == "cost" and self.cvar else answer

    def rate(self, name: str, date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """f for "running_reward" and g for "running_cost"."""
        return self.call(name, self.clock(date), self.shown(x), u)

    def terminal(self, x: Tensor) -> Tensor:
        """(F, G), (n, 2)."""
        return torch.stack([self.final("reward", x), self.final("cost", x)], 1)

    def running(self, date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """(f dt, g dt), (n, 2)."""
        rates = [self.rate(name, date, x, u) for name in ("running_reward", "running_cost")]
        return torch.stack(rates, 1) * self.dt

    def date_at(self, t: float) -> int:
        """The last date at or before t. A time rounded to just below a date counts as that date."""
        return min(math.floor(t / self.dt + 1e-3), self.steps)

    def blame(self, date: Tensor, x: Tensor, u: Tensor | None = None) -> NoReturn:
        """Name the function that is not finite here: one of (t, x, u) if u is given, else F or G."""
        seen = self.shown(x)
        names = ("reward", "cost") if u is None else ("drift", "diffusion", "running_reward", "running_cost")
        for name in names:
            answer = self.call(name, seen) if u is None else self.call(name, self.clock(date), seen, u)
            if name == "diffusion":
                answer = answer.expand(len(x), -1, -1)
            broken = ~answer.reshape(len(x), -1).isfinite().all(1) & x.isfinite().all(1)
            if broken.any():
                row = int(date.masked_fill(~broken, math.inf).argmin())
                state = ", ".join(f"{value:.4g}" for value in seen[row, :8].tolist())
                raise TrainingError(
                    f"{name} returned NaN or infinity at t = {float(date[row]) * self.dt:.4g} "
                    f"(step {int(date[row])}), x = [{state}]; it must be finite wherever an Euler step "
                    "can land, so clamp its argument"
                )
        raise TrainingError("training diverged; narrow the controls, or set max_budget, and solve again")


def explain_failure(name: str, error: Exception) -> str:
    if "numpy()" in str(error):
        return f"{name} goes through NumPy, so it has no gradient; write it with torch operations"
    hint = "; move constants with .to(x)" if "dtype" in str(error) or "device" in str(error) else ""
    return f"{name} raised {type(error).__name__}: {error}{hint}"


def diffuse(sigma: Tensor, noise: Tensor) -> Tensor:
    """sigma . noise, for noise (..., n, m) and sigma (n, d, m) or (d, m)."""
    if sigma.dim() == 2:
        return noise @ sigma.T
    if sigma.shape[-1] == 1:
        return sigma[..., 0] * noise
    return torch.einsum("ndm,...nm->...nd", sigma, noise)
