"""Parameters as they read in a sentence."""

from collections.abc import Callable, Iterable


def amount(number: float) -> str:
    return f"{number:z,.10g}"


def share(number: float) -> str:
    return f"{100 * number:z.3g} %"


def extent(numbers: Iterable[float], each: Callable[[float], str] = share) -> str:
    """From the least to the most, or the one that they all are."""
    ordered = sorted(numbers)
    return " to ".join(dict.fromkeys(map(each, (ordered[0], ordered[-1]))))
