"""A problem in a form that can be stored, and built again in another process."""

from __future__ import annotations

import base64
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

import torch

from socc.tasks.errors import BadInput
from socc.tasks.files import digest_of, scratch
from socc.tasks.sources import MAIN, Importer, Source, capture, essence
from socc_models import Problem, ProblemError
from socc_models.dynamics.checks import check_problem
from socc_models.dynamics.system import System
from socc_models.solution import identity

CPU = torch.device("cpu")
_built: dict[str, Problem] = {}  # the last one only, since the importer serves one problem at a time
_building = Lock()


@dataclass(frozen=True)
class Definition:
    """Either `toml`, or a Python file's `sources` and the `variable` that holds its problem."""

    name: str
    toml: str = ""
    sources: dict[str, Source] = field(default_factory=dict)
    variable: str = ""
    answers: str = ""
    """What a Python problem's functions answer at fixed points. Data that they read shows only here."""

    @staticmethod
    def read(given: str, parameters: Mapping[str, object]) -> Definition:
        """From a built-in model's name, a TOML file, FILE.py or FILE.py:name."""
        if not (python := re.fullmatch(r"(.+\.py)(?::(\w+))?", given, re.IGNORECASE)):
            from socc_models.problem_file import build_problem, resolve

            problem = build_problem(text := resolve(given, parameters))
            check_problem(problem)
            return Definition(problem.name, toml=text)._remembering(problem)
        if parameters:
            raise BadInput(
                f"there is no setting {next(iter(parameters))!r}, and a Python problem has no parameters "
                "to set; edit the file"
            )
        file, variable = Path(python[1]).resolve(), python[2] or "problem"
        problem, sources = capture(file, variable, check_problem)
        name = file.stem if problem.name == Problem.name else problem.name
        return Definition(name, "", sources, variable, _answers(problem))._remembering(problem)

    def _remembering(self, problem: Problem) -> Definition:
        _built.clear()
        _built[digest_of(vars(self))] = problem
        return self

    def build(self) -> Problem:
        """The problem. For a Python file this runs its stored code."""
        with _building:
            if (problem := _built.get(digest_of(vars(self)))) is None:
                self._remembering(problem := self._build_python() if self.sources else self._build_toml())
            return problem

    def _build_toml(self) -> Problem:
        from socc_models.problem_file import build_problem

        return build_problem(self.toml)

    def _build_python(self) -> Problem:
        problem = Importer(self.sources).problem(self.variable)
        with scratch() as folder:
            (folder / identity.FILE).write_bytes(base64.b64decode(self.answers))
            try:
                identity.check_same_problem(System(problem, CPU), folder)
            except ProblemError as error:
                raise ProblemError(
                    f"{self.sources[MAIN]['file']} no longer answers as it did when it was solved: data "
                    "that it reads has changed, or it draws random numbers without a seed. Solve it again"
                ) from error
        return problem

    def identity(self, *, whole: bool = False) -> str:
        """A digest of what training depends on; with `whole`, of the name, start and budget too."""
        if self.toml:
            from socc_models import problem_file

            return digest_of(self.toml if whole else problem_file.identity(self.toml))
        code = {name: essence(source["text"]) for name, source in self.sources.items()}
        rest = repr([self.name, self.build().start, self.build().budget]) if whole else None
        return digest_of([code, self.variable, self.answers, rest])

    def parameters(self) -> dict[str, object]:
        """What to show beside a run, so that two solves can be compared."""
        table = tomllib.loads(self.toml)
        limit = {f"limit.{key}": value for key, value in table.pop("limit", {}).items()}
        shown = {
            key: value for key, value in table.items() if key not in ("version", "name", "start", "budget")
        }
        return shown | limit

    def write_readable(self, folder: Path) -> None:
        """The TOML, or the sources laid out so that they can be solved again."""
        texts = {"problem.toml": self.toml} if self.toml else {}
        for name, source in self.sources.items():
            if source["file"]:
                module = name.replace(".", "/") + ("/__init__.py" if source["folders"] else ".py")
                texts[Path(source["file"]).name if name == MAIN else module] = source["text"]
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, encoding="utf-8")


def _answers(problem: Problem) -> str:
    system = System(problem, CPU)
    starts = system.start_range.float()
    size = starts.abs().amax(0)
    # F and G are often flat round the starts, so look well beyond them where the functions allow it.
    around = starts + 2 * size.where(size > 0, 1) * torch.tensor([[-1.0], [1.0]])
    with scratch() as folder:
        try:
            identity.save_identity(system, folder, around[None], 0)
        except ProblemError:
            identity.save_identity(system, folder, starts[None], 0)
        return base64.b64encode((folder / identity.FILE).read_bytes()).decode()
