"""The judgement of an evaluation's figures, in words."""

from __future__ import annotations

import numpy as np

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.system import REWARD
from socc_models.evaluation.agreement import COLUMNS
from socc_models.evaluation.findings import Findings
from socc_models.evaluation.numerals import percent, plain, with_error
from socc_models.evaluation.trial import COST
from socc_models.solution.calibration import NEGLIGIBLE, ROUNDING, SURE

LARGE_GAP, LARGE_ERROR = 0.02, 0.05  # in spans
SHORT = 0.1  # a frontier is short within this share of the scatter between paths
NETWORK_NAMES = {"boundary": "least budget w", "boundary_value": "value on the boundary", "value": "value V"}


def breaks_limit(risk: Estimate, budget: float, errors: float = SURE) -> bool:
    """Whether the risk is above the budget by more than so many standard errors and float32's rounding."""
    return risk.bound(-errors) > budget + ROUNDING * abs(budget)


def word(found: Findings) -> str:
    if found.plan is None:
        return "no policy found"
    return "met" if found.plan.binding else "slack"


def headline(found: Findings) -> str:
    budget, plan = plain(found.budget, 6), found.plan
    if found.several and not found.rejected_risk:
        text = headline_of_several(found)
    elif plan:
        room = "" if plan.binding else ", with room to spare"
        text = (
            f"The limit is met within the model{room}: the {found.limit} is {with_error(plan.cost)} "
            f"against a budget of {budget}, for an expected {found.reward_words} of "
            f"{with_error(plan.reward)}."
        )
    elif found.rejected_risk:
        text = (
            f"No policy was found that keeps the {found.limit} within {budget}: the one chosen for it "
            f"came to {with_error(found.rejected_risk)} in plain simulation."
        )
    else:
        text = (
            f"No policy was found that keeps the {found.limit} within {budget}. The least that one reaches "
            f"from this start is {plain(found.least_budget, 6)}."
        )
    return text + " The run looks undertrained, so better policies may exist." * bool(training_faults(found))


def headline_of_several(found: Findings) -> str:
    limits = found.limits
    if found.plan:
        each = "; ".join(
            f"{name} is {with_error(limit.cost)} against {plain(limit.budget, 6)}"
            + ("" if limit.binding else ", with room to spare")
            for name, limit in limits.items()
            if limit.cost
        )
        reward = with_error(found.plan.reward)
        return f"Every limit is met within the model: {each}. The expected {found.reward_words} is {reward}."
    asked = [f"{name} within {plain(limit.budget, 6)}" for name, limit in limits.items() if limit.binding]
    nearest = [f"{name} = {plain(limit.least_budget, 6)}" for name, limit in limits.items()]
    return (
        f"No policy was found that keeps {' together with '.join(asked)}. The nearest budgets that one "
        f"meets from this start are {', '.join(nearest)}."
    )


def frontier_range(found: Findings, column: int) -> float:
    """A plan that is a constant control may lie beyond what the network's policies reach."""
    name = "reward" if column == REWARD else "cost"
    planned = [getattr(found.plan, name).mean] if found.plan and found.key.constant is not None else []
    return float(np.ptp([*found.frontier[name], *planned]))


def frontier_is_short(found: Findings, column: int = REWARD) -> bool:
    """Whether the choice of budget moves the reward (or the cost) far less than chance does."""
    return frontier_range(found, column) <= SHORT * found.scatter[column] + NEGLIGIBLE * found.span[column]


def yardsticks(found: Findings) -> list[float]:
    """What errors in reward and cost are judged against: the spans, unless they are too short to matter."""
    return [
        max(found.span[column], found.scatter[column] if frontier_is_short(found, column) else 0)
        for column in (REWARD, COST)
    ]


