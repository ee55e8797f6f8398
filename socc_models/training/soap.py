"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbasis of each weight matrix's gradients.

Written for small matrices, where a general implementation spends longer in Python than the networks do:
they are padded to one size and stepped as a single stack.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.8, 0.99
REFRESH_EVERY = 25
SMALL = 64  # rows and columns up to which padding costs less than a stack of one's own


class Soap:
    def __init__(self, paces: Mapping[Tensor, float]) -> None:
        """Takes each weight, with the factor on its learning rate."""
        self.weights, self.count = list(paces), 0
        groups: dict[tuple[int, ...], dict[Tensor, float]] = {}
        for weight, pace in paces.items():
            groups.setdefault(tuple(max(side, SMALL) for side in weight.shape[-2:]), {})[weight] = pace
        self.stacks = [Stack(group) for group in groups.values()]

    def prepare(self, rate: float) -> Tensor:
        """The part of a step that needs the host. Returns the rate for `step`, warmed up and debiased."""
        if self.count in (1, 4, 10) or (self.count and self.count % REFRESH_EVERY == 0):
            for stack in self.stacks:
                stack.refresh()
        self.count += 1
        rate *= min(self.count / 20, 1) * (1 - MEMORY**self.count) ** 0.5 / (1 - MOMENTUM**self.count)
        return self.weights[0].new_full((), rate)

    def step(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        """The gradients are in the order of `weights`."""
        by_weight = dict(zip(self.weights, gradients, strict=True))
        with torch.no_grad():
            for stack in self.stacks:
                stack.step([by_weight[weight] for weight in stack.weights], rate)


class Stack:
    """The state of several weights, each a matrix or a stack of them. It changes only in place."""

    def __init__(self, paces: Mapping[Tensor, float]) -> None:
        self.weights = weights = list(paces)
        self.depths = [len(weight) if weight.dim() == 3 else 1 for weight in weights]
        rows, columns = (max(weight.shape[side] for weight in weights) for side in (-2, -1))
        like, depth = self.weights[0], sum(self.depths)
        self.gradient, self.momentum, self.power, self.move = like.new_zeros(4, depth, rows, columns)
        self.rows, self.columns = (like.new_zeros(depth, side, side) for side in (rows, columns))
        self.left, self.right = (like.new_ones(depth, side).diag_embed() for side in (rows, columns))
        each = [pace for pace, count in zip(paces.values(), self.depths, strict=True) for _ in range(count)]
        self.pace, self.tiny = like.new_tensor(each)[:, None, None], like.new_tensor(1e-20)
        self.gradients, self.moves = self.unpadded(self.gradient), self.unpadded(self.move)

    def unpadded(self, stack: Tensor) -> list[Tensor]:
        return [
            part[:, : weight.shape[-2], : weight.shape[-1]].view_as(weight)
            for part, weight in zip(stack.split(self.depths), self.weights, strict=True)
        ]

    def step(self, gradients: Sequence[Tensor], rate: Tensor) -> None:
        for slot, given in zip(self.gradients, gradients, strict=True):
            slot.copy_(given)
        gradient = self.gradient.nan_to_num_(0, 0, 0)
        self.rows.baddbmm_(gradient, gradient.mT, beta=MEMORY)
        self.columns.baddbmm_(gradient.mT, gradient, beta=MEMORY)
        turned = self.left.mT.bmm(gradient).bmm(self.right)
        self.momentum.lerp_(turned, 1 - MOMENTUM)
        self.power.lerp_(turned * turned, 1 - MEMORY)
        move = (self.power + self.tiny).rsqrt_().mul_(self.momentum).mul_(self.pace * rate)
        torch.bmm(self.left.bmm(move), self.right.mT, out=self.move)
        for weight, own in zip(self.weights, self.moves, strict=True):
            weight.sub_(own)

    def refresh(self) -> None:
        left, right = self.eigenbasis(self.rows, -2), self.eigenbasis(self.columns, -1)
        before, after = left.mT @ self.left, self.right.mT @ right
        self.momentum.copy_(before @ self.momentum @ after)
        self.power.copy_(before.square() @ self.power @ after.square())
        self.left.copy_(left)
        self.right.copy_(right)

    def eigenbasis(self, grams: Tensor, side: int) -> Tensor:
        """Of each weight's own block, so that the padding never mixes in."""
        basis = torch.zeros_like(grams)
        for gram, own, weight in zip(
            grams.split(self.depths), basis.split(self.depths), self.weights, strict=True
        ):
            size = weight.shape[side]
            block = gram[:, :size, :size].double().nan_to_num(0, 0, 0)
            own[:, :size, :size] = torch.linalg.eigh(block).eigenvectors
        return basis
