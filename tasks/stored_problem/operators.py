"""The aten operators that a stored graph may call. Each does arithmetic on its arguments and nothing else."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

SHAPING = """alias cat clone constant_pad_nd copy detach diag_embed diagonal expand flip gather index
    index_add index_copy index_fill index_put index_select masked_fill permute repeat reshape roll scatter
    scatter_add scatter_reduce select slice split split_with_sizes squeeze stack t take _to_copy
    transpose tril triu unbind unfold unsqueeze embedding"""
MAKING = """arange empty empty_like eye fill full full_like linspace logspace new_empty new_full new_ones
    new_zeros ones ones_like scalar_tensor zero zeros zeros_like"""
DRAWING = """bernoulli binomial cauchy exponential geometric log_normal multinomial normal poisson rand
    rand_like randint randint_like randn randn_like random randperm _sample_dirichlet _standard_gamma
    uniform"""
COMPUTING = """addmm addmv all amax amin aminmax any argmax argmin baddbmm bmm bucketize _cdist_forward
    convolution cummax cummin cumprod cumsum dot elu floor_divide gelu hardtanh kthvalue leaky_relu
    linalg_cross linalg_vector_norm log_sigmoid_forward _log_softmax logcumsumexp logsumexp max mean median
    min mm mv nansum native_batch_norm native_layer_norm prod searchsorted _softmax softplus sort
    special_log_ndtr std sum topk trace var where"""
LISTED = frozenset(f"{SHAPING} {MAKING} {DRAWING} {COMPUTING}".split())
BOUND = frozenset(
    ("cat", "mm", "mv", "reshape", "select", "split_with_sizes", "stack", "unbind", "unsqueeze")
)


@cache
def operator(name: str) -> Callable[..., Any] | None:
    """A listed operator or one that acts on each element, in place or not, by a name such as mul.Tensor."""
    packet, _, overload = name.partition(".")
    plain = packet.removesuffix("_")
    try:
        found = getattr(getattr(torch.ops.aten, packet), overload)
        family = getattr(torch.ops.aten, plain)
        elementwise = any(torch.Tag.pointwise in getattr(family, each).tags for each in family.overloads())
    except AttributeError:
        return None
    if not isinstance(found, torch._ops.OpOverload) or not (plain in LISTED or elementwise):
        return None
    # torch's own binding takes the same arguments, and half the time.
    bound = getattr(torch._C._VariableFunctions, packet, None) if elementwise or plain in BOUND else None
    chosen: Callable[..., Any] = bound or found.op
    return chosen


def is_pure(name: str) -> bool:
    """Whether it neither writes to an argument nor draws."""
    packet, _, overload = name.partition(".")
    found: Any = operator(name) and getattr(getattr(torch.ops.aten, packet), overload)
    return bool(
        found and not found._schema.is_mutable and torch.Tag.nondeterministic_seeded not in found.tags
    )
