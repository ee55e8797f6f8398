"""Where a policy's paths go, so that a state far from all of them can be recognised.

A box round the paths is not enough: states that move together leave most of their box empty. So the paths
of each block of dates are also covered by balls, in coordinates where they are uncorrelated.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws
from socc_models.dynamics.rollout import Step
from socc_models.dynamics.system import System

MOST_BLOCKS, BALLS = 32, 48
MOST_NUMBERS = 2**20  # in the whitening matrices
THINNEST = 0.1  # spreads that count as near, even in a direction in which the paths never vary
WIDENING = 1.5  # of the balls, since other paths will stray a little further than these


@dataclass(frozen=True)
class Coverage:
    box: Tensor
    """(N + 1, 2, d): the lowest and highest states at each date."""
    whitening: Tensor
    """(blocks, d, d). There are no blocks in a file of format 3, which kept only the box."""
    centres: Tensor
    """(blocks, BALLS, d)"""
    radius: Tensor
    """(blocks,)"""

    @staticmethod
    def of(system: System, steps: Iterable[Step], spread: Tensor, draws: Draws) -> Coverage:
        blocks = max(min(system.steps, MOST_BLOCKS, MOST_NUMBERS // system.visible**2), 1)
        stride, boxes, cloud = -(-system.steps // blocks), [], []
        balls: list[tuple[Tensor, Tensor, Tensor]] = []
        for step in steps:
            boxes += [torch.stack(x.aminmax(dim=0)) for x in (step.x, step.after)[step.index > 0 :]]
            # Users also ask between two dates. Half of the points are at one end of the step or the other.
            between = step.x.lerp(step.after, (2 * draws.uniform(len(step.x), 1) - 0.5).clamp(0, 1))
            cloud.append(system.shown(between[step.index % stride :: stride]))
            if (step.index + 1) * blocks // system.steps > len(balls):
                balls.append(cover(torch.cat(cloud), system.shown(spread)))
                cloud = []
        return Coverage(torch.stack(boxes), *map(torch.stack, zip(*balls, strict=True)))

    def near(self, date: int, x: Tensor) -> Tensor:
        """Whether each of the user's states (n, d) is inside a ball of that date's block."""
        blocks, steps = len(self.radius), len(self.box) - 1
        if not blocks:
            return torch.ones_like(x[:, 0], dtype=torch.bool)
        block = min(date, steps - 1) * blocks // steps
        x, centres = (
            (points - self.centres[block, 0]) @ self.whitening[block] for points in (x, self.centres[block])
        )
        return torch.cdist(x, centres).amin(1) <= self.radius[block]


def cover(points: Tensor, spread: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A whitening matrix, and the centres and radius of balls that hold the points: Gonzalez's k-centre."""
    standard = ((points - points.mean(0)) / spread).double()
    variances, axes = torch.linalg.eigh(standard.T @ standard / len(points))
    turn = axes / (variances.clamp(min=0) + THINNEST**2).sqrt()
    white = (standard @ turn).to(points)
    chosen = [white.norm(dim=1).argmin()]
    distance = (white - white[chosen[0]]).norm(dim=1)
    for _ in range(BALLS - 1):
        chosen.append(distance.argmax())
        distance = distance.minimum((white - white[chosen[-1]]).norm(dim=1))
    return turn.to(points) / spread[:, None], points[torch.stack(chosen)], WIDENING * distance.max() + 1
