"""What a finished solve carries itself: the verdict, the report, and the policy as an MLflow model."""

import json
import shutil
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

from socc.tasks import policy as columns
from socc.tasks import records as tag
from socc.tasks.bundle import requirements, write_code
from socc.tasks.files import scratch
from socc.tasks.lineage import log_samples
from socc.tasks.policy import Mandate, PublishedPolicy
from socc.tasks.request import EVALUATION, Request
from socc.tasks.results import REPORT, SETS
from socc.tasks.sources import masking_errors
from socc.tasks.store import Store
from socc.tasks.summaries import SUMMARY, as_tag
from socc_models import Solution
from socc_models.networks.storage import load_network
from socc_models.solution.plan import PlanKey
from socc_models.solution.solution import NETWORKS

MODEL = "policy"


@masking_errors()
def publish(store: Store, run_id: str) -> dict[str, Any]:
    """Complete a solve whose seven stages are done. Returns the evaluation's summary."""
    solve = store.get(run_id)
    request = Request.of(store, solve)
    runs = {name: store.get(stage, f"the stage {name}") for name, stage in solve.stages.items()}
    summary: dict[str, Any] = json.loads(store.fetch(runs[EVALUATION], SUMMARY).read_bytes())
    networks = {
        name: load_network(store.fetch(runs[name], f"{name}.safetensors"), "cpu") for name in NETWORKS
    }
    solution = Solution(request.definition.build(), networks, device="cpu")
    solution.samples_seed = request.settings["samples"]["seed"]
    key = summary["plan"] and PlanKey(**summary["plan"]["key"])
    policy = PublishedPolicy(request.definition, solution, key, Mandate(summary["start"], summary["budget"]))
    with scratch() as folder:
        shutil.copyfile(store.fetch(runs[EVALUATION], REPORT), folder / REPORT)
        _save_model(policy, folder / MODEL, run_id, summary)
        store.log_files(run_id, folder, [folder / REPORT, *(folder / MODEL / "data" / MODEL).iterdir()])
    log_samples(store, run_id, runs["samples"], SETS)
    metrics = {name: value for name, value in runs[EVALUATION].metrics.items() if name != "seconds"}
    if plan := summary["plan"]:
        metrics["reward"] = plan["reward"]["mean"]
        if "cost" in plan:  # several limits have theirs under plan.budget and plan.costs
            metrics |= {"budget": plan["budget"], "cost": plan["cost"]["mean"]}
    tags = {tag.VERDICT: summary["verdict"], tag.WARNINGS: as_tag(summary["warnings"])}
    store.log(run_id, tags=tags, metrics=metrics)
    return summary


def _save_model(policy: PublishedPolicy, path: Path, run_id: str, summary: dict[str, Any]) -> None:
    """The model carries the code that it needs, so it loads where socc is not installed, or has changed."""
    inputs = [ColSpec("double", name) for name in (columns.TIME, *policy.state_columns)]
    outputs = [ColSpec("double", name) for name in (*policy.control_columns, *policy.figure_columns)]
    budgets = [ColSpec("double", name, required=policy.key is None) for name in policy.budget_columns]
    signature = ModelSignature(
        Schema([*inputs, *budgets]),
        Schema([*outputs, ColSpec("boolean", columns.COVERED)]),
    )
    example = {columns.TIME: 0.0} | dict(zip(policy.state_columns, summary["start"], strict=True))
    if policy.key is None:
        least = policy.solution.problem.by_limit("the least budget", summary["least_budget"])
        example |= dict(zip(policy.budget_columns, least, strict=True))
    with scratch() as folder:
        policy.save(folder / MODEL)
        loader = write_code(folder / "code")
        mlflow.pyfunc.save_model(
            str(path),
            loader_module=loader,
            data_path=str(folder / MODEL),
            code_paths=list(map(str, (folder / "code").iterdir())),
            mlflow_model=Model(artifact_path=MODEL, run_id=run_id),
            signature=signature,
            input_example=pd.DataFrame([example]),
            pip_requirements=requirements(policy.definition),
        )
