"""What an evaluation found: plain numbers and arrays, with no network and no tensor."""

from __future__ import annotations

from dataclasses import dataclass

from socc_models.dynamics.estimate import Estimate
from socc_models.evaluation.agreement import Agreement
from socc_models.evaluation.constant import ConstantComparison
from socc_models.evaluation.gap import GapMethod
from socc_models.evaluation.martingale import Martingale
from socc_models.evaluation.outcomes import Figures
from socc_models.evaluation.residuals import Residual
from socc_models.evaluation.slices import Slice
from socc_models.evaluation.trace import Fans
from socc_models.evaluation.trial import Array
from socc_models.solution.plan import Plan, PlanKey


@dataclass(frozen=True)
class PlanFigures:
    budget: float
    reward: Estimate
    cost: Estimate
    shadow_price: float
    binding: bool
    key: PlanKey

    @staticmethod
    def of(plan: Plan) -> PlanFigures:
        return PlanFigures(plan.budget, plan.reward, plan.cost, plan.shadow_price, plan.binding, plan.key)


@dataclass(frozen=True)
class Distribution:
    """Quantiles at evenly spaced levels: as good as the sample for a histogram, at a bounded size."""

    reward: Array
    cost: Array
    outcome: Array | None
    """What a limit from `socc_models.problem.limits` watches."""


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Without a plan, all that concerns a policy is about the least-cost one."""

    limit: str
    """What the budget bounds, in words."""
    state_names: list[str]
    control_names: list[str]
    start: list[float]
    budget: float
    test_paths: int
    least_budget: float
    """The least that a policy or a constant control was found to meet from the start."""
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

    frontier: dict[str, Array]
    value_curve: tuple[Array, Array]
    at_start: dict[str, Agreement]
    over_starts: dict[str, Agreement]
    residuals: dict[str, Residual]
    martingale: Martingale
    gap: Estimate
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
