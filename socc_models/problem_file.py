"""Problem files: TOML that names a built-in model, its parameters and its limits."""

from __future__ import annotations

import hashlib
import json
import re
import reprlib
import tomllib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from socc_models.catalogue import MODELS
from socc_models.catalogue.limit_table import limit_entries, refuse_unnamed, with_limits
from socc_models.catalogue.market import refuse_unused, unused_keys
from socc_models.catalogue.model import Model
from socc_models.catalogue.overrides import override
from socc_models.catalogue.parameters import as_list, nearest, spelling
from socc_models.catalogue.writing import VERSION, commented, to_toml
from socc_models.errors import ProblemError
from socc_models.prices.calibration import Calibrator, calibrate, with_estimates
from socc_models.prices.forecast import with_forecast
from socc_models.problem.noise import Scenarios
from socc_models.problem.statement import Problem
from socc_models.text_file import read_text

__all__ = [
    "MODELS",
    "Resolved",
    "build_problem",
    "identity",
    "migrated",
    "model_of",
    "read",
    "resolve",
    "template",
]

MAX_BYTES = 5_000_000
TABLED: dict[str, Callable[[Tensor], object]] = {"scenarios": Scenarios, "innovations": Tensor.tolist}
"""The keys whose numbers are kept beside the text, and how each becomes a parameter again."""


class Resolved(NamedTuple):
    """All that `build_problem` needs, whatever becomes of the files that it was read from."""

    text: str
    """Canonical TOML."""
    tables: dict[str, Tensor]
    """What is too large for text, by the digest that stands for it there: scenarios, or innovations."""


def read(
    source: str | Path, overrides: Mapping[str, object] | None = None, calibrator: Calibrator = calibrate
) -> Resolved:
    """A built-in model's name or a TOML file, with overrides.

    Defaults are filled in, and a prices file is calibrated afresh and inlined. Overrides may be text, as
    typed on a command line; `limit.floor` reaches into the limit.
    """
    path, overrides = Path(source), overrides or {}
    built_in = spelling(source) in MODELS or not (path.suffix or path.is_file())
    try:
        table = {"model": str(source)} if built_in else _parse(read_text(path, MAX_BYTES))
        override(table, overrides)
        if not built_in:
            table.setdefault("name", path.stem)
        readers: dict[str, Callable[..., dict[str, Any]]] = {
            "fund": partial(_with_data, calibrator=calibrator),
            "battery": with_forecast,
        }
        if with_data := readers.get(_model_named(table.get("model")).kind):
            # A path that was typed starts from the current folder.
            table = with_data(table, lambda key: Path() if key in map(spelling, overrides) else path.parent)
        return _resolved(_model(_respelled(table)))
    except ProblemError as error:
        raise error if built_in else ProblemError(f"{path}: {error}") from None


def resolve(source: str | Path, overrides: Mapping[str, object] | None = None) -> str:
    """`read`'s text, which is self-contained unless the problem has scenarios or innovations."""
    return read(source, overrides).text


def build_problem(text: str, tables: Mapping[str, Tensor] | None = None) -> Problem:
    """The Problem that `read`'s text and tables define."""
    return model_of(text, tables).problem()


def model_of(text: str, tables: Mapping[str, Tensor] | None = None) -> Model:
    table = _parse(text)
    for key in (key for key in TABLED if isinstance(table.get(key), str)):
        if (numbers := (tables or {}).get(table[key])) is None:
            raise ProblemError(f"the text only names its {key}; use build_problem(*read(file))")
        table[key] = TABLED[key](numbers)
    return _model(table)


def identity(text: str) -> str:
    """The part of `read`'s text that training depends on, as JSON, which is quicker to write."""
    table = _parse(text)
    for limit in as_list(table["limit"]):
        limit.pop("budget", None)
    return json.dumps({key: value for key, value in table.items() if key not in ("name", "start", "budget")})


def migrated(text: str) -> str:
    """A text stored before `weights` held for long-only funds, so that it defines what was trained."""
    table = tomllib.loads(text)
    if table.get("long_only") and (table["weights"][0] > 0 or table["weights"][1] < 1):
        return re.sub(r"(?m)^weights = .*\n", "", text)
    return text


def template(model: str) -> str:
    """A problem file with the model's defaults, each explained."""
    return commented(_model_named(model).checked())


def _parse(text: str) -> dict[str, Any]:
    try:
        return dict(_respelled(tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " "))))
    except RecursionError:
        raise ProblemError("it is not valid TOML: its brackets nest too deeply") from None
    except tomllib.TOMLDecodeError as error:
        # A second limit, pasted under the first, is a repeated key to TOML.
        kinds = re.findall(r"""^[ \t]*(?:kind|limit)[ \t]*=[ \t]*["'](.+?)["']""", text, re.MULTILINE)
        if len(kinds) > max(len(re.findall(r"(?im)^[ \t]*\[\[ *limit *\]\]", text)), 1):
            refuse_unnamed(kinds)
        place = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise ProblemError(
            f"it is not valid TOML at {line[:80]!r}: {error}. Give each key once, text in straight quotes, "
            "and numbers with a decimal point, such as 0.05"
        ) from None


def _respelled(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list(map(_respelled, value))
    if not isinstance(value, dict):
        return value
    result: dict[str, Any] = {}
    for key, inner in value.items():
        if spelling(key) in result:
            raise ProblemError(f"the key '{spelling(key)}' is given twice")
        result[spelling(key)] = _respelled(inner)
    return result


def _with_data(
    stated: dict[str, Any], folder_of: Callable[[str], Path], calibrator: Calibrator
) -> dict[str, Any]:
    """A fund's table with what its files hold."""
    prices_in, scenarios_in = folder_of("prices"), folder_of("scenarios")
    table, unused = stated, unused_keys(stated.get("returns"), "scenarios" in stated)
    refuse_unused(stated, unused)
    if "prices" in stated:
        estimated = with_estimates(table, prices_in, calibrator)
        table = {key: value for key, value in estimated.items() if key not in unused}
    if "scenarios" in stated:
        from socc_models.prices.scenarios import with_scenarios  # pyarrow is slow to import

        table = with_scenarios(table, scenarios_in, stated.get("day_first"))
    return table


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
    return model.checked(**with_limits(parameters, model))


def _resolved(model: Model) -> Resolved:
    problem = model.problem()
    tables: dict[str, Tensor] = {}
    table = {"version": VERSION, "model": model.kind, **model.parameters()}
    table |= {"name": problem.name, "start": problem.start} | limit_entries(model, problem)
    for key in (key for key in TABLED if table.get(key) is not None):
        given = problem.noise.paths if isinstance(problem.noise, Scenarios) else table[key]
        numbers = torch.as_tensor(given, dtype=torch.float32, device="cpu").contiguous()
        table[key] = f"sha256:{hashlib.sha256(numbers.numpy().data).hexdigest()}"
        tables[table[key]] = numbers
    return Resolved(to_toml(table), tables)
