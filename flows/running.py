"""How a command starts and ends: signals, one-line errors and exit statuses."""

import gc
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import NoReturn

import click

from socc.tasks.errors import BadInput, one_line
from socc.tasks.masking import masked

BAD_INPUT, INFEASIBLE, OTHER = 2, 3, 1
SECONDS_TO_STOP = 4.0
STANDARD_OUTPUT = sys.stdout


class Stopped(KeyboardInterrupt):
    """Ctrl-C, SIGTERM or a closed terminal."""


def run(command: Callable[[], int | None]) -> NoReturn:
    debugging, shared_prefect = os.environ.get("SOCC_DEBUG"), os.environ.get("PREFECT_API_URL")
    if not debugging:
        warnings.simplefilter("ignore")
    gc.set_threshold(100_000, 20, 20)  # the default spends a fifth of the imports' time finding no garbage
    stopping = _stop_on_signals()
    _keep_loopback_direct()
    try:
        status = command() or 0
    except BaseException as error:
        if debugging:
            print(masked(traceback.format_exc(), ()), end="", file=sys.stderr)
        status = _report(Stopped() if stopping.is_set() else error)
    with suppress(OSError):
        sys.stdout.flush()
    if shared_prefect:
        sys.exit(status)  # Prefect's exit hooks send the last task states
    os._exit(status)  # they would wait for the private server, which has gone


def print_json(value: object) -> None:
    from socc.tasks.files import to_json

    print(to_json(value), file=STANDARD_OUTPUT, flush=True)


def complain(message: str) -> None:
    print(f"socc: {printable(message)}", file=sys.stderr)


def _keep_loopback_direct() -> None:
    """httpx, requests and urllib send even loopback through `http_proxy`, where it means another machine."""
    listed = os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).strip()
    if listed != "*":
        hosts = dict.fromkeys([*filter(None, listed.split(",")), "127.0.0.1", "localhost", "::1"])
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)


def _stop_on_signals() -> threading.Event:
    stopping, tidying = threading.Event(), threading.Event()

    def stop(number: int, frame: FrameType | None) -> None:
        if not stopping.is_set():
            stopping.set()
            _after(SECONDS_TO_STOP, _give_up)
        if tidying.is_set():  # a second signal must not cut that short
            return
        if _in_transaction(frame):
            _after(0.02, lambda: os.kill(os.getpid(), number))
            return
        tidying.set()
        raise Stopped

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, stop)
    return stopping


def _in_transaction(frame: FrameType | None) -> bool:
    """An exception there can leave SQLite locked against the write that marks the runs KILLED."""
    modules = {each.f_globals.get("__name__") for each, _ in traceback.walk_stack(frame)}
    return "mlflow.store.tracking.sqlalchemy_store" in modules and "alembic.command" not in modules


def _after(seconds: float, action: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()


def _give_up() -> None:
    """Tidying takes too long. The next solve marks the runs KILLED."""
    _after(0.5, lambda: os._exit(OTHER))  # even printing may block
    os._exit(_report(Stopped()))


def _report(error: BaseException) -> int:
    solver = sys.modules.get("socc_models.errors")  # if it was never imported, it raised nothing
    details = {}
    if isinstance(error, KeyboardInterrupt | click.Abort):
        status, message = OTHER, "stopped; finished stages are kept, and the same command resumes after them"
    elif isinstance(error, click.ClickException):
        status, message = BAD_INPUT, " ".join(error.format_message().split())
    elif solver and isinstance(error, solver.InfeasibleBudget):
        status, message, details = INFEASIBLE, one_line(error), {"least_budget": error.least_budget}
    else:
        bad = isinstance(error, BadInput) or (solver and isinstance(error, solver.ProblemError))
        status, message = BAD_INPUT if bad else OTHER, one_line(error)
    with suppress(OSError):
        complain(message)
        if "--json" in sys.argv:
            print_json({"error": message} | details)
    return status


def printable(text: object) -> str:
    """Names from users' files must not steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in str(text))
