"""A function that has no graph, built again from its own code and the values that it refers to."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Mapping
from functools import cached_property, reduce
from importlib import import_module
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, new_class
from typing import Any, NoReturn

import torch

from socc.tasks.reads import watching
from socc.tasks.stored_problem.constants import Constants
from socc.tasks.stored_problem.examples import VALUE_CHECKS, Examples, agree, in_single_precision
from socc_models import Problem, ProblemError

LITERAL = "__text_{}__"
SOLVER = Problem.__module__.partition(".")[0]  # a published model has its own copy, under another name


class Withheld:
    """Stands for something that was left out. Using it is an error, so it can never change an answer."""

    __slots__ = ("_stored_texts",)

    def __init__(self, stored_texts: frozenset[str] | None = None) -> None:
        self._stored_texts = stored_texts

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise ProblemError(
            "it needs a text or an object that socc did not store, since no trial call used it and it may "
            "be a secret; work out what depends on it outside the function, and solve again"
        )

    def __eq__(self, other: object) -> bool:
        """A text that is withheld is known to differ from those that are stored."""
        if self._stored_texts is None or not (isinstance(other, str) and other in self._stored_texts):
            self._refuse()
        return False

    def __repr__(self) -> str:
        return "<withheld>"

    __hash__ = __bool__ = __call__ = __getattr__ = __getitem__ = __iter__ = __len__ = _refuse


class Excerpt:
    """Its code runs only once it is called."""

    def __init__(self, stored: Mapping[str, Any], constants: Constants) -> None:
        self._stored, self._constants = stored, constants

    @cached_property
    def _function(self) -> Any:
        if trial := self._stored.get("trial"):
            self._repeat(trial)
        return self._built()

    def _built(self) -> Any:
        builder = Builder(self._stored, self._constants)
        for module in self._stored.get("submodules", ()):
            builder.value({"import": module, "name": ""})
        return builder.value(self._stored["function"])

    def _repeat(self, trial: Mapping[str, Any]) -> None:
        """A library's own settings are not stored, and may be others in this process."""
        points = {name: self._constants[rows] for name, rows in trial["points"].items()}
        values = in_single_precision(Examples(points, trial["field"]).answers(self._built(), VALUE_CHECKS))
        found = [None if value is None else [value] for value in values]
        if not agree(found, [name and [self._constants[name]] for name in trial["values"]]):
            used = ", ".join(f"{name} {version}" for name, version in self._stored["versions"].items())
            raise ProblemError(
                f"it answers differently than when it was stored, with {used or 'its libraries'}; install "
                "those versions, or pass a library's settings to it as arguments and solve again"
            )

    def __call__(self, *arguments: Any) -> Any:
        function = self._function
        with watching(while_importing=False) as reads:
            answer = function(*arguments)
        if reads.files or reads.connected:
            vars(self).pop("_function", None)  # it may have kept what it read
            raise ProblemError(
                f"it read {min(reads.files, default='from a connection')}, which no trial call did, so the "
                "run does not hold that data; read it at the top of the problem file, and solve again"
            )
        return answer


