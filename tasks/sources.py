"""A Python problem file with the local modules that it imports, captured once and then run from memory.

Running from the captured text, with no bytecode cache, means that an edit is never missed, and that an edit
during a solve cannot reach its later stages.
"""

from __future__ import annotations

import ast
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import TypedDict

from socc_models import Problem, ProblemError

MAIN = "_socc_problem"
MAX_BYTES = 5_000_000
INSTALLED = [
    Path(folder).resolve()
    for folder in (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
]


class Source(TypedDict):
    text: str
    file: str | None
    """Where it was read, which is its `__file__`; None for a folder without `__init__.py`."""
    folders: list[str] | None
    """A package's `__path__`."""


class Importer(MetaPathFinder, Loader):
    """Imports from `sources`, and while `capturing` adds to them whatever is not an installed library."""

    def __init__(self, sources: dict[str, Source]) -> None:
        self.sources, self.capturing = sources, False
        for earlier in [finder for finder in sys.meta_path if isinstance(finder, Importer)]:
            sys.meta_path.remove(earlier)
            for name in earlier.sources:
                sys.modules.pop(name, None)
        # It stays, for the imports inside the problem's functions.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self.capturing and name not in self.sources and (source := _local_source(name, path)):
            self.sources[name] = source
        if name not in self.sources:
            return None
        spec = ModuleSpec(name, self, origin=self.sources[name]["file"])
        spec.submodule_search_locations, spec.has_location = self.sources[name]["folders"], bool(spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        exec(
            compile(source["text"], source["file"] or module.__name__, "exec", dont_inherit=True),
            vars(module),
        )

    def problem(self, variable: str) -> Problem:
        file = self.sources[MAIN]["file"]
        try:
            names = vars(import_module(MAIN))
        except (Exception, SystemExit) as error:
            ours = {source["file"] for source in self.sources.values()}
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in ours]
            place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else file
            kind = "" if isinstance(error, ProblemError) else f"{type(error).__name__}: "
            raise ProblemError(f"{place}: {kind}{error}") from error
        if not isinstance(found := names.get(variable), Problem):
            others = [name for name, value in names.items() if isinstance(value, Problem)]
            hint = f"name another, as in {file}:{others[0]}" if others else f"add `{variable} = Problem(...)`"
            raise ProblemError(f"{file} has no Problem called {variable!r}; {hint}")
        return found


def capture(
    file: Path, variable: str, exercise: Callable[[Problem], None]
) -> tuple[Problem, dict[str, Source]]:
    """Run the file as Python would, then `exercise` its problem, and collect what both import."""
    importer = Importer({MAIN: Source(text=_read(file), file=str(file), folders=None)})
    search_path, importer.capturing = sys.path.copy(), True
    sys.path.insert(0, str(file.parent))
    try:
        problem = importer.problem(variable)
        exercise(problem)
    finally:
        sys.path[:], importer.capturing = search_path, False
    return problem, importer.sources


def essence(text: str) -> str:
    """The code, less its comments, layout, and the `start` and `budget` that it passes to `Problem`."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "Problem":
            node.keywords = [keyword for keyword in node.keywords if keyword.arg not in ("start", "budget")]
    return ast.unparse(tree)


def _local_source(name: str, path: Sequence[str] | None) -> Source | None:
    spec = None if name.partition(".")[0] in ("socc", "socc_models") else PathFinder.find_spec(name, path)
    if spec is None or not (spec.origin or ".py").endswith(".py"):
        return None
    folders = None if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
    places = [Path(place).resolve() for place in folders or [spec.origin or ""]]
    if any(place.is_relative_to(installed) for place in places for installed in INSTALLED):
        return None
    return Source(text=_read(Path(spec.origin)) if spec.origin else "", file=spec.origin, folders=folders)


def _read(file: Path) -> str:
    try:
        if (size := file.stat().st_size) > MAX_BYTES:
            raise ProblemError(f"{file} has {size:,} bytes, and socc reads at most {MAX_BYTES:,}")
        return decode_source(file.read_bytes())
    except OSError as error:
        raise ProblemError(f"{file}: cannot read it: {error.strerror}") from None
    except (SyntaxError, UnicodeDecodeError):
        raise ProblemError(f"{file}: it is not UTF-8 text; save it as UTF-8") from None
