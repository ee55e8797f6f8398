"""A batch that solves every combination of some values, for each seed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from socc.flows.batch import Batch, Member, run_batch
from socc.tasks.errors import BadInput, one_line
from socc.tasks.request import Request
from socc.tasks.store import Store
from socc.tasks.sweep_results import log_results
from socc_models import ProblemError


@dataclass(kw_only=True)
class Combination(Member):
    variant: str
    """The values, in words."""
    values: dict[str, str]
    seed: int


def members(
    problem: str, effort: str, seeds: range, fixed: Mapping[str, str], varied: Mapping[str, Sequence[str]]
) -> list[Combination]:
    found = []
    for chosen, seed in product(product(*varied.values()), seeds):
        values = dict(zip(varied, chosen, strict=True))
        variant = ", ".join(map("=".join, values.items()))
        title = ", ".join(filter(None, [variant, f"seed {seed}"]))
        found.append(member := Combination(title, variant=variant, values=values, seed=seed))
        overrides = dict(fixed) | values
        try:
            member.request = Request.new(problem, overrides.pop("effort", effort), seed, overrides)
        except (BadInput, ProblemError) as error:
            member.result = {"error": one_line(error)}
    if all(member.request is None for member in found):
        raise BadInput(found[0].result["error"])
    return found


def sweep(
    solves: Sequence[Combination], store: Store, scheduler: str, device: str, patience: float
) -> dict[str, Any]:
    """Returns what `socc sweep --json` prints."""
    name = next(member.request.definition.name for member in solves if member.request)
    varied = {key: ", ".join(dict.fromkeys(m.values[key] for m in solves)) for key in solves[0].values}
    params = {"problem": name, "seeds": len({member.seed for member in solves}), "varied": varied}
    title = f"{name}: sweep over {', '.join(varied) or 'seeds'}"

    def conclude(run_id: str) -> dict[str, Any]:
        results = [
            {"variant": m.variant or name, "values": m.values, "seed": m.seed} | m.result for m in solves
        ]
        return {"solves": results} | log_results(store, run_id, results)

    return run_batch(Batch("sweep", title, params, solves, conclude), store, scheduler, device, patience)
