"""A fund's rules on its weights, as a set of controls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from socc_models.catalogue.parameters import Listed, Table, nearest, place_of
from socc_models.errors import ProblemError
from socc_models.problem.sets import Box, Controls, Polytope, Simplex

Weight = Annotated[float, Field(ge=-20, le=20)]
ROUNDING = 1e-9


class Group(Table):
    """Bounds on the sum of some weights, such as a sector's."""

    name: str | None = Field(None, min_length=1)
    assets: Annotated[list[str], Listed] = Field(min_length=1)
    min: Weight | None = None
    max: Weight | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a group needs min, max or both, such as max = 0.45")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min = {self.min:g} is above max = {self.max:g}; swap them")
        return self


def control_set(
    names: Sequence[str],
    low: Sequence[float],
    high: Sequence[float],
    groups: Sequence[Group],
    long_only: bool,
) -> Controls:
    """The plainest set that keeps the rules. A long-only fund's last control is its cash."""
    for name, least, most in zip(names, low, high, strict=True):
        if least > most:
            raise ProblemError(
                f"the weight of {name!r} must be at least {least:g} and at most {most:g}; "
                "lower min_weight or raise max_weight"
            )
    if long_only:
        if sum(low) > 1 + ROUNDING:
            raise ProblemError(
                f"the least weights sum to {sum(low):g}, but a long-only fund's sum to 1; lower min_weight"
            )
        low, high = [*low, 0.0], [*high, 1.0]
    if not groups and not long_only:
        return Box(low, high)
    if not groups and max(low) == 0 and min(high) == 1:
        return Simplex(len(low))

    labels = [f"group[{i}]" if it.name is None else f"the group {it.name!r}" for i, it in enumerate(groups)]
    rules = [_rules(group, label, names, long_only) for group, label in zip(groups, labels, strict=True)]

    def within(count: int) -> Polytope | None:
        """Under the first `count` groups, if any weights are."""
        kept = [rule for each in rules[:count] for rule in each]
        rows, bounds = zip(*kept, strict=True) if kept else (None, None)
        try:
            return Polytope(low, high, rows, bounds, 1.0 if long_only else None)
        except ProblemError:
            return None

    if found := within(len(groups)):
        return found
    first = next(place for place in range(len(groups)) if not within(place + 1))
    others = " and the groups above it" if first else ""
    raise ProblemError(
        f"no weights meet {labels[first]} together with each asset's range{others}; loosen one of them"
    )


def check_long_only(key: str, weights: Sequence[float]) -> None:
    if outside := [weight for weight in weights if not 0 <= weight <= 1]:
        raise ProblemError(
            f"{key} is {outside[0]:g}, but a long-only fund's weights lie between 0 and 1; 0.15 is 15 %"
        )


def _rules(
    group: Group, label: str, names: Sequence[str], long_only: bool
) -> list[tuple[list[float], float]]:
    """Each of the group's bounds as (row, bound), with row @ u <= bound."""
    members, known = [0.0] * (len(names) + 1), [*names, "cash"]
    for asset in group.assets:
        if (place := place_of(asset, known)) is None:
            raise ProblemError(
                f"{label} names {asset!r}, which is no asset; the nearest is {nearest(asset, known)!r}"
            )
        if members[place]:
            raise ProblemError(f"{label} names {asset!r} twice; give each asset once")
        members[place] = 1.0
    sides = [(sign, bound) for sign, bound in ((-1, group.min), (1, group.max)) if bound is not None]
    if long_only:
        check_long_only(f"a bound of {label}", [bound for _, bound in sides])
    cash = 0.0 if long_only else members.pop()  # where it is no control, it is 1 less all the others
    return [([sign * (member - cash) for member in members], sign * (bound - cash)) for sign, bound in sides]