class Builder:
    def __init__(self, stored: Mapping[str, Any], constants: Constants) -> None:
        self.objects, self.constants = stored["objects"], constants
        known = frozenset(text for text in stored["texts"] if text is not None)
        self.texts = [Withheld(known) if text is None else text for text in stored["texts"]]
        self.built: dict[int, Any] = {}

    def value(self, given: Any) -> Any:
        match given:
            case {"object": number}:
                if number not in self.built:
                    self._make(number)
                return self.built[number]
            case {"text": number}:
                return self.texts[number]
            case {"bytes": number}:
                text = self.texts[number]
                return text.encode("latin-1") if isinstance(text, str) else Withheld()
            case {"import": module, "name": name}:
                package, dot, rest = module.partition(".")
                found = import_module((SOLVER if package == "socc_models" else package) + dot + rest)
                return reduce(getattr, name.split(".") if name else [], found)
            case {"tuple": items}:
                return tuple(map(self.value, items))
            case {"method": function, "of": owner}:
                return MethodType(self.value(function), self.value(owner))
            case {"returns": result}:
                return lambda: self.value(result)
            case {"float": number}:
                return float(number)
            case dict():
                return Withheld()
        return given

    def _make(self, number: int) -> None:
        steps = self._build(self.objects[number])
        try:
            self.built[number] = next(steps)  # before its contents, which may refer back to it
            next(steps, None)
        except ImportError:
            raise
        except Exception:  # such as an address whose text was withheld; the function may not need it
            self.built[number] = Withheld()

    def _values(self, named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.value(given) for name, given in named.items()}

    def _build(self, given: Mapping[str, Any]) -> Iterator[Any]:
        """Yields the object, and then fills it."""
        match given:
            case {"tensor": name, "parameter": parameter, "requires_grad": requires_grad}:
                tensor = self.constants[name].clone().requires_grad_(requires_grad)
                yield torch.nn.Parameter(tensor, requires_grad) if parameter else tensor
            case {"array": name, "scalar": scalar}:
                array = self.constants[name].numpy().copy()
                yield array[()] if scalar else array
            case {"namespace": names}:
                yield (module := ModuleType("socc_excerpt"))
                vars(module).update(self._values(names), __builtins__=builtins, __getattr__=_absent)
                vars(module).update({LITERAL.format(i): text for i, text in enumerate(self.texts)})
            case {"cell": contents}:
                yield (cell := CellType())
                cell.cell_contents = self.value(contents)
            case {"code": code, "globals": namespace, "cells": cells}:
                yield from self._function(given, _compiled(code, list(cells)), namespace)
            case {"class": name, "bases": bases, "attributes": attributes}:
                yield (kind := new_class(name, self.value(bases)))
                for key, attribute in self._values(attributes).items():
                    setattr(kind, key, attribute)
            case {"call": maker, "arguments": arguments}:
                yield (made := self.value(maker)(*self.value(arguments)))
                self._fill(made, given)
            case _:
                yield Withheld()

    def _function(self, given: Mapping[str, Any], code: CodeType, namespace: Any) -> Iterator[Any]:
        cells = tuple(self.value(given["cells"][name]) for name in code.co_freevars)
        yield (function := FunctionType(code, vars(self.value(namespace)), closure=cells))
        function.__defaults__ = self.value(given["defaults"])
        function.__kwdefaults__ = self._values(given["keyword_defaults"])

    def _fill(self, made: Any, given: Mapping[str, Any]) -> None:
        """As `copy.deepcopy` does."""
        if (state := self.value(given.get("state"))) is not None:
            if hasattr(type(made), "__setstate__"):
                made.__setstate__(state)
            else:
                for part in state if isinstance(state, tuple) else [state]:
                    for name, attribute in (part or {}).items():
                        object.__setattr__(made, name, attribute)
        for item in given.get("items", []):
            made.append(self.value(item))
        for key, item in given.get("pairs", []):
            made[self.value(key)] = self.value(item)


def _absent(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return Withheld()


def _compiled(source: str, free_names: list[str]) -> CodeType:
    """Inside a function that takes the free names, so that they are read from cells."""
    outer: Any = ast.parse(f"def outer({', '.join(free_names)}): pass")
    outer.body[0].body = ast.parse(source).body
    if (name := getattr(outer.body[0].body[0], "name", None)) and name not in free_names:
        outer.body[0].body.insert(0, ast.Global([name]))  # else it would call itself through a cell
    code = compile(ast.fix_missing_locations(outer), "<stored function>", "exec", dont_inherit=True)
    for _ in range(2):
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType))
    return code


def listing(stored: Mapping[str, Any]) -> Iterator[str]:
    """The code, for people."""
    for code in (given["code"] for given in stored["objects"] if "code" in given):
        for number, text in enumerate(stored["texts"]):
            code = code.replace(LITERAL.format(number), repr(Withheld() if text is None else text))
        yield code
