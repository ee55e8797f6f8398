"""Problem files: TOML that names a built-in model, its parameters and its limit."""

from __future__ import annotations

import json
import re
import reprlib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from socc_models.catalogue import MODELS
from socc_models.catalogue.limit_table import limit_from_table, limit_kind, table_of_limit
from socc_models.catalogue.model import Model
from socc_models.catalogue.parameters import nearest, spelling
from socc_models.catalogue.writing import VERSION, commented, to_toml
from socc_models.errors import ProblemError
from socc_models.prices import with_estimates
from socc_models.problem.limits import refuse_several
from socc_models.problem.statement import Problem
from socc_models.text_file import read_text

__all__ = ["MODELS", "build_problem", "identity", "resolve", "template"]

MAX_BYTES = 5_000_000
TEXT_KEYS = ("name", "prices")
KIND_KEYS = ("limit", "limit.kind")  # applied first, since a new kind of limit starts afresh


def resolve(source: str | Path, overrides: Mapping[str, object] | None = None) -> str:
    """A built-in model's name or a TOML file, with overrides, as canonical and self-contained TOML.

    Defaults are filled in, and a prices file is calibrated afresh and inlined. Overrides may be text, as
    typed on a command line; `limit.floor` reaches into the limit.
    """
    path = Path(source)
    built_in = spelling(source) in MODELS or not (path.suffix or path.is_file())
    try:
        table = {"model": str(source)} if built_in else _parse(read_text(path, MAX_BYTES))
        for key, value in sorted((overrides or {}).items(), key=lambda item: item[0] not in KIND_KEYS):
            _override(table, spelling(key), value)
        if not built_in:
            table.setdefault("name", path.stem)
        if "prices" in table and _model_named(table.get("model")) is MODELS["fund"]:
            table = with_estimates(table, Path() if "prices" in (overrides or {}) else path.parent)
        return to_toml(_definition(_model(table)))
    except ProblemError as error:
        raise error if built_in else ProblemError(f"{path}: {error}") from None


def build_problem(text: str) -> Problem:
    """The Problem that `resolve`'s text defines."""
    return _model(_parse(text)).problem()


def identity(text: str) -> str:
    """The part of `resolve`'s text that training depends on, as JSON, which is quicker to write."""
    return json.dumps(
        {key: value for key, value in _parse(text).items() if key not in ("name", "start", "budget")}
    )


def template(model: str) -> str:
    """A problem file with the model's defaults, each explained."""
    return commented(_model_named(model).checked())


def _parse(text: str) -> dict[str, Any]:
    try:
        return _respelled(tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " ")))
    except RecursionError:
        raise ProblemError("it is not valid TOML: its brackets nest too deeply") from None
    except tomllib.TOMLDecodeError as error:
        # A second limit, pasted under the first, is a repeated key to TOML.
        kinds = re.findall(r"""^[ \t]*(?:kind|limit)[ \t]*=[ \t]*["'](.+?)["']""", text, re.MULTILINE)
        if len(kinds) > 1:
            refuse_several(*kinds)
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise ProblemError(
            f"it is not valid TOML at {line[:80]!r}: {error}. Give each key once, text in straight quotes, "
            "and numbers with a decimal point, such as 0.05"
        ) from None


def _respelled(table: Mapping[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in table.items():
        if spelling(key) in result:
            raise ProblemError(f"the key '{spelling(key)}' is given twice")
        result[spelling(key)] = _respelled(value) if isinstance(value, dict) else value
    return result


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


def _override(table: dict[str, Any], key: str, value: object) -> None:
    value = str(value) if key in TEXT_KEYS else _typed(value)
    if key != "limit" and not key.startswith("limit."):
        table[key] = value
        return
    limit = table.get("limit", {})
    limit = limit if isinstance(limit, dict) else {"kind": limit}
    part = key.partition(".")[2] or "kind"
    if part == "kind" and limit_kind(value) != limit_kind(limit.get("kind")):
        limit = {}
        for in_the_old_units in ("budget", "max_budget"):
            table.pop(in_the_old_units, None)
    table["limit"] = limit | {part: value}


def _model_named(name: object) -> type[Model]:
    if spelling(name) not in MODELS:
        found = "no model is named" if name is None else f"unknown model {reprlib.repr(name)}"
        hint = (
            'add a line such as model = "fund"'
            if name is None
            else f"the nearest is '{nearest(name, MODELS)}'"
        )
        raise ProblemError(f"{found}; {hint}. The models are {', '.join(MODELS)}")
    return MODELS[spelling(name)]


def _model(table: Mapping[str, Any]) -> Model:
    parameters = dict(table)
    version = parameters.pop("version", VERSION)
    if version != VERSION:
        raise ProblemError(
            f"version = {version!r}, but this socc reads only version = {VERSION} (a number, with no quotes)"
        )
    model = _model_named(parameters.pop("model", None))
    if "limit" in parameters:
        parameters["limit"] = limit_from_table(parameters["limit"], model)
    return model.checked(**parameters)


def _definition(model: Model) -> dict[str, object]:
    problem = model.problem()
    filled = {key: getattr(problem, key) for key in ("name", "start", "budget", "max_budget")}
    parameters = model.model_dump(exclude={"limit"}) | filled
    return {
        "version": VERSION,
        "model": model.kind,
        **parameters,
        "limit": table_of_limit(problem.cost, model),
    }
