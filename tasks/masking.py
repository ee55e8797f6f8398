"""Keeping secrets out of the message of an error that a user's program raised."""

import re
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType

SECRET_NAME = re.compile(r"passw|passphrase|(\b|_)pass$|_pwd$|secret|token|(api|access|private)_?key", re.I)
IN_ADDRESS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=password=)[^\s;&]+", re.I)
SHORTEST, DEEPEST = 4, 3


def masked(message: str, namespaces: Iterable[Mapping[str, object]]) -> str:
    """Without the credentials in an address, or any text that is held under a name such as PASSWORD."""
    secrets = {secret for namespace in namespaces for secret in _secrets(namespace, DEEPEST)}
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return IN_ADDRESS.sub("***", message)


def _secrets(namespace: Mapping[str, object], depth: int) -> Iterator[str]:
    for name, value in list(namespace.items()):
        if isinstance(value, str):
            if len(value) >= SHORTEST and SECRET_NAME.search(str(name)):
                yield value
        elif depth and not str(name).startswith("__") and not isinstance(value, ModuleType):
            inner = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            yield from _secrets(inner, depth - 1)
