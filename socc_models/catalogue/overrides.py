"""What `--set key=value` does to a problem file's table."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from typing import Any

from socc_models.catalogue.limit_table import BUDGETS, as_tables, limit_kind
from socc_models.catalogue.parameters import as_list, spelling
from socc_models.errors import ProblemError

TEXT_KEYS = ("name", "prices", "scenarios", "forecast", "price_column", "forecast_column")


def override(table: dict[str, Any], overrides: Mapping[str, object]) -> None:
    """Values may be text, as typed on a command line. `limit.floor` and `group.0.max` reach into tables."""

    def urgency(key: str) -> int:
        """Whole tables first and then kinds, since each starts afresh."""
        return 0 if "." not in key else 1 if key.endswith(".kind") else 2

    for key, value in sorted(overrides.items(), key=lambda item: urgency(spelling(item[0]))):
        head, *path = spelling(key).split(".")
        typed = str(value) if spelling(key) in TEXT_KEYS else _typed(value)
        if head == "limit":
            _override_limit(table, path, typed)
        elif len(path) > 1 and head in ("group", "payment"):
            table[head] = as_list(table.get(head, []))
            _chosen(table[head], head, ".".join(path[:-1]))[path[-1]] = typed
        else:
            table[spelling(key)] = typed


def _typed(value: object) -> object:
    """Text from a command line as what it spells: 0.3, true, 1,2 or [[1, 0], [0, 1]]."""
    if not isinstance(value, str):
        return value
    for spelled in (value, value.lower(), f"[{value}]"):
        try:
            return tomllib.loads(f"value = {re.sub(r'(?<![0-9A-Za-z])[.](?=[0-9])', '0.', spelled)}")["value"]
        except tomllib.TOMLDecodeError:
            continue
    return [word.strip() for word in value.split(",")] if "," in value else value


def _are_tables(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _override_limit(table: dict[str, Any], path: list[str], value: object) -> None:
    stated = table.get("limit", {})
    *name, part = path or ["kind"]
    if not path and _are_tables(value):
        table["limit"] = value
        _drop_budgets(table)
        return
    if name:
        limit = _named_limit(table, ".".join(name), may_be_new=part == "kind")
    elif path and _are_tables(stated):
        if len(stated) > 1:
            raise ProblemError(f"there are {len(stated)} limits; say which, as in limit.NAME.{part}")
        limit = stated[0]
    else:
        limit = table["limit"] = stated if isinstance(stated, dict) else {"kind": stated}
    if part == "kind" and limit_kind(value) != limit_kind(limit.get("kind")):
        for key in limit.keys() - {"name"}:
            del limit[key]
        _drop_budgets(table)
    limit[part] = value


def _drop_budgets(table: dict[str, Any]) -> None:
    for in_the_old_units in BUDGETS:
        table.pop(in_the_old_units, None)


def _named_limit(table: dict[str, Any], name: str, may_be_new: bool) -> dict[str, Any]:
    """A lone limit becomes the first of several, and takes the file's budgets with it."""
    limits = as_tables(table.get("limit", []))
    table["limit"] = limits
    for limit in limits:
        limit.setdefault("name", limit_kind(limit.get("kind", "limit")))
    if len(limits) == 1:
        limits[0] |= {key: table.pop(key) for key in BUDGETS if key in table and key not in limits[0]}
    if may_be_new and all(spelling(limit["name"]) != name for limit in limits):
        limits.append({"name": name})
        return limits[-1]
    return _chosen(limits, "limit", name)


def _chosen(tables: list[Any], key: str, label: str) -> dict[str, Any]:
    """One of several tables, by its name or its place from 0."""
    known = {str(place): table for place, table in enumerate(tables) if isinstance(table, dict)}
    known |= {spelling(table["name"]): table for table in known.values() if "name" in table}
    if label not in known:
        raise ProblemError(f"there is no {key} {label!r} to set; the file has {', '.join(known) or 'none'}")
    return known[label]
