"""A Problem on a device: its law of motion, its payoffs, its controls and its constraint, joined up."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NoReturn

import torch
from torch import Tensor

from socc_models.dynamics.diffusion import Diffusion
from socc_models.dynamics.functions import RUNNING, TERMINAL, Functions, draw_starts
from socc_models.dynamics.law import Dynamics
from socc_models.dynamics.samples import Draws, Samples, draw_samples
from socc_models.errors import TrainingError
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem

REWARD, COST = 0, 1  # the columns of every (..., 2) payoff or value


class System:
    """Dates are counted in steps. A full state is the user's, followed by the constraint's thresholds."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        self.problem, self.device = problem, device
        self.steps, self.dt = int(problem.steps), problem.dt
        self.controls, self.constraint = problem.controls.on(device), problem.constraint
        self.call = Functions(problem, device)
        self.diffusion = Diffusion(self.call, self.controls.home)
        self.dynamics: Dynamics = self.diffusion
        self.clock, self.noises = self.call.clock, self.dynamics.noises
        self.visible, self.thresholds = self.call.states, self.constraint.thresholds
        self.states = self.visible + self.thresholds
        self.has_running = problem.running_reward is not None or problem.running_cost is not None

    @cached_property
    def start_range(self) -> Tensor:
        """(2, d): `initial` if it is a box, else a slightly widened box round its draws."""
        initial = self.problem.initial
        if isinstance(initial, Box):
            return torch.tensor([initial.low, initial.high], dtype=torch.float64, device=self.device)
        low, high = draw_starts(self.problem, 2**14, seed=0).to(self.device).aminmax(dim=0)
        return torch.stack([low.lerp(high, -0.05), low.lerp(high, 1.05)])

    def samples(self, seed: int) -> Samples:
        return draw_samples(self.problem, self.noises, seed)

    def shown(self, x: Tensor) -> Tensor:
        """The state as the user's functions know it."""
        return x[..., : self.visible] if self.thresholds else x

    def carry(self, shown: Tensor, x: Tensor) -> Tensor:
        """The user's states (..., n, d) as full ones, with the thresholds of x."""
        if not self.thresholds:
            return shown
        return torch.cat([shown, x[..., self.visible :].expand(*shown.shape[:-1], -1)], -1)

    def nodes(
        self, date: Tensor, x: Tensor, u: Tensor, draws: Draws, strata: int, ruler: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`Dynamics.nodes`, for full states."""
        ruler = None if ruler is None else self.shown(ruler)
        points, weights = self.dynamics.nodes(date, self.shown(x), u, draws, strata, ruler)
        return self.carry(points, x), weights

    def final(self, name: str, x: Tensor) -> Tensor:
        """F for "reward" and G for "cost"."""
        answer = self.call(name, self.shown(x))
        return self.constraint.terminal(answer, x[:, self.visible :]) if name == "cost" else answer

    def rate(self, name: str, date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """f for "running_reward" and g for "running_cost"."""
        return self.call(name, self.clock(date), self.shown(x), u)

    def terminal(self, x: Tensor) -> Tensor:
        """(F, G), (n, 2)."""
        return torch.stack([self.final(name, x) for name in TERMINAL], 1)

    def running(self, date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """(f dt, g dt), (n, 2)."""
        return torch.stack([self.rate(name, date, x, u) for name in RUNNING], 1) * self.dt

    def tightened(self, final: Tensor) -> Tensor:
        """Final states (..., n, d) with the thresholds at which G's mean over the n is the limit's figure."""
        if not self.thresholds:
            return final
        shown = self.shown(final)
        z = self.constraint.tight(self.call("cost", shown.flatten(0, -2)).view(shown.shape[:-1]))
        return torch.cat([shown, z.expand(*shown.shape[:-1], -1)], -1)

    def date_at(self, t: float) -> int:
        """The last date at or before t. A time rounded to just below a date counts as that date."""
        return min(math.floor(t / self.dt + 1e-3), self.steps)

    def blame(self, date: Tensor, x: Tensor, u: Tensor | None = None) -> NoReturn:
        """Name the function that is not finite here: one of (t, x, u) if u is given, else F or G."""
        seen = self.shown(x)
        for name in TERMINAL if u is None else self.dynamics.function_names + RUNNING:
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
