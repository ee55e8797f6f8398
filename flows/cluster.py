"""The Dask cluster that a batch of solves runs on: a local one, or the user's own."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from socc.tasks.errors import BadInput, ServiceError

MOST_SOLVES = 1000


@contextmanager
def cluster(
    scheduler: str | None, workers: int | None, solves: int, device: str
) -> Iterator[Callable[[], str]]:
    """Yields a function that waits for the scheduler and returns its address."""
    from socc.flows.services import Service

    if scheduler is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        with Service("dask", str(min(workers or cores, solves))) as local:
            from socc_models.dynamics.functions import pick_device

            pick_device(device)
            yield local.read_line
        return
    if workers:
        raise BadInput("--workers starts a local cluster and --scheduler names another; give one of them")
    try:
        parts = urlsplit(scheduler if "://" in scheduler else f"tcp://{scheduler}")
        host, port = parts.hostname or "", parts.port or 8786
    except ValueError:
        raise BadInput(f"--scheduler is {scheduler!r}; expected an address such as tcp://HOST:8786") from None
    if host not in ("127.0.0.1", "localhost", "::1") and not all(
        os.environ.get(name, "").startswith("http") for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL")
    ):
        raise BadInput(
            "workers on other machines need MLFLOW_TRACKING_URI and PREFECT_API_URL set to servers"
        )
    try:
        socket.create_connection((host, port), timeout=10).close()
    except OSError as error:
        raise ServiceError(f"cannot reach the Dask scheduler at {scheduler} ({error}); start it") from error
    yield lambda: scheduler
