"""The one interface through which the solver knows how the state moves."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from torch import Tensor

from socc_models.dynamics.draws import Draws, Shocks


class Law(Protocol):
    """Dates are (n,) and counted in steps, states are (n, d) and controls (n, k)."""

    def noise(self, draws: Draws, n: int, antithetic: bool, wildness: Tensor | None) -> Iterator[Tensor]:
        """The noise of n paths, as `Shocks.along` gives it."""

    def step(self, date: Tensor, x: Tensor, u: Tensor, noise: Tensor) -> Tensor:
        """The next state."""


class Dynamics(Law, Protocol):
    """A law that can be trained on."""

    noises: int
    numbers: int
    """About how many a step holds for each path, besides its state and control."""
    remembers: bool
    """Whether a path's noise depends on its past, so that only its own next row may follow."""
    function_names: tuple[str, ...]
    """The user's functions that it calls."""

    def some_noise(self, n: int) -> Tensor:
        """(n, m) that depend on the problem alone, to probe the user's functions with."""

    def shocks(self, paths: Tensor) -> Shocks:
        """What makes paths from a stored set of noise, (n, N, m)."""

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
        """Next states (q, n, d) and weights (q, n), whose weighted sum of any h is unbiased for E[h(X')].

        More `strata` give less noise. A `ruler`, (d,), scales the states where one direction of noise leads.
        `own` is the noise that each path really meets next, which a law that `remembers` needs.
        """

    def is_lopsided(self, date: Tensor, x: Tensor, u: Tensor, ruler: Tensor) -> bool:
        """Whether one direction carries most of the noise at these points."""
