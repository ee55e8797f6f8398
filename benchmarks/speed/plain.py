"""What both peers are made of: a plain network, a plain rollout, and training against the clock."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from benchmarks.speed.bench import Bench
from socc_models import Box, Problem
from socc_models.training.threads import threads_for

BATCH, WIDTH = 512, 48


class Plain(nn.Module):
    """(t, x) -> outputs, with inputs scaled so that the horizon and `covered` lie near the unit box."""

    def __init__(self, problem: Problem, covered: Box, outputs: int, device: torch.device) -> None:
        super().__init__()
        low, high = torch.tensor([[0, *covered.low], [problem.horizon, *covered.high]], device=device)
        self.centre, self.spread = (low + high) / 2, high - low
        torch.manual_seed(0)
        sizes = 1 + covered.size, WIDTH, WIDTH
        hidden = [layer for size in sizes[:-1] for layer in (nn.Linear(size, WIDTH), nn.SiLU())]
        self.layers = nn.Sequential(*hidden, nn.Linear(WIDTH, outputs)).to(device)

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        outputs: Tensor = self.layers(2 * (torch.cat([t[:, None], x], 1) - self.centre) / self.spread)
        return outputs

    def at(self, t: float, x: Tensor) -> Tensor:
        """For the judge's times and states."""
        x = x.to(self.centre)
        outputs: Tensor = self(x.new_full((len(x),), t), x)
        return outputs


class Policy(Plain):
    """The first outputs are squashed into the problem's box of controls, and `extra` more are left free."""

    def __init__(self, problem: Problem, covered: Box, device: torch.device, extra: int = 0) -> None:
        assert isinstance(problem.controls, Box)
        super().__init__(problem, covered, problem.controls.size + extra, device)
        bounds = torch.tensor([problem.controls.low, problem.controls.high], device=device)
        self.low, self.high = bounds[0], bounds[1]
        self.extra = extra

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        outputs = super().forward(t, x)
        if not self.extra:
            return self.low.lerp(self.high, outputs.sigmoid())
        controls, free = outputs.tensor_split([len(self.low)], 1)
        return torch.cat([self.low.lerp(self.high, controls.sigmoid()), free], 1)


def starting_box(problem: Problem) -> Box:
    assert isinstance(problem.initial, Box)
    return problem.initial


def dates(problem: Problem, x: Tensor) -> Tensor:
    """(steps + 1, n) times."""
    return torch.linspace(0, problem.horizon, problem.steps + 1, device=x.device)[:, None].expand(-1, len(x))


def euler(problem: Problem, t: Tensor, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """The next states, and the Brownian increments that led there."""
    loadings = problem.diffusion(t, x, u)
    increments = math.sqrt(problem.dt) * torch.randn(len(x), loadings.shape[-1], device=x.device)
    return x + problem.drift(t, x, u) * problem.dt + (loadings * increments[:, None]).sum(2), increments


def rollout(problem: Problem, policy: Policy, x: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The mean reward, the mean cost, and the states at every date."""
    states, controls, times = [x], [], dates(problem, x)[:-1]
    for t in times:
        controls.append(policy(t, states[-1]))
        states.append(euler(problem, t, states[-1], controls[-1])[0])
    visited = times.flatten(), torch.cat(states[:-1]), torch.cat(controls)
    assert callable(problem.cost)
    reward, cost = (
        final(states[-1]).mean() + (running(*visited).mean() * problem.horizon if running else 0)
        for final, running in ((problem.reward, problem.running_reward), (problem.cost, problem.running_cost))
    )
    return reward, cost, states


def annealing(bench: Bench, optimizers: Sequence[torch.optim.Optimizer], seconds: float) -> Iterator[None]:
    """Yields for that long, while each learning rate falls from its first value to 0 along a cosine."""
    began = bench.clock()
    with threads_for(BATCH):  # the peers too are faster on one
        while (share := (bench.clock() - began) / seconds) < 1:
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = (
                    optimizer.defaults["lr"] * math.cos(math.pi * share / 2) ** 2
                )
            yield


def minimise(bench: Bench, network: Plain, loss: Callable[[], Tensor], rate: float, seconds: float) -> None:
    adam = torch.optim.Adam(network.parameters(), rate, fused=True)
    for _ in annealing(bench, [adam], seconds):
        adam.zero_grad()
        torch.autograd.backward(loss(), inputs=list(network.parameters()))
        adam.step()


def ranked(error: float) -> float:
    """A run that diverged loses a search."""
    return math.inf if math.isnan(error) else error
