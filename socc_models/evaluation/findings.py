"""What an evaluation found: plain numbers and arrays, with no network and no tensor."""

from __future__ import annotations

from dataclasses import dataclass

from socc_models.dynamics.estimate import Array, Estimate
from socc_models.evaluation.agreement import Agreement
from socc_models.evaluation.constant import ConstantComparison
from socc_models.evaluation.gap import GapMethod
from socc_models.evaluation.martingale import Martingale
from socc_models.evaluation.outcomes import Figures
from socc_models.evaluation.residuals import Residual
from socc_models.evaluation.slices import Slice
from socc_models.evaluation.trace import Fans
from socc_models.solution.plan import Plan, PlanKey


@dataclass(frozen=True)
class PlanFigures:
    """The budget, the cost and the shadow price are the lead limit's."""

    budget: float
    reward: Estimate
    cost: Estimate
    shadow_price: float
    binding: bool
    key: PlanKey

    @staticmethod
    def of(plan: Plan, lead: str) -> PlanFigures:
        budget, cost, price = plan.budgets[lead], plan.costs[lead], plan.shadow_prices[lead]
        return PlanFigures(budget, plan.reward, cost, price, plan.binding, plan.key)


@dataclass(frozen=True)
class LimitFigures:
    words: str
    """What the budget bounds."""
    budget: float
    least_budget: float
    """Of this limit alone or, after a refusal, its part of the nearest budgets that were met."""
    cost: Estimate | None
    """The plan's."""
    shadow_price: float
    binding: bool
    """After a refusal, whether it is part of the conflict."""
    frontier: dict[str, Array]
    """As this limit is tightened, with the others at the plan's prices."""


@dataclass(frozen=True)
class Distribution:
    """Quantiles at evenly spaced levels: as good as the sample for a histogram, at a bounded size."""

    reward: Array
    cost: Array
    outcome: Array | None
    """What a limit from `socc_models.problem.limits` watches."""


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Without a plan, all that concerns a policy is about the least-cost one.

    With several limits, whatever speaks of one is about the `lead`, which has most weight in the plan.
    """

    limits: dict[str, LimitFigures]
    lead: str
    named: bool
    """Whether the user named the limits."""
    state_names: list[str]
    control_names: list[str]
    start: list[float]
    test_paths: int
    plan: PlanFigures | None
    rejected_risk: Estimate | None
    """The risk, by plain simulation, of a plan that was turned down for it."""
    key: PlanKey
    """Of the policy examined."""
    first_control: list[float]
    span: tuple[float, float]
    """The solver's units of reward and cost: about how far each ranges along the frontier."""
    scatter: tuple[float, float]
    """The standard deviations of reward and cost from path to path."""

    value_curve: tuple[Array, Array]
    at_start: dict[str, Agreement]
    over_starts: dict[str, Agreement]
    residuals: dict[str, Residual]
    """Empty under `Scenarios`, which have no expectation one step ahead."""
    martingale: Martingale | None
    """A diffusion's."""
    gap: Estimate | None
    gap_method: GapMethod

    simulated: Figures
    """From plain simulation. Under a CVaR limit its risk is the CVaR itself, where a cost is the bound."""
    scenarios: dict[str, Figures]
    constant: ConstantComparison | None
    """None without a plan, or if no constant control stays finite up to the horizon."""
    distributions: dict[str, Distribution]
    """Of "policy", and of "constant" if one meets the limit."""
    fans: Fans
    paths: dict[str, Array]
    domain: Slice
    policy_map: Slice

    trained_briefly: bool = False
    """Whether some network is known to have had fewer iterations than the standard effort gives."""
    reward_words: str = "reward"
    """What the verdict's sentences call the reward."""

    @property
    def limit(self) -> str:
        return self.limits[self.lead].words

    @property
    def budget(self) -> float:
        return self.limits[self.lead].budget

    @property
    def least_budget(self) -> float:
        """The least that a policy or a constant control was found to meet from the start."""
        return self.limits[self.lead].least_budget

    @property
    def frontier(self) -> dict[str, Array]:
        return self.limits[self.lead].frontier

    @property
    def several(self) -> bool:
        return len(self.limits) > 1
