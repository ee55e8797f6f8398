"""What to do now, from a stored solve. It imports neither Prefect, nor MLflow, nor the trainer."""

from dataclasses import replace
from typing import Any

from socc.tasks.errors import BadInput
from socc.tasks.policy import FIGURES, FILE, Mandate, PublishedPolicy
from socc.tasks.records import Record
from socc.tasks.store import Store
from socc.tasks.summaries import stored_summary
from socc_models import InfeasibleBudget
from socc_models.solution.queries import as_start
from socc_models.solution.solution import NETWORKS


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


def advise(policy: PublishedPolicy, time: float, state: list[float], budget: float | None) -> dict[str, Any]:
    _check_covered(policy, time, state)
    advice = policy.answer(time, [state], budget)
    numbers = {name: float(getattr(advice, name)[0]) for name in FIGURES}
    if advice.value.isinf().any():
        raise InfeasibleBudget(numbers["remaining_budget"], numbers["least_budget"])
    return {"control": advice.control[0].tolist(), "control_names": policy.solution.control_names} | numbers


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
