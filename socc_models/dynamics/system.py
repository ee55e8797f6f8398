"""A Problem on a device: its law of motion, its payoffs, its controls and its limits, joined up."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NoReturn

import torch
from torch import Tensor

from socc_models.dynamics.diffusion import Diffusion
from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import REAL, Functions, draw_starts, running_names, terminal_names
from socc_models.dynamics.law import Dynamics
from socc_models.dynamics.samples import PathSet, Samples, draw_samples
from socc_models.dynamics.transition import Transition
from socc_models.errors import TrainingError
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem

REWARD, COSTS = 0, slice(1, None)  # the columns of every (..., 1 + K) payoff or value, for K limits


def lone[Entry](by_name: Mapping[str, Entry], plural: str) -> Entry:
    """The entry of a problem's only limit."""
    if len(by_name) > 1:
        raise AttributeError(f"there are {len(by_name)} limits; ask for one by name, as in .{plural}[name]")
    return next(iter(by_name.values()))


class System:
    """Dates are counted in steps. A full state is the user's, followed by the limits' thresholds."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        self.problem, self.device = problem, device
        self.steps, self.dt = int(problem.steps), problem.dt
        self.controls, self.call = problem.control_set.on(device), Functions(problem, device)
        self.dynamics: Dynamics = (
            Transition(self.call, problem.noise)
            if problem.noise
            else Diffusion(self.call, self.controls.home)
        )
        self.clock, self.noises = self.call.clock, self.dynamics.noises
        self.limit_names = list(constraints := problem.constraints)
        self.limits, self.columns = len(constraints), 1 + len(constraints)
        self.terminal_names, self.running_names = terminal_names(self.limits), running_names(self.limits)
        each = zip(self.terminal_names[COSTS], constraints.values(), strict=True)
        self.thresholded = {name: limit for name, limit in each if limit.thresholds}
        """The limits that have a threshold, by the name of their G."""
        self.owners = [self.terminal_names.index(name) - 1 for name in self.thresholded]
        """The limit that each threshold belongs to."""
        self.visible, self.thresholds = self.call.states, len(self.thresholded)
        self.states = self.visible + self.thresholds
        self.state_names = list(problem.state_names or (f"x{i}" for i in range(self.visible)))
        self.control_names = list(problem.control_names or (f"u{i}" for i in range(self.controls.size)))
        self.has_running = any(self.call.functions[name] is not None for name in self.running_names)

    @property
    def is_diffusion(self) -> bool:
        return isinstance(self.dynamics, Diffusion)

    @property
    def diffusion(self) -> Diffusion:
        assert isinstance(self.dynamics, Diffusion)
        return self.dynamics

    def named[Entry](self, each: Iterable[Entry]) -> dict[str, Entry]:
        """One entry for each limit, under the user's names."""
        return dict(zip(self.limit_names, each, strict=True))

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

    def draws(self, paths: PathSet) -> Draws:
        """A stream of one set of samples, for the caller to seed."""
        noise = torch.tensor(paths.increments, dtype=REAL, device=self.device)
        return Draws(paths, self.dynamics.shocks(noise), self.device)

    def shown(self, x: Tensor) -> Tensor:
        """The state as the user's functions know it."""
        return x[..., : self.visible] if self.thresholds else x

    def carry(self, shown: Tensor, x: Tensor) -> Tensor:
        """The user's states (..., n, d) as full ones, with the thresholds of x."""
        if not self.thresholds:
            return shown
        return torch.cat([shown, x[..., self.visible :].expand(*shown.shape[:-1], -1)], -1)

    def nodes(
        self,
        date: Tensor,
        x: Tensor,
        u: Tensor,
        draws: Draws,
        strata: int,
        ruler: Tensor | None,
        own: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """`Dynamics.nodes`, for full states."""
        ruler = None if ruler is None else self.shown(ruler)
        points, weights = self.dynamics.nodes(date, self.shown(x), u, draws, strata, ruler, own)
        return self.carry(points, x), weights

    def final(self, name: str, x: Tensor) -> Tensor:
        """F or a limit's G, by its name in `terminal_names`."""
        answer = self.call(name, self.shown(x))
        if name not in self.thresholded:
            return answer
        return self.thresholded[name].bound(
            answer, x[:, self.visible + list(self.thresholded).index(name), None]
        )

    def rate(self, name: str, date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """f or a limit's g, by its name in `running_names`."""
        return self.call(name, self.clock(date), self.shown(x), u)

    def terminal(self, x: Tensor) -> Tensor:
        """(F, G), (n, 1 + K)."""
        return torch.stack([self.final(name, x) for name in self.terminal_names], 1)

    def running(self, date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """(f dt, g dt), (n, 1 + K)."""
        return torch.stack([self.rate(name, date, x, u) for name in self.running_names], 1) * self.dt

    def figures(self, x: Tensor) -> list[Tensor]:
        """What each threshold is set against, such as a loss, (...) from states (..., d)."""
        shown = self.shown(x).flatten(0, -2)
        return [self.call(name, shown).view(x.shape[:-1]) for name in self.thresholded]

    def margins(self, x: Tensor) -> Tensor:
        """How far full states lie on the safe side of each threshold, (n, thresholds)."""
        each = zip(self.thresholded.values(), self.figures(x), x[:, self.visible :].split(1, 1), strict=True)
        return torch.cat([limit.margin(figure, z) for limit, figure, z in each], 1)

    def tightened(self, final: Tensor) -> Tensor:
        """Final states (..., n, d) with the thresholds at which G's mean over the n is the limit's figure."""
        if not self.thresholds:
            return final
        shown, each = self.shown(final), zip(self.thresholded.values(), self.figures(final), strict=True)
        return torch.cat(
            [shown, *(limit.tight(figure).expand(*shown.shape[:-1], 1) for limit, figure in each)], -1
        )

    def threshold_range(self, starts: Tensor, final: Tensor) -> Tensor:
        """(2, thresholds): where each is worth seeking, from both ends of some paths."""
        each = zip(self.thresholded.values(), self.figures(starts), self.figures(final), strict=True)
        ranges = [limit.threshold_range(first, last)[:, None] for limit, first, last in each]
        return torch.cat([final.new_zeros(2, 0), *ranges], 1)

    def probe(self, name: str, date: Tensor, x: Tensor, u: Tensor, noise: Tensor | None = None) -> Tensor:
        """Any of the user's functions of (t, x, u). A transition gets this noise, or else some."""
        if name != "transition":
            return self.call(name, self.clock(date), x, u)
        return self.dynamics.step(date, x, u, self.dynamics.some_noise(len(x)) if noise is None else noise)

    def date_at(self, t: float) -> int:
        """The last date at or before t. A time rounded to just below a date counts as that date."""
        return min(math.floor(t / self.dt + 1e-3), self.steps)

    def blame(
        self, date: Tensor, x: Tensor, u: Tensor | None = None, noise: Tensor | None = None
    ) -> NoReturn:
        """Name the function that is not finite here: one of (t, x, u) if u is given, else F or G."""
        seen = self.shown(x)
        for name in self.terminal_names if u is None else self.dynamics.function_names + self.running_names:
            answer = self.call(name, seen) if u is None else self.probe(name, date, seen, u, noise)
            if name == "diffusion":
                answer = answer.expand(len(x), -1, -1)
            broken = ~answer.reshape(len(x), -1).isfinite().all(1) & x.isfinite().all(1)
            if broken.any():
                row = int(date.masked_fill(~broken, math.inf).argmin())
                state = ", ".join(f"{value:.4g}" for value in seen[row, :8].tolist())
                raise TrainingError(
                    f"{self.call.labels[name]} returned NaN or infinity at "
                    f"t = {float(date[row]) * self.dt:.4g} (step {int(date[row])}), x = [{state}]; "
                    "it must be finite wherever a step can land, so clamp its argument"
                )
        raise TrainingError("training diverged; narrow the controls, or set max_budget, and solve again")
