"""The search for the best constant control within a budget, on calibration paths.

Gradient ascent finds controls near the budget on either side, in any dimension. Random ones cover what a
gradient cannot see. Hard figures on common paths then choose among them, and close in on the budget.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor

from socc_models.evaluation.gap import step_uphill, with_slope
from socc_models.evaluation.outcomes import tail_risk
from socc_models.evaluation.trial import Trial
from socc_models.model import COST, REWARD, diffuse
from socc_models.planning import TOLERANCE
from socc_models.samples import Draws

LEANINGS = (-4.0, -1.0, 0.0, 1.0, 4.0)  # each climber's log multiplier at the budget, less the plan's
STIFFNESS = 7.0  # how fast that log rises with the overspend, in spans
MOST_CLIMBS, RANDOM_TRIES, REFINEMENTS = 40, 6, 3
FIRST_STRIDE, LAST_STRIDE = 0.4, 0.01  # in the controls' spreads
MOST_NUMBERS = 2**22  # of the paths' own, in memory at once


def numbers_per_step(trial: Trial, u: Tensor) -> int:
    """What one step of one path holds: its state, its control, and its diffusion unless that is constant."""
    x = trial.full_states(trial.x, 1.0)
    sigma = trial.model.motion(x.new_zeros(1), x, u[None])[1]
    return x.numel() + u.numel() + (sigma.numel() if sigma.dim() == 3 else 0)


def hold(trial: Trial, controls: Tensor, n: int, draws: Draws) -> Tensor:
    """(c, n, 2): reward and risk with each of c controls held throughout, on the same n paths.

    Unlike `rollout` it is differentiable in the controls, and a control that blows up only gets NaN.
    """
    model, count = trial.model, len(controls)
    u = controls.repeat_interleave(n, 0)
    x = torch.nn.functional.pad(trial.x, (0, model.states - model.visible)).repeat(len(u), 1)
    totals = x.new_zeros(len(x), 2, dtype=torch.float64)
    for index in range(model.steps):
        date = x.new_full((len(x),), index)
        if model.has_running:
            totals = totals + model.running(date, x, u)
        mean, sigma = model.motion(date, x, u)
        x = mean + diffuse(sigma, draws.increments(n).repeat(count, 1))
    # The critic's payoff is the hard F and G, with a gradient across their jumps.
    payoff = trial.solution.networks["value"].critic.encode.payoff(model, x)
    reward, cost = (totals.T + payoff).reshape(2, count, n)
    if model.cvar:
        cost = tail_risk(model, model.call("cost", x[:, :-1]).view(count, n))
    return torch.stack([reward, cost], 2)


def climb(trial: Trial, guess: Tensor, alpha: float, budget: float) -> Tensor:
    """Controls that are best for their risk, spread round the budget.

    A multiplier that rises with the overspend holds each one there even where the frontier is straight.
    """
    model, scales, draws = trial.model, trial.scales, trial.draws("climb", "calibration")
    numbers = len(LEANINGS) * model.steps * numbers_per_step(trial, guess)
    n = max(min(trial.fraction(16), MOST_NUMBERS // numbers), 8)
    leanings = guess.new_tensor(LEANINGS) + guess.new_tensor(alpha).logit(eps=0.1)
    overspend = torch.zeros_like(leanings)

    def merit(u: Tensor) -> Tensor:
        means = hold(trial, u, n, draws).mean(1)
        overspend.lerp_(
            ((means[:, COST].detach() - budget) / scales.span[COST]).nan_to_num(1).clamp(-3, 3).to(u), 0.5
        )
        return (means * scales.weights((leanings + STIFFNESS * overspend).sigmoid())).sum(1)

    u = guess.repeat(len(LEANINGS), 1)
    momentum, climbs = torch.zeros_like(u), min(trial.paths // 16, MOST_CLIMBS)
    for done in range(climbs):
        momentum = momentum.lerp(with_slope(merit, u)[1], 0.5)
        u = step_uphill(trial, u, momentum, FIRST_STRIDE * (LAST_STRIDE / FIRST_STRIDE) ** (done / climbs))
    return u


def search(
    trial: Trial, guess: Tensor, alpha: float, budget: float, score: Callable[[Tensor], Tensor]
) -> tuple[Tensor, bool]:
    """The best control found within the budget and True, or else the least risky one and False.

    `score` maps controls (c, k) to their mean reward and risk, (c, 2), always on the same paths.
    """
    controls, draws = trial.model.controls, trial.draws("random constants", "calibration")
    scattered = controls.project(
        guess + 1.5 * trial.scales.control_spread * draws.normal(RANDOM_TRIES, len(guess))
    )
    tried = torch.cat([guess[None], controls.home[None], scattered, climb(trial, guess, alpha, budget)])
    scores = score(tried)
    allowed = budget + TOLERANCE * float(trial.scales.span[COST])
    for rounds_left in reversed(range(REFINEMENTS + 1)):
        broken = ~scores.isfinite().all(1)
        reward, risk = (
            scores[:, REWARD].masked_fill(broken, -math.inf),
            scores[:, COST].masked_fill(broken, math.inf),
        )
        if not (risk <= allowed).any():
            return tried[risk.argmin()], False
        best = reward.masked_fill(risk > allowed, -math.inf).argmax()
        richer = reward > reward[best]
        if not (rounds_left and richer.any()):
            break
        # Towards the richer control whose chord from the best crosses the budget highest.
        rise = ((reward - reward[best]) / (risk - risk[best])).masked_fill(~richer, -math.inf)
        other = rise.argmax()
        crossing = max(float((budget - risk[best]) / (risk[other] - risk[best])), 0)
        shares = tried.new_tensor([0.6 * crossing, 0.98 * crossing, crossing + 0.25 * (1 - crossing)])
        between = controls.project(tried[best].lerp(tried[other], shares[:, None]))
        tried, scores = torch.cat([tried, between]), torch.cat([scores, score(between)])
    return tried[best], True
