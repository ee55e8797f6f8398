"""Recognising the problem that a saved solution belongs to, by what its functions answer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from socc_models.dynamics.checks import probe_points
from socc_models.dynamics.system import System
from socc_models.errors import ProblemError
from socc_models.networks.storage import read_tensors, write_tensors
from socc_models.problem.limits import CVaR
from socc_models.problem.noise import Empirical, Scenarios
from socc_models.problem.sets import Box, Simplex

FILE = "problem.safetensors"


def facts(system: System) -> dict[str, object]:
    problem = system.problem
    levels = [
        float(limit.level) if isinstance(limit, CVaR) else None for limit in problem.stated_limits.values()
    ]
    largest = problem.each_limit("max_budget", problem.max_budget)
    return {
        "horizon": float(problem.horizon),
        "steps": system.steps,
        "number of states": system.visible,
        "number of noises": system.noises,
        "kind of noise": problem.noise and type(problem.noise).__name__,
        "kind of controls": f"{type(problem.controls).__name__}({system.controls.size})",
        "names of the limits": list(problem.limits or ()) or None,
        "max_budget": largest if problem.limits else largest[0],
        "CVaR level": levels if problem.limits else levels[0],
    }


@contextmanager
def full_precision() -> Iterator[None]:
    """TF32 and bfloat16 products are right to three digits, and two machines must agree to five."""
    torch_backends: Any = torch.backends
    switches = [torch_backends.cuda.matmul, torch_backends.cudnn.conv]
    switches += [torch_backends.mkldnn.matmul, torch_backends.mkldnn.conv]
    lowered = [(switch, switch.fp32_precision) for switch in switches if switch.fp32_precision != "none"]
    try:
        for switch, _ in lowered:
            switch.fp32_precision = "ieee"
        yield
    finally:
        for switch, precision in lowered:
            switch.fp32_precision = precision


@full_precision()
def answers(system: System, date: Tensor, x: Tensor, u: Tensor) -> dict[str, Tensor]:
    found = {name: system.call(name, x) for name in system.terminal_names}
    for name in system.dynamics.function_names + system.running_names:
        found[name] = system.probe(name, date, x, u)
    if system.is_diffusion:
        uneven = 2 + torch.arange(system.noises, dtype=x.dtype, device=x.device).cos()
        found["diffusion"] = found["diffusion"].expand(len(x), -1, -1) @ uneven
    elif isinstance(noise := system.problem.noise, Empirical | Scenarios):
        found["noise"] = checksums(noise).to(x.device)
    far = 1e30 * torch.ones_like(u[:2]) * u.new_tensor([[-1], [1]])
    if not isinstance(system.problem.controls, Box | Simplex):  # which have no other faces than these show
        far = torch.cat([far, u + 2 * (u - u.roll(8, 0))])
    return found | {"controls": system.controls.project(far)}


def checksums(noise: Empirical | Scenarios) -> Tensor:
    """Sums in which every number of the user's table counts."""
    tables = [table.flatten() for table in vars(noise).values() if table is not None]
    return torch.stack([table @ torch.arange(len(table), dtype=table.dtype).cos() for table in tables])


def save_identity(system: System, folder: Path, reach: Tensor, samples_seed: int) -> None:
    """Probe all over the states that the solution reaches, since F and G may be flat round the starts."""
    date, _, u = (probe.repeat_interleave(8, 0) for probe in probe_points(system))
    low, high = reach[:, 0, : system.visible].amin(0), reach[:, 1, : system.visible].amax(0)
    shares = torch.rand(len(u), len(low), generator=torch.Generator("cpu").manual_seed(0), device="cpu")
    x = low.lerp(high, shares.to(low))
    tensors = answers(system, date, x, u) | {"date": date, "x": x, "u": u, "initial": system.start_range}
    write_tensors(folder / FILE, tensors, facts(system) | {"samples_seed": samples_seed})


def check_same_problem(system: System, folder: Path) -> int:
    """Raise ProblemError unless the folder holds this problem's solution; return its samples' seed."""
    saved, saved_facts = read_tensors(folder / FILE, system.device)
    different = [name for name, fact in facts(system).items() if fact != saved_facts.get(name)]
    if not different:
        found = answers(system, saved["date"], saved["x"], saved["u"]) | {"initial": system.start_range}
        different = [name for name, answer in found.items() if not close(answer, saved[name])]
    if different:
        raise ProblemError(
            f"{folder} holds the solution of another problem: they differ in {', '.join(different)}"
        )
    return int(saved_facts["samples_seed"])


def close(found: Tensor, saved: Tensor) -> bool:
    """Equal up to the rounding in which two machines differ."""
    found, saved = found.nan_to_num(0, 0, 0), saved.nan_to_num(0, 0, 0)
    return found.shape == saved.shape and bool(
        ((found - saved).abs() <= 1e-5 * (saved.abs() + saved.abs().mean(0))).all()
    )
