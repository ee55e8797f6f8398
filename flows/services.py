"""Helper processes that live exactly as long as the command that needs them.

A service runs in a session of its own, so that Ctrl-C reaches the command alone, which can then still
use the service to record that it was stopped. It watches a pipe from the command and ends when that
closes, so that not even SIGKILL leaves it behind.
"""

import gc
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from socc.flows import prefect_tables
from socc.tasks.errors import ServiceError
from socc.tasks.reachable import require_reachable

LOOPBACK = "127.0.0.1"


class Service:
    """`with Service("prefect"):` runs `SERVICES["prefect"](folder, *arguments)` in a new process."""

    def __init__(self, name: str, *arguments: str, environment: Mapping[str, str] | None = None) -> None:
        self.name = name
        self.folder = Path(tempfile.mkdtemp(prefix=f"socc-{name}-"))
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", __spec__.name, str(self.folder), name, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=dict(environment or os.environ, PYTHONSAFEPATH="1"),  # users' files shadow no module
                text=True,
                start_new_session=True,
            )

    def __enter__(self) -> Service:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.wait_procs(_kill_descendants(self.process.pid), timeout=0.5)
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def read_line(self) -> str:
        """The next line that the service prints; its first is its address."""
        assert self.process.stdout is not None
        if line := self.process.stdout.readline():
            return str(line).rstrip("\n")
        raise self.failure()

    def failure(self) -> ServiceError:
        log = (self.folder / "log").read_text(errors="replace").strip().splitlines()
        return ServiceError(f"the local {self.name} process stopped: {log[-1] if log else 'no reason given'}")


@contextmanager
def prefect_api(*, full: bool = False) -> Iterator[Callable[[], str]]:
    """Use `PREFECT_API_URL`, or else start a private server. Enter this before importing Prefect.

    Yields a function that waits for the API and returns its address, so that the caller's own
    start-up runs beside the server's. Only a `full` server fires schedules and has a UI.
    """
    if url := os.environ.get("PREFECT_API_URL"):
        require_reachable(url, "the Prefect server", "PREFECT_API_URL")
        yield lambda: url
        return
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    with Service("prefect", "full" if full else "api", environment=inherited) as server:
        private = os.environ["PREFECT_API_URL"] = server.read_line()

        def ready() -> str:
            server.read_line()
            return private

        yield ready


def free_port(wanted: int) -> int | None:
    """`wanted` if it is free; 0 asks for any."""
    with suppress(OSError), socket.create_server((LOOPBACK, wanted)) as listener:
        return int(listener.getsockname()[1])
    return None


def _kill_descendants(pid: int) -> list[psutil.Process]:
    root = psutil.Process(pid)
    if pid != os.getpid():
        root.suspend()  # or it would replace the workers that it loses
    descendants: list[psutil.Process] = root.children(recursive=True)
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return descendants


def _end_with_parent(folder: Path) -> None:
    os.read(0, 1)
    _kill_descendants(os.getpid())
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _prefect(folder: Path, kind: str) -> None:
    """A Prefect server whose database is thrown away with it: MLflow is the lasting record."""
    listener = socket.create_server((LOOPBACK, 0))
    address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
    print(f"{address}/api", flush=True)
    full = kind == "full"
    migrate = full or not prefect_tables.schema_is_known()
    os.chdir(folder)  # away from the user's prefect.toml and .env
    os.environ.update(
        PREFECT_HOME=str(folder),
        PREFECT_API_URL=f"{address}/api",
        PREFECT_SERVER_CORS_ALLOWED_ORIGINS=address,
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START=str(migrate),
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START="false",
        PREFECT_SERVER_UI_ENABLED=str(full),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(folder / "ui"),
    )
    gc.disable()  # imports make no garbage, and looking for it takes a fifth of their time
    import uvicorn
    from prefect.server.api.server import create_app

    if not migrate:
        prefect_tables.create_tables("prefect.db")
    app = create_app(webserver_only=not full, final=True)
    gc.freeze()
    gc.enable()
    print("ready", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run(sockets=[listener])


def _dask(folder: Path, workers: str) -> None:
    """Worker processes of one thread each."""
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    import dask
    from distributed import LocalCluster
    from distributed.utils import get_mp_context

    dask.config.set({"distributed.worker.profile.enabled": False})  # it samples stacks 100 times a second
    # One process imports torch, MLflow and Prefect, and every worker is a fork of it.
    if len(bytes(folder)) < 70:  # room for its socket, whose path may have 107 bytes
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    get_mp_context().set_forkserver_preload(["distributed", "socc.tasks.stages", "prefect_dask.task_runners"])
    with LocalCluster(
        n_workers=int(workers),
        threads_per_worker=1,
        memory_limit=0,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        worker_dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=folder,
    ) as cluster:
        print(cluster.scheduler_address, flush=True)
        threading.Event().wait()


def _mlflow(_: Path, database: str, artifacts: str, port: str) -> None:
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # seven more processes, for nothing used here
    stores = ["--backend-store-uri", database, "--default-artifact-root", artifacts, "--no-serve-artifacts"]
    server = ["--host", LOOPBACK, "--port", port, "--workers", "1"]
    process = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *stores, *server], stdout=sys.stderr
    )
    while process.poll() is None:
        with suppress(OSError):
            socket.create_connection((LOOPBACK, int(port))).close()
            print("ready", flush=True)
            process.wait()
        time.sleep(0.1)


def _schedule(_: Path, deployment: str) -> None:
    from socc.flows.schedule import run_firings

    run_firings(deployment)


SERVICES: dict[str, Callable[..., None]] = {
    "prefect": _prefect,
    "dask": _dask,
    "mlflow": _mlflow,
    "schedule": _schedule,
}

if __name__ == "__main__":
    os.environ["TMPDIR"] = sys.argv[1]  # so that what a killed service leaves goes with its folder
    threading.Thread(target=_end_with_parent, args=[Path(sys.argv[1])], daemon=True).start()
    SERVICES[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
