"""Problem files as text: bare for storage, commented for people."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping

from socc_models.catalogue.limit_table import LIMITS, MEANINGS, keys_of, table_of_limit
from socc_models.catalogue.model import Model

VERSION = 1
SUMS_OF_MONEY = ("# If you change the unit of money above, change start, budget and this limit with it.",)


def toml_value(value: object) -> str:
    """JSON spells numbers, text and lists as TOML does, but for one control character."""
    if isinstance(value, list) and value and isinstance(value[0], list):
        return "[\n" + "".join(f"  {toml_value(row)},\n" for row in value) + "]"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def to_toml(table: Mapping[str, object]) -> str:
    """Tables within `table` must come last."""
    return "".join(
        f"\n[{key}]\n{to_toml(value)}" if isinstance(value, dict) else f"{key} = {toml_value(value)}\n"
        for key, value in table.items()
        if value is not None
    )


def entry(key: str, value: object, meaning: str | None) -> str:
    """One commented line. A key with no value is shown, switched off."""
    setting = f"# {key} =" if value is None else f"{key} = {toml_value(value)}"
    return f"{setting:<27} # {meaning}"


def commented(model: Model, lead: Collection[str] = (), omit: Collection[str] = ()) -> str:
    """A file that states `model`. The lines of `lead` stand in for the parameters in `omit`."""
    problem, fields = model.problem(), type(model).model_fields
    limit = table_of_limit(problem.cost, model)
    values = model.model_dump(exclude={*Model.model_fields, *omit, "history", "history_period"})
    states = ", ".join(problem.state_names or ())
    own = [f"#   {model.own_limit}: the model's own, which takes no numbers"] if model.own_limit else []
    lines = [
        f"# {type(model).__doc__}",
        "# Solve it with `socc solve` and this file's name. A line that you delete keeps its default.",
        entry("version", VERSION, "of the file format"),
        entry("model", model.kind, "docs/models.md has its equations"),
        "",
        *lead,
        *(entry(key, value, fields[key].description) for key, value in values.items()),
        "",
        entry("start", problem.start, f"{fields['start'].description}: {states}"),
        entry("budget", problem.budget, fields["budget"].description),
        entry("max_budget", problem.max_budget, fields["max_budget"].description),
        "",
        f"# One limit, on this outcome: {model.watches}. The kinds, each with its keys:",
        *(f"#   {kind} ({', '.join(keys_of(kind))}): {MEANINGS[kind]}" for kind in LIMITS),
        *own,
        *(SUMS_OF_MONEY if model.money_paid_in() else ()),
        "[limit]",
        to_toml(limit),
    ]
    return "\n".join(lines)
