"""Running a Python problem file, and the local modules that it imports.

They run from their text, with no bytecode cache and afresh each time, so that an edit is never missed.
"""

from __future__ import annotations

import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any, TypedDict

from socc.tasks.errors import is_own
from socc.tasks.masking import masked
from socc_models import ProblemError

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
        self.program_namespaces: list[dict[str, object]] = []  # where `masked` seeks secrets
        for earlier in _importers():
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
        self.program_namespaces.append(vars(module))
        exec(
            compile(source["text"], source["file"] or module.__name__, "exec", dont_inherit=True),
            vars(module),
        )

    def problem(self, variable: str) -> Any:
        file = self.sources[MAIN]["file"]
        try:
            names = vars(import_module(MAIN))
        except (Exception, SystemExit) as error:
            ours = {source["file"] for source in self.sources.values()}
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in ours]
            place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else file
            kind = "" if isinstance(error, ProblemError) else f"{type(error).__name__}: "
            raise ProblemError(f"{place}: {kind}{error}") from error
        if not _is_problem(found := names.get(variable)):
            others = [name for name, value in names.items() if _is_problem(value)]
            hint = f"name another, as in {file}:{others[0]}" if others else f"add `{variable} = Problem(...)`"
            raise ProblemError(f"{file} has no Problem called {variable!r}; {hint}")
        return found


@contextmanager
def running(file: Path) -> Iterator[Importer]:
    """In the block, the file and its neighbours are imported as Python would import them."""
    importer = Importer({MAIN: Source(text=_read(file), file=str(file), folders=None)})
    search_path, importer.capturing = sys.path.copy(), True
    sys.path.insert(0, str(file.parent))
    try:
        with masking_errors():
            yield importer
    finally:
        sys.path[:], importer.capturing = search_path, False


@contextmanager
def masking_errors() -> Iterator[None]:
    """Round calls of the user's code. Prefect logs an error with its causes and their source lines."""
    try:
        yield
    except ProblemError as error:
        raise ProblemError(masked(str(error), _variables(error))) from None
    except Exception as error:
        variables, logged = list(_variables(error)), "".join(traceback.format_exception(error))
        if is_own(error) or masked(logged, variables) == logged:
            raise
        raise RuntimeError(masked(f"{type(error).__name__}: {error}", variables)) from None


def _variables(error: BaseException | None) -> Iterator[Mapping[str, object]]:
    """Those of the user's functions that the error and its causes passed through."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if not _any_installed([frame.f_code.co_filename]):
                yield from (frame.f_locals, frame.f_globals)
        error = error.__cause__ or error.__context__


def source_text(file: str) -> str:
    """As it was run, where socc ran it."""
    ran = [found for importer in _importers() for found in importer.sources.values() if found["file"] == file]
    return str(ran[0]["text"]) if ran else _read(Path(file))


def is_installed(module: ModuleType) -> bool:
    """Whether it belongs to Python, to socc or to a library, and not to the user's program."""
    if module.__name__.partition(".")[0] in ("socc", "socc_models", *sys.builtin_module_names):
        return True
    file = vars(module).get("__file__")
    return _any_installed([file] if file else vars(module).get("__path__", []))


def _any_installed(places: Sequence[str]) -> bool:
    return any(Path(place).resolve().is_relative_to(installed) for place in places for installed in INSTALLED)


# These two go by name, since a published model has classes of its own.
def _importers() -> list[Any]:
    return [finder for finder in sys.meta_path if MAIN in getattr(finder, "sources", ())]


def _is_problem(value: object) -> bool:
    return any(
        kind.__name__ == "Problem" and "socc_models" in kind.__module__ for kind in type(value).__mro__
    )


def _local_source(name: str, path: Sequence[str] | None) -> Source | None:
    spec = None if name.partition(".")[0] in ("socc", "socc_models") else PathFinder.find_spec(name, path)
    if spec is None or not (spec.origin or ".py").endswith(".py"):
        return None
    folders = None if spec.submodule_search_locations is None else list(spec.submodule_search_locations)
    if _any_installed(folders or [spec.origin or ""]):
        return None
    return Source(text=_read(Path(spec.origin)) if spec.origin else "", file=spec.origin, folders=folders)


def _read(file: Path) -> str:
    try:
        if (size := file.stat().st_size) > MAX_BYTES:
            raise ProblemError(f"{file} has {size:,} bytes, and socc reads at most {MAX_BYTES:,}")
        return decode_source(file.read_bytes())
    except OSError as error:
        raise ProblemError(f"{file}: cannot read it: {error.strerror}") from None
    except SyntaxError, UnicodeDecodeError:
        raise ProblemError(f"{file}: it is not UTF-8 text; save it as UTF-8") from None
