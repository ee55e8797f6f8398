"""Recognising the problem that a saved solution belongs to, by what its functions answer."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from socc_models.checks import probe_points
from socc_models.errors import ProblemError
from socc_models.model import Model
from socc_models.storage import read_tensors, write_tensors

FILE = "problem.safetensors"


def facts(model: Model) -> dict[str, object]:
    problem = model.problem
    return {
        "horizon": float(problem.horizon),
        "steps": model.steps,
        "number of states": model.visible,
        "number of noises": model.noises,
        "kind of controls": f"{type(problem.controls).__name__}({problem.controls.size})",
        "max_budget": None if problem.max_budget is None else float(problem.max_budget),
        "CVaR level": float(model.cvar.level) if model.cvar else None,
    }


def answers(model: Model, date: Tensor, x: Tensor, u: Tensor) -> dict[str, Tensor]:
    found = {name: model.call(name, x) for name in ("reward", "cost")}
    for name in ("drift", "diffusion", "running_reward", "running_cost"):
        found[name] = model.call(name, model.clock(date), x, u)
    uneven = 2 + torch.arange(model.noises, dtype=x.dtype, device=x.device).cos()
    found["diffusion"] = found["diffusion"].expand(len(x), -1, -1) @ uneven
    far = 1e30 * torch.ones_like(u[:2]) * u.new_tensor([[-1], [1]])
    return found | {"controls": model.controls.project(far)}


def save_identity(model: Model, folder: Path, reach: Tensor, samples_seed: int) -> None:
    """Probe all over the states that the solution reaches, since F and G may be flat round the starts."""
    date, _, u = (probe.repeat_interleave(8, 0) for probe in probe_points(model))
    low, high = reach[:, 0, : model.visible].amin(0), reach[:, 1, : model.visible].amax(0)
    shares = torch.rand(len(u), len(low), generator=torch.Generator("cpu").manual_seed(0), device="cpu")
    x = low.lerp(high, shares.to(low))
    tensors = answers(model, date, x, u) | {"date": date, "x": x, "u": u, "initial": model.start_range}
    write_tensors(folder / FILE, tensors, facts(model) | {"samples_seed": samples_seed})


def check_same_problem(model: Model, folder: Path) -> int:
    """Raise ProblemError unless the folder holds this problem's solution; return its samples' seed."""
    saved, saved_facts = read_tensors(folder / FILE, model.device)
    different = [name for name, fact in facts(model).items() if fact != saved_facts[name]]
    if not different:
        found = answers(model, saved["date"], saved["x"], saved["u"]) | {"initial": model.start_range}
        different = [name for name, answer in found.items() if not close(answer, saved[name])]
    if different:
        raise ProblemError(
            f"{folder} holds the solution of another problem: they differ in {', '.join(different)}"
        )
    return int(saved_facts["samples_seed"])


def close(found: Tensor, saved: Tensor) -> bool:
    """Equal up to the rounding in which two machines differ."""
    found, saved = found.nan_to_num(0, 0, 0), saved.nan_to_num(0, 0, 0)
    return bool(((found - saved).abs() <= 1e-5 * (saved.abs() + saved.abs().mean(0))).all())
