"""A traced function, run from its JSON. Nothing in the JSON is evaluated: it only names operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from socc.tasks.errors import BadInput
from socc.tasks.stored_problem.constants import Constants
from socc.tasks.stored_problem.operators import is_pure, operator

TORCH_NAMES = (torch.dtype, torch.layout, torch.memory_format)


class Graph:
    """It runs on the device of its arguments, for any number of rows."""

    def __init__(self, stored: Mapping[str, Any], constants: Constants) -> None:
        self._compile = partial(Program, stored, constants)
        self._programs = {torch.device("cpu"): self._compile(torch.device("cpu"))}

    def __call__(self, *arguments: Any) -> Tensor:
        first = arguments[0]
        rows, device = (first, arguments[1].device) if isinstance(first, int) else (len(first), first.device)
        if device not in self._programs:  # once, since a CUDA graph cannot replay a copy from the host
            self._programs[device] = self._compile(device)
        return self._programs[device].run(rows, arguments)


class Program:
    """Steps that read and write slots. The first slots take the number of rows and the arguments."""

    def __init__(self, stored: Mapping[str, Any], constants: Constants, device: torch.device) -> None:
        self.constants, self.device = constants, device
        self.slots: list[Any] = [None] * (1 + len(stored["arguments"]))
        self.named = {name: slot for slot, name in enumerate(stored["arguments"], 1)}
        self.varying = set(range(len(self.slots)))
        self.steps: list[tuple[Callable[..., Any], Sequence[int], int, list[int]]] = []
        self.folds = all(is_pure(name) for name, _, _ in stored["nodes"])
        """Whether a step on constants alone may be taken once, here."""
        for number, (name, arguments, options) in enumerate(stored["nodes"]):
            self.named[f"v{number}"] = self._node(name, arguments, options)
        self.result = self._slot(stored["result"])
        last_steps = {slot: spent for _, reads, _, spent in self.steps for slot in reads}
        for slot in last_steps.keys() & self.varying - {self.result}:
            last_steps[slot].append(slot)

    def run(self, rows: int, arguments: Sequence[Any]) -> Tensor:
        slots: list[Any] = [rows, *arguments, *self.slots[1 + len(arguments) :]]
        read = slots.__getitem__
        for function, reads, target, spent in self.steps:
            slots[target] = function(*map(read, reads))
            for slot in spent:
                slots[slot] = None
        result: Tensor = slots[self.result]
        return result

    def _node(self, name: str, arguments: list[Any], options: Mapping[str, Any]) -> int:
        if (function := operator(name)) is None:
            raise BadInput(
                f"the stored problem calls {name!r}, which is not an operator that this socc runs; "
                "upgrade socc, or solve the problem again"
            )
        reads = [self._slot(given) for given in arguments]
        for key, slot in {key: self._slot(given) for key, given in options.items()}.items():
            if slot in self.varying:
                function, reads = partial(_with_option, function, key), [slot, *reads]
            else:
                function = partial(function, **{key: self.slots[slot]})
        return self._step(function, reads)

    def _slot(self, given: Any) -> int:
        match given:
            case {"value": name, "item": int(item)}:
                return self._step(itemgetter(item), [self.named[name]])
            case {"value": name}:
                return self.named[name]
            case {"rows": [int(times), int(more)]}:
                return 0 if (times, more) == (1, 0) else self._step(lambda rows: times * rows + more, [0])
            case {"constant": name}:
                return self._fixed(self.constants[name].to(self.device))
            case {"device": _}:
                return self._fixed(self.device)
            case {"float": str(number)}:
                return self._fixed(float(number))
            case {"torch": name} if isinstance(vars(torch).get(name), TORCH_NAMES):
                return self._fixed(vars(torch)[name])
            case list():
                reads = [self._slot(item) for item in given]
                if self.varying.isdisjoint(reads):
                    return self._fixed([self.slots[slot] for slot in reads])
                return self._step(lambda *items: items, reads)
        return self._fixed(given)

    def _fixed(self, value: object) -> int:
        self.slots.append(value)
        return len(self.slots) - 1

    def _step(self, function: Callable[..., Any], reads: Sequence[int]) -> int:
        if self.folds and self.varying.isdisjoint(reads):
            return self._fixed(function(*[self.slots[slot] for slot in reads]))
        self.varying.add(target := self._fixed(None))
        self.steps.append((function, reads, target, []))
        return target


def _with_option(function: Callable[..., Any], key: str, value: object, *rest: object, **more: object) -> Any:
    return function(*rest, **{key: value}, **more)


def listing(stored: Mapping[str, Any], constants: Constants) -> Iterator[str]:
    """The graph, for people."""

    def shown(given: Any) -> str:
        match given:
            case {"value": name, "item": item}:
                return f"{name}[{item}]"
            case {"rows": [times, more]}:
                return "n" if (times, more) == (1, 0) else f"{times} * n + {more}"
            case {"constant": name}:
                tensor = constants[name]
                return str(tensor.tolist()) if tensor.numel() <= 8 else f"<{name}: {list(tensor.shape)}>"
            case dict():
                return str(*given.values())
            case list():
                return f"[{', '.join(map(shown, given))}]"
        return repr(given)

    yield f"def ({', '.join(stored['arguments'])}):"
    for number, (name, arguments, options) in enumerate(stored["nodes"]):
        parts = [*map(shown, arguments), *(f"{key}={shown(given)}" for key, given in options.items())]
        yield f"    v{number} = {name.partition('.')[0]}({', '.join(parts)})"
    yield f"    return {shown(stored['result'])}"
