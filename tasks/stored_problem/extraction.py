"""Cutting a function that has no graph out of its program, with only the values that it needs.

Numbers are kept if the code can reach them. A text may be a secret, so it is kept only if the function fails
without it, or if the problem file spells it inside the function under no secret's name.
"""

from __future__ import annotations

import ast
import copyreg
import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import reduce
from types import (
    CellType,
    FunctionType,
    GenericAlias,
    LazyImportType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from socc.tasks.files import digest_of
from socc.tasks.libraries import third_party, versions
from socc.tasks.masking import is_secret_name, masked
from socc.tasks.reads import may_name_data, watching
from socc.tasks.sources import MAIN, is_installed, source_text
from socc.tasks.stored_problem.constants import Constants, keep
from socc.tasks.stored_problem.examples import (
    CHECKS,
    VALUE_CHECKS,
    Answers,
    Call,
    Examples,
    Function,
    agree,
    in_single_precision,
    on_one_thread,
)
from socc.tasks.stored_problem.excerpt import LITERAL, Excerpt
from socc.tasks.stored_problem.function_source import (
    LiftTexts,
    definition_of,
    global_names,
    imports,
    referent,
    secret_literals,
)

WITHHELD = {"withheld": True}
SUBSCRIPT: Any = classmethod(GenericAlias)
OUTSIDE = {"environ", "environb", "getenv", "argv", "today", "now", "utcnow", "__import__", "import_module"}
OUTSIDE |= {"connect", "read_sql", "read_parquet", "read_table", "exists", "stat", "listdir", "glob"}
"""Names by which code reads from outside without an audit event."""
NUMERICAL = {"numpy", "pandas", "scipy", "torch"}
"""Libraries in which a program keeps none of its own numbers."""


@on_one_thread()
def extract(function: Function, examples: Examples, constants: Constants) -> dict[str, Any] | None:
    """None unless the excerpt answers as the function does, without a file, a connection or a secret."""
    names: set[str] = set()
    while True:  # each pass may reach more code, which names more attributes
        walk = Walk(frozenset(names), {})
        stored = {
            "function": walk.value(function),
            "objects": walk.objects,
            "libraries": sorted(walk.libraries),
            "submodules": sorted(walk.submodules),
        }
        if walk.mentioned <= names:
            break
        names |= walk.mentioned
    calls = [*CHECKS, *examples.each_date]
    expected = examples.answers(function, calls)  # after the walk, since a call may advance a random stream

    def without(withheld: set[str]) -> dict[str, Any]:
        return stored | {"texts": [None if text in withheld else text for text in walk.texts]}

    def answers(withheld: set[str], calls: list[Call]) -> Answers:
        with watching() as reads:
            found = examples.answers(Excerpt(without(withheld), walk.constants), calls)
        return [None] * len(calls) if reads.files or reads.connected else found

    def works(withheld: set[str]) -> bool:
        return agree(answers(withheld, CHECKS), expected[: len(CHECKS)])

    if not any(expected) or not works(set()):
        return None
    plain = walk.plain - walk.secrets
    withheld = _spare([text for text in walk.texts if text not in plain], set(), works)
    kept = [text for text in walk.texts if text not in withheld]
    if may_name_data(kept, {os.getcwd(), *walk.folders}):
        return None
    if walk.secrets.intersection(kept) or masked(needed := "\n".join(kept)) != needed:
        return None
    if not agree(found := answers(withheld, calls), expected):
        return None

    # A library is stored by its name, so these show a change in it to the fingerprint.
    libraries = third_party(walk.libraries)
    values = [None if value is None else keep({}, value) for value in in_single_precision(found)]
    excerpt = without(withheld) | {
        "versions": versions(libraries),
        "answers": digest_of([values, walk.settings]),
    }
    constants |= walk.constants
    if libraries - NUMERICAL:
        excerpt["trial"] = _trial(examples, answers(withheld, VALUE_CHECKS), constants)
    return excerpt


def _trial(examples: Examples, answers: Answers, constants: Constants) -> dict[str, Any]:
    """What another process needs to check that its libraries answer alike."""
    points = {name: keep(constants, rows) for name, rows in examples.points.items()}
    values = [None if value is None else keep(constants, value) for value in in_single_precision(answers)]
    return {"field": examples.field, "points": points, "values": values}


def _spare(texts: list[str], withheld: set[str], works: Callable[[set[str]], bool]) -> set[str]:
    """`withheld`, and those of the texts that the function does without."""
    if works(withheld | set(texts)):
        return withheld | set(texts)
    if len(texts) <= 1:
        return withheld
    half = len(texts) // 2
    return _spare(texts[half:], _spare(texts[:half], withheld, works), works)


class Walk:
    """Of the program's own modules, classes and objects, it takes the attributes in `names`."""

    def __init__(self, names: frozenset[str], constants: Constants) -> None:
        self.names, self.constants = names, constants
        self.mentioned: set[str] = set()
        self.libraries: set[str] = set()
        self.objects: list[dict[str, Any]] = []
        self.numbers: dict[int, tuple[int, object]] = {}  # the object too, so that its ID stays taken
        self.texts: dict[str, int] = {}
        self.plain: set[str] = set()
        """The texts that are stored even if no trial call needs them."""
        self.secrets: set[str] = set()
        self.folders: set[str] = set()
        """Those of the program's files."""
        self.submodules: set[str] = set()
        """Importing a package need not import these."""
        self.settings: dict[str, str] = {}
        """The libraries' numbers that the code names, such as pricing.FEE."""

    def value(self, given: Any) -> Any:
        kind = type(given)
        if kind in (NoneType, bool, int, float):
            return {"float": str(given)} if kind is float and not math.isfinite(given) else given
        if kind is str:
            return {"text": self._text(given)}
        if kind is bytes:
            return {"bytes": self._text(given.decode("latin-1"))}
        if kind is tuple:
            return {"tuple": [self.value(item) for item in given]}
        if kind is MethodType:
            return {"method": self.value(given.__func__), "of": self.value(given.__self__)}
        if kind is TypeVar:
            return WITHHELD
        try:
            if kind is LazyImportType:  # the branch that uses it has not run yet
                return self.value(given.resolve())
            if installed := _installed_as(given):
                self.libraries.add(installed["import"].partition(".")[0])
                return WITHHELD if installed["name"] in OUTSIDE else installed
            if hasattr(kind, "cache_info"):  # a cached loader has done its reading
                cached = given.cache_info().currsize and not given.__wrapped__.__code__.co_argcount
                return {"returns": self.value(given())} if cached else self.value(given.__wrapped__)
        except Exception:
            return WITHHELD
        if isinstance(given, ModuleType):
            return self._namespace(vars(given), sorted(self.names))
        if id(given) not in self.numbers:
            entry = self._enter(given)
            try:
                entry |= self._contents(given)
            except Exception:  # a lock, a connection, code without source; the function may not need it
                entry |= WITHHELD
        return {"object": self.numbers[id(given)][0]}

    def _enter(self, given: object) -> dict[str, Any]:
        self.numbers[id(given)] = len(self.objects), given
        self.objects.append({})
        return self.objects[-1]

    def _text(self, text: str) -> int:
        return self.texts.setdefault(text, len(self.texts))

    def _namespace(self, namespace: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
        if id(namespace) not in self.numbers:
            self._enter(namespace)["namespace"] = {}
        taken = self.objects[number := self.numbers[id(namespace)][0]]["namespace"]
        for name in names:
            if name in namespace and name not in taken and not name.startswith("__"):
                taken[name] = None  # its value may lead back here
                taken[name] = self.value(namespace[name])
        return {"object": number}

    def _contents(self, given: Any) -> dict[str, Any]:
        if isinstance(given, Tensor):
            flags = {"parameter": isinstance(given, torch.nn.Parameter), "requires_grad": given.requires_grad}
            return {"tensor": keep(self.constants, given)} | flags
        if isinstance(given, np.ndarray | np.generic) and given.dtype.kind in "biuf":
            name = keep(self.constants, torch.from_numpy(np.array(given, order="C")))
            return {"array": name, "scalar": isinstance(given, np.generic)}
        if isinstance(given, CellType):
            return {"cell": self.value(given.cell_contents)}
        if isinstance(given, FunctionType):
            return self._function(given)
        if isinstance(given, type):
            return self._class(given)
        return self._instance(given)

    def _function(self, function: FunctionType) -> dict[str, Any]:
        code = function.__code__
        node = definition_of(code, source_text(code.co_filename))
        if node is None:
            return WITHHELD
        named = {part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute)}
        used = list(dict.fromkeys(global_names(code)))
        if OUTSIDE & {*named, *used} or not all(map(_is_library, imports(node))):
            return WITHHELD
        self.folders.add(os.path.dirname(code.co_filename))
        self.secrets.update(secret_literals(node, function.__globals__))
        self._note_secrets(_bound(function))
        self._note_libraries(node, function.__globals__)

        def name_for(text: str) -> str:
            named.add(text)  # for getattr
            self.plain |= {text} if function.__globals__.get("__name__") == MAIN else set()
            return LITERAL.format(self._text(text))

        source = ast.unparse(ast.fix_missing_locations(LiftTexts(name_for).visit(node)))
        self.mentioned |= named
        self.libraries |= imports(node)
        return {
            "code": source,
            "globals": self._namespace(function.__globals__, used),
            "cells": dict(zip(code.co_freevars, map(self.value, function.__closure__ or ()), strict=True)),
            "defaults": self.value(function.__defaults__),
            "keyword_defaults": {key: self.value(at) for key, at in (function.__kwdefaults__ or {}).items()},
        }

    def _note_secrets(self, named: Iterable[tuple[object, object]]) -> None:
        for name, given in named:
            if isinstance(given, str | bytes) and given and is_secret_name(name):
                self.secrets.add(given.decode("latin-1") if isinstance(given, bytes) else given)

    def _note_libraries(self, tree: ast.AST, namespace: Mapping[str, Any]) -> None:
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.Attribute)):
            if isinstance(owner := referent(node.value, namespace), ModuleType) and is_installed(owner):
                name, found = f"{owner.__name__}.{node.attr}", referent(node, namespace)
                if isinstance(found, int | float):
                    self.settings[name] = str(found)
                elif isinstance(found, ModuleType) and getattr(found.__spec__, "name", None) == name:
                    self.submodules.add(name)

    def _class(self, kind: type) -> dict[str, Any]:
        attributes = {}
        for name, attribute in vars(kind).items():
            inner = getattr(attribute, "__func__", attribute)
            has_source = isinstance(inner, FunctionType) and not inner.__code__.co_filename.startswith("<")
            # Python and libraries call these without the excerpt naming them.
            implied = name.startswith("__") or any(hasattr(base, name) for base in kind.__bases__)
            if has_source if implied else name in self.names and not hasattr(attribute, "__objclass__"):
                attributes[name] = self.value(attribute)
        self._note_secrets(vars(kind).items())
        bases = tuple(base for base in kind.__bases__ if base is not Generic)
        if Generic in kind.__bases__:  # it is no base without its type parameters
            attributes["__class_getitem__"] = self.value(SUBSCRIPT)
        return {"class": kind.__name__, "bases": self.value(bases), "attributes": attributes}

    def _named(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: found for name, found in attributes.items() if name in self.names}

    def _instance(self, given: Any) -> dict[str, Any]:
        kind = type(given)
        maker, arguments, state, items, pairs = (*_recipe(given), None, None, None)[:5]
        own = kind is SimpleNamespace or not any(map(_installed_as, set(kind.__mro__) - {object, Generic}))
        if own and isinstance(state, dict):
            state = self._named(state)
        elif state and hasattr(kind, "model_fields"):  # pydantic, in which settings are often written
            state = state | {"__dict__": self._named(state["__dict__"]), "__pydantic_fields_set__": set()}
        pairs = list(pairs or ())
        self._note_secrets(pairs)
        self.plain |= {key for key, _ in pairs if isinstance(key, str)}
        return {
            "call": self.value(maker),
            "arguments": self.value(arguments),
            "state": self.value(state),
            "items": [self.value(item) for item in items or ()],
            "pairs": [[self.value(key), self.value(item)] for key, item in pairs],
        }


