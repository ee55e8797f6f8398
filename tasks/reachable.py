"""A quick look at a server, since the clients of MLflow and Prefect retry for minutes."""

import ssl
import urllib.error
import urllib.request
from urllib.parse import urlsplit

from socc.tasks.errors import BadInput, ServiceError


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def require_reachable(url: str, what: str, variable: str) -> None:
    url = without_credentials(url)
    if not url.startswith(("http://", "https://")):
        raise BadInput(f"{variable} is {url!r}; expected an address that starts with http:// or https://")
    try:
        urllib.request.urlopen(f"{url.rstrip('/')}/health", timeout=10).close()
    except urllib.error.HTTPError:
        pass  # it answers; credentials are its own client's business
    except OSError as error:
        reason = getattr(error, "reason", error)
        if not isinstance(reason, ssl.SSLError):  # and so are certificates
            raise ServiceError(
                f"cannot reach {what} at {url} ({reason}); start it, or correct or unset {variable}"
            ) from error
