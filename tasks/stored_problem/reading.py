"""A Problem from what writing.py made of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from socc.tasks.errors import BadInput
from socc.tasks.stored_problem import excerpt, graph
from socc.tasks.stored_problem.classes import CLASSES
from socc.tasks.stored_problem.constants import Constants
from socc.tasks.stored_problem.link import Links

FORMS = ("graph", "excerpt", "link")


def read(stored: Any, constants: Constants, links: Links) -> Any:
    def value(given: Any) -> Any:
        match given:
            case {"tensor": name}:
                return constants[name].clone()
            case {"class": name, "fields": parts} if name in CLASSES:
                return CLASSES[name](**{key: value(part) for key, part in parts.items()})
            case {"mapping": pairs}:
                return {value(key): value(item) for key, item in pairs}
            case {"tuple": items}:
                return tuple(map(value, items))
            case list():
                return list(map(value, given))
            case {"graph": function}:
                return graph.Graph(function, constants)
            case {"excerpt": function}:
                return excerpt.Excerpt(function, constants)
            case {"link": place, "function": is_function}:  # so that a query runs only the files it needs
                return (lambda *point: links.find(place)(*point)) if is_function else links.find(place)
            case dict():
                what = given.get("class", next(iter(given), "nothing"))
                raise BadInput(
                    f"the stored problem holds {what!r}, which this socc does not know; upgrade socc"
                )
        return given

    return value(stored)


def leaves(stored: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Each function, table or plain value, under a name such as cost.outcome."""
    match stored:
        case {"class": name, "fields": parts}:
            yield from [(place, name)] if place else []
            inner = list(parts.items())
        case {"mapping": pairs}:
            inner = pairs
        case {"tuple": items} | [*items] if any(isinstance(item, dict | list) for item in items):
            inner = list(enumerate(items))
        case {"tuple": items}:
            yield place, items
            return
        case _:
            yield place, stored
            return
    for key, part in inner:
        yield from leaves(part, f"{place}.{key}".removeprefix("."))


def functions(stored: Any, form: str) -> dict[str, Any]:
    """Those that are stored in one of the FORMS, by name."""
    return {name: part[form] for name, part in leaves(stored) if isinstance(part, Mapping) and form in part}


def listing(stored: Any, constants: Constants) -> Iterator[str]:
    """The problem, for people."""
    for name, part in leaves(stored):
        match part:
            case {"graph": function}:
                yield "\n".join([f"\n{name}:", *graph.listing(function, constants), ""])
            case {"excerpt": function}:
                yield "\n".join([f"\n{name}:", *excerpt.listing(function), ""])
            case {"link": _}:
                yield f"{name}: not stored"
            case {"tensor": table}:
                yield f"{name}: <{table}: {list(constants[table].shape)}>"
            case _ if part is not None:
                yield f"{name}: {part}"
