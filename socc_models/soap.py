"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of each weight matrix's gradients.

Written for small matrices, where a general implementation spends longer in Python than the networks do.
"""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.99
REFRESH_EVERY = 25


class Soap:
    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.matrices = [Matrix(weight) for weight in weights]
        self.count = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Descend each weight's `grad`, and clear it."""
        self.count += 1
        rate *= (1 - MEMORY**self.count) ** 0.5 / (1 - MOMENTUM**self.count)
        refresh = self.count in (1, 4, 10) or self.count % REFRESH_EVERY == 0
        for matrix in self.matrices:
            matrix.step(rate, refresh)


class Matrix:
    """The state for one weight matrix, or a stack of them."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight
        self.momentum, self.power = torch.zeros_like(weight), torch.zeros_like(weight)
        self.rows, self.columns = self.power @ self.power.mT, self.power.mT @ self.power
        self.left, self.right = self.rows, self.columns

    def step(self, rate: float, refresh: bool) -> None:
        grad, self.weight.grad = self.weight.grad, None
        if grad is None:
            return
        grad = grad.nan_to_num_(0, 0, 0)
        self.rows.lerp_(grad @ grad.mT, 1 - MEMORY)
        self.columns.lerp_(grad.mT @ grad, 1 - MEMORY)
        if refresh:
            self.rotate(eigenbasis(self.rows), eigenbasis(self.columns))
        turned = self.left.mT @ grad @ self.right
        self.momentum.lerp_(turned, 1 - MOMENTUM)
        self.power.lerp_(turned.square(), 1 - MEMORY)
        move = self.momentum * (self.power + 1e-20).rsqrt()
        self.weight.sub_(self.left @ move @ self.right.mT, alpha=rate)

    def rotate(self, left: Tensor, right: Tensor) -> None:
        before, after = left.mT @ self.left, self.right.mT @ right
        self.momentum = before @ self.momentum @ after
        self.power = before.square() @ self.power @ after.square()
        self.left, self.right = left, right


def eigenbasis(gram: Tensor) -> Tensor:
    basis: Tensor = torch.linalg.eigh(gram.double().nan_to_num(0, 0, 0)).eigenvectors
    return basis.to(gram.dtype)
