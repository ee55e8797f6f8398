"""What to do now, from a stored solve. It imports neither Prefect, nor MLflow, nor the trainer."""

from dataclasses import replace
from itertools import compress
from typing import Any

from socc.tasks.errors import BadInput
from socc.tasks.policy import FIGURES, FILE, Mandate, PublishedPolicy
from socc.tasks.records import Record
from socc.tasks.store import Store
from socc.tasks.summaries import stored_summary
from socc_models import InfeasibleBudget
from socc_models.errors import in_words
from socc_models.problem.statement import Budgets
from socc_models.solution.queries import as_start, stated
from socc_models.solution.solution import NETWORKS

DEEP_LOSS = 0.1  # of the starting wealth


class OutOfReach(InfeasibleBudget):
    """Under way there is no plan to simulate, and the networks know only each limit's own least."""

    def __str__(self) -> str:
        return (
            f"no policy found that meets {in_words(self.budget)} from here; taken alone, the least budgets "
            f"are about {in_words(self.least_budget)}"
        )


def load_policy(store: Store, run: Record) -> PublishedPolicy:
    files = [name for name in run.files if name.startswith("policy/")]
    if not files or run.status != "FINISHED":
        raise BadInput(f"{run} is not a finished solve; `socc solve --from {run.run_id[:8]}` completes it")
    for name in NETWORKS:
        store.verified(run.stages[name], f"the stage {name} of {run}")
    paths = {path.name: path for path in (store.fetch(run, name) for name in files)}
    policy = PublishedPolicy.load(paths[FILE].parent)
    # A folder from release 0.1.0 that was fetched from a server comes without its input example.
    if policy.mandate is None and (summary := stored_summary(store, run)):
        return replace(policy, mandate=Mandate(summary["start"], summary["budget"]))
    return policy


def advise(
    policy: PublishedPolicy, time: float, state: list[float], budget: Budgets | None
) -> dict[str, Any]:
    _check_covered(policy, time, state)
    advice = policy.answer(time, [state], budget)
    system = policy.solution.system
    left, least = (stated(system, budgets[0]) for budgets in (advice.remaining_budget, advice.least_budget))
    if advice.value.isinf().any():
        short = (advice.remaining_budget < advice.least_budget)[0].tolist()
        conflict = list(compress(system.limit_names, short))
        if policy.is_opening(time) or system.limits == 1:
            raise InfeasibleBudget(left, least, conflict)
        raise OutOfReach(left, least, conflict or system.limit_names)
    numbers = dict(zip(FIGURES, (left, least, float(advice.value)), strict=True))
    answer = {"control": advice.control[0].tolist(), "control_names": policy.solution.control_names} | numbers
    # A budget of the user's own may be the cause of any difference from the plan.
    why = _explanation(policy, time, state, advice.control[0].tolist()) if budget is None else None
    return answer | ({"explanation": why} if why else {})


def _explanation(
    policy: PublishedPolicy, time: float, state: list[float], control: list[float]
) -> str | None:
    """Why a fund is bolder after a loss than it would be on the same date with its starting wealth."""
    definition, mandate = policy.definition, policy.mandate
    if not definition.toml or mandate is None or policy.is_opening(time):
        return None
    if not 0 < state[0] <= (1 - DEEP_LOSS) * mandate.start[0]:
        return None
    from socc_models.catalogue import surprise
    from socc_models.catalogue.fund import Fund
    from socc_models.problem_file import model_of

    if not isinstance(fund := model_of(definition.toml, definition.constants), Fund):
        return None
    whole = surprise.with_wealth(fund, state, mandate.start[0])
    if not policy.solution.covers(time, [whole]).all():
        return None
    usual = policy.answer(time, [whole], None).control[0].tolist()
    return surprise.bolder_after_loss(fund, policy.solution.problem, control, usual)


def _check_covered(policy: PublishedPolicy, time: float, state: list[float]) -> None:
    solution, names = policy.solution, policy.solution.state_names
    if len(state) != len(names):
        raise BadInput(f"--state has {len(state)} numbers; expected {len(names)}: {', '.join(names)}")
    if not solution.covers(time, [state]).all():
        for name, value, low, high in zip(names, state, *solution.covered_range(time).tolist(), strict=True):
            if not low <= value <= high:
                raise BadInput(
                    f"{name} = {value:g} is outside what the solution covers at time {time:g}, {low:.6g} to "
                    f"{high:.6g}; solve again with starts that include it"
                )
        raise BadInput(
            f"the state is far from every path that the solution was trained on at time {time:g}, although "
            "each of its numbers is within range; check that they belong together, or solve again with "
            "starts that include it"
        )
    if policy.is_opening(time):
        as_start(solution.system, state)
