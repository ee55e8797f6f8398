"""Each stage's settings: what the effort gives it, and what the user overrides."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from socc_models.errors import ProblemError

Progress = Callable[[int, int, float], None]
"""Takes the iterations done, their expected total, and the critic's loss or else NaN."""
Settings = dict[str, Any]
"""A stage's settings as they are stored and logged. The solver reads them as one of the classes below."""


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    seed: int
    iterations: int
    batch: int
    learning_rate: float
    cuda: Literal["eager", "graph"] = "eager"
    loss: Literal["euler", "pde"] = "euler"
    """Steps 2, 3 and 5."""
    width: int = 0
    """Step 1: units in a layer."""
    scouting: int = 0
    """Step 1: iterations of each trial that estimates the scales."""
    plan_paths: int = 0
    """Step 4."""

    def is_a_sketch(self, stage: str) -> bool:
        """Fewer iterations than any effort gives are an allowance to keep to, whatever comes of it."""
        return bool(self.iterations < defaults("quick", 0)[stage]["iterations"])


@dataclass(frozen=True, kw_only=True)
class EvaluationSettings:
    seed: int
    paths: int
    start: Sequence[float] | None
    budget: float | Mapping[str, float] | None


class Effort(NamedTuple):
    iterations: float
    """A multiple of the standard ones."""
    batch: int
    width: int
    scouting: int
    plan_paths: int


EFFORTS = {
    "quick": Effort(0.18, 512, 48, 120, 6144),
    "standard": Effort(1.0, 768, 48, 200, 18432),
    "thorough": Effort(3.0, 1536, 64, 300, 147456),
}
USUAL_PATHS = 8192  # of an evaluation
CHOICES = {"loss": ("euler", "pde"), "cuda": ("eager", "graph")}
LARGEST = {
    "iterations": 10**7,
    "scouting": 10**5,
    "batch": 2**18,
    "width": 1024,
    "paths": 10**7,
    "plan_paths": 10**7,
    "seed": 2**63,
}


def defaults(effort: str, seed: int) -> dict[str, Settings]:
    if effort not in EFFORTS:
        raise ProblemError(f"effort must be one of {', '.join(EFFORTS)}; got {effort!r}")
    chosen = EFFORTS[effort]

    def training(iterations: int, rate: float) -> Settings:
        return {
            "seed": seed,
            "iterations": round(chosen.iterations * iterations),
            "batch": chosen.batch,
            "learning_rate": rate,
            "cuda": "eager",
        }

    return {
        "samples": {"seed": seed},
        "boundary_control": training(2000, 5e-3) | {"width": chosen.width, "scouting": chosen.scouting},
        "boundary": training(1600, 1.5e-3) | {"loss": "euler"},
        "boundary_value": training(1200, 1.2e-3) | {"loss": "euler"},
        "control": training(2800, 5e-3) | {"plan_paths": chosen.plan_paths},
        "value": training(1800, 1.8e-3) | {"loss": "euler"},
        "evaluation": {"seed": seed, "paths": USUAL_PATHS, "start": None, "budget": None},
    }


def keys() -> dict[str, list[tuple[str, str]]]:
    """Every key that a user may set, and the (stage, setting) pairs that it touches."""
    found: dict[str, list[tuple[str, str]]] = {}
    for stage, settings in defaults("standard", 0).items():
        for name in settings:
            found[f"{stage}.{name}"] = [(stage, name)]
            found.setdefault(name, []).append((stage, name))
    return found


def is_setting(key: str) -> bool:
    """Whether the key is meant for a stage, and not for a model's parameter."""
    return key in keys() or ("." in key and key.partition(".")[0] in defaults("standard", 0))


def stage_settings(
    effort: str = "standard", seed: int = 0, overrides: Mapping[str, object] | None = None
) -> dict[str, Settings]:
    """`overrides` names one stage's setting ("boundary.loss"), or every stage's that has it ("loss")."""
    settings, known = defaults(effort, parse("seed", seed)), keys()
    for key, given in sorted((overrides or {}).items(), key=lambda item: "." in item[0]):
        if key not in known:
            (nearest,) = difflib.get_close_matches(key, known, n=1, cutoff=0)
            raise ProblemError(f"there is no setting {key!r}; the nearest is {nearest!r}")
        for stage, name in known[key]:
            settings[stage][name] = parse(name, given)
    return settings


def parse(name: str, given: Any) -> Any:
    """A setting from its value, or from that value as text."""
    try:
        if name in CHOICES:
            expected = " or ".join(CHOICES[name])
            if str(given).lower() in CHOICES[name]:
                return str(given).lower()
        elif name in LARGEST:
            least = {"seed": 0, "paths": 64, "plan_paths": 64}.get(name, 1)
            expected = f"a whole number from {least} to {LARGEST[name]:,}"
            if least <= int(str(given)) <= LARGEST[name]:
                return int(str(given))
        elif name == "learning_rate":
            expected = "a number between 0 and 1"
            if 0 < float(given) < 1:
                return float(given)
        elif given is None:
            return None
        elif name == "budget" and (isinstance(given, Mapping) or "=" in str(given)):
            expected = "a finite number for each limit, such as tail=0.1,turnover=2"
            pairs = given.items() if isinstance(given, Mapping) else re.findall(r",?([^=]+)=([^,]*)", given)
            budgets = {limit.strip(): float(budget) for limit, budget in pairs}
            if len(budgets) == len(pairs) > 0 and all(map(math.isfinite, budgets.values())):
                return budgets
        else:
            expected = "a finite number" if name == "budget" else "finite numbers, such as 1.0,0.5"
            parts: Any = given.strip("[]() ").split(",") if isinstance(given, str) else given
            numbers = list(map(float, parts)) if hasattr(parts, "__iter__") else [float(parts)]
            if all(map(math.isfinite, numbers)) and (name == "start" or len(numbers) == 1):
                return numbers if name == "start" else numbers[0]
    except (TypeError, ValueError):
        pass
    raise ProblemError(f"{name} must be {expected}, got {given!r}")
