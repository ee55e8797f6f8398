"""What calling the user's functions shows about a problem: where it jumps, and its series in time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import compress, count

import torch
from torch import Tensor
from torch.nn.functional import pad

from socc_models.dynamics.discontinuities import Function, bracket_jumps, is_discontinuous
from socc_models.dynamics.draws import Draws
from socc_models.dynamics.system import System
from socc_models.networks.features import smooth_in_time
from socc_models.training.survey import Survey

PROBES = 2048
MOST_SWITCHED = 32  # controls that are searched for levels
MOST_JUMPS, EVEN_LEVELS = 3, 7  # for each control: jumps that stay in one place, and levels for any others
MOST_LEVELS = EVEN_LEVELS + 2 * MOST_JUMPS
CLEARANCE = 2e-5  # of a control's range between a level and its jump, so that float64 agrees on the side
TIME_PROBES, MOST_SERIES = 16, 3
JAGGED = 0.03  # of a series' variation in time that smooth functions miss
RISKLESS = 1e-4  # spreads by which noise may move a state in one step
STEEPEST_FORECAST = 100.0  # beyond which a flow is too unstable to be worth forecasting

OfPoint = Callable[[Tensor, Tensor], Tensor]  # (x, u) -> (n,)


def scalar_functions(
    system: System, date: Tensor, spread: Tensor, draws: Draws, calm: Tensor | None = None
) -> dict[str, OfPoint]:
    """f, g, and a mix of the states' moves under fixed noise, which is random unless `calm` gives it."""
    noise, mix = draws.increments(len(date)), draws.normal(system.visible) / system.shown(spread)

    noise = noise if calm is None else calm.expand_as(noise)

    def move(x: Tensor, u: Tensor) -> Tensor:
        return (system.dynamics.step(date, system.shown(x), u, noise) - system.shown(x)) @ mix

    return {name: partial(system.rate, name, date) for name in system.running_names} | {"dynamics": move}


def find_discontinuities(
    system: System, seen: Survey, spread: Tensor, draws: Draws
) -> tuple[tuple[str, ...], Tensor]:
    """The functions that jump, and the levels (k, L) of each choice, jump or dead zone in the controls."""
    # Twice as far from the mean as paths went, so that a jump just beyond them is found too.
    ends = torch.cat([seen.final, 2 * seen.final - seen.final.mean(0)])
    ends = ends[draws.integers(len(ends), len(ends))]
    found = [name for name in system.terminal_names if is_discontinuous(partial(system.final, name), ends)]
    date, x, u = seen.some(PROBES, draws)
    anywhere = system.controls.home + 1.5 * system.controls.radius * draws.normal(*u.shape)
    u[::2] = system.controls.project(anywhere)[::2]
    in_control: list[Function] = []
    discrete = (seen.states == seen.states.round()).all(
        0
    )  # such as a regime, with nothing between its values
    functions = scalar_functions(system, date, spread, draws)
    for name, function in functions.items():
        if is_discontinuous(partial(function, x), u):
            in_control.append(partial(function, x))
            found.append(name)
        elif is_discontinuous(partial(held, function, u, x, discrete), x):
            found.append(name)
    options, move = system.controls.levels, partial(functions["dynamics"], x)
    levels = pad(options, (0, max(MOST_LEVELS - options.shape[1], 0)), value=torch.nan)
    if sum(system.controls.separable) <= MOST_SWITCHED:
        for axis in compress(count(), system.controls.separable):
            levels[axis, :MOST_LEVELS] = levels_of(system, in_control, move, u, axis)
    return tuple(found), levels[:, levels.isfinite().any(0)]  # the even ones stay first


def held(function: OfPoint, u: Tensor, own: Tensor, discrete: Tensor, x: Tensor) -> Tensor:
    """The function of the continuous states, with each point's own control and discrete states."""
    return function(own.where(discrete, x), u)


def has_dead_zone(move: Function, u: Tensor, axis: int, values: Tensor) -> bool:
    """Whether, at every state, a control moves nothing over one part of its range but does over another."""
    moves = torch.stack([move(u.index_fill(1, u.new_tensor([axis]).long(), value)) for value in values])
    dead = (moves.diff(dim=0).nan_to_num(0) == 0).all(1)
    return bool(dead.any() and not dead.all())


