"""The Euler step of a diffusion, X' = X + drift dt + sigma dW, and what only a diffusion has."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from socc_models.dynamics.draws import Draws, Shocks
from socc_models.dynamics.functions import REAL, Functions, draw_starts
from socc_models.dynamics.quadrature import diffuse, has_main_direction, quadrature_nodes, stencil
from socc_models.dynamics.shocks import NormalShocks
from socc_models.problem.statement import check_size


class Diffusion:
    function_names: tuple[str, ...] = ("drift", "diffusion")
    remembers = False

    def __init__(self, call: Functions, u: Tensor) -> None:
        """`u` is any admissible control."""
        self.call, self.dt = call, call.problem.dt
        x = draw_starts(call.problem, 7, seed=0).to(call.device, REAL)
        sigma = call("diffusion", x[:, 0] * 0, x, u.repeat(len(x), 1))
        self.noises = call.noises = sigma.shape[-1]
        self.numbers = sigma[0].numel() if sigma.dim() == 3 else 0
        check_size("noises", self.noises)

    def moments(self, date: Tensor, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of the next state, and sigma, (n, d, m) or (d, m)."""
        t = self.call.clock(date)
        return x.add(self.call("drift", t, x, u), alpha=self.dt), self.call("diffusion", t, x, u)

    def some_noise(self, n: int) -> Tensor:
        return torch.full((n, self.noises), self.dt**0.5, dtype=REAL, device=self.call.device)

    def shocks(self, paths: Tensor) -> Shocks:
        return NormalShocks(paths)

    def noise(self, draws: Draws, n: int, antithetic: bool, wildness: Tensor | None) -> Iterator[Tensor]:
        return draws.shocks.along(draws, n, antithetic, wildness)

    def step(self, date: Tensor, x: Tensor, u: Tensor, noise: Tensor) -> Tensor:
        mean, sigma = self.moments(date, x, u)
        return mean + diffuse(sigma, noise)

    def nodes(
        self,
        date: Tensor,
        x: Tensor,
        u: Tensor,
        draws: Draws,
        strata: int,
        ruler: Tensor | None,
        own: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        return quadrature_nodes(*self.moments(date, x, u), self.dt, ruler, draws, strata)

    def is_lopsided(self, date: Tensor, x: Tensor, u: Tensor, ruler: Tensor) -> bool:
        return has_main_direction(self.moments(date, x, u)[1] / ruler[:, None])

    def reach(self, date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """(d,): about how far each state would move by the horizon, at the pace that it has here."""
        t, horizon = self.call.clock(date), self.call.problem.horizon
        drift, sigma = (self.call(name, t, x, u).double() for name in self.function_names)
        variance = sigma.square().sum(-1).view(-1, x.shape[1]).mean(0)
        return drift.abs().mean(0) * horizon + (variance * horizon).sqrt()

    @torch.enable_grad()
    def integrand(self, later: Callable[[Tensor], Tensor], date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """sigma' D later, (n, m), with the gradient averaged over where the step may end."""
        mean, sigma = self.moments(date, x, u)
        shocks = diffuse(sigma, stencil(self.noises, x.device)[:, None].expand(-1, len(x), -1))
        ends = mean.add(shocks, alpha=self.dt**0.5).detach().requires_grad_()
        (slope,) = torch.autograd.grad(later(ends).sum(), ends)
        loading: Tensor = (slope.nan_to_num().mean(0)[..., None] * sigma.detach()).sum(1)
        return loading

    @torch.enable_grad()
    def dynkin(self, phi: Callable[[Tensor, Tensor], Tensor], date: Tensor, x: Tensor, u: Tensor) -> Tensor:
        """(d_t + drift . D + tr(sigma sigma' D^2) / 2) phi(date, x), (n,)."""
        mean, sigma = self.moments(date, x, u)
        date, x = date.clone().requires_grad_(), x.clone().requires_grad_()
        in_date, slope = torch.autograd.grad(phi(date, x).sum(), (date, x), create_graph=True)
        result = (in_date + (slope * (mean - x.detach())).sum(1)) / self.dt
        for column in sigma.unbind(-1):
            (curvature,) = torch.autograd.grad((slope * column).sum(), x, create_graph=True)
            result = result + (curvature * column).sum(1) / 2
        return result
