"""Trace one call of a library on its real arguments, and say whether it may go into a graph."""

from __future__ import annotations

import collections
import re
import sys
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from . import internals, library_code
from .describe import kind_of
from .observation import CallTraced, Gives
from .reachable import Reachable

_DRAW = re.compile(r"(?!Stateless).*(Random|Multinomial|TruncatedNormal).*")
# These are stateful, and change nothing.
_HARMLESS = re.compile(
    "Assert|CheckNumerics(V2)?|If|Case|While|StatefulPartitionedCall|LookupTableFind(V2)?|"
    "ReadVariableOp|ResourceGather(Nd)?|VariableShape|Empty"
)
_PLAIN = ("bool", "int", "float", "str", "none", "dtype", "shape")
_NUMBERED = ("shared_name", "token")  # attributes that differ between any two traces
_LONGEST_ERROR = 120


class Unfit(Exception):
    """Why the call has to stay in Python."""


@dataclass(frozen=True)
class _Trace:
    nodes: list[Any]
    result: list[Any]  # its leaves

    @property
    def structure(self) -> collections.Counter[Any]:
        return collections.Counter(map(_unnamed, self.nodes))


@dataclass(frozen=True)
class LibraryCall:
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    project: Container[str]
    op_seeds: list[Any]  # grows by each that is asked for

    def traced(self) -> CallTraced:
        """The first trace may build layers and fill caches, so the second and third are compared."""
        roots = [self.function, self.args, self.kwargs]
        held = self._reachable(roots)
        reader = library_code.Reader(set(filter(library_code.is_foreign, held.packages)), self.project)
        self.op_seeds.clear()
        self._trace(reader.note_call)
        reader.read()
        if reader.problem:
            raise Unfit(reader.problem)
        # Analysis follows the project's functions that are arguments, and those that it saw being called back.
        given = {getattr(leaf, "__code__", None) for leaf in tf.nest.flatten((self.args, self.kwargs))}
        if idle := [code for code in held.project_functions if code not in reader.ran_in_project | given]:
            raise Unfit(f"it holds `{idle[0].co_name}`, and did not show when it calls that")
        before = self._reachable([*roots, *reader.data])
        first, second = self._trace(), self._trace()
        if changed := self._reachable([*roots, *reader.data]).changed_since(before):
            raise Unfit(f"it changes `{changed}`" if " " not in changed else f"it changes {changed}")
        if first.structure != second.structure:
            raise Unfit("two traces of it differ")
        tensors = filter(tf.is_tensor, first.result)
        return CallTraced(
            gives=self._gives(first),
            draws=self._draws(first),
            has_open_shape=not all(tensor.shape.is_fully_defined() for tensor in tensors),
            may_print=reader.may_print,
            packages=sorted(reader.packages),
            classes=sorted({cls.__name__ for cls in held.classes}),
            fields=sorted({name.lstrip("_") for name in before.fields}),
        )

    def _reachable(self, roots: list[Any]) -> Reachable:
        found = Reachable(roots, self.project)
        if found.problem:
            raise Unfit(found.problem)
        return found

    def _trace(self, profiler: Any = None) -> _Trace:
        """Without AutoGraph, which a library's code does not get below a layer or a graph op."""
        leaves = tf.nest.flatten((self.args, self.kwargs))
        places = [index for index, leaf in enumerate(leaves) if kind_of(leaf) == "tensor"]
        result: list[Any] = []

        def call(*tensors: Any) -> None:
            args, kwargs = _with_tensors((self.args, self.kwargs), iter(tensors))
            sys.setprofile(profiler)
            try:
                result[:] = tf.nest.flatten(self.function(*args, **kwargs))
            finally:
                sys.setprofile(None)

        try:
            graph = tf.function(call, autograph=False).get_concrete_function(*(leaves[at] for at in places))
        except Exception as error:
            words = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
            raise Unfit(f"tracing it fails with {type(error).__name__}: {words[:_LONGEST_ERROR]}") from error
        whole = graph.graph.as_graph_def()
        inner = [node for function in whole.library.function for node in function.node_def]
        return _Trace([*whole.node, *inner], result)

    def _draws(self, trace: _Trace) -> bool:
        stateful = sorted(filter(internals.is_stateful, {node.op for node in trace.nodes}))
        if others := [op for op in stateful if not _DRAW.fullmatch(op) and not _HARMLESS.fullmatch(op)]:
            raise Unfit(f"it has an effect of its own, in TensorFlow's {others[0]}")
        draws = any(map(_DRAW.fullmatch, stateful))
        if draws and any(seed is not None for seed in self.op_seeds):
            raise Unfit("it draws with an op seed, which gives other numbers in a graph")
        return draws

    def _gives(self, trace: _Trace) -> Gives:
        kinds = set(map(kind_of, trace.result))
        if "tensor" in kinds and kinds <= {"tensor", "none"}:
            return "tensors"
        if kinds == {"object"} and len(trace.result) == 1 and not hasattr(trace.result[0], "__enter__"):
            return "object"
        if not kinds <= set(_PLAIN) or kinds == {"none"} or not (self.args or self.kwargs):
            raise Unfit("what it returns is no tensor")
        for _ in range(2):
            if repr(tf.nest.flatten(self.function(*self.args, **self.kwargs))) != repr(trace.result):
                raise Unfit("it answers differently in a graph")
        return "answer"


def _with_tensors(structure: Any, tensors: Iterator[Any]) -> Any:
    """A part that holds no tensor is handed on itself, so that a write to it shows."""
    if kind_of(structure) == "tensor":
        return next(tensors)
    if not any(kind_of(leaf) == "tensor" for leaf in tf.nest.flatten(structure)):
        return structure
    return internals.map_children(lambda child: _with_tensors(child, tensors), structure)


def _unnamed(node: Any) -> tuple[Any, ...]:
    named = [(name, value) for name, value in sorted(node.attr.items()) if name[0] != "_"]
    kept = (
        item for item in named if item[0] not in _NUMBERED and not item[1].func.name and not item[1].list.func
    )
    return node.op, *((name, value.SerializeToString(deterministic=True)) for name, value in kept)
