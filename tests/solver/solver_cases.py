"""Problems with answers in closed form."""

import torch

from socc_models import Box, Problem

BRIEF = {"iterations": 300, "batch": 256}
TINY = {"iterations": 3}


def effort_problem(**changes):
    """dX = u dt + 0.2 dW, F = x, g = u^2, |u| <= 2: w = 0 and V(0, 0, p) = min(sqrt(p), 2)."""
    fields = {
        "horizon": 1.0,
        "steps": 8,
        "initial": Box([0.0], [0.0]),
        "controls": Box([-2.0], [2.0]),
        "drift": lambda t, x, u: u,
        "diffusion": lambda t, x, u: x.new_full((1, 1), 0.2),
        "reward": lambda x: x[:, 0],
        "cost": lambda x: torch.zeros_like(x[:, 0]),
        "running_cost": lambda t, x, u: u[:, 0] ** 2,
    }
    return Problem(**fields | changes)


class Tracking:
    """dX = u dt + s dW in two states. F = x0 - (x1 - 1)^2, f = -u1^2, G = x0^2, g = u0^2, T = 1.

    The cost ignores the second state, so the least-cost control is not unique. At multiplier lam the first
    control steers to 1 / (2 lam) and the second to 1, both with gain 1 / (1 + time left).
    """

    steps, noise = 8, 0.3
    problem = Problem(
        horizon=1.0,
        steps=steps,
        initial=Box([-0.5, -0.5], [0.5, 0.5]),
        controls=Box([-8.0, -8.0], [8.0, 8.0]),
        drift=lambda t, x, u: u,
        diffusion=lambda t, x, u: Tracking.noise * torch.eye(2, dtype=x.dtype, device=x.device),
        reward=lambda x: x[:, 0] - (x[:, 1] - 1) ** 2,
        running_reward=lambda t, x, u: -(u[:, 1] ** 2),
        cost=lambda x: x[:, 0] ** 2,
        running_cost=lambda t, x, u: u[:, 0] ** 2,
        max_budget=1.0,
    )

    def __init__(self, t):
        self.gain = 1 / (2 - t)
        later = range(round(t * self.steps) + 1, self.steps + 1)
        self.spread = sum(self.noise**2 / self.steps / (2 - date / self.steps) for date in later)

    def boundary(self, x):
        return self.gain * x[:, 0] ** 2 + self.spread

    def boundary_value(self, x):
        return self.gain * (x[:, 0] - (x[:, 1] - 1) ** 2) - self.spread

    def aim(self, x, p):
        return ((p - self.boundary(x)) / (1 - self.gain)).sqrt()

    def control(self, x, aim):
        return self.gain * torch.stack([aim - x[:, 0], 1 - x[:, 1]], 1)

    def value(self, x, p):
        return self.boundary_value(x) + (1 - self.gain) * self.aim(x, p)
