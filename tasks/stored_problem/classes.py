"""The dataclasses that a problem is made of. Each is stored field by field, and made by passing them back."""

from types import FunctionType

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
    for kind in type(given).__mro__:
        if CLASSES.get(kind.__name__) is kind:
            return kind
        for name, attribute in vars(kind).items():
            is_behaviour = isinstance(attribute, FunctionType | property)
            if is_behaviour and (name == "__call__" or not name.startswith("__")):
                return None
    return None
