"""What looks like a secret, and keeping it out of a message."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import ModuleType

SECRET_NAME = re.compile(
    r"passw|passphrase|passcode|(?<!by)(?<!com)pass\b|pwd\b|secret|token(?!iz)|(?:api|access|private)[_-]?key"
    r"|\bauth\b|authorization|odbc_connect",
    re.I,
)
LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
OPTION = re.compile(rf"""((?:{SECRET_NAME.pattern})[\w-]{{0,40}}=)(?:"[^"]*"|'[^']*'|[^\s;&]+)""", re.I)
SHORTEST, DEEPEST = 4, 3


def is_secret_name(name: object) -> bool:
    return isinstance(name, str) and bool(SECRET_NAME.search(name))


def masked(message: str, namespaces: Iterable[Mapping[str, object]] = ()) -> str:
    """Without an address's login, an option such as `token=…`, or a text held under a name such as PASSWORD.

    It seeks those names in the environment, in the problem file that ran last, and in `namespaces`.
    """
    program = [names for finder in sys.meta_path for names in getattr(finder, "program_namespaces", ())]
    secrets = {found for names in (os.environ, *program, *namespaces) for found in _secrets(names, DEEPEST)}
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, "***")
    return OPTION.sub(r"\1***", LOGIN.sub("***", message))


def _secrets(namespace: Mapping[str, object], depth: int) -> Iterator[str]:
    for name, value in list(namespace.items()):
        if isinstance(value, str):
            is_working_folder = str(name).upper() in ("PWD", "OLDPWD") and os.path.isabs(value)
            if len(value) >= SHORTEST and is_secret_name(name) and not is_working_folder:
                yield value
        elif depth and not str(name).startswith("__") and not isinstance(value, ModuleType):
            with suppress(Exception):  # such as a shelf that was closed
                yield from _secrets(value if isinstance(value, Mapping) else vars(value), depth - 1)
