"""Small policy networks. Several are stacked, since a step of four costs little more than a step of one."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from benchmarks.random_problems.case import Policy
from socc_models import Problem, Simplex

WIDTH = 32
STRETCH = 1.04  # lets a sigmoid reach the bounds


class Networks:
    """u = squash(network(t, standardised x) + a bias for each date), at first near the controls `homes`."""

    def __init__(self, problem: Problem, states: int, homes: Tensor, generator: torch.Generator) -> None:
        count, controls = homes.shape
        self.steps, self.simplex = problem.steps, isinstance(problem.controls, Simplex)
        if self.simplex:
            logits = (homes + 0.1 / controls).log()
        else:
            self.low, self.high = torch.tensor(
                [problem.controls.low, problem.controls.high], dtype=homes.dtype
            )
            logits = ((homes - self.low) / (self.high - self.low)).logit(eps=0.15)

        def weights(rows: int, columns: int, gain: float = 1.0) -> Tensor:
            return gain * torch.randn(count, rows, columns, generator=generator) / math.sqrt(rows)

        self.parameters = [
            *(weights(states, WIDTH), weights(1, WIDTH), weights(1, WIDTH, 0.5)),
            *(weights(WIDTH, WIDTH), weights(1, WIDTH, 0.1)),
            *(weights(WIDTH, controls, 0.05), logits[:, None].float()),
            torch.zeros(count, self.steps, controls),
        ]
        for parameter in self.parameters:
            parameter.requires_grad_()
        self.mean, self.spread = torch.zeros(count, 1, states), torch.ones(count, 1, states)

    def act(self, progress: float, x: Tensor, which: slice = slice(None)) -> Tensor:
        """Controls at t = progress T, where x has a block of rows for each network in `which`."""
        own = self.parameters if which == slice(None) else [part[which] for part in self.parameters]
        entry, clock, entry_bias, middle, middle_bias, last, last_bias, dated = own
        seen = (x.float().view(len(entry), -1, x.shape[1]) - self.mean[which]) / self.spread[which]
        hidden = torch.baddbmm(
            entry_bias.add(clock, alpha=3 * progress - 1.5), seen.clamp(-6, 6), entry
        ).relu()
        hidden = torch.baddbmm(middle_bias, hidden, middle).relu()
        bias = last_bias.add(dated[:, int(progress * self.steps + 1e-6), None], alpha=3)
        logits = torch.baddbmm(bias, hidden, last).flatten(0, 1).to(x)
        if self.simplex:
            return logits.softmax(1)
        share = STRETCH * logits.sigmoid() + (1 - STRETCH) / 2
        share = share + (share.clamp(0, 1) - share).detach()  # a control on its bound still gets a gradient
        return torch.lerp(self.low.to(x), self.high.to(x), share)

    def policy(self, index: int, steps: int) -> Policy:
        """One network, for a problem with `steps` dates."""
        return lambda date, x: self.act(date / steps, x, slice(index, index + 1))
