"""What the built-in models share: checked parameters, a choice of limits, and the way to a Problem."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, Field, InstanceOf, ValidationError, model_validator
from torch import Tensor

from socc_models.catalogue.parameters import CHECKED, Listed, explain
from socc_models.errors import ProblemError
from socc_models.problem.limits import Constraint, Limit, first_state, refuse_several
from socc_models.problem.sets import Box
from socc_models.problem.statement import Problem

# A usual floor suits sums of money within this factor of the usual ones. A change of unit is 10 or more.
SAME_SCALE = 5.0


class Model(BaseModel):
    """A subclass declares its parameters as fields, and states its equations in `equations`."""

    model_config = CHECKED

    kind: ClassVar[str]
    own_limit: ClassVar[str | None] = None
    """The name of the cost that `equations` states, where that is none of the everyday limits."""
    more_limits: ClassVar[dict[str, str]] = {}
    """The kinds of any further limits of its own, and what each means. `own_constraint` states them."""
    watches: ClassVar[str]
    """`outcome`, in words."""
    time_unit: ClassVar[str] = "year"
    own_limit_words: ClassVar[dict[str, str]] = {}
    """What each of `own_kinds` bounds, for a report."""
    file_keys: ClassVar[tuple[str, ...]] = ("model", "version")
    """What a problem file may state besides the parameters."""
    example_keys: ClassVar[str] = ""
    example_tables: ClassVar[str] = ""
    """For a new problem file, which shows them as comments."""

    name: str | None = Field(None, min_length=1, max_length=200, description="the title of runs and reports")
    start: Annotated[list[float], Listed] | None = Field(None, description="today's state")
    budget: float | dict[str, float] | None = Field(
        None, description="the most that the limit's figure may be"
    )
    max_budget: float | dict[str, float] | None = Field(None, description="the largest budget of interest")
    limit: InstanceOf[Limit] | None = Field(None, description="a limit from socc_models, such as CVaR(0.95)")
    limits: dict[str, InstanceOf[Limit] | str] | None = Field(
        None, description="limits by name; one of the model's own is given by its kind, such as 'turnover'"
    )

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.limit is not None and self.limits is not None:
            raise ValueError("limits stands in place of limit; move that into it")
        for name, limit in (self.limits or {}).items():
            if isinstance(limit, str) and limit not in self.own_kinds():
                raise ValueError(
                    f"the limit {name!r} is {limit!r}; expected one from socc_models, such as CVaR(0.95), "
                    f"or one of {self.own_kinds()}"
                )
        return self

    @classmethod
    def own_kinds(cls) -> list[str]:
        return [*filter(None, [cls.own_limit]), *cls.more_limits]

    @property
    def outcome_is_watched(self) -> bool:
        """Whether an everyday limit was asked for."""
        return any(isinstance(limit, Limit) for limit in (self.limit, *(self.limits or {}).values()))

    @abstractmethod
    def equations(self) -> Problem:
        """The problem under the model's usual limit, start and budget."""

    def outcome(self, x: Tensor) -> Tensor:
        """What an everyday limit watches at the end."""
        return first_state(x)

    def outcome_words(self) -> str:
        """`outcome`, in few enough words for a report's sentence."""
        return self.watches

    def reward_words(self) -> str:
        """What the model maximises, to follow "expected"."""
        return "reward"

    def limit_words(self, name: str) -> str | None:
        """What the limit of this name bounds. None for an everyday limit, which says so itself."""
        kind = self.limits[name] if self.limits else self.limit or self.own_limit
        return self.own_limit_words.get(kind) if isinstance(kind, str) else None

    def action_words(self, start: Sequence[float], control: Sequence[float]) -> str | None:
        """What a control means at time 0, where its number does not say."""
        return None

    def assumptions(self) -> list[str]:
        """What a reader must accept to trust a plan: the parameters, unless a model has sentences."""
        own = {key: it for key, it in self.parameters().items() if key not in Model.model_fields}
        return [
            "; ".join(f"{key} = {it}" for key, it in own.items() if key not in ("horizon", "steps")) + "."
        ]

    def own_constraint(self, kind: str, usual: Problem) -> Constraint:
        """One of `own_kinds`, to stand beside other limits."""
        return usual.constraints["cost"]

    def whole_start(self, start: list[float], usual: Sequence[float]) -> list[float]:
        """A model may fill in the states that `start` leaves out."""
        return start

    def parameters(self) -> dict[str, Any]:
        """What defines the model besides its limits, for a problem file."""
        return self.model_dump(exclude={"limit", "limits"})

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
        no_limit = dict.fromkeys(("cost", "running_cost", "budget", "max_budget"))  # budgets are in its units
        if self.limits is not None:
            changes |= no_limit | {
                "limits": {name: self._stated(it, usual) for name, it in self.limits.items()}
            }
        elif self.limit is not None and (chosen := self._stated(self.limit, usual)) != usual.cost:
            changes |= no_limit | {"cost": chosen}
        if usual.start is not None and not _inside(usual.start, usual.initial):
            changes["start"] = None
        if self.start is not None:
            changes["start"], names = self.whole_start(self.start, usual.start or ()), usual.state_names or ()
            if len(changes["start"]) != len(names):
                raise ProblemError(
                    f"start = {self.start}: expected one number for each of {', '.join(names)}"
                )
        if self.limit is None and self.limits is None:
            self._check_scale_of_money(usual)
        changes |= self.model_dump(include={"name", "budget", "max_budget"}, exclude_none=True)
        return replace(usual, **changes)

    def _stated(self, limit: Limit | str, usual: Problem) -> Limit | Constraint:
        if isinstance(limit, str):
            return self.own_constraint(limit, usual)
        return replace(limit, outcome=self.outcome) if limit.outcome is first_state else limit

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
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
