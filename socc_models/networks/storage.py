"""A network as one safetensors file, with its format's version in the metadata."""

from __future__ import annotations

import json
from dataclasses import astuple
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from socc_models.dynamics.estimate import Estimate
from socc_models.dynamics.functions import pick_device
from socc_models.errors import ProblemError
from socc_models.networks.coverage import Coverage
from socc_models.networks.critic import Critic
from socc_models.networks.network import Network
from socc_models.networks.policy import Policy
from socc_models.networks.scales import Scales

FORMAT_VERSION, FIRST_RELEASED = 4, 3
OPTIONAL = ("threshold_rule", "constants", "least_cost_constant")


def write_tensors(path: str | Path, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    Path(path).write_bytes(save(plain, {"socc": json.dumps({"version": FORMAT_VERSION} | facts)}))


def read_tensors(path: str | Path, device: torch.device) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(str(path), framework="pt") as file:
            facts = json.loads(file.metadata()["socc"])
            tensors = {name: file.get_tensor(name).to(device, copy=True) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ProblemError(f"{path} is missing, damaged or not a file of socc's: {error}") from error
    if facts["version"] > FORMAT_VERSION:
        raise ProblemError(f"{path} has format {facts['version']}, from a newer socc; upgrade to read it")
    if facts["version"] < FIRST_RELEASED:
        raise ProblemError(f"{path} has format {facts['version']}, which no release wrote; solve again")
    return tensors, facts


def save_network(network: Network, path: str | Path) -> None:
    scales = network.scales
    tensors = {f"scales.{name}": value for name, value in vars(scales).items() if isinstance(value, Tensor)}
    tensors |= dict(network.critic.named_parameters("critic"))
    if network.policy is not None:
        tensors |= dict(network.policy.named_parameters("policy"))
    if network.coverage is not None:
        tensors |= {f"coverage.{name}": value for name, value in vars(network.coverage).items()}
    tensors |= {name: value for name in OPTIONAL if (value := getattr(network, name)) is not None}
    facts = {
        "floor": scales.floor,
        "discontinuous": scales.discontinuous,
        "lopsided": scales.lopsided,
        "smooth": network.critic.smooth,
        "last_gain": network.last_gain and astuple(network.last_gain),
        "history": network.history,
        "plan_paths": network.plan_paths,
    }
    write_tensors(path, tensors, facts)


def load_network(path: str | Path, device: str | torch.device = "auto") -> Network:
    tensors, facts = read_tensors(path, pick_device(device))
    if facts["version"] == 3:
        migrate_format_3(tensors, facts)

    def part(prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)
        }

    scales = Scales(
        **part("scales."),
        floor=tuple(facts["floor"]),
        discontinuous=tuple(facts["discontinuous"]),
        lopsided=facts["lopsided"],
    )
    return Network(
        critic=Critic(part("critic."), scales, facts["smooth"]),
        policy=Policy(part("policy."), scales) if part("policy.") else None,
        threshold_rule=tensors.get("threshold_rule"),
        constants=tensors.get("constants"),
        least_cost_constant=tensors.get("least_cost_constant"),
        last_gain=facts["last_gain"] and Estimate(*facts["last_gain"]),
        coverage=Coverage(**part("coverage.")) if part("coverage.") else None,
        plan_paths=facts["plan_paths"],
        history=[(iteration, loss) for iteration, loss in facts["history"]],
    )


def migrate_format_3(tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
    """Format 3 is the special case of one limit, no levels, calendar, forecast or margin, and a box."""
    spread = tensors["scales.control_spread"]
    tensors["scales.exploration_spread"] = spread
    tensors["scales.levels"], tensors["scales.calendar"] = (
        spread.new_zeros(len(spread), 0),
        spread.new_zeros(0, 0),
    )
    tensors["scales.forecast"], tensors["scales.margin_unit"] = spread.new_zeros(0, 0, 0), spread.new_zeros(0)
    if "reach" in tensors:
        tensors["coverage.box"] = tensors.pop("reach")
        tensors |= {f"coverage.{name}": spread.new_zeros(0) for name in ("whitening", "centres", "radius")}
    facts |= {"discontinuous": facts.pop("jumps"), "last_gain": None, "floor": [facts["floor"]]}
    tensors["scales.threshold_range"] = tensors["scales.threshold_range"][:, None]