def _bound(function: FunctionType) -> list[tuple[str, object]]:
    """Its defaults and the contents of its cells, by name."""
    code = function.__code__
    defaults = zip(
        reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()), strict=False
    )
    bound = [*defaults, *(function.__kwdefaults__ or {}).items()]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            bound.append((name, cell.cell_contents))
    return bound


def _recipe(given: Any) -> tuple[Any, ...]:
    """How `copy.deepcopy` would make it again, and the same for a few kinds that it does not copy."""
    kind = type(given)
    if kind in (staticmethod, classmethod):
        return kind, (given.__func__,)
    if kind is property:
        return kind, (given.fget, given.fset)
    if kind in (set, frozenset):
        return kind, (tuple(sorted(given, key=repr)),)  # in an order that is the same in every process
    if isinstance(given, tuple):
        return tuple.__new__, (kind, tuple(given))
    reducer = copyreg.dispatch_table.get(kind)
    return tuple(reducer(given) if reducer else given.__reduce_ex__(4))


def _installed_as(given: Any) -> dict[str, str] | None:
    """Where an installed library has this very module, class or function."""
    if isinstance(given, ModuleType):
        return {"import": given.__name__, "name": ""} if is_installed(given) else None
    if isinstance(given, torch.dtype):
        return {"import": "torch", "name": str(given).removeprefix("torch.")}
    if callable(given) and hasattr(given, "__name__"):
        # Some name no module, or a private one.
        modules = (getattr(given, "__module__", None), "builtins", "torch", "numpy", "scipy.special", "types")
        for module in (name for name in modules if name in sys.modules and is_installed(sys.modules[name])):
            for name in (getattr(given, "__qualname__", given.__name__), given.__name__):
                with suppress(AttributeError):
                    if reduce(getattr, name.split("."), sys.modules[module]) is given:
                        return {"import": module, "name": name}
    return None


def _is_library(name: str) -> bool:
    return name in sys.modules and is_installed(sys.modules[name]) and not name.startswith("socc")