def training_faults(found: Findings) -> list[str]:
    yardstick, faults = yardsticks(found), []
    gap, weight = (
        f"{percent(found.gap.mean if found.gap else 0)} of the frontier's span",
        np.sum(found.key.alpha),
    )
    if found.gap and found.gap_method == "policy improvement":
        stretch = np.dot([1 - weight, weight], np.divide(yardstick, found.span))
        if found.gap.bound(-2) > LARGE_GAP * stretch:
            faults.append(f"the policy is an estimated {gap} from optimal")
    elif found.gap and found.gap.bound(-2) > LARGE_GAP:
        faults.append(f"the policy still gained an estimated {gap} in its last round of training")
    for name, column in COLUMNS.items():
        errors = (place[name].error for place in (found.at_start, found.over_starts))
        error = max(errors, key=lambda error: abs(error.mean) - SURE * error.stderr)
        if abs(error.mean) - SURE * error.stderr > LARGE_ERROR * yardstick[column]:
            share = percent(abs(error.mean) / found.span[column])
            faults.append(f"the {NETWORK_NAMES[name]} differs from simulation by {share} of its span")
    return faults


def warnings(found: Findings) -> list[str]:
    said, remedy = [], " More effort or more iterations may mend that." * found.trained_briefly
    if faults := training_faults(found):
        said.append(f"Undertrained: {'; '.join(faults)}.{remedy}")
    if found.rejected_risk:
        said.append(
            f"Plain simulation puts the plan's {found.limit} at {with_error(found.rejected_risk)}, above the "
            "budget that the plan's own checks found it to meet, so the plan was turned down."
        )
    for (name, limit), unspent in zip(found.limits.items(), np.ravel(found.key.unspent), strict=False):
        if found.plan and limit.binding and unspent:
            said.append(
                f"The plan leaves {plain(unspent, 3)} of the budget{f' for {name}' * found.several} unspent, "
                "since no bolder policy was trained. Solve again with a larger max_budget."
            )
    constant = found.constant if found.key.constant is None else None
    if constant and constant.meets_limit and constant.advantage.mean < -margin(found, constant.advantage):
        lead = Estimate(-constant.advantage.mean, constant.advantage.stderr)
        said.append(
            f"A constant control earns {with_error(lead)} more than the plan at the same risk.{remedy}"
        )
    for name, figures in found.scenarios.items():
        for limit, risk in zip(found.limits.values(), figures.risks, strict=True):
            if found.plan and breaks_limit(risk, limit.budget):
                said.append(f"The limit is broken with {name}: the {limit.words} is {with_error(risk)}.")
    return said


def margin(found: Findings, difference: Estimate) -> float:
    """How large a difference in reward must be to be both real and worth a word."""
    return SURE * difference.stderr + 0.002 * yardsticks(found)[REWARD]


def notes(found: Findings) -> list[str]:
    return [text for text in (frontier_note(found), price_note(found), constant_note(found)) if text]


def frontier_note(found: Findings) -> str | None:
    if found.several or not frontier_is_short(found):
        return None
    reward, cost = (plain(frontier_range(found, column), 2) for column in (REWARD, COST))
    return (
        "The frontier is very short: the least-cost policy earns nearly the most, so the budget hardly "
        f"matters. From end to end the cost moves by {cost} and the {found.reward_words} by only {reward}, "
        f"while chance moves the {found.reward_words} by {plain(found.scatter[REWARD], 2)} from path to path."
    )


def price_note(found: Findings) -> str | None:
    plan = found.plan
    if plan is None:
        return None
    if not plan.binding:
        return "The shadow price is 0: the budget does not bind, so a larger one would earn nothing."
    if plan.key.constant is not None:  # the price is the slope of a frontier that this plan is not on
        return None
    if np.sum(plan.key.alpha) > 0.99:
        return "The budget is about the least that can be met, where the shadow price is high and uncertain."
    step = 10 ** np.floor(np.log10(found.span[COST] / 10))
    return (
        f"The shadow price{f' of {found.lead}' * found.several} is {plain(plan.shadow_price, 3)}: "
        f"{plain(step)} more in the budget would add "
        f"about {plain(step * plan.shadow_price, 2)} to the expected {found.reward_words}."
    )


def constant_note(found: Findings) -> str | None:
    if found.key.constant is not None:
        return (
            "The plan is a constant control: it holds the same control at every date and in every state, "
            "since no trained policy was found to do better within this budget."
        )
    constant = found.constant
    if constant is None:
        return "Every constant control that was tried blows up before the horizon." if found.plan else None
    if not constant.meets_limit and found.several:
        return "No constant control was found that meets all the limits, so it takes a policy that reacts."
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
