"""Probes on regions: around a function's calls, or around a run of statements."""

from __future__ import annotations

import ast
import collections
import contextlib
import copy
import functools
import inspect
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, MethodType
from typing import Any

import tensorflow as tf

from . import eager, internals
from .messages import ProbeSite
from .probe import Probe
from .syntax import at, blocks, break_unless, probe_call, within


class _OfThread(threading.local):
    busy = False


class RegionProbe(Probe):
    """Subclasses say what happens around one call of a region."""

    def start(self) -> None:
        self.sites = {site["id"]: site for site in self.job["sites"]}
        self.calls: collections.Counter[str] = collections.Counter()
        self.nested_calls: collections.Counter[str] = collections.Counter()  # inside another region
        self.traces = internals.count_traces()
        self.replacements: dict[str, Any] = {}
        self.iterations: dict[int, int] = {}
        self._probes: weakref.WeakSet[Any] = weakref.WeakSet()
        self._thread = _OfThread()
        self._one_at_a_time = threading.RLock()
        self.left_a_loop = False
        if any(site["kind"] == "keras" for site in self.sites.values()):
            internals.wrap_keras_steps(self._keras_step)

    @property
    def busy(self) -> bool:
        """This thread is inside a region."""
        return self._thread.busy

    @busy.setter
    def busy(self, value: bool) -> None:
        self._thread.busy = value

    def _keras_step(self, step: Any, _: Any, compiled_at: set[tuple[str, int]]) -> Any:
        for site in (site for site in self.sites.values() if site["kind"] == "keras"):
            if not site["first"] or self.has_line(compiled_at, site["path"], site["first"], site["last"]):
                return self.function(site["id"])(eager.giving_tensors(step))
        return step

    def call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def statements(self, region: str, frame: FrameType) -> contextlib.AbstractContextManager[None]:
        raise NotImplementedError

    def nested_call(self, region: str, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        """Before a call that comes inside another region's."""

    def instrument(self, tree: ast.Module, name: str) -> ast.Module:
        # Loops that the first run left early are left at the same point.
        caps = {line: cap for path, line, cap in self.job["caps"] if path == name}
        loops = [node for node in ast.walk(tree) if isinstance(node, (ast.For, ast.While))]
        for site in self.sites.values():
            if site["wrappers"]:
                tree = _WrapperProbes(site, name).visit(tree)
            if site["kind"] == "function" and site["path"] == name:
                _probe_function(tree, site)
            elif site["kind"] == "statements" and site["path"] == name:
                _probe_statements(tree, site)
        for block in blocks(tree):
            for node in list(block):
                if node in loops and node.lineno in caps and isinstance(node, (ast.For, ast.While)):
                    block.insert(block.index(node), at(ast.Expr(probe_call("rewind", id(node))), node))
                    node.body.insert(0, break_unless(probe_call("again", id(node), caps[node.lineno]), node))
        return tree

    def rewind(self, loop: int) -> None:
        self.iterations[loop] = 0

    def again(self, loop: int, cap: int) -> bool:
        self.iterations[loop] += 1
        if self.iterations[loop] <= cap or self.may_go_on():
            return True
        self.left_a_loop = True
        return False

    def may_go_on(self) -> bool:
        """Whether a loop may run past the iteration at which the baseline left it."""
        return False

    def _watching(self, region: str) -> bool:
        is_elsewhere = threading.get_ident() != self.thread and not self.sites[region]["is_threaded"]
        if is_elsewhere or not tf.executing_eagerly():
            return False
        self.nested_calls[region] += self.busy
        return not self.busy

    @contextlib.contextmanager
    def _inside(self, region: str) -> Iterator[None]:
        """Threads take turns, so that each call can be timed and recorded by itself."""
        with self._one_at_a_time if self.sites[region]["is_threaded"] else contextlib.nullcontext():
            self.busy = True
            self.calls[region] += 1
            try:
                yield
            finally:
                self.busy = False

    def through(self, region: str, target: Any, args: Any, kwargs: Any, skipped: int = 0) -> Any:
        def invoke(*args: Any, **kwargs: Any) -> Any:
            bound = target.__get__(args[0], type(args[0])) if skipped else target
            return bound(*args[skipped:], **kwargs)

        if not tf.executing_eagerly() and inspect.isfunction(target):
            return internals.call_while_tracing(target, args, kwargs)
        invoke.__wrapped__ = getattr(target, "python_function", target)  # type: ignore[attr-defined]
        if not self._watching(region):
            if self.busy and tf.executing_eagerly():
                self.nested_call(region, invoke, args, kwargs)
            return invoke(*args, **kwargs)
        with self._inside(region):
            return self.call(region, invoke, args, kwargs)

    def function(self, region: str) -> Callable[[Any], Any]:
        def decorate(target: Any) -> Any:
            if not inspect.isfunction(target):
                return _ProbedGraphFunction(target, functools.partial(self.through, region))

            @functools.wraps(target)
            def probed(*args: Any, **kwargs: Any) -> Any:
                return self.through(region, target, args, kwargs)

            probed.__signature__ = inspect.signature(target)  # type: ignore[attr-defined]
            internals.hide_from_autograph(probed)
            self._probes.add(probed)
            return probed

        return decorate

    def graph_of(self, region: str) -> Callable[[Any], Any]:
        """For a graph that a cell makes of a probed function. Its calls count as the function's own."""

        def decorate(target: Any) -> Any:
            through = functools.partial(self.through, region)
            if inspect.ismethod(target.python_function):
                return _ProbedGraphFunction(_GraphOfMethod(target), through, target.python_function.__self__)
            return _ProbedGraphFunction(target, through)

        return decorate

    def unprobed(self, function: Any) -> Any:
        """AutoGraph converts what `tf.function` is given, and has to be given the user's own."""
        if inspect.ismethod(function):
            return MethodType(self.unprobed(function.__func__), function.__self__)
        return function.__wrapped__ if function in self._probes else function

    def span(self, region: str) -> contextlib.AbstractContextManager[None]:
        self.replacements = {}
        return self._span(region, sys._getframe(1)) if self._watching(region) else contextlib.nullcontext()

    @contextlib.contextmanager
    def _span(self, region: str, frame: FrameType) -> Iterator[None]:
        with self._inside(region), self.statements(region, frame):
            yield

    def replaces(self, name: str) -> bool:
        return name in self.replacements

    def replacement(self, name: str) -> Any:
        return self.replacements.pop(name)


class _ProbedGraphFunction:
    """Stands in for a `tf.function`, with its attributes and its way of binding to an instance."""

    def __init__(self, target: Any, through: Callable[..., Any], instance: Any = None) -> None:
        self._target, self._through, self._instance = target, through, instance
        self.__doc__ = target.__doc__
        internals.hide_from_autograph(self)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _ProbedGraphFunction(self._target, self._through, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._instance is None:
            return self._through(self._target, args, kwargs)
        return self._through(self._target, (self._instance, *args), kwargs, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the function itself, or the error that pickling it gives."""
        if self._instance is None:
            return operator.getitem, ([self._target], 0)
        return getattr, (self._instance, self._target.__name__)

    def __deepcopy__(self, memo: dict[int, Any]) -> _ProbedGraphFunction:
        target = copy.deepcopy(self._target, memo) if self._instance is None else self._target
        return _ProbedGraphFunction(target, self._through, copy.deepcopy(self._instance, memo))

    def __getattr__(self, name: str) -> Any:
        if self._instance is None:
            return getattr(self._target, name)
        if name in ("__signature__", "__wrapped__"):
            bound = self._target.python_function.__get__(self._instance)
            return bound if name == "__wrapped__" else inspect.signature(bound)
        return getattr(self._target.__get__(self._instance, type(self._instance)), name)


class _GraphOfMethod:
    """A `tf.function` of a bound method, as one that is yet to be bound."""

    def __init__(self, graph: Any) -> None:
        self._graph, self.python_function = graph, graph.python_function.__func__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self._graph


class _WrapperProbes(ast.NodeTransformer):
    def __init__(self, site: ProbeSite, name: str) -> None:
        self._id, self._has_own_probe = site["id"], site["kind"] == "function"
        self._ends = {(line, column) for path, line, column in site["wrappers"] if path == name}

    def visit_Call(self, node: ast.Call) -> ast.AST:
        end = (getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0))
        if end not in self._ends:
            return self.generic_visit(node)
        if self._has_own_probe:
            node.args[0] = ast.Call(probe_call("unprobed").func, [node.args[0]], [])
        probe = probe_call("graph_of" if self._has_own_probe else "function", self._id)
        return ast.copy_location(ast.Call(probe, [node], []), node)


def _probe_function(tree: ast.Module, site: ProbeSite) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.lineno == site["first"]:
            position = len(node.decorator_list) - site["under"]
            anchor = node.decorator_list[position] if site["under"] else node
            node.decorator_list.insert(
                position, ast.copy_location(probe_call("function", site["id"]), anchor)
            )
            return
        if isinstance(node, ast.Assign) and node.lineno == site["first"]:
            node.value = ast.Call(probe_call("function", site["id"]), [node.value], [])
            return


def _probe_statements(tree: ast.Module, site: ProbeSite) -> None:
    def restore(names: list[str], anchor: ast.stmt) -> list[ast.stmt]:
        return [
            at(
                ast.If(
                    probe_call("replaces", name),
                    [ast.Assign([ast.Name(name, ast.Store())], probe_call("replacement", name))],
                    [],
                ),
                anchor,
            )
            for name in names
            if name in site["local"]
        ]

    for block in blocks(tree):
        inside = [i for i, node in enumerate(block) if site["first"] <= node.lineno <= site["last"]]
        if inside and block[inside[0]].col_offset == site["column"]:
            body = block[inside[0] : inside[-1] + 1]
            probed = within(probe_call("span", site["id"]), restore(site["inputs"], body[0]) + body)
            block[inside[0] : inside[-1] + 1] = [probed, *restore(site["outputs"], body[-1])]
            return
