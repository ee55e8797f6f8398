"""What a solve is asked to do, checked in full before anything is stored or trained."""

from __future__ import annotations

import difflib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import socc_models
from socc.tasks import records as tag
from socc.tasks.definition import CONSTANTS, CPU, Definition
from socc.tasks.errors import BadInput
from socc.tasks.files import digest, digest_of, scratch
from socc.tasks.lineage import log_data
from socc.tasks.progress import watcher
from socc.tasks.records import Record
from socc.tasks.store import Store
from socc_models.dynamics.system import System
from socc_models.errors import in_words
from socc_models.settings import Settings, defaults, is_setting, keys, stage_settings
from socc_models.solution.queries import as_start
from socc_models.solution.solution import NETWORKS
from socc_models.stages import STAGES, check_settings

FILE = "request.json"
EVALUATION = "evaluation"
LINKED = (
    "Warning: socc cannot store {}, so this run needs {} and its data to stay as they are, and later solves "
    "cannot reuse what depends on it. Read data at the top of the file, and write the function in torch"
)


@dataclass(frozen=True)
class Request:
    definition: Definition
    effort: str
    settings: dict[str, Settings]
    kept: dict[str, str] = field(default_factory=dict)
    """Stages taken from an earlier run, by run ID."""
    only: str | None = None
    """The one stage that `socc stage` trains."""

    @staticmethod
    def new(
        problem: str, effort: str = "standard", seed: int = 0, overrides: Mapping[str, object] = {}
    ) -> Request:
        settings, parameters = Request.split(effort, seed, overrides)
        return Request(Definition.read(problem, parameters), effort, settings).checked()

    @staticmethod
    def split(
        effort: str, seed: int, overrides: Mapping[str, object]
    ) -> tuple[dict[str, Settings], dict[str, object]]:
        """Every stage's settings, and the model's parameters. `overrides` holds both alike."""
        settings = {key: value for key, value in overrides.items() if is_setting(key)}
        parameters = {key: value for key, value in overrides.items() if key not in settings}
        return stage_settings(effort, seed, settings), parameters

    @staticmethod
    def resumed(
        store: Store, run: Record, overrides: Mapping[str, object], only: str | None = None
    ) -> Request:
        """Keep the run's stages, less those that `overrides` or `only` touch and their successors."""
        if only is not None and only not in STAGES:
            (nearest,) = difflib.get_close_matches(only, STAGES, n=1, cutoff=0)
            raise BadInput(f"there is no stage {only!r}; the nearest is {nearest!r}, of {', '.join(STAGES)}")
        earlier = Request.of(store, run)
        settings = _overridden(earlier.settings, overrides, only)
        kept: dict[str, str] = {}
        for name, stage in STAGES.items():
            unchanged = name != only and settings[name].items() >= earlier.settings[name].items()
            if unchanged and name in run.stages and kept.keys() >= set(stage.upstream):
                kept[name] = store.verified(run.stages[name], f"the stage {name} of {run}").run_id
        if only is not None and (missing := [name for name in STAGES[only].upstream if name not in kept]):
            raise BadInput(
                f"{only} needs {missing[0]}, which {run} lacks; run `socc solve --from {run.run_id[:8]}`"
            )
        return Request(earlier.definition.current(), earlier.effort, settings, kept, only).checked()

    @staticmethod
    def of(store: Store, run: Record) -> Request:
        if FILE not in run.files:
            raise BadInput(f"{run} ended before it stored its problem; start it again with `socc solve`")
        stored = json.loads(store.fetch(run, FILE).read_bytes())
        return Request(
            **stored | {"definition": Definition.load(stored["definition"], partial(store.fetch, run))}
        )

    def checked(self) -> Request:
        """A start or a budget out of range would otherwise fail only after the training."""
        problem, chosen = self.definition.build(), self.settings[EVALUATION]
        start = problem.start if chosen["start"] is None else chosen["start"]
        check_settings(problem, self.settings)
        if start is not None:
            system = System(problem, CPU)
            if len(start) != system.visible:
                raise BadInput(f"the start has {len(start)} numbers; expected one a state, {system.visible}")
            as_start(system, start)
        asked, own = (problem.each_limit("the budget", p) for p in (chosen["budget"], problem.budget))
        for given, usual, largest in zip(asked, own, problem.largest_budgets, strict=True):
            if (budget := usual if given is None else given) is not None and budget > largest:
                raise BadInput(f"a budget of {budget:g} is above max_budget, {largest:g}; raise that")
        return self

    @property
    def stages(self) -> list[str]:
        """The stages to walk: all, or `only` and those that it rests on."""
        wanted = set(STAGES) if self.only is None else {self.only}
        for name in reversed(STAGES):
            wanted |= set(STAGES[name].upstream) if name in wanted else set()
        return [name for name in STAGES if name in wanted]

    @property
    def trains_briefly(self) -> bool:
        """Whether some network gets fewer iterations than the standard effort gives it."""
        usual = defaults("standard", 0)
        return any(self.settings[name]["iterations"] < usual[name]["iterations"] for name in NETWORKS)

    @property
    def title(self) -> str:
        name, budget = self.definition.name, self.settings[EVALUATION]["budget"]
        if self.only is not None:
            return f"{name}: {self.only} alone, seed {self.settings[self.only]['seed']}"
        asked = [] if budget is None else [f"budget {in_words(budget)}"]
        return f"{name}: " + ", ".join([*asked, self.effort, f"seed {self.settings['samples']['seed']}"])

    def fingerprint(self, name: str, upstream: Mapping[str, str]) -> str:
        """Equal exactly when the problem, the stage's settings, its upstream runs and the code are."""
        last = name == EVALUATION
        problem = self.definition.identity(whole=last)
        return digest_of([name, problem, self.settings[name], upstream, _code(with_report=last)])

    def start(self, store: Store, parent: str | None = None, title: str | None = None) -> str:
        """Open the solve's run and store the request in it, where each task will read it."""
        params: dict[str, object] = {"problem": self.definition.name, "effort": self.effort}
        params |= {"seed": self.settings["samples"]["seed"]} | _prefixed(
            "model", self.definition.parameters()
        )
        for name, settings in self.settings.items():
            params |= _prefixed(name, settings)
        tags = {tag.STAGE + name: run_id for name, run_id in self.kept.items()}
        tags |= {tag.PARENT: parent} if parent else {}
        run_id = store.start(title or self.title, "retrain" if self.only else "solve", tags, params)
        with scratch() as folder:
            stored = vars(self) | {"definition": self.definition.save(folder)}
            (folder / FILE).write_text(json.dumps(stored), encoding="utf-8")
            self.definition.write_readable(folder / "problem")
            store.log_files(run_id, folder, [folder / FILE, *folder.glob(CONSTANTS)])
        log_data(store, run_id, self.definition.data)
        if linked := self.definition.functions("link"):
            watcher.get().note(LINKED.format(", ".join(linked), self.definition.program["file"]))
        return run_id


