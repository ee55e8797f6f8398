"""The dataclasses that a problem is made of. Each is stored field by field, and made by passing them back."""

from dataclasses import fields
from types import MemberDescriptorType

from socc_models.problem import limits, noise, sets
from socc_models.problem.statement import Problem

CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        Problem,
        sets.Box,
        sets.Simplex,
        sets.Polytope,
        sets.Choice,
        sets.Product,
        noise.Normal,
        noise.Sampled,
        noise.Empirical,
        noise.Scenarios,
        limits.Expectation,
        limits.CVaR,
        limits.ExpectedShortfall,
        limits.MeanSquaredMiss,
        limits.ShortfallProbability,
    )
}


def known_class(given: object) -> type | None:
    """Also for a user's subclass, unless that changes how it behaves."""
    added = list(getattr(given, "__dict__", {}).items())
    for kind in type(given).__mro__:
        if CLASSES.get(kind.__name__) is kind:
            return None if any(_changes(kind, *attribute) for attribute in added) else kind
        added += vars(kind).items()
    return None


def _changes(kind: type, name: str, attribute: object) -> bool:
    """Whether storing the fields of `kind` alone would lose what this attribute does."""
    if name.startswith("__"):
        return name in ("__call__", "__getattr__", "__getattribute__")
    if name in {field.name for field in fields(kind)} or isinstance(attribute, MemberDescriptorType):
        return False
    return hasattr(kind, name) or hasattr(type(attribute), "__get__")
