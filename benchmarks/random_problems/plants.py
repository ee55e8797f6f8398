"""Physical plant: a regulator, a reservoir, and a machine that switches on."""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor

from benchmarks.random_problems.case import PROBABILITY, SHORTFALL, Case, first, zero
from benchmarks.random_problems.dice import Dice
from benchmarks.random_problems.grid import grid_policies
from socc_models import Box, Problem, catalogue


def regulator(dice: Dice, steps: int) -> Case:
    size, unit = dice.count(1, 3 if dice.steps > 60 else 12), dice.pick(1.0, dice.log_uniform(1e-3, 1e3))
    horizon = dice.uniform(0.5, min(3, dice.steps / 3))
    problem = catalogue.regulator(
        dimension=size,
        horizon=horizon,
        steps=steps,
        initial=dice.around(unit, 0.5 * unit),
        growth=dice.uniform(-0.3, 0.4),
        coupling=dice.uniform(0, 1),
        noise=unit * dice.uniform(0.05, 0.5),
        running_weight=dice.pick(0.0, 1.0, 1.0),
        max_control=unit * dice.pick(1.0, 5.0, 5.0),
        start=[unit] * size,
        budget=0.4 * unit**2 / horizon,
        max_budget=dice.uniform(0.6, 1.2) * unit**2 / horizon,
    )
    return Case(problem, [unit] * size, f"unit {unit:.2g}")


def reservoir(dice: Dice, steps: int) -> Case:
    """A year of seasonal inflow. Water sells at a seasonal price that falls with the release, or spills."""
    volume, money, dt = dice.log_uniform(1, 1e8), dice.money(), 1 / steps
    inflow, wet, dear = volume * dice.uniform(0.6, 1.5), dice.uniform(0, 1), dice.uniform(0, 1)
    turbine, noise = inflow * dice.uniform(1.5, 2.5), inflow * dice.uniform(0.08, 0.2)
    level, softening = volume * dice.pick(0.5, 0.7, 1.0), dice.uniform(0.1, 0.4)

    def release(x: Tensor, u: Tensor) -> Tensor:
        return u[:, 0] * (x[:, 0] / dt).clamp(0, turbine)

    def drift(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        rain = inflow * (1 + 0.6 * (2 * math.pi * (t - wet)).cos())
        return (rain - release(x, u) - (x[:, 0] - volume).relu() / dt)[:, None]

    def sales(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        share = release(x, u) / turbine
        return money * share * (1 + 0.3 * (2 * math.pi * (t - dear)).cos() - softening * share)

    def dryness(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return (0.4 * volume - x[:, 0]).relu()

    risk = dice.risk(0.5 * volume, 0.3 * volume) if dice.chance(0.75) else None
    low, high = dice.pick((0.3 * volume, volume), (level, level))
    problem = Problem(
        horizon=1.0,
        steps=steps,
        initial=Box([low], [high]),
        controls=Box([0.0], [1.0]),
        drift=drift,
        diffusion=lambda t, x, u: x.new_full((1, 1), noise),
        reward=zero,
        running_reward=sales,
        cost=risk.limit() if risk else zero,
        running_cost=None if risk else dryness,
    )
    rules = partial(grid_policies, problem, -0.3 * volume, 1.6 * volume)
    return Case(problem, [level], f"{level / volume:.0%} full, money {money:g}", risk, rules)


def machine(dice: Dice, steps: int) -> Case:
    """Fill an order by a deadline. Output starts above a threshold of the throttle, or each use has a fee."""
    order, money, hours = dice.log_uniform(1, 1e5), dice.money(), dice.pick(8.0, 24.0, 120.0)
    speed, noise = order / hours * dice.uniform(1.6, 3), order * dice.uniform(0.03, 0.1) / math.sqrt(hours)
    threshold, fee = dice.pick((dice.uniform(0.2, 0.6), 0.0), (0.0, dice.uniform(0.1, 0.4)))
    jumps, stock = dice.chance(0.5), order * dice.pick(0.0, 0.2)

    def output(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return speed * (u * (u > threshold) if jumps else (u - threshold).relu() / (1 - threshold))

    def bill(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        throttle = u[:, 0]
        return -money / hours * (0.6 * throttle + 0.4 * throttle.square() + fee * (throttle > 0.02).to(u))

    risk = dice.risk(order, 0.1 * order, first, kinds=(SHORTFALL, SHORTFALL, PROBABILITY))
    problem = Problem(
        horizon=hours,
        steps=steps,
        initial=Box([0.0], [0.3 * order]),
        controls=Box([0.0], [1.0]),
        drift=output,
        diffusion=lambda t, x, u: torch.full_like(x, noise)[:, :, None],
        reward=zero,
        running_reward=bill,
        cost=risk.limit(),
        # The unconstrained optimum makes nothing at all.
        max_budget=0.25 * order if risk.kind == SHORTFALL else 0.4,
    )
    words = f"fee {fee:.2f}" if fee else f"{'jump' if jumps else 'ramp'} at {threshold:.2f}"
    rules = partial(grid_policies, problem, -0.3 * order, 1.6 * order)
    return Case(problem, [stock], f"{words}, money {money:g}", risk, rules)
