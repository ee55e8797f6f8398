"""A function as the aten operators that it calls, recorded while it runs on real tensors.

torch.export and make_fx fix the number of rows at `len(x)`, leave fake tensors in a function's caches, and
take seconds to import. Here the function runs at three sizes, and the three records must differ only in
whole numbers that follow the size.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from socc.tasks.stored_problem.constants import Constants, keep
from socc.tasks.stored_problem.examples import Call, Examples, Function, as_tensor, seeded
from socc.tasks.stored_problem.graph import TORCH_NAMES
from socc.tasks.stored_problem.operators import operator

CALLS = (Call(7, 11, gradients=True), Call(12, 12, gradients=True), Call(37, 13, gradients=True))
MOST_NODES = 20_000
# Whether a view is possible depends on the arguments' strides, and a literal is made anew in each call.
STAND_INS = {
    "view.default": "reshape.default",
    "_unsafe_view.default": "reshape.default",
    "lift_fresh.default": "clone.default",
}
READERS = {"numpy", "tolist", "data_ptr", "storage", "untyped_storage", "__array__", "__dlpack__"}
HOOKS = {"register_hook", "requires_grad_", "backward", "grad"}
BUILDERS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}


class Untraceable(BaseException):
    """No fixed list of operators does what the function does. Its own `except` must not hide this."""


def trace(function: Function, examples: Examples, constants: Constants) -> dict[str, Any] | None:
    """None where the function reads its arguments' values into Python, or needs another operator."""
    try:
        with _unvalidated_distributions(), torch.enable_grad():
            records = [_record(function, examples, call, constants) for call in CALLS]
        return {"arguments": examples.names, **_for_any_rows(records)}
    except Untraceable, Exception:
        return None


def _record(function: Function, examples: Examples, call: Call, constants: Constants) -> dict[str, Any]:
    recorder = Recorder(dict(zip(examples.names, examples.arguments(call), strict=True)), constants)
    with seeded(call.seed), Exits(recorder), recorder:
        result = as_tensor(function(*recorder.arguments.values()))
    return {"result": recorder.stored(result), "nodes": recorder.nodes}


def _for_any_rows(records: Sequence[Any]) -> Any:
    first, second, _ = records
    if all(type(record) is type(first) for record in records):
        if isinstance(first, dict) and all(record.keys() == first.keys() for record in records):
            return {key: _for_any_rows([record[key] for record in records]) for key in first}
        if isinstance(first, list):
            return [_for_any_rows(items) for items in zip(*records, strict=True)]
        if all(record == first for record in records):
            return first
        if isinstance(first, int):
            times = (second - first) // (CALLS[1].rows - CALLS[0].rows)
            more = first - times * CALLS[0].rows
            if list(records) == [times * call.rows + more for call in CALLS]:
                return {"rows": [times, more]}
    raise Untraceable


class Recorder(TorchDispatchMode):
    def __init__(self, arguments: Mapping[str, Any], constants: Constants) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.arguments, self.constants = arguments, constants
        self.nodes: list[list[Any]] = []
        self.known: dict[Tensor, dict[str, Any]] = {}  # by identity; it also keeps each address taken
        self.varying: set[int] = set()  # by storage, so that writing to a view marks the whole
        for name, given in arguments.items():
            if isinstance(given, Tensor):
                self.known[given] = {"value": name}
                self.varying.add(_address(given))

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which takes seconds

    def varies(self, given: object) -> bool:
        """Whether it holds numbers that come from the arguments or from a random draw."""
        if isinstance(given, list | tuple):
            return any(map(self.varies, given))
        return isinstance(given, Tensor) and _address(given) in self.varying

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        name = STAND_INS.get(func.__name__, func.__name__)
        varying = self.varies([args, *options.values()]) or torch.Tag.nondeterministic_seeded in func.tags
        if not varying and torch.Tag.data_dependent_output in func.tags:  # such as float(constant)
            return func(*args, **options)
        if func.namespace != "aten" or operator(name) is None or len(self.nodes) > MOST_NODES:
            raise Untraceable
        if name == "index.Tensor" and any(self.varies(at) and at.itemsize == 1 for at in args[1]):
            raise Untraceable  # a mask, after which the number of rows tells Python about the values
        if not torch.is_grad_enabled() and name != "detach.default" and self._has_slope(args):
            raise Untraceable  # no_grad, or an autograd.Function with a backward of its own
        node: list[Any] = [name, self.stored(args), {key: self.stored(at) for key, at in options.items()}]
        result = func(*args, **options)
        if "device" in options:  # the default type may be another where the graph is run
            node[2]["dtype"] = self.stored(result.dtype)
        value = self._add(node)
        for item, tensor in enumerate([result] if isinstance(result, Tensor) else result):
            self.known[tensor] = value if tensor is result else value | {"item": item}
            self.varying |= {_address(tensor)} if varying else set()
        return result

    def stored(self, given: Any) -> Any:
        if isinstance(given, Tensor):
            if given not in self.known:
                self.known[given] = self._constant(given)
            return self.known[given]
        if isinstance(given, list | tuple):
            return [self.stored(item) for item in given]
        if isinstance(given, torch.Generator):
            if given.initial_seed() != self.arguments["generator"].initial_seed():
                raise Untraceable
            return {"value": "generator"}
        if isinstance(given, torch.device):
            return {"device": "here"}
        if isinstance(given, TORCH_NAMES):
            return {"torch": str(given).removeprefix("torch.")}
        if isinstance(given, float) and not math.isfinite(given):
            return {"float": str(given)}
        if given is None or isinstance(given, int | float | str):
            return given
        raise Untraceable

    def _constant(self, tensor: Tensor) -> dict[str, Any]:
        if self.varies(tensor):
            raise Untraceable
        # In its own memory order, on which the rounding of a product depends.
        order = sorted(range(tensor.dim()), key=lambda axis: -tensor.stride()[axis])
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            if tensor.is_contiguous():
                return {"constant": keep(self.constants, tensor)}
            name = keep(self.constants, tensor.permute(order))
        back = [order.index(axis) for axis in range(len(order))]
        return self._add(["permute.default", [{"constant": name}, back], {}])

    def _add(self, node: list[Any]) -> dict[str, Any]:
        self.nodes.append(node)
        return {"value": f"v{len(self.nodes) - 1}"}

    def _has_slope(self, given: Any) -> bool:
        if isinstance(given, list | tuple):
            return any(map(self._has_slope, given))
        return self.varies(given) and bool(given.requires_grad)


class Exits(TorchFunctionMode):
    """Stops at the ways out of a tensor that call no operator."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.varies = recorder.varies

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        name, options = getattr(func, "__name__", ""), kwargs or {}
        lists = [given for given in (*args, *options.values()) if isinstance(given, list | tuple)]
        if (name in READERS | HOOKS and self.varies(args)) or (name in BUILDERS and self.varies(lists)):
            raise Untraceable
        return func(*args, **options)


def _address(tensor: Tensor) -> int:
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage().data_ptr()


@contextmanager
def _unvalidated_distributions() -> Iterator[None]:
    """Their checks branch on values, and change no answer."""
    before = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(before)