def _prefixed(prefix: str, values: Mapping[str, object]) -> dict[str, object]:
    return {f"{prefix}.{key}": value for key, value in values.items() if value is not None}


def _overridden(
    settings: dict[str, Settings], overrides: Mapping[str, object], only: str | None
) -> dict[str, Settings]:
    for key in overrides:
        if not is_setting(key):
            raise BadInput(f"{key!r} is no stage's setting, and a stored run's problem cannot change")
    parsed = stage_settings(overrides=overrides)
    # A setting that is newer than the stored run takes its default.
    changed = {name: parsed[name] | chosen for name, chosen in settings.items()}
    for key in overrides:
        touched = [(stage, name) for stage, name in keys()[key] if only in (None, stage)]
        if not touched:
            raise BadInput(f"{key!r} is not a setting of {only}, which has {', '.join(parsed[str(only)])}")
        for stage, name in touched:
            changed[stage][name] = parsed[stage][name]
    return changed


@cache
def _code(*, with_report: bool) -> str:
    roots = [Path(socc_models.__file__).parent] + [Path(__file__).with_name("report")] * with_report
    files = [(root, path) for root in roots for path in root.rglob("*.*") if "__pycache__" not in path.parts]
    return digest_of({path.relative_to(root.parent).as_posix(): digest(path) for root, path in files})
