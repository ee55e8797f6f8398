"""How many of torch's threads a stage trains on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

WORTH_SHARING = 2**15  # numbers in a batch of states, controls or noises


@contextmanager
def threads_for(numbers: int) -> Iterator[None]:
    """A small update takes longer to hand between cores than to do on one."""
    available = torch.get_num_threads()
    torch.set_num_threads(available if numbers >= WORTH_SHARING else 1)
    try:
        yield
    finally:
        torch.set_num_threads(available)
