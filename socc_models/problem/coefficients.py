"""Fixed numbers in a problem's equations."""

from __future__ import annotations

import torch
from torch import Tensor


class Coefficients:
    """They are copied to each device only once, since a CUDA graph cannot replay a copy from the host."""

    def __init__(self, values: object) -> None:
        self._values = torch.as_tensor(values, dtype=torch.float64, device="cpu").detach().clone()
        self._copies: dict[tuple[torch.device, torch.dtype], Tensor] = {}

    def to(self, like: Tensor) -> Tensor:
        key = like.device, like.dtype
        if key not in self._copies:
            self._copies[key] = self._values.to(like)
        return self._copies[key]
