"""MLflow's client, made to give up on a silent server and to say why a request failed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from socc.tasks.credentials import without_credentials
from socc.tasks.errors import Denied, Outage, ServiceError
from socc.tasks.reachable import why_unreachable

if TYPE_CHECKING:
    from mlflow import MlflowClient

SECONDS_OF_SILENCE = 15.0
SECONDS_BETWEEN_PROBES = 2.0


def connect(uri: str) -> MlflowClient:
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    return cast("MlflowClient", _Watched(client, uri)) if uri.startswith(("http://", "https://")) else client


def pages(search: Callable[..., Any]) -> Iterator[Any]:
    """All that one of the client's searches finds."""
    page = search(page_token=None)
    yield from page
    while page.token:
        yield from (page := search(page_token=page.token))


def patiently[T](action: Callable[[], T], seconds: float) -> T:
    """Repeat an action that is safe to repeat, through an outage of up to that many seconds."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return action()
        except Outage:
            if time.monotonic() > deadline:
                raise
            time.sleep(SECONDS_BETWEEN_PROBES)


class _Watched:
    """A timeout cannot tell a slow request from a hung server, so ask after the server's health instead."""

    def __init__(self, client: MlflowClient, uri: str) -> None:
        self._client, self._address, self._down = client, without_credentials(uri), False

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._client, name)
        return partial(self._call, found) if callable(found) else found

    def _call[T](self, method: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
        # Or every step of tidying up after an outage would wait as long again.
        if self._down and (reason := why_unreachable(self._address, SECONDS_BETWEEN_PROBES)):
            raise self._outage(reason)
        self._down = False
        answer, heard = _in_background(partial(method, *arguments, **options)), time.monotonic()
        while not wait([answer], SECONDS_BETWEEN_PROBES).done:
            left = max(heard + SECONDS_OF_SILENCE - time.monotonic(), 1.0)
            if not (reason := why_unreachable(self._address, left)):
                heard = time.monotonic()
            elif time.monotonic() - heard >= SECONDS_OF_SILENCE and not answer.done():
                raise self._outage(reason)
        if (error := answer.exception()) and (explained := self._explain(error)):
            raise explained from error
        return answer.result()

    def _outage(self, reason: str) -> Outage:
        self._down = True
        return Outage(
            f"the tracking server at {self._address} stopped answering ({reason}); run the same command "
            "when it is back, and it resumes after the last finished stage"
        )

    def _explain(self, error: BaseException) -> ServiceError | None:
        import requests
        from mlflow.exceptions import MlflowException

        status = None
        if isinstance(error, requests.HTTPError) and error.response is not None:  # from a file's transfer
            status = error.response.status_code
        elif isinstance(error, MlflowException):
            status = error.get_http_status_code()
        if status == 401:
            return ServiceError(
                f"the tracking server at {self._address} did not accept the login; set "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
            )
        if status == 403:
            return Denied(
                f"the tracking server at {self._address} denied permission; ask the experiment's owner for "
                "it, or name an experiment of your own in MLFLOW_EXPERIMENT_NAME"
            )
        if status is not None and status < 500:
            return None
        if reason := why_unreachable(self._address, SECONDS_OF_SILENCE / 3):
            return self._outage(reason)
        # It is back already, or a proxy answers in its place.
        lost = (requests.ConnectionError, requests.Timeout, requests.exceptions.RetryError)
        failures = (error, error.__context__)
        if any(isinstance(failure, requests.exceptions.SSLError) for failure in failures):
            return None
        if status in (502, 503, 504) or any(isinstance(failure, lost) for failure in failures):
            return self._outage("a request failed at every try")
        return None


def _in_background[T](action: Callable[[], T]) -> Future[T]:
    """An executor's threads would hold up the process's exit."""
    answer: Future[T] = Future()

    def act() -> None:
        try:
            answer.set_result(action())
        except BaseException as error:
            answer.set_exception(error)

    threading.Thread(target=copy_context().run, args=[act], daemon=True).start()
    return answer
