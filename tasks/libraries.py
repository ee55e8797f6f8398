"""The installed distributions behind the modules that some code imports."""

import sys
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, packages_distributions, version


def third_party(modules: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in modules} - {*sys.stdlib_module_names, "socc", "socc_models"}


def versions(modules: Iterable[str]) -> dict[str, str]:
    """By distribution, without the build, such as +cpu."""
    names = set()
    for module in modules:
        try:
            version(module)
            names.add(module)
        except PackageNotFoundError:  # the search takes a second
            names |= set(packages_distributions().get(module, ()))
    return {name: version(name).partition("+")[0] for name in sorted(names)}
