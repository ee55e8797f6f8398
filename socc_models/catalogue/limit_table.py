"""Between a problem file's [limit] or [[limit]] tables and the limits of `socc_models.problem.limits`."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, NoReturn

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import as_list, nearest, spelling
from socc_models.errors import ProblemError
from socc_models.problem.limits import CVaR, ExpectedShortfall, Limit, MeanSquaredMiss, ShortfallProbability
from socc_models.problem.statement import Problem

LIMITS: dict[str, type[Limit]] = {
    "expected_shortfall": ExpectedShortfall,
    "shortfall_probability": ShortfallProbability,
    "mean_squared_miss": MeanSquaredMiss,
    "cvar": CVaR,
}
MEANINGS = {
    "expected_shortfall": "the mean amount by which the outcome ends below floor",
    "shortfall_probability": "the chance that the outcome ends below floor; 0.05 is 5 %",
    "mean_squared_miss": "the mean of (outcome - target) squared",
    "cvar": "the mean loss, reference - outcome, in the worst 1 - level of cases",
}
SYNONYMS = {
    "probability_of_shortfall": "shortfall_probability",
    "probability_of_a_shortfall": "shortfall_probability",
    "conditional_value_at_risk": "cvar",
    "drawdown": "max_drawdown",
    "maximum_drawdown": "max_drawdown",
    "expected_max_drawdown": "max_drawdown",
    "expected_maximum_drawdown": "max_drawdown",
}
BUDGETS = ("budget", "max_budget")
NAMED_KEYS = ("name", *BUDGETS)  # what only a [[limit]] table holds


def limit_kind(word: object) -> str:
    return SYNONYMS.get(spelling(word), spelling(word))


def keys_of(kind: str) -> list[str]:
    return [field.name for field in fields(LIMITS[kind]) if field.name != "outcome"] if kind in LIMITS else []


def as_tables(entry: object) -> list[dict[str, Any]]:
    """A limit may be given by its kind alone."""
    return [item if isinstance(item, dict) else {"kind": item} for item in as_list(entry)]


def refuse_unnamed(kinds: Sequence[str]) -> NoReturn:
    raise ProblemError(
        f"[limit] takes one limit, got {' and '.join(map(repr, kinds))}; "
        "give each a table [[limit]] of its own, with a name"
    )


def limit_entries(model: Model, problem: Problem) -> dict[str, Any]:
    """The keys budget, max_budget and limit of a file that states the model's limits."""
    if model.limits is None:
        return {key: getattr(problem, key) for key in BUDGETS} | {"limit": _table(problem.cost, model)}
    budgets = zip(*(problem.each_limit(key, getattr(problem, key)) for key in BUDGETS), strict=True)
    tables = [
        {"name": name} | _table(limit, model) | dict(zip(BUDGETS, own, strict=True))
        for (name, limit), own in zip(model.limits.items(), budgets, strict=True)
    ]
    return dict.fromkeys(BUDGETS) | {"limit": tables}


def with_limits(table: Mapping[str, Any], model: type[Model]) -> dict[str, Any]:
    """A file's table with the model's parameters in place of its limit."""
    parameters = dict(table)
    if "limits" in parameters:
        raise ProblemError("unknown key 'limits'; give each limit a table [[limit]]")
    if "limit" not in parameters:
        return parameters
    entry = parameters.pop("limit")
    tables = as_tables(entry)
    if isinstance(entry, list) and any(key in given for given in tables for key in NAMED_KEYS):
        return _with_named_limits(parameters, tables, model)
    if len(named := _kinds_named(entry)) > 1:
        refuse_unnamed(named)
    given = dict(tables[0]) if tables else {"kind": entry}
    defaults = model.checked()
    usual = _table(defaults.equations().cost, defaults)
    kind = _checked_kind(given.pop("kind", usual["kind"]), model, "limit")
    if misplaced := [key for key in given if key in NAMED_KEYS]:
        raise ProblemError(
            f"'{misplaced[0]}' is no part of the limit; move it above the line [limit], or write [[limit]]"
        )
    if kind == usual["kind"] and not given:
        return parameters
    limit = _limit(kind, given, usual if kind == usual["kind"] else {}, model, "limit")
    return parameters | ({"limits": {kind: limit}} if isinstance(limit, str) else {"limit": limit})


