"""Problems with a transition, whose answers are known."""

import torch

from socc_models import Box, Expectation, Normal, Problem

BRIEF = {"iterations": 300, "batch": 192}


def walk(noise, **changes):
    """X' = X + u z[0] for four steps, with a shortfall below 0."""
    fields = {
        "horizon": 1.0,
        "steps": 4,
        "initial": Box(0.0, 0.0),
        "controls": Box(0.0, 1.0),
        "transition": lambda t, x, u, z: x + u * z[:, :1],
        "noise": noise,
        "reward": lambda x: x[:, 0],
        "limits": {"shortfall": lambda x: (-x[:, 0]).relu()},
    }
    return Problem(**fields | changes)


def two_efforts(**changes):
    """The reward is the mean of a + b. Limits: a^2 <= p, a^2 + b^2 <= q, and, to conflict with them, -a <= r.

    Where the last is slack, a = min(sqrt(p), sqrt(q / 2)) and b = sqrt(q - a^2).
    """
    limits = {
        "first": Expectation(running=lambda t, x, u: u[:, 0] ** 2),
        "both": Expectation(running=lambda t, x, u: u.square().sum(1)),
        "idle": Expectation(running=lambda t, x, u: -u[:, 0]),
    }
    fields = {
        "steps": 3,
        "controls": Box([-1.0, -1.0], [1.0, 1.0]),
        "transition": lambda t, x, u, z: x + u.sum(1, keepdim=True) / 3 + 0.1 * z,
        "limits": limits,
    }
    return walk(Normal(1), **fields | changes)


def crashes(n, generator):
    """Mean 0.3 - 0.01 x 20 = 0.1."""
    crash = torch.rand(n, generator=generator) < 0.01
    return 0.3 + torch.randn(n, generator=generator) - 20 * crash
