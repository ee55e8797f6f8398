"""The CUDA fast path: batches sized for the card, and the training step replayed as one graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from socc_models.dynamics.system import System
from socc_models.errors import ProblemError
from socc_models.networks.features import state_terms
from socc_models.networks.threshold import GRID

Run = Callable[[], Tensor]
Capture = Callable[[Run], Run]
"""Records a run's operations; the result repeats them on the same memory, without Python."""

WARM_UP = 3
LARGEST_MULTIPLE = 16


class Replay:
    """A step whose arguments are tensors, named tuples of them, or None; their shapes must not change."""

    def __init__(self, step: Callable[..., Tensor], capture: Capture) -> None:
        self.step, self.capture = step, capture
        self.absent: list[bool] = []

    def __call__(self, *arguments: Any) -> Tensor:
        absent = [argument is None for argument in arguments]
        if absent != self.absent:  # the step takes other branches
            self.absent, self.slots = absent, tuple(map(cloned, arguments))
            self.run = self.capture(lambda: self.step(*self.slots))
        for slot, given in zip(tensors(self.slots), tensors(arguments), strict=True):
            slot.copy_(given)
        return self.run()


def cloned(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(cloned, value))
    return None if value is None else value.clone()


def tensors(values: tuple[Any, ...]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from tensors(value)
        elif value is not None:
            yield value


def cuda_graph(generator: torch.Generator, run: Run) -> Run:
    """A Capture, as torch's notes on CUDA semantics lay out. The warm-up runs are real training steps."""
    with torch.cuda.device(generator.device):
        graph, main, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Stream()
        if torch.__version__ < "2.14":  # as in CUDA images; later ones register it themselves
            graph.register_generator_state(generator)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            for _ in range(WARM_UP):
                run()
            try:
                # Prefect's and MLflow's threads must not be able to spoil the capture.
                with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
                    result = run()
            except (RuntimeError, ProblemError) as error:
                raise ProblemError(
                    "the training step cannot be replayed as a CUDA graph. The problem's functions must keep "
                    "their constants on the GPU and never read a value back; or else set cuda=eager. "
                    f"The cause: {error.__context__ or error}"
                ) from error
        main.wait_stream(side)

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def batch_for_card(system: System, batch: int, processors: int, memory: int) -> int:
    """A multiple of the batch that gives every processor work, within an eighth of the card's bytes."""
    # The features of a rollout's worth of batches, and the copies of the diffusion that autograd keeps.
    bytes_per_point = 4 * (
        128 * (3 * system.states + state_terms(system.states) + 32) + 8 * system.states * system.noises
    )
    if system.thresholds:  # each start tries a grid of thresholds
        bytes_per_point *= GRID
    return batch * max(min(processors // 8, memory // (8 * bytes_per_point * batch), LARGEST_MULTIPLE), 1)
