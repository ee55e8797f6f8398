"""Showing a person how far a solve has come."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from socc_models.settings import Progress


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook's cell."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


@contextmanager
def progress_bar(stage: str, shown: bool) -> Iterator[Progress]:
    layout = "{desc:<17}{percentage:3.0f} % |{bar:30}| {elapsed}"
    with tqdm(desc=stage, total=1, bar_format=layout, disable=not shown) as bar:

        def advance(done: int, total: int, loss: float) -> None:
            bar.total = total  # it grows when a stage decides to go on
            bar.update(done - bar.n)

        yield advance
        bar.update(bar.total - bar.n)
