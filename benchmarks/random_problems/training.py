"""Four networks trained by Adam through whole paths, each on

    loss = weight cost / cost span - (1 - weight) reward / reward span.

The first seeks the least cost, and the last the most reward within `max_budget`. The weights of the two
between them move until their costs lie at the given shares of the way from the first's to the last's.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from benchmarks.random_problems.case import PROBABILITY, Case, Policy
from benchmarks.random_problems.networks import Networks
from benchmarks.random_problems.simulation import follow, heaviness, noise
from socc_models import CVaR

COUNT, PATHS, LEARNING_RATE = 4, 320, 0.012
WORK = 14_000  # iterations times steps: a count and not a clock, so that the oracle is repeatable
LARGEST_LOGIT = 6.0


class Costs:
    """Each network's hard cost on a batch, and a stand-in for it that has a gradient."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.threshold: Tensor | None = None

    def __call__(self, cost: Tensor, final: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        limit, risk = self.case.problem.cost, self.case.risk
        if isinstance(limit, CVaR):
            quantile = cost.detach().quantile(limit.level, dim=1, keepdim=True)
            self.threshold = quantile if self.threshold is None else self.threshold.lerp(quantile, 0.5)
            hard = quantile + (cost.detach() - quantile).relu() / (1 - limit.level)
            return hard, (cost - self.threshold).relu() / (1 - limit.level)
        if risk and risk.kind == PROBABILITY:
            margin = risk.outcome(final).view(COUNT, -1) - risk.mark
            typical = margin.detach().abs().median(1, keepdim=True).values.clamp(min=0.05 * risk.spread)
            return cost.detach(), (-margin / (typical * 0.5 * 0.2**progress)).sigmoid()
        return cost.detach(), cost


def _standardise(networks: Networks, visited: list[Tensor], rate: float) -> None:
    """Follow the states that each network visits. A state that barely moves must not be magnified."""
    states = torch.cat([x.view(COUNT, -1, x.shape[1])[:, :32] for x in visited], 1).double()
    spread = states.std(1, keepdim=True)
    spread = spread.maximum(0.1 * spread.amax(0)).maximum(1e-3 * states.abs().amax((0, 1))).float()
    networks.mean.lerp_(states.mean(1, keepdim=True).float(), rate)
    networks.spread.lerp_(spread.where(spread > 0, 1.0), rate)


def _normalise_gradients(networks: Networks) -> None:
    """Unit length for each network, so that one wild path cannot throw it off."""
    gradients = [part.grad.nan_to_num_(0, 0, 0) for part in networks.parameters if part.grad is not None]
    length = sum(part.square().sum((1, 2), keepdim=True) for part in gradients) ** 0.5
    for part in gradients:
        part /= length + 1e-20


def train(
    case: Case,
    homes: Tensor,
    spans: tuple[float, float],
    shares: tuple[float, float],
    *key: int,
    noisy: bool = True,
    work: int = WORK,
) -> list[Policy]:
    """`homes` (4, k) are the controls to start from, and `spans` a first guess at (reward, cost)'s."""
    problem, generator = case.coarse or case.problem, noise(*key)
    iterations = min(1200, max(40, int(work / heaviness(problem, case.start))))
    networks, costs = Networks(problem, len(case.start), homes, generator), Costs(case)
    optimiser = torch.optim.Adam(networks.parameters, betas=(0.85, 0.97))
    starts = torch.tensor([case.start]).repeat(COUNT * (PATHS if noisy else 2), 1)
    logits = torch.tensor([LARGEST_LOGIT, 1.5, 0.0, -LARGEST_LOGIT if problem.max_budget is None else -1.5])
    visited: list[Tensor] = []

    def act(date: int, x: Tensor) -> Tensor:
        visited.append(x.detach())
        return networks.act(date / problem.steps, x)

    with torch.no_grad():
        _, final = follow(problem, starts, act, generator, COUNT)
    _standardise(networks, [*visited, final], 1.0)
    guess, means = torch.tensor(spans), None
    for iteration in range(iterations):
        progress = iteration / iterations
        visited.clear()
        run, final = follow(problem, starts, act, generator, COUNT)
        reward = run.reward.view(COUNT, -1).mean(1)
        hard, smooth = costs(run.cost.view(COUNT, -1), final, progress)
        batch = torch.stack([reward.detach(), hard.mean(1)], 1)
        means = batch if means is None else means.lerp(batch, 0.15).where(batch.isfinite(), means)
        reward_span, cost_span = (means[-1] - means[0]).maximum(0.2 * guess)

        weight = logits.sigmoid()
        optimiser.zero_grad()
        (weight * smooth.mean(1) / cost_span - (1 - weight) * reward / reward_span).sum().backward()
        _normalise_gradients(networks)
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (0.51 + 0.49 * math.cos(math.pi * progress))
        optimiser.step()

        excess = means[1:, 1] - means[0, 1]
        ceiling = math.inf if problem.max_budget is None else problem.max_budget - float(means[0, 1])
        room = torch.tensor([*(share * min(cost_span, ceiling) for share in shares), ceiling]).clamp(
            min=1e-30
        )
        logits[1:] += min(0.15, 20 / iterations) * (excess / room - 1).clamp(-1, 1)
        logits.clamp_(-LARGEST_LOGIT, LARGEST_LOGIT)
        if progress < 0.5:
            _standardise(networks, [*visited, final.detach()], 0.05)
    return [networks.policy(index, case.problem.steps) for index in range(COUNT)]
