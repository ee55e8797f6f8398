"""A password in a tracking URI goes to its server and nowhere else."""

import os
import re
from urllib.parse import unquote

from socc.tasks.errors import BadInput
from socc.tasks.masking import is_secret_name

VARIABLE = "MLFLOW_TRACKING_URI"
HTTP = re.compile(r"\s*https?:", re.I)
# Wider than the standard, since people leave out the scheme and do not encode their passwords.
LOGIN = re.compile(
    r"(?!https?://[^/:@]*(?::\d+)?/)"  # this has no login, whatever its path holds
    r"(?P<scheme>\s*[\w+.-]+:/+|)(?P<user>[^:/]*)(?::(?!//)(?P<password>.*))?@",
    re.I | re.S,
)
OPTION = re.compile(r"(?<=[?&])(?P<name>[^=&]*)=[^&]*&?")


def without_credentials(uri: str) -> str:
    """The address, fit to store and to show. That of a database keeps its user."""
    if login := LOGIN.match(uri):
        user = f"{login['user']}@" if login["user"] and not HTTP.match(uri) else ""
        uri = login["scheme"] + user + uri[login.end() :]
    return OPTION.sub(lambda option: "" if is_secret_name(option["name"]) else option[0], uri).rstrip("?&")


def check_login(uri: str) -> None:
    """A client would take the end of such a password for the host, and name it in its errors."""
    login = LOGIN.match(uri)
    if login and re.search("@.*[/?#]" if HTTP.match(uri) else "@", login["password"] or ""):
        raise BadInput(f"{VARIABLE} has a second @; write one that is in the password or the path as %40")


def sign_in(uri: str) -> str:
    """What to give MLflow's client. An address alone takes the login that this process has for it.

    MLflow repeats a server's URI in its errors and links, so that login moves to MLflow's own variables.
    """
    own = os.environ.get(VARIABLE, "")
    if uri.rstrip("/") == without_credentials(own).rstrip("/"):
        uri = own
    if not (HTTP.match(uri) and (login := LOGIN.match(uri)) and login["user"] and login["password"]):
        return uri
    os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(login["user"])
    os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(login["password"])
    if uri == own:
        os.environ[VARIABLE] = without_credentials(uri)
    return without_credentials(uri)