def levels_of(system: System, jumping: list[Function], move: Function, u: Tensor, axis: int) -> Tensor:
    """Both sides of one control's commonest jumps, and even steps over its range; NaN for what it lacks."""
    other = u.clone()
    other[:, axis] = u[:, axis].roll(1)
    sides = (bracket_jumps(function, u, other) for function in jumping)
    places = torch.cat([u[:0, axis], *((left + right)[:, axis] / 2 for left, right in sides)])
    low, high = system.controls.corners()[:, axis].aminmax()
    even = low.lerp(high, torch.linspace(0, 1, EVEN_LEVELS, dtype=u.dtype, device=u.device))
    levels, clearance = u.new_full((MOST_LEVELS,), torch.nan), CLEARANCE * (high - low)
    if len(places) or has_dead_zone(move, u, axis, even):
        levels[:EVEN_LEVELS] = even
    for jump in range(MOST_JUMPS):
        together = (places[:, None] - places).abs() < clearance / 4
        if not len(places) or together.sum(1).max() < 4:  # the rest move with the state
            break
        commonest = together.sum(1).argmax()
        beside = places[commonest] + clearance * u.new_tensor([-1, 1])
        levels[EVEN_LEVELS + 2 * jump :][:2] = beside.where((beside > low) & (beside < high), torch.nan)
        places = places[~together[commonest]]
    return levels


def find_calendar(system: System, seen: Survey, spread: Tensor, draws: Draws) -> Tensor:
    """(N + 1, c): the main ways in which the functions vary by date, and their sums to go, standardised.

    It is empty if smooth functions of time describe them all.
    """
    _, x, u = seen.some(TIME_PROBES, draws)
    dates = torch.arange(system.steps, dtype=x.dtype, device=x.device)

    def at(date: Tensor) -> Tensor:
        calm = draws.shocks.calm(int(date)) if system.dynamics.remembers else None  # scenarios have seasons
        functions = scalar_functions(system, date.expand(len(x)), spread, draws.fork(0, "calendar"), calm)
        return torch.cat([function(x, u) for function in functions.values()])

    series = torch.stack([at(date) for date in dates]).double().nan_to_num(0, 0, 0)
    varying = series - series.mean(0)
    varying = varying[:, varying.abs().amax(0) > 1e-3 * series.abs().amax(0)]
    varying = varying / varying.norm(dim=0)
    smooth = smooth_in_time(1 - dates.double() / system.steps).T
    missed = varying - smooth @ (torch.linalg.pinv(smooth) @ varying)
    if not (missed.norm(dim=0) > JAGGED).any():
        return x.new_zeros(system.steps + 1, 0)
    shapes, sizes, _ = torch.linalg.svd(varying, full_matrices=False)
    shapes = shapes[:, :MOST_SERIES][:, sizes[:MOST_SERIES] > JAGGED * sizes[0]]
    shapes = pad(shapes, (0, 0, 0, 1))
    calendar = torch.cat([shapes, shapes.flip(0).cumsum(0).flip(0)], 1)
    return ((calendar - calendar.mean(0)) / calendar.std(0)).to(x)


def find_forecast(system: System, seen: Survey, spread: Tensor, draws: Draws) -> Tensor:
    """(N + 1, 2, d): for each date and state, (a, b) such that a x + b is where a riskless control leads.

    Noise smooths the kinks of F and G out of the value, unless a control such as all cash removes the noise.
    Then a kink survives, and moves with that control's flow. Any state that stays noisy forecasts itself.
    """
    controls, spread, d = system.controls, system.shown(spread), system.visible
    date, x, _ = seen.some(TIME_PROBES, draws)
    x, noise = system.shown(x), draws.increments(len(x))
    candidates = torch.cat([controls.home[None], controls.corners()])

    def risk(u: Tensor) -> Tensor:
        up, down = (
            system.dynamics.step(date, x, u.repeat(len(x), 1), z)
            for z in (noise, draws.shocks.opposite(noise))
        )
        return ((up - down).abs().mean(0) / spread).nan_to_num(torch.inf)

    risks = torch.stack([risk(u) for u in candidates])
    safest = risks.sum(1).argmin()
    held = candidates[safest].repeat(d + 1, 1)
    bumps, point = torch.cat([0 * spread[None], spread.diag() / 10]), draws.starts(64).mean(0)
    points, slopes = [point.double()], []
    for index in range(system.steps):
        after = system.dynamics.step(
            held[:, 0] * 0 + index, point + bumps, held, draws.shocks.calm(index).expand(d + 1, -1)
        )
        slopes.append(((after[1:] - after[0]).diagonal() / ((point + bumps)[1:] - point).diagonal()).double())
        point = after[0]
        points.append(point.double())
    a = torch.stack([*slopes, torch.ones_like(points[0])]).flip(0).cumprod(0).flip(0)
    b = points[-1] - a * torch.stack(points)
    moving = ((a - 1).abs() + b.abs() / spread).amax(0) > 1e-3
    useful = (risks[safest] < RISKLESS) & moving & (a.abs().amax(0) < STEEPEST_FORECAST) & b.isfinite().all(0)
    if not useful.any():
        return x.new_zeros(0, 0, 0)
    extra = 0, system.thresholds
    a, b = pad(a.where(useful, 1), extra, value=1.0), pad(b.where(useful, 0), extra)
    return torch.stack([a, b], 1).to(x)
