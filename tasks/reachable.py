"""A quick look at a server, since the clients of MLflow and Prefect retry for minutes."""

import http.client
import ssl
import urllib.error
import urllib.request

from socc.tasks.credentials import without_credentials
from socc.tasks.errors import BadInput, ServiceError


def require_reachable(url: str, what: str, variable: str) -> None:
    url = without_credentials(url)
    if not url.startswith(("http://", "https://")):
        raise BadInput(f"{variable} is {url!r}; expected an address that starts with http:// or https://")
    if reason := why_unreachable(url, 10):
        raise ServiceError(
            f"cannot reach {what} at {url} ({reason}); start it, or correct or unset {variable}"
        )


def why_unreachable(url: str, seconds: float) -> str | None:
    """None if the server answers within that time."""
    try:
        urllib.request.urlopen(f"{url.rstrip('/')}/health", timeout=seconds).close()
    except urllib.error.HTTPError:
        pass  # it answers; credentials are its own client's business
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", error)
        if not isinstance(reason, ssl.SSLError):  # and so are certificates
            return str(reason) or type(reason).__name__
    return None