def _with_named_limits(
    parameters: Mapping[str, Any], tables: list[dict[str, Any]], model: type[Model]
) -> dict[str, Any]:
    limits: dict[str, Limit | str] = {}
    budgets: dict[str, dict[str, object]] = {key: {} for key in BUDGETS}
    for given in map(dict, tables):
        name = given.pop("name", limit_kind(given.get("kind", "limit")))
        if not isinstance(name, str) or not re.fullmatch(r"[^=,\s]([^=,\n]*[^=,\s])?", name):
            raise ProblemError(
                f"a limit is named {reprlib.repr(name)}; use text with no = or comma, for --budget NAME=P"
            )
        if spelling(name) in map(spelling, limits):
            raise ProblemError(f"two limits have the name {name!r}; give each its own")
        place = f"limit.{name}"
        if "kind" not in given:
            raise ProblemError(f"the limit {name!r} needs a kind. {_listed_kinds(model)}")
        for key in (key for key in BUDGETS if key in given):
            budgets[key][name] = _number(given.pop(key), f"{place}.{key}")
        limits[name] = _limit(_checked_kind(given.pop("kind"), model, place), given, {}, model, place)
    for key in BUDGETS:
        if key in parameters and (budgets[key] or len(limits) > 1):
            raise ProblemError(f"each [[limit]] has its own {key}; delete the {key} above the tables")
    return {**parameters, "limits": limits} | {key: each for key, each in budgets.items() if each}


def _table(limit: object, model: Model) -> dict[str, Any]:
    own = limit if isinstance(limit, str) else str(model.own_limit)
    kind = next((kind for kind, everyday in LIMITS.items() if isinstance(limit, everyday)), own)
    return {"kind": kind} | {key: float(getattr(limit, key)) for key in keys_of(kind)}


def _listed_kinds(model: type[Model]) -> str:
    return f"The limits are {', '.join([*LIMITS, *model.own_kinds()])}"


def _checked_kind(word: object, model: type[Model], place: str) -> str:
    if limit_kind(word) not in (kinds := [*LIMITS, *model.own_kinds()]):
        raise ProblemError(
            f"{place}.kind = {reprlib.repr(word)} is unknown; the nearest valid one is "
            f"'{nearest(word, kinds)}'. {_listed_kinds(model)}"
        )
    return limit_kind(word)


def _number(value: object, place: str) -> object:
    if type(value) not in (int, float):
        raise ProblemError(f"{place} = {reprlib.repr(value)}: should be of type number")
    return value


def _limit(
    kind: str, given: Mapping[str, Any], usual: Mapping[str, Any], model: type[Model], place: str
) -> Limit | str:
    """An everyday limit, or the kind of one that is the model's own."""
    keys, is_lone = keys_of(kind), place == "limit"
    for key, value in given.items():
        if key in model.model_fields or key in model.file_keys:
            line = "line [limit]" if is_lone else "first table"
            raise ProblemError(f"'{key}' is no part of the limit; move it above the {line}")
        if key not in keys:
            raise ProblemError(
                f"unknown key '{place}.{key}'; the nearest valid one is "
                f"'{place}.{nearest(key, [*keys, 'kind', *(() if is_lone else NAMED_KEYS)])}'. "
                f"The limit {kind} takes {' and '.join(keys) or 'no numbers'}"
            )
        _number(value, f"{place}.{key}")
    numbers = {**usual, **given}
    if missing := [f"{place}.{key}" for key in keys if key not in numbers]:
        raise ProblemError(f"the limit {kind} needs {' and '.join(missing)}: it is {MEANINGS[kind]}")
    return LIMITS[kind](**{key: numbers[key] for key in keys}) if kind in LIMITS else kind


def _kinds_named(entry: Any) -> list[str]:
    """Every limit that an entry names, in any of the ways in which one might try to ask for two."""
    if isinstance(entry, list):
        return [kind for item in entry for kind in _kinds_named(item) or ["a limit of no kind"]]
    if isinstance(entry, dict):
        nested = [key for key in entry if limit_kind(key) in LIMITS]
        return _kinds_named(as_list(entry.get("kind", []))) + nested
    return [word.strip() for word in re.split(r"[+,&]| and ", str(entry))]
