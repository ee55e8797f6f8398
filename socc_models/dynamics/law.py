"""The one interface through which the solver knows how the state moves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from torch import Tensor

from socc_models.dynamics.samples import Draws


class Law(Protocol):
    """Dates are (n,) and counted in steps, states are (n, d) and controls (n, k)."""

    def noise(self, draws: Draws, n: int, antithetic: bool) -> Iterator[Tensor]:
        """The noise of n paths, (n, m), step by step. A symmetric law may pair paths 2i and 2i + 1."""

    def step(self, date: Tensor, x: Tensor, u: Tensor, noise: Tensor) -> Tensor:
        """The next state."""


class Dynamics(Law, Protocol):
    """A law that can be trained on."""

    noises: int
    function_names: tuple[str, ...]
    """The user's functions of (t, x, u) that it calls."""

    def nodes(
        self, date: Tensor, x: Tensor, u: Tensor, draws: Draws, strata: int, ruler: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Next states (q, n, d) and weights (q, n), whose weighted sum of any h is unbiased for E[h(X')].

        More `strata` give less noise. A `ruler`, (d,), scales the states where one direction of noise leads.
        """
