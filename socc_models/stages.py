"""The stage graph. The library's `solve` and the Prefect flow both walk it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from socc_models.dynamics.checks import check_problem
from socc_models.dynamics.functions import pick_device
from socc_models.dynamics.samples import with_enough_starts
from socc_models.dynamics.system import System
from socc_models.errors import ProblemError
from socc_models.networks.network import Network
from socc_models.problem.statement import Problem
from socc_models.progress import is_watched, progress_bar
from socc_models.settings import Progress, Settings, TrainingSettings, stage_settings
from socc_models.solution.solution import NETWORKS, Solution
from socc_models.training.cuda_graph import batch_for_card, cuda_graph
from socc_models.training.job import Job, Log
from socc_models.training.steps import boundary, boundary_control, boundary_value, control, value
from socc_models.training.threads import threads_for
from socc_models.training.warm_start import later_job

__all__ = ["STAGES", "Stage", "check_problem", "run_stage", "solve"]


@dataclass(frozen=True)
class Stage:
    upstream: tuple[str, ...]
    train: Callable[..., Network] | None = None
    """Takes a Job, and the upstream networks by name."""


STAGES = {
    "samples": Stage(()),
    "boundary_control": Stage(("samples",), boundary_control.train),
    "boundary": Stage(("samples", "boundary_control"), boundary.train),
    "boundary_value": Stage(("samples", "boundary_control"), boundary_value.train),
    "control": Stage(("samples", "boundary_control", "boundary", "boundary_value"), control.train),
    "value": Stage(("samples", "boundary", "boundary_value", "control"), value.train),
    "evaluation": Stage(("samples", *NETWORKS)),
}


def check_settings(problem: Problem, settings: Mapping[str, Settings]) -> None:
    if problem.transition and any(chosen.get("loss") == "pde" for chosen in settings.values()):
        raise ProblemError("the PDE loss needs a drift and a diffusion; with a transition, use loss=euler")


def run_stage(
    name: str,
    problem: Problem,
    upstream: Mapping[str, Any],
    settings: Settings,
    device: str | torch.device = "auto",
    progress: Progress | None = None,
    earlier: Network | None = None,
) -> Any:
    """The stage's result: Samples, a Network or an Evaluation. `earlier` is that of a warm start."""
    stage, system = STAGES[name], System(problem, pick_device(device))
    networks = {key: upstream[key] for key in stage.upstream if key != "samples"}
    if name == "samples":
        return system.samples(settings["seed"])
    if stage.train is None:
        from socc_models.evaluation import evaluate

        return evaluate(Solution(problem, networks, upstream["samples"], device), settings, progress)
    chosen = TrainingSettings(**settings)
    paths = with_enough_starts(problem, upstream["samples"].training, chosen.seed)
    draws = system.draws(paths).seeded(chosen.seed, name).part(held_out=False)
    job = Job(
        system,
        draws,
        chosen,
        Log(chosen.iterations, progress),
        insists=not chosen.is_a_sketch(name),
        earlier=earlier,
    )
    if networks:
        job = later_job(job, next(reversed(networks.values())).scales)
    if job.insists:  # each further limit adds a dimension to the frontier
        job = job.share(system.limits**0.5)
    if chosen.cuda == "graph" and system.device.type == "cuda":
        card = torch.cuda.get_device_properties(system.device)
        batch = batch_for_card(system, chosen.batch, card.multi_processor_count, card.total_memory)
        job = replace(job.but(batch=batch), capture=partial(cuda_graph, draws.generator))
    with threads_for(chosen.batch * max(system.states, system.controls.size, system.noises)):
        return replace(stage.train(job, **networks), history=job.log.history)


def networks_to_begin_from(
    solution: Solution | None, problem: Problem, device: torch.device
) -> Mapping[str, Network]:
    if solution is None:
        return {}
    if not isinstance(solution, Solution):
        raise ProblemError(f"warm_start must be a Solution, got a {type(solution).__name__}")
    is_alike = solution.system.device == device and solution.problem.steps == problem.steps
    return solution.networks if is_alike else {}


def solve(
    problem: Problem,
    *,
    seed: int = 0,
    effort: str = "standard",
    device: str | torch.device = "auto",
    settings: Mapping[str, object] | None = None,
    progress: bool | None = None,
    warm_start: Solution | None = None,
) -> Solution:
    """Train the five networks, for every start and budget. `settings` overrides what `effort` chooses.

    Progress is shown in a terminal or a notebook, unless `progress` says otherwise. `warm_start` is a
    solution of a similar problem to begin from; one that does not suit this problem is left aside.
    """
    earlier = networks_to_begin_from(warm_start, problem, pick_device(device))
    chosen = stage_settings(effort, seed, settings)
    check_problem(problem, device)
    check_settings(problem, chosen)
    results: dict[str, Any] = {}
    for name in ("samples", *NETWORKS):
        with progress_bar(name, is_watched() if progress is None else progress) as advance:
            results[name] = run_stage(
                name, problem, results, chosen[name], device, advance, earlier.get(name)
            )
    solution = Solution(problem, {name: results[name] for name in NETWORKS}, results["samples"], device)
    solution.samples_seed = chosen["samples"]["seed"]
    return solution
