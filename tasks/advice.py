"""What to do now, from a stored solve. It imports neither Prefect nor MLflow, and simulates nothing."""

from typing import Any

from socc.tasks.errors import BadInput
from socc.tasks.policy import FILE, Policy
from socc.tasks.records import Record
from socc.tasks.store import Store
from socc_models import InfeasibleBudget
from socc_models.solution.solution import NETWORKS


def load_policy(store: Store, run: Record) -> Policy:
    files = [name for name in run.files if name.startswith("policy/")]
    if not files or run.status != "FINISHED":
        raise BadInput(f"{run} is not a finished solve; `socc solve --from {run.run_id[:8]}` completes it")
    for name in NETWORKS:
        store.verified(run.stages[name], f"the stage {name} of {run}")
    paths = {path.name: path for path in (store.fetch(run, name) for name in files)}
    return Policy.load(paths[FILE].parent)


def advise(policy: Policy, time: float, state: list[float], budget: float | None) -> dict[str, Any]:
    solution, names = policy.solution, policy.solution.state_names
    if len(state) != len(names):
        raise BadInput(f"--state has {len(state)} numbers; expected {len(names)}: {', '.join(names)}")
    if not solution.covers(time, [state]).all():
        ranges = zip(names, state, *solution.covered_range(time).tolist(), strict=True)
        name, value, low, high = max(ranges, key=lambda at: max(at[2] - at[1], at[1] - at[3]))
        raise BadInput(
            f"{name} = {value:g} is outside what the solution covers at time {time:g}, {low:.6g} to "
            f"{high:.6g}; solve again with starts that include it"
        )
    control, figures = policy.answer(time, [state], budget)
    numbers = {name: float(figure[0]) for name, figure in figures.items()}
    if budget is not None and figures["value"].isinf().any():
        raise InfeasibleBudget(budget, numbers["least_budget"])
    return {"control": control[0].tolist(), "control_names": solution.control_names} | numbers
