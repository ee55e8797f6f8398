"""The last resort for a part of a problem: it stays in its file, which is run again when it is needed."""

from __future__ import annotations

import ast
import uuid
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from torch import Tensor

from socc.tasks.files import digest, digest_of
from socc.tasks.sources import MAIN, Source, running
from socc.tasks.stored_problem.constants import Constants, keep
from socc.tasks.stored_problem.examples import Examples, agree
from socc.tasks.stored_problem.function_source import imports
from socc_models import ProblemError

Place = tuple[str | int, ...]
"""The fields, keys and positions that lead from a problem to one of its parts."""


class Linker:
    """Collects the parts that stay, with what they answer now."""

    def __init__(self, points: Mapping[str, Tensor], constants: Constants) -> None:
        self.points, self.constants = points, constants
        self.parts: list[dict[str, Any]] = []

    def link(self, given: Any, place: Place, examples: Examples | None) -> dict[str, Any]:
        """What it depends on is unknown, so the nonce keeps other solves from reusing this one's stages."""
        part: dict[str, Any] = {"place": list(place)}
        self.parts.append(part)
        if examples and agree(answers := examples.answers(given), examples.answers(given)):
            kept = [answer and keep(self.constants, answer[0]) for answer in answers]
            part |= {"field": examples.field, "answers": kept}
        return {"link": list(place), "function": examples is not None, "nonce": uuid.uuid4().hex}

    def program(self, sources: Mapping[str, Source], variable: str, data: Collection[Path]) -> dict[str, Any]:
        file = sources[MAIN]["file"]
        files = sorted({*map(str, data), *(source["file"] for source in sources.values() if source["file"])})
        named = {name for source in sources.values() for name in imports(ast.parse(source["text"]))}
        points = {name: keep(self.constants, rows) for name, rows in self.points.items()}
        where = {"file": file, "variable": variable, "read": files, "digest": _digest(files)}
        return where | {"points": points, "parts": self.parts, "libraries": sorted(named - {"", *sources})}


class Links:
    """Finds the parts again, in a program that must be as it was."""

    def __init__(self, program: Mapping[str, Any], constants: Constants, problem: object = None) -> None:
        self.program, self.constants, self.problem = program, constants, problem

    def find(self, place: Sequence[str | int]) -> Any:
        if self.problem is None:
            self.problem = self._run()
        return reduce(_inside, place, self.problem)

    def _run(self) -> object:
        program = self.program
        points = {name: self.constants[rows] for name, rows in program["points"].items()}

        def is_unchanged(problem: Any, part: Mapping[str, Any]) -> bool:
            found = Examples(points, part["field"]).answers(reduce(_inside, part["place"], problem))
            values = [answer and answer[:1] for answer in found]  # a link keeps no gradients
            return agree(values, [name and [self.constants[name]] for name in part["answers"]])

        if _digest(program["read"]) == program["digest"]:
            with running(Path(program["file"])) as importer:
                problem = importer.problem(program["variable"])
                if all(is_unchanged(problem, part) for part in program["parts"] if "answers" in part):
                    return problem
        raise ProblemError(
            f"this run needs {program['file']} and what that reads, and some of it has changed or gone; "
            "put it back, or solve the problem again"
        )


def _inside(whole: Any, step: Any) -> Any:
    return whole[step] if isinstance(whole, Mapping | Sequence) else getattr(whole, step)


def _digest(files: Sequence[str]) -> str:
    """One for them all, since that of a small file alone could give a password away."""
    return digest_of([digest(Path(file)) for file in files])
