"""Kinds of parameter that several models share, and the words for a bad one."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Collection, Iterable, Sequence
from itertools import dropwhile
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from socc_models.problem.statement import MAX_SIZE

CHECKED = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_range(ends: list[float]) -> list[float]:
    if len(ends) not in (1, 2) or ends[0] > ends[-1]:
        raise ValueError(f"expected one number, or [low, high] with low <= high; got {reprlib.repr(ends)}")
    return [ends[0], ends[-1]]


Listed = BeforeValidator(as_list)
Ordered = AfterValidator(_as_range)
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
# The upper bounds catch a percentage typed as 20 for 0.2.
Rate = Annotated[float, Field(ge=-2, le=2)]
Volatility = Annotated[float, Field(ge=0, le=3)]

Years = Annotated[float, Field(gt=0, le=200, description="years to the end")]
Steps = Annotated[int, Field(ge=1, le=MAX_SIZE["steps"], description="decision dates, evenly spaced")]
RiskAversion = Annotated[
    float, Field(ge=0, le=10, description="of power utility: 0 maximises the mean, 1 the mean logarithm")
]


def spelling(word: object) -> str:
    """'Risk aversion' and 'risk-aversion' both mean risk_aversion."""
    return "_".join(str(word).lower().replace("-", " ").split())


def nearest(word: object, valid: Iterable[str]) -> str:
    return difflib.get_close_matches(str(word)[:100].lower(), list(valid), n=1, cutoff=0)[0]


def place_of(word: str, names: Sequence[str]) -> int | None:
    """Where the word stands among the names: as it is written, or else in any spelling."""
    if word in names:
        return names.index(word)
    return next((place for place, name in enumerate(names) if spelling(name) == spelling(word)), None)


class Table(BaseModel):
    """A table that a problem file may repeat, such as [[group]]."""

    model_config = CHECKED

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: object) -> object:
        keys, table = cls.model_fields, f"[[{cls.__name__.lower()}]]"
        if not isinstance(given, dict):
            raise ValueError(f"expected a table {table} of {', '.join(keys)}; got {reprlib.repr(given)}")
        if unknown := [key for key in given if key not in keys]:
            raise ValueError(
                f"unknown key {reprlib.repr(unknown[0])}; {table} takes {', '.join(keys)}, and the model's "
                "own keys go above the first table"
            )
        if missing := [key for key, field in keys.items() if field.is_required() and key not in given]:
            raise ValueError(f"{table} needs {' and '.join(missing)}")
        return given


def explain(error: ValidationError, model: type[BaseModel], file_keys: Collection[str]) -> str:
    """The first fault, as one line that names the key and what would be valid."""
    fault: dict[str, Any] = dict(error.errors()[0])
    key, *inner = fault["loc"] or ("",)
    # Before the first index, text is pydantic's name for one side of a union. After it, it is a table's key.
    steps = dropwhile(lambda step: not isinstance(step, int), inner)
    place = f"{key}" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    if key in file_keys:
        options = ", where day_first and shrink go with prices" if "shrink" in file_keys else ""
        return f"'{key}' belongs in a problem file{options}"
    if fault["type"] == "extra_forbidden":
        closest = nearest(key, [*model.model_fields, *file_keys])
        return f"unknown key {reprlib.repr(key)}; the nearest valid one is '{closest}'"
    if fault["type"] == "value_error":
        return f"{place}: {fault['ctx']['error']}".removeprefix(": ")
    expected = fault["msg"].removeprefix("Input ").replace("a valid ", "of type ")
    meaning = model.model_fields[key].description
    return f"{place} = {reprlib.repr(fault['input'])}: {expected} ({key}: {meaning})"
