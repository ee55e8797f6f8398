"""Between a problem file's [limit] table and the limits of `socc_models.problem.limits`."""

from __future__ import annotations

import re
import reprlib
from dataclasses import fields
from typing import Any

from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import as_list, nearest, spelling
from socc_models.errors import ProblemError
from socc_models.problem.limits import (
    CVaR,
    ExpectedShortfall,
    Limit,
    MeanSquaredMiss,
    ShortfallProbability,
    refuse_several,
)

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
}


def limit_kind(word: object) -> str:
    return SYNONYMS.get(spelling(word), spelling(word))


def keys_of(kind: str) -> list[str]:
    return [field.name for field in fields(LIMITS[kind]) if field.name != "outcome"] if kind in LIMITS else []


def table_of_limit(cost: object, model: Model) -> dict[str, Any]:
    kind = next((kind for kind, limit in LIMITS.items() if isinstance(cost, limit)), str(model.own_limit))
    return {"kind": kind} | {key: float(getattr(cost, key)) for key in keys_of(kind)}


def limit_from_table(entry: object, model: type[Model]) -> Limit | None:
    """The limit that a file asks for. None stands for the usual one, of which the file gives no number."""
    if len(named := _kinds_named(entry)) > 1:
        refuse_several(*named)
    if isinstance(entry, list) and len(entry) == 1:
        entry = entry[0]
    given = dict(entry) if isinstance(entry, dict) else {"kind": entry}
    defaults = model.checked()
    usual = table_of_limit(defaults.equations().cost, defaults)
    word = given.pop("kind", usual["kind"])
    kind, kinds = limit_kind(word), [*LIMITS, *filter(None, [model.own_limit])]
    if kind not in kinds:
        raise ProblemError(
            f"limit.kind = {reprlib.repr(word)} is unknown; the nearest valid one is "
            f"'{nearest(word, kinds)}'. The limits are {', '.join(kinds)}"
        )
    keys = keys_of(kind)
    for key, value in given.items():
        if key in model.model_fields or key in model.file_keys:
            raise ProblemError(f"'{key}' is no part of the limit; move it above the line [limit]")
        if key not in keys:
            raise ProblemError(
                f"unknown key 'limit.{key}'; the nearest valid one is "
                f"'limit.{nearest(key, [*keys, 'kind'])}'. "
                f"The limit {kind} takes {' and '.join(keys) or 'no numbers'}"
            )
        if type(value) not in (int, float):
            raise ProblemError(f"limit.{key} = {reprlib.repr(value)}: should be of type number")
    if kind == usual["kind"] and not given:
        return None
    numbers: dict[str, Any] = (usual if kind == usual["kind"] else {}) | given
    if missing := [f"limit.{key}" for key in keys if key not in numbers]:
        raise ProblemError(f"the limit {kind} needs {' and '.join(missing)}: it is {MEANINGS[kind]}")
    return LIMITS[kind](**{key: numbers[key] for key in keys})


def _kinds_named(entry: Any) -> list[str]:
    """Every limit that an entry names, in any of the ways in which one might try to ask for two."""
    if isinstance(entry, list):
        return [kind for item in entry for kind in _kinds_named(item) or ["a limit of no kind"]]
    if isinstance(entry, dict):
        nested = [key for key in entry if limit_kind(key) in LIMITS]
        return _kinds_named(as_list(entry.get("kind", []))) + nested
    return [word.strip() for word in re.split(r"[+,&]| and ", str(entry))]
