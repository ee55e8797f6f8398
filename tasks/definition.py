"""A problem in a form that can be stored, and built again in another process."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import torch
from safetensors.torch import load, save

from socc.tasks import released_python
from socc.tasks.errors import BadInput
from socc.tasks.files import digest, digest_of, require_format
from socc.tasks.reads import TABLES, Reads, watching
from socc.tasks.sources import Source, running
from socc.tasks.stored_problem import reading
from socc.tasks.stored_problem.constants import Constants
from socc.tasks.stored_problem.link import Links
from socc_models import Problem
from socc_models.dynamics.checks import check_problem
from socc_models.dynamics.system import System

FORMAT_VERSION = 3
CONSTANTS = "constants.safetensors"
CPU = torch.device("cpu")
ONLY_EVALUATED = ("name", "start", "budget", "state_names", "control_names", "scenarios")

_built: dict[str, Problem] = {}  # the last one only, since the importer serves one program at a time
_building = Lock()


@dataclass(frozen=True, eq=False)
class Definition:
    """A problem file's `toml` or a Python problem's `form`, with its `constants`; or what was `released`."""

    name: str
    toml: str = ""
    form: dict[str, Any] = field(default_factory=dict)
    constants: Constants = field(default_factory=dict)
    program: dict[str, Any] = field(default_factory=dict)
    """Where to find the parts that the form only links to, if there are any."""
    released: dict[str, Any] = field(default_factory=dict)
    """A Python problem of release 0.1.0. It is read, and never written."""
    data: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each data file that the problem was built from."""

    @staticmethod
    def read(given: str, parameters: Mapping[str, object]) -> Definition:
        """From a built-in model's name, a TOML file, FILE.py or FILE.py:name. It never touches a GPU."""
        if not (python := re.fullmatch(r"(.+\.py)(?::(\w+))?", given, re.IGNORECASE)):
            from socc_models.problem_file import read

            with watching() as reads:
                text, paths = read(given, parameters)
            return Definition.of_text(text, paths, data_files(reads, given))
        if parameters:
            raise BadInput(
                f"there is no setting {next(iter(parameters))!r}, and a Python problem has no parameters "
                "to set; edit the file"
            )
        file, variable = Path(python[1]).resolve(), python[2] or "problem"
        with _building, running(file) as importer, watching() as reads:
            check_problem(problem := importer.problem(variable), CPU)
            name = file.stem if problem.name == Problem.name else problem.name
            return _of_python(name, problem, variable, importer.sources, reads)

    @staticmethod
    def of_text(text: str, tables: Constants, data: dict[str, str]) -> Definition:
        """From what `problem_file.read` returns."""
        from socc_models.problem_file import build_problem

        check_problem(problem := build_problem(text, tables), CPU)
        return Definition(problem.name, toml=text, constants=tables, data=data)._remembering(problem)

    def current(self) -> Definition:
        """In today's form, so that a run of release 0.1.0 does not pass its sources on."""
        if not self.released:
            return self
        with _building, watching() as reads:
            problem = released_python.build(self.released)
            return _of_python(self.name, problem, self.released["variable"], self.released["sources"], reads)

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the tensors, if there are any, and return the rest as JSON's types."""
        if self.released:
            return self.current().save(folder)
        if self.constants:
            (folder / CONSTANTS).write_bytes(save(self.constants))
        stored = {"name": self.name, "toml": self.toml, "form": self.form, "program": self.program}
        return {"format": FORMAT_VERSION, "constants": bool(self.constants), "data": self.data} | stored

    @staticmethod
    def load(stored: Mapping[str, Any], fetch: Callable[[str], Path]) -> Definition:
        require_format("the stored problem", stored.get("format", 1), FORMAT_VERSION)
        if stored["toml"] and stored.get("format", 1) < 3:
            from socc_models.problem_file import migrated

            stored = {**stored, "toml": migrated(stored["toml"])}
        if "format" not in stored:
            return Definition(stored["name"], stored["toml"], released={} if stored["toml"] else dict(stored))
        constants = load(fetch(CONSTANTS).read_bytes()) if stored["constants"] else {}
        rest = {key: stored[key] for key in ("name", "toml", "form", "program", "data")}
        return Definition(constants=constants, **rest)

    @cached_property
    def _key(self) -> str:
        return digest_of([self.toml, self.form, self.released])

    def _remembering(self, problem: Problem) -> Definition:
        _built.clear()
        _built[self._key] = problem
        return self

    def build(self) -> Problem:
        with _building:
            if (problem := _built.get(self._key)) is None:
                self._remembering(problem := self._build())
            return problem

    def _build(self, original: Problem | None = None) -> Problem:
        if self.toml:
            from socc_models.problem_file import build_problem

            return build_problem(self.toml, self.constants)
        if self.released:
            return released_python.build(self.released)
        problem: Problem = reading.read(
            self.form, self.constants, Links(self.program, self.constants, original)
        )
        return problem

    def identity(self, *, whole: bool = False) -> str:
        """A digest of what training depends on; with `whole`, of what only evaluation reads too."""
        if self.toml:
            from socc_models import problem_file

            return digest_of(self.toml if whole else problem_file.identity(self.toml))
        if whole or "fields" not in self.form:
            return digest_of([self.name, self._key])
        return digest_of(
            {key: part for key, part in self.form["fields"].items() if key not in ONLY_EVALUATED}
        )

    def functions(self, form: str) -> dict[str, Any]:
        """A Python problem's functions that are stored in one of `reading.FORMS`, by name."""
        return reading.functions(self.form, form)

    def parameters(self) -> dict[str, object]:
        """What to show beside a run, so that two solves can be compared."""
        if self.form:
            shown = {name: part for name, part in reading.leaves(self.form) if not isinstance(part, dict)}
            for form in reading.FORMS:
                shown |= {
                    name: f"{form} {digest_of(part)[:8]}" for name, part in self.functions(form).items()
                }
        else:
            shown = _flattened(tomllib.loads(self.toml))
        table = {re.sub(r"[^\w.\- ]", "_", name, flags=re.ASCII)[:200]: at for name, at in shown.items()}
        return {
            key: value for key, value in table.items() if key not in ("version", "name", "start", "budget")
        }

    def write_readable(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        text = self.toml or "\n".join(reading.listing(self.form, self.constants))
        (folder / ("problem.toml" if self.toml else "problem.txt")).write_text(text, encoding="utf-8")


def _of_python(
    name: str, problem: Problem, variable: str, sources: Mapping[str, Source], reads: Reads
) -> Definition:
    from socc.tasks.stored_problem.writing import Writer

    writer = Writer(System(problem, CPU))
    form = writer.value(problem)
    # Not JSON, TOML or plain text: those may hold a password, which could be guessed from the file's digest.
    tables = [file for file in reads.files if set(map(str.lower, file.suffixes[-2:])) & set(TABLES)]
    definition = Definition(name, form=form, constants=writer.constants, data=_digests(tables))
    if writer.linker.parts:
        definition = replace(definition, program=writer.linker.program(sources, variable, reads.files))
    return definition._remembering(definition._build(problem))


def _flattened(table: dict[str, Any]) -> dict[str, Any]:
    """A problem file under the keys that `--set` takes, with a digest in place of a history or forecast."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if key in ("history", "forecast"):
            flat[key] = f"{len(value)} rows {digest_of(value)[:8]}"
        elif isinstance(value, dict):
            flat |= {f"{key}.{inner}": part for inner, part in value.items()}
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            flat |= _flattened({f"{key}.{it.pop('name', place)}": it for place, it in enumerate(value)})
        else:
            flat[key] = value
    return flat


def data_files(reads: Reads, problem_file: str) -> dict[str, str]:
    """The digest of each file that was read along with a problem file."""
    return _digests(reads.files - {Path(problem_file).resolve()})


def _digests(files: Iterable[Path]) -> dict[str, str]:
    return {str(file): found for file in sorted(files) if (found := digest(file))}
