"""Problem files as text: bare for storage, commented for people."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from socc_models.catalogue.limit_table import LIMITS, MEANINGS, keys_of, limit_entries
from socc_models.catalogue.model import Model

VERSION = 1
SUMS_OF_MONEY = ("# If you change the unit of money above, change start, budget and this limit with it.",)
SEVERAL_LIMITS = """\
For up to four limits, delete budget and [limit] above, and repeat this table with any of the kinds.
[[limit]]
name = "tail"
kind = "cvar"
level = 0.95
reference = 1.0
budget = 0.12"""
TABLES = ("group", "payment")
NOT_TYPED = ("history", "history_period", "signal_starts", "forecast", "persistence", "innovations")
"""They come from files."""


def to_toml(table: Mapping[str, object]) -> str:
    """Keys with no value are left out, and a matrix gets a line for each row."""
    import tomlkit  # a served model reads its problem, and need not have this installed

    def laid_out(value: object) -> Any:
        if isinstance(value, Mapping):
            return {key: laid_out(inner) for key, inner in value.items() if inner is not None}
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            return list(map(laid_out, value))
        if isinstance(value, list) and value and isinstance(value[0], list):
            rows: Any = tomlkit.item(value)
            return rows.multiline(True)
        return value

    return tomlkit.dumps(laid_out(table))


def entry(key: str, value: object, meaning: str | None) -> str:
    """One commented line. A key with no value is shown, switched off."""
    setting = f"# {key} =" if value is None else to_toml({key: value}).rstrip()
    return f"{setting:<27} # {meaning}"


def commented(model: Model, lead: Collection[str] = (), omit: Collection[str] = ()) -> str:
    """A file that states `model`. The lines of `lead` stand in for the parameters in `omit`."""
    problem, fields = model.problem(), type(model).model_fields
    limits, hidden = limit_entries(model, problem), {*Model.model_fields, *omit, *NOT_TYPED}
    values = {key: value for key, value in model.parameters().items() if key not in hidden}
    tables = {"limit": limits["limit"]} | {key: values.pop(key) for key in TABLES if key in values}
    examples = [*filter(None, ["" if model.limits else SEVERAL_LIMITS, model.example_tables])]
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
        *(line and f"# {line}" for line in f"\n{model.example_keys}".split("\n") if model.example_keys),
        "",
        entry("start", problem.start, f"{fields['start'].description}: {states}"),
        entry("budget", limits["budget"], fields["budget"].description),
        entry("max_budget", limits["max_budget"], fields["max_budget"].description),
        "",
        f"# A limit on this outcome: {model.watches}. The kinds, each with its keys:",
        *(f"#   {kind} ({', '.join(keys_of(kind))}): {MEANINGS[kind]}" for kind in LIMITS),
        *own,
        *(f"#   {kind}: {meaning}" for kind, meaning in model.more_limits.items()),
        *(SUMS_OF_MONEY if model.money_paid_in() else ()),
        to_toml(tables),
        *(line and f"# {line}" for example in examples for line in [*example.split("\n"), ""]),
    ]
    return "\n".join(lines)
