"""The judgement of an evaluation's figures, in words."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from socc_models.dynamics.system import COST, REWARD
from socc_models.evaluation.agreement import COLUMNS
from socc_models.evaluation.numerals import percent, plain, with_error
from socc_models.solution.plan import Estimate
from socc_models.solution.planning import TOLERANCE

if TYPE_CHECKING:
    from socc_models.evaluation.result import Evaluation

LARGE_GAP, LARGE_ERROR = 0.02, 0.05  # in spans
SHORT = 0.1  # a frontier is short within this share of the scatter between paths
SURE = 3  # standard errors
NETWORK_NAMES = {"boundary": "least budget w", "boundary_value": "value on the boundary", "value": "value V"}


def overspends(cost: Estimate, budget: float, cost_span: float) -> bool:
    return cost.mean > budget + SURE * cost.stderr + TOLERANCE * cost_span


def word(found: Evaluation) -> str:
    if found.plan is None:
        return "no policy found"
    return "met" if found.plan.binding else "slack"


def headline(found: Evaluation) -> str:
    budget, plan = plain(found.budget, 6), found.plan
    if plan:
        room = "" if plan.binding else ", with room to spare"
        text = (
            f"The limit is met within the model{room}: the {found.limit} is {with_error(plan.cost)} "
            f"against a budget of {budget}, for an expected reward of {with_error(plan.reward)}."
        )
    elif found.overspent:
        text = (
            f"No policy was found that keeps the {found.limit} within {budget}: the one chosen for it "
            f"came to {with_error(found.overspent)} on fresh paths."
        )
    else:
        text = (
            f"No policy was found that keeps the {found.limit} within {budget}. The least that one reaches "
            f"from this start is {plain(found.least_budget, 6)}."
        )
    return text + " The run looks undertrained, so better policies may exist." * bool(training_faults(found))


def frontier_range(found: Evaluation, column: int) -> float:
    return float(np.ptp(found.frontier["reward" if column == REWARD else "cost"]))


def frontier_is_short(found: Evaluation, column: int = REWARD) -> bool:
    """Whether the choice of budget moves the reward (or the cost) far less than chance does."""
    return frontier_range(found, column) <= SHORT * found.scatter[column] + TOLERANCE * found.span[column]


def yardsticks(found: Evaluation) -> list[float]:
    """What errors in reward and cost are judged against: the spans, unless they are too short to matter."""
    return [
        max(found.span[column], found.scatter[column] if frontier_is_short(found, column) else 0)
        for column in (REWARD, COST)
    ]


def training_faults(found: Evaluation) -> list[str]:
    yardstick, faults = yardsticks(found), []
    stretch = np.dot([1 - found.key.alpha, found.key.alpha], np.divide(yardstick, found.span))
    if found.gap.mean - 2 * found.gap.stderr > LARGE_GAP * stretch:
        faults.append(
            f"the policy is an estimated {percent(found.gap.mean)} of the frontier's span from optimal"
        )
    for name, column in COLUMNS.items():
        errors = (place[name].error for place in (found.at_start, found.over_starts))
        error = max(errors, key=lambda error: abs(error.mean) - SURE * error.stderr)
        if abs(error.mean) - SURE * error.stderr > LARGE_ERROR * yardstick[column]:
            share = percent(abs(error.mean) / found.span[column])
            faults.append(f"the {NETWORK_NAMES[name]} differs from simulation by {share} of its span")
    return faults


def warnings(found: Evaluation) -> list[str]:
    said = []
    if faults := training_faults(found):
        said.append(f"Undertrained: {'; '.join(faults)}. Solve again with more effort or more iterations.")
    if found.overspent:
        said.append(
            "The budget was met on calibration paths only. Try a slightly larger one, or another seed."
        )
    if found.plan and found.plan.binding and found.key.unspent:
        said.append(
            f"The plan leaves {plain(found.key.unspent, 3)} of the budget unspent, since no bolder policy "
            "was trained. Solve again with a larger max_budget."
        )
    constant = found.constant
    if constant and constant.meets_limit and constant.advantage.mean < -margin(found, constant.advantage):
        said.append(
            "A constant control earns more than the plan at the same risk. Solve again with more effort."
        )
    for name, figures in found.scenarios.items():
        if found.plan and overspends(figures.risk, found.budget, found.span[COST]):
            said.append(f"The limit is broken with {name}: the {found.limit} is {with_error(figures.risk)}.")
    return said


def margin(found: Evaluation, difference: Estimate) -> float:
    """How large a difference in reward must be to be both real and worth a word."""
    return SURE * difference.stderr + 0.002 * yardsticks(found)[REWARD]


def notes(found: Evaluation) -> list[str]:
    return [text for text in (frontier_note(found), price_note(found), constant_note(found)) if text]


def frontier_note(found: Evaluation) -> str | None:
    if not frontier_is_short(found):
        return None
    reward, cost = (plain(frontier_range(found, column), 2) for column in (REWARD, COST))
    return (
        "The frontier is very short: the least-cost policy earns nearly the most, so the budget hardly "
        f"matters. From end to end the cost moves by {cost} and the reward by only {reward}, while chance "
        f"moves the reward by {plain(found.scatter[REWARD], 2)} from path to path."
    )


def price_note(found: Evaluation) -> str | None:
    plan = found.plan
    if plan is None:
        return None
    if not plan.binding:
        return "The shadow price is 0: the budget does not bind, so a larger one would earn nothing."
    if plan.key.alpha > 0.99:
        return "The budget is about the least that can be met, where the shadow price is high and uncertain."
    step = 10 ** np.floor(np.log10(found.span[COST] / 10))
    return (
        f"The shadow price is {plain(plan.shadow_price, 3)}: {plain(step)} more in the budget would add "
        f"about {plain(step * plan.shadow_price, 2)} to the expected reward."
    )


def constant_note(found: Evaluation) -> str | None:
    constant = found.constant
    if constant is None:
        return "Every constant control that was tried blows up before the horizon." if found.plan else None
    if not constant.meets_limit:
        return (
            "No constant control was found that meets the limit, so it takes a policy that reacts: for the "
            f"least risky one the {found.limit} is {with_error(constant.risk)}."
        )
    gain, needed = constant.advantage, margin(found, constant.advantage)
    if gain.mean > needed:
        return (
            f"At the same risk, the plan earns {with_error(gain)} more than the best constant control found."
        )
    how = "does better than" if gain.mean < -needed else "does about as well as"
    return (
        f"The best constant control {how} the plan: at the same risk, the plan's lead is {with_error(gain)}."
    )
