"""How the pipeline fails, beyond the solver's own errors."""

import errno
import os
import sqlite3

from socc.tasks.masking import masked

STORAGE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.ENOTDIR)
STORAGE_ADVICE = "check the free space and the permissions there. Finished runs are whole"


class BadInput(ValueError):
    """An option, a run or a stored file that cannot be used. The message says which, and what to do."""


class Damaged(BadInput):
    """A stored run was deleted, or one of its files is not what was written."""


class Unfinished(RuntimeError):
    """A solve that a backtest needs has failed."""


class ServiceError(RuntimeError):
    """A server or a store that the pipeline needs does not answer."""


class Outage(ServiceError):
    """The tracking server has stopped answering, and may come back."""


class Denied(ServiceError):
    """The tracking server does not let this user do that."""


def is_own(error: BaseException) -> bool:
    return type(error).__module__.startswith(("socc.", "socc_models."))


def one_line(error: BaseException) -> str:
    """What went wrong, for a user. Libraries wrap the disk's and the database's own words in pages more."""
    if is_own(error):
        return " ".join(masked(str(error)).split())
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, OSError) and cause.errno in STORAGE_FAULTS:
            place = cause.filename2 or cause.filename or "the stores"
            return f"cannot use {place}: {os.strerror(cause.errno or 0)}; {STORAGE_ADVICE}"
        if isinstance(cause, sqlite3.Error):
            return f"cannot write to the tracking database: {cause}; {STORAGE_ADVICE}"
        if isinstance(cause, ConnectionError):
            return masked(
                f"lost the connection to the tracking or Prefect server ({cause}); run again when it is back"
            )
        cause = cause.__cause__ or cause.__context__
    first = masked(str(error)).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first[:400]} (SOCC_DEBUG=1 shows the traceback)"
