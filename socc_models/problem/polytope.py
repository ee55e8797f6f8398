"""The projection onto {low <= u <= high, A u <= b}, where some rows may be equalities.

With a multiplier for each row, the nearest point is clamp(raw - A' multipliers). The multipliers maximise a
concave dual that is quadratic in pieces, so Newton's method with an exact line search ends in a few steps.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.problem.control_sets import BoxControls, CoupledControls

TOLERANCE = 1e-8  # of a row's reach
MOST_STEPS = 200
DAMPING = 1e-7  # where every control is clamped the dual is flat, and Newton's step follows its gradient
FARTHEST = 1e4  # ranges beyond which a raw control is drawn in first, so that rounding leaves it admissible
NUDGE = 1e-3  # ranges within which a face counts as touched


def or_one(sizes: Tensor) -> Tensor:
    return sizes.where(sizes > 0, 1)


class PolytopeControls(CoupledControls):
    def __init__(
        self,
        low: Sequence[float],
        high: Sequence[float],
        rows: Sequence[Sequence[float]],
        bounds: Sequence[float],
        total: float | None,
        device: torch.device,
    ) -> None:
        self.size, self.separable, self.equalities = len(low), (False,) * len(low), int(total is not None)
        self.low, self.high = torch.tensor([low, high], dtype=torch.float64, device=device)
        matrix = self.low.new_tensor([[1.0] * self.size] * self.equalities + list(map(list, rows)))
        matrix = matrix.view(-1, self.size)
        lengths = or_one(matrix.norm(dim=1))
        self.rows: Tensor = matrix / lengths[:, None]
        self.bounds = self.low.new_tensor([total] * self.equalities + list(bounds)) / lengths
        self.signed = torch.arange(len(matrix), device=device) >= self.equalities
        self.range = float((self.high - self.low).max()) or 1.0
        self.sizes = self.low.abs().maximum(self.high.abs())
        self.reach = or_one(self.rows.abs() @ self.sizes)
        """How large each row's sum can be. Controls may differ in their units by many orders."""
        self.inside = self._some_point()
        self.home = self.project(torch.zeros_like(self.low)).float()
        lowest, highest = self.corners().aminmax(dim=0)
        self.radius = (highest - lowest) / 2

    def _some_point(self) -> Tensor:
        """By linear programming, the point that misses the rows least. They give way by its rounding."""
        from scipy.optimize import linprog  # slow to import

        units = or_one(self.sizes)
        table = torch.column_stack([self.rows * self.sizes, self.bounds]) / self.reach[:, None]
        both_ways = torch.cat([table, -table[: self.equalities]]).cpu().numpy()
        rows, bounds = both_ways[:, :-1], both_ways[:, -1]
        sides = (torch.stack([self.low, self.high], 1) / units[:, None]).tolist()
        misses = np.column_stack([rows, -np.ones(len(rows))])
        found = linprog(np.eye(self.size + 1)[-1], misses, bounds, bounds=[*sides, (0, None)])
        if not found.success or found.fun > 1e-7:
            raise ProblemError(f"the Polytope is empty: {self._contradiction(found.ineqlin.marginals)}")
        point: Tensor = (units * units.new_tensor(found.x[:-1])).clamp(self.low, self.high)
        self.bounds = (reached := self.rows @ point).maximum(self.bounds).where(self.signed, reached)
        return point

    def _contradiction(self, prices: Sequence[float]) -> str:
        names = ["the total"] * self.equalities + [f"row {i}" for i in range(int(self.signed.sum()))]
        involved = zip(names + names[: self.equalities], prices, strict=True)
        blamed = list(dict.fromkeys(name for name, price in involved if abs(price) > 1e-9))
        return f"no control between low and high meets {' and '.join(blamed)}; loosen one of them"

    def project(self, raw: Tensor) -> Tensor:
        flat = raw.reshape(-1, self.size).double()
        if not len(self.rows):
            return flat.clamp(self.low, self.high).to(raw).view_as(raw)
        offset = (flat.detach() - self.inside).nan_to_num(0, 1e30, -1e30)
        near = self.inside + offset / (offset.abs().amax(1, keepdim=True) / (FARTHEST * self.range)).clamp(
            min=1
        )
        u, multipliers = self._nearest(near)
        if flat.requires_grad:
            u = u + self._along_face(u, multipliers, flat - flat.detach())
        return u.to(raw).view_as(raw)

    def _nearest(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest points (n, k) and their multipliers (n, r). Each step takes only the unsettled ones."""
        multipliers = raw.new_zeros(len(raw), len(self.rows))
        unsettled = torch.arange(len(raw), device=raw.device)
        for _ in range(MOST_STEPS):
            own = multipliers[unsettled]
            shifted = raw[unsettled] - own @ self.rows
            excess = shifted.clamp(self.low, self.high) @ self.rows.T - self.bounds
            excess = excess * ((own > 0) | (excess > 0) | ~self.signed)
            open_ = (excess.abs() > TOLERANCE * self.reach).any(1).nonzero()[:, 0]
            if not len(unsettled := unsettled[open_]):
                break
            multipliers[unsettled] = self._newton_step(shifted[open_], own[open_], excess[open_])
        u = (raw - multipliers @ self.rows).clamp(self.low, self.high)
        u[unsettled] = self.inside  # admissible, whatever happens
        return u, multipliers

    def _curvature(self, free: Tensor, active: Tensor) -> Tensor:
        """A D A' on the active rows, for the diagonal D of free controls; (n, r, r) and positive definite."""
        rows = self.rows * active[..., None]
        return torch.baddbmm(torch.ones_like(self.bounds).diag(), rows * free[:, None], rows.mT, beta=DAMPING)

    def _newton_step(self, shifted: Tensor, multipliers: Tensor, excess: Tensor) -> Tensor:
        direction, at_zero = excess, self.signed & (multipliers == 0)
        if len(self.rows) > 1:
            free, active = (shifted > self.low) & (shifted < self.high), ~at_zero | (excess > 0)
            for _ in self.rows:  # a multiplier at zero that would fall stays out
                direction = torch.linalg.solve(self._curvature(free, active), excess * active)
                if not (falling := at_zero & (direction < 0)).any():
                    break
                active = active & ~falling
        direction = direction / direction.abs().amax(1, keepdim=True).clamp(min=1e-300)
        room = (multipliers / -direction).where(self.signed & (direction < 0), torch.inf)
        rise = (excess * direction).sum(1, keepdim=True)
        stride = self._top(shifted, direction @ self.rows, rise).minimum(room.amin(1, keepdim=True))
        return (multipliers + stride * direction).masked_fill(room <= stride, 0)

    def _top(self, shifted: Tensor, speed: Tensor, rise: Tensor) -> Tensor:
        """The stride (n, 1) at which the dual's slope, `rise` at first, reaches zero.

        The slope falls by speed^2 for each control while shifted - stride speed is between its sides.
        """
        crossings = torch.stack([shifted - self.low, shifted - self.high]) / speed
        enters, leaves = crossings.nan_to_num(0, 0, 0).clamp(min=0).aminmax(dim=0)
        knots, order = torch.cat([enters, leaves], 1).sort(1)
        rates = torch.cat([speed.square(), -speed.square()], 1).gather(1, order).cumsum(1)[:, :-1]
        lengths = knots.diff(dim=1)
        falls = (rates := rates.clamp(min=1e-300)) * lengths
        left = rise - (falls.cumsum(1) - falls)
        return knots[:, :1] + (left / rates).clamp(min=0).minimum(lengths).sum(1, keepdim=True)

    def _along_face(self, u: Tensor, multipliers: Tensor, move: Tensor) -> Tensor:
        """The projection's derivative, applied to a move of the raw control."""
        free: Tensor = (u > self.low) & (u < self.high)
        active = (multipliers > 0) | ~self.signed
        move = move * free
        shift: Tensor = torch.linalg.solve(self._curvature(free, active), (move @ self.rows.T) * active)
        return move - (shift @ self.rows) * free

    def inward(self, u: Tensor, direction: Tensor) -> Tensor:
        stride = NUDGE * self.range / direction.double().abs().amax(-1, keepdim=True).clamp(min=1e-300)
        return torch.div(self.project(u + stride * direction) - u, stride).to(direction)

    def corners(self) -> Tensor:
        """Those furthest towards the corners of its box."""
        signs = BoxControls(-torch.ones_like(self.low), torch.ones_like(self.low)).corners()
        far = self.inside + FARTHEST * self.range * signs
        distinct: Tensor = self.project(far).float().unique(dim=0)
        return distinct
