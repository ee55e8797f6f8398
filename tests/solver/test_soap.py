"""The optimiser, on problems whose answers are known."""

import torch

from socc_models.training.soap import Soap

SHAPES = ((3, 7), (8, 8), (2, 4, 4), (70, 5))


def test_weights_stepped_together_solve_their_own_ill_conditioned_regressions():
    generator = torch.Generator().manual_seed(0)
    aims = [torch.randn(shape, generator=generator) for shape in SHAPES]
    rotations = [torch.linalg.qr(torch.randn(2 * [shape[-1]], generator=generator)).Q for shape in SHAPES]
    stretches = [rotation * torch.logspace(0, -1, len(rotation)) for rotation in rotations]
    weights, frozen = [torch.zeros(shape, requires_grad=True) for shape in SHAPES], torch.zeros(5, 5)
    optimiser = Soap(dict.fromkeys(weights, 1.0) | {frozen: 0.0})
    for iteration in range(600):
        misses = [(w - aim) @ stretch for w, aim, stretch in zip(weights, aims, stretches, strict=True)]
        gradients = torch.autograd.grad([miss.square().sum() for miss in misses], weights)
        optimiser.step([*gradients, torch.ones(5, 5)], optimiser.prepare(0.1 * (1 - iteration / 600)))
    torch.testing.assert_close(weights, aims, atol=1e-3, rtol=0)
    assert not frozen.any()
