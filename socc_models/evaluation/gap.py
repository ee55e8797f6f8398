"""An estimate of how far a policy is from optimal: the gain from one step of policy improvement.

    gap = E[ sum over dates of  max_u Q(t, X, u) - Q(t, X, the policy's u) ]

Q is the objective J one step ahead, by the step 5 critic. Were that critic exact, the gap would be zero
only for an optimal policy. A critic that is wrong can both hide a gain and invent one. So where
training has shown the critic to mislead, the gap is what its last round of pathwise gradients gained.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Literal

import torch
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.rollout import in_chunks
from socc_models.evaluation.trial import Trial
from socc_models.networks.bellman import look_ahead
from socc_models.networks.constant_controls import step_uphill, with_slope
from socc_models.solution.plan import FixedPolicy

FAR_TRIES, CLIMBS = 3, 6
# With fewer strata, the search chases the noise of the quadrature and loses more than a good policy can gain.
STRATA = 8
FIRST_STRIDE = 0.1  # in the controls' spreads

GapMethod = Literal["policy improvement", "last training round", "none"]


def estimate_gap(trial: Trial, policy: FixedPolicy) -> tuple[Estimate | None, GapMethod]:
    gain = trial.solution.networks["control"].last_gain
    if gain is None and trial.system.dynamics.remembers:  # one row ahead, a control could only fit that row
        return None, "none"
    if gain is None:
        return improvement_gain(trial, policy), "policy improvement"
    return Estimate(max(gain.mean, 0.0), gain.stderr), "last training round"


def improvement_gain(trial: Trial, policy: FixedPolicy) -> Estimate:
    """In spans, with reward and cost weighted as the policy's alpha weighs them."""
    points, chunks = trial.visits(policy, trial.fraction(4), "gap"), count()
    last = points[0] == trial.system.steps - 1

    def gains(strata: int, date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        chunk = next(chunks)

        def merit(purpose: str, tried: Tensor) -> Tensor:
            alpha, critic = policy.alphas(x), trial.solution.networks["value"].critic
            draws = trial.draws(f"{purpose} {chunk}")
            ahead = look_ahead(trial.system, critic, date, x, tried, alpha, draws, strata).total.T
            return (ahead.double() * trial.scales.weights(alpha)).sum(1)

        far = trial.draws(f"far {chunk}").normal(FAR_TRIES, *u.shape)
        better = greedy_control(trial, partial(merit, "search"), u, far)
        # On the draws that chose it, a control would also be credited with their noise.
        return (merit("score", better) - merit("score", u)).nan_to_num(0, 0, 0)

    # Only the last step meets the kinks of F and G unsmoothed.
    groups = ((~last, STRATA * (2 if trial.scales.discontinuous else 1)), (last, 8 * STRATA))
    found = [
        in_chunks(partial(gains, strata), *(part[rows] for part in points), size=2048 // strata)
        for rows, strata in groups
        if rows.any()
    ]
    return Estimate.of(torch.cat(found) * trial.system.steps)


def greedy_control(trial: Trial, merit: Callable[[Tensor], Tensor], u: Tensor, far: Tensor) -> Tensor:
    """For each row, the best of u and some far controls, then projected gradient steps from there."""
    controls, spread = trial.system.controls, trial.scales.control_spread
    tried = torch.cat([u[None], controls.project(u + 1.5 * spread * far)])
    merits = torch.stack([merit(candidate) for candidate in tried]).nan_to_num(-torch.inf)
    u = tried.take_along_dim(merits.argmax(0)[None, :, None], 0)[0]
    best, slope = with_slope(merit, u)
    stride = torch.full_like(u[:, :1], FIRST_STRIDE)
    for _ in range(CLIMBS):
        ahead = step_uphill(trial.system, trial.scales, u, slope, stride)
        value, slope_ahead = with_slope(merit, ahead)
        # The top of the parabola through what was promised and what was gained sets the next stride.
        promised = (slope * (ahead - u)).sum(1)
        top = (promised / (2 * (promised - (value - best)).clamp(min=1e-30))).to(u)[:, None]
        gained = (value > best)[:, None]
        stride = stride * torch.where(gained, (top - 1).abs(), top).nan_to_num(0).clamp(0.1, 3)
        u, slope, best = ahead.where(gained, u), slope_ahead.where(gained, slope), value.fmax(best)
    return u
