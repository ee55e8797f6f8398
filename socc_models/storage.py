"""A network as one safetensors file, with its format's version in the metadata."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from socc_models.errors import ProblemError
from socc_models.model import pick_device
from socc_models.networks import Critic, Network, Policy
from socc_models.scales import Scales

FORMAT_VERSION = 3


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
    if facts["version"] < FORMAT_VERSION:
        raise ProblemError(f"{path} has format {facts['version']}, which no release wrote; solve again")
    return tensors, facts


def save_network(network: Network, path: str | Path) -> None:
    scales = network.scales
    tensors = {f"scales.{name}": value for name, value in vars(scales).items() if isinstance(value, Tensor)}
    tensors |= dict(network.critic.named_parameters("critic"))
    if network.policy is not None:
        tensors |= dict(network.policy.named_parameters("policy"))
    if network.reach is not None:
        tensors["reach"] = network.reach
    facts = {
        "floor": scales.floor,
        "jumps": scales.jumps,
        "lopsided": scales.lopsided,
        "smooth": network.critic.smooth,
    }
    write_tensors(path, tensors, facts | {"history": network.history, "plan_paths": network.plan_paths})


def load_network(path: str | Path, device: str | torch.device = "auto") -> Network:
    tensors, facts = read_tensors(path, pick_device(device))

    def part(prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)
        }

    scales = Scales(
        **part("scales."),
        floor=facts["floor"],
        jumps=tuple(facts["jumps"]),
        lopsided=facts["lopsided"],
    )
    return Network(
        Critic(part("critic."), scales, facts["smooth"]),
        Policy(part("policy."), scales) if part("policy.") else None,
        tensors.get("reach"),
        [(iteration, loss) for iteration, loss in facts["history"]],
        facts["plan_paths"],
    )
