"""A Problem as JSON and tensors: a walk over its fields, where a function takes the first form that fits.

graph     the operators that it calls (tracing.py)
excerpt   its own code and the values that it needs (extraction.py)
link      its place in its file (link.py)
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from socc.tasks.stored_problem.classes import known_class
from socc.tasks.stored_problem.constants import Constants, keep
from socc.tasks.stored_problem.examples import CHECKS, Examples, Function, agree, example_points
from socc.tasks.stored_problem.extraction import extract
from socc.tasks.stored_problem.graph import Graph
from socc.tasks.stored_problem.link import Linker, Place
from socc.tasks.stored_problem.tracing import trace
from socc_models.dynamics.system import System


class Writer:
    def __init__(self, system: System) -> None:
        self.constants: Constants = {}
        self.points = example_points(system)
        self.times = system.clock(torch.arange(system.steps)).tolist()
        self.linker = Linker(self.points, self.constants)

    def value(self, given: Any, field: str = "", place: Place = ()) -> Any:
        """`field` names the nearest dataclass field that holds it."""
        if given is None or isinstance(given, bool | str):
            return given
        if isinstance(given, Real):
            return int(given) if isinstance(given, Integral) else float(given)
        if isinstance(given, Tensor) or (isinstance(given, np.ndarray) and given.dtype.kind in "biuf"):
            return {"tensor": keep(self.constants, torch.as_tensor(given))}
        if kind := known_class(given):
            names = [found.name for found in fields(kind) if found.init]
            parts = {name: self.value(getattr(given, name), name, (*place, name)) for name in names}
            return {"class": kind.__name__, "fields": parts}
        if callable(given):
            return self._function(given, Examples(self.points, field, self.times), place)
        if isinstance(given, Mapping):  # as pairs, since the order counts
            pairs = [[self.value(key), self.value(at, field, (*place, key))] for key, at in given.items()]
            return {"mapping": pairs}
        if isinstance(given, Iterable):
            items = [self.value(item, field, (*place, number)) for number, item in enumerate(given)]
            return {"tuple": items} if isinstance(given, tuple) else items
        return self.linker.link(given, place, None)

    def _function(self, function: Function, examples: Examples, place: Place) -> dict[str, Any]:
        examples.answers(function)  # fills its caches, so that all later calls are alike
        constants: Constants = {}
        graph, calls = trace(function, examples, constants), [*CHECKS, *examples.large]
        if graph and agree(
            examples.answers(Graph(graph, constants), calls), examples.answers(function, calls)
        ):
            self.constants |= constants
            return {"graph": graph}
        if excerpt := extract(function, examples, self.constants):
            return {"excerpt": excerpt}
        return self.linker.link(function, place, examples)
