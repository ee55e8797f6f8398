"""A look at simulated paths, from which a problem's scales are read."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.functions import REAL
from socc_models.dynamics.rollout import Act, earned, rollout
from socc_models.dynamics.system import System
from socc_models.errors import ProblemError
from socc_models.training.exploration import MOST_DATES

# Rounding errors add up like a random walk. Together they may move a payoff by this share of its scatter.
MOST_ROUNDING, MAGNIFIED = 0.02, 4


@dataclass(frozen=True)
class Survey:
    """Simulated paths, at no more than MOST_DATES of their dates."""

    dates: Tensor
    states: Tensor
    controls: Tensor
    final: Tensor
    totals: Tensor

    def some(self, count: int, draws: Draws) -> tuple[Tensor, Tensor, Tensor]:
        """So many (date, x, u), from all dates."""
        rows = draws.integers(len(self.dates), count)
        return self.dates[rows], self.states[rows], self.controls[rows]


def survey(system: System, act: Act, x: Tensor, draws: Draws, copies: int = 1) -> Survey:
    """Paths in antithetic pairs."""
    kept, totals = [], x.new_zeros(len(x), system.columns, dtype=torch.float64)
    for step in rollout(system, act, x, draws, copies=copies, antithetic=True):
        totals += earned(system, step)
        if step.index % math.ceil(system.steps / MOST_DATES) == 0:
            kept.append((step.date, step.x, step.u))
    dates, states, controls = (torch.cat(column) for column in zip(*kept, strict=True))
    return Survey(dates, states, controls, step.after, totals)


def spread_of(values: Tensor, otherwise: float = 1.0) -> Tensor:
    """The standard deviation of each column; for a constant column its size, or else `otherwise`."""
    deviation, size = values.double().std(0), values.double().abs().mean(0)
    fallback = (otherwise * size).where(size > 0, otherwise)
    return deviation.where(deviation > 1e-6 * size, fallback).to(REAL)


def check_precision(system: System, seen: Survey) -> None:
    """Refuse a state that float32 rounds too coarsely beside its own movement, if a payoff feels that."""
    x = system.shown(seen.states)
    level, movement = x.double().abs().median(0).values, x.double().std(0)
    if system.is_diffusion:  # from the coefficients too, since rounding may have swallowed every move
        some = (rows[:: len(x) // 64 + 1] for rows in (seen.dates, x, seen.controls))
        movement = movement.maximum(system.diffusion.reach(*some))
    rounding = torch.finfo(REAL).eps * level * math.sqrt(system.steps)

    def payoffs(shift: Tensor) -> tuple[Tensor, Tensor]:
        running = system.running(seen.dates, seen.states + shift, seen.controls) * system.steps
        return system.terminal(seen.final + shift).double(), running.double()

    for axis in ((rounding > MOST_ROUNDING * movement) & (movement > 0)).nonzero()[:, 0].tolist():
        nudge = torch.zeros_like(seen.final[0])
        nudge[axis] = MAGNIFIED * rounding[axis]
        moved = sum(
            (up - down).abs().nanmean(0) for up, down in zip(payoffs(nudge), payoffs(-nudge), strict=True)
        )
        if (moved / (2 * MAGNIFIED) > MOST_ROUNDING * seen.totals.std(0)).any():
            name = system.state_names[axis]
            raise ProblemError(
                f"the state {name} lies near {float(level[axis]):.6g} but moves by only about "
                f"{float(movement[axis]):.2g}, which is beyond the precision of float32. State it as the "
                "difference from that level"
            )
