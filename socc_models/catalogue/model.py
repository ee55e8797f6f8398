"""What the built-in models share: checked parameters, a choice of limit, and the way to a Problem."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError
from torch import Tensor

from socc_models.catalogue.parameters import Listed, explain
from socc_models.errors import ProblemError
from socc_models.problem.limits import Limit, first_state, refuse_several
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem

# A usual floor suits sums of money within this factor of the usual ones. A change of unit is 10 or more.
SAME_SCALE = 5.0


class Model(BaseModel):
    """A subclass declares its parameters as fields, and states its equations in `equations`."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    kind: ClassVar[str]
    own_limit: ClassVar[str | None] = None
    """The name of the cost that `equations` states, where that is none of the everyday limits."""
    watches: ClassVar[str]
    """`outcome`, in words."""
    file_keys: ClassVar[tuple[str, ...]] = ("model", "version")
    """What a problem file may state besides the parameters."""

    name: str | None = Field(None, min_length=1, max_length=200, description="the title of runs and reports")
    start: Annotated[list[float], Listed] | None = Field(None, description="today's state")
    budget: float | None = Field(None, description="the most that the limit's figure may be")
    max_budget: float | None = Field(None, description="the largest budget of interest")
    limit: InstanceOf[Limit] | None = Field(None, description="a limit from socc_models, such as CVaR(0.95)")

    @abstractmethod
    def equations(self) -> Problem:
        """The problem under the model's usual limit, start and budget."""

    def outcome(self, x: Tensor) -> Tensor:
        """What an everyday limit watches at the end."""
        return first_state(x)

    def money_paid_in(self) -> Sequence[float] | None:
        """The least and the most that is put in, if the usual limit and budget are sums of money."""
        return None

    @classmethod
    def checked(cls, /, **parameters: Any) -> Self:
        limit = parameters.get("limit")
        if isinstance(limit, list | tuple) and len(limit) > 1:
            refuse_several(*limit)
        try:
            return cls(**{key: _plain(value) for key, value in parameters.items()})
        except ValidationError as error:
            raise ProblemError(explain(error, cls, cls.file_keys)) from None

    @classmethod
    def build(cls, /, **parameters: Any) -> Problem:
        """The model's Problem, with these parameters in place of the defaults."""
        return cls.checked(**parameters).problem()

    def problem(self) -> Problem:
        usual = self.equations()
        changes: dict[str, Any] = {"name": self.kind}
        if self.limit is not None:
            watching = replace(self.limit, outcome=self.outcome)
            chosen = watching if self.limit.outcome is first_state else self.limit
            if chosen != usual.cost:  # the usual budgets are in the usual limit's units
                changes |= {"cost": chosen, "running_cost": None, "budget": None, "max_budget": None}
        if usual.start is not None and not _inside(usual.start, usual.initial):
            changes["start"] = None
        names = usual.state_names or ()
        if self.start is not None and len(self.start) != len(names):
            raise ProblemError(f"start = {self.start}: expected one number for each of {', '.join(names)}")
        if self.limit is None:
            self._check_scale_of_money(usual)
        changes |= self.model_dump(include={"name", "start", "budget", "max_budget"}, exclude_none=True)
        return replace(usual, **changes)

    def _check_scale_of_money(self, usual: Problem) -> None:
        """A floor in another unit of money would never bind, or never be reached."""
        own, default = self.money_paid_in(), self.checked().money_paid_in()
        if own is None or default is None:
            return
        if min(own) > SAME_SCALE * max(default) or SAME_SCALE * max(own) < min(default):
            raise ProblemError(
                f"the money put in is {_sums(own)}, but the usual limit ({usual.cost}) and its budget "
                f"({usual.budget:g}) are meant for {_sums(default)}. State the floor and the budget in your "
                "own unit of money: with --set limit.floor=... --set budget=..., with floor = ... under "
                "[limit] in a problem file, or with limit=ExpectedShortfall(floor) in Python"
            )


def _sums(ends: Sequence[float]) -> str:
    return " to ".join(f"{money:,.10g}" for money in sorted(set(ends)))


def _inside(point: Sequence[float], region: object) -> bool:
    if not isinstance(region, Box):
        return True
    return all(low <= x <= high for low, x, high in zip(region.low, point, region.high, strict=True))


def _plain(value: Any) -> Any:
    """Arrays, tensors and tuples as lists."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
