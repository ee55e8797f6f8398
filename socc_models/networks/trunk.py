"""The hidden layers that a policy and a critic both have."""

from __future__ import annotations

import math
from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn.functional import pad, silu

from socc_models.dynamics.draws import Draws
from socc_models.networks.features import CONTEXT, FEW_STATES, WAVES, Encoder, Features

FORMS = 3  # linear maps in a policy, and quadratic forms in a critic
Weights = Mapping[str, Tensor]


def new_weights(encode: Encoder, width: int, plain: int, form: tuple[int, ...], draws: Draws) -> Weights:
    """A trunk with `plain` outputs and a gate for each form. It starts as the zero function."""
    states, series = len(encode.scales.state_mean), encode.context_size - CONTEXT
    # The inputs in the order of Features.inputs. Those that add detail start small.
    sizes = (
        [1.0] * (CONTEXT - WAVES)
        + [0.2] * WAVES
        + [0.5] * (series + encode.margins)
        + [states**-0.25] * states
        + [1]
        + [0.3] * len(encode.scales.span)
    )
    first = draws.normal(len(sizes), width)
    return {
        "first": first * first.new_tensor(sizes)[:, None] / 2,
        "second": draws.normal(width, width) * 1.4 / math.sqrt(width),
        "third": draws.normal(width, width) * 1.4 / math.sqrt(width),
        "last": pad(draws.normal(FORMS, width) / math.sqrt(width), (0, 0, plain, 0)),
        "forms": first.new_zeros(form),
    } | ({"dates": first.new_zeros(encode.embedded, width)} if encode.embedded else {})


class Trunk(nn.Module):
    """Three hidden layers on the date, alpha, the state, and F and G, which bring their kinks with them.

    Where the problem's data are jagged in time, each date also adds a learned vector to the first layer.
    """

    def __init__(self, weights: Weights, encode: Encoder) -> None:
        super().__init__()
        self.scales, self.encode, self.states = encode.scales, encode, len(encode.scales.state_mean)
        self.first, self.second, self.third, self.last, self.forms = (
            nn.Parameter(weights[name].detach().clone())
            for name in ("first", "second", "third", "last", "forms")
        )
        self.dates = nn.Parameter(weights["dates"].detach().clone()) if encode.embedded else None

    @property
    def weights(self) -> Weights:
        return dict(self.named_parameters())

    def decay(self, rate: Tensor) -> None:
        """Weaken the hidden layers' hold on many states, so that the forms take over all that they can."""
        if self.states > FEW_STATES:
            self.first.detach()[self.encode.context_size + self.encode.margins :].mul_(
                1 - rate * (0.5 * (1 - FEW_STATES / self.states))
            )

    def outputs(self, seen: Features, first: Tensor, last: Tensor) -> Tensor:
        """(outputs, points), through these first and last layers."""
        layer = seen.inputs.flatten(1).T @ first
        if self.dates is not None:
            layer = layer + self.dates.index_select(0, seen.row.expand(seen.inputs.shape[1:]).flatten())
        return last @ silu(silu(silu(layer) @ self.second) @ self.third).T
