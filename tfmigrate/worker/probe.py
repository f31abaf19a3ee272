"""What every kind of trial shares: compiling the project's files with probes in them."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import threading
import traceback
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from . import eager

PROBE_NAME = "__tfmigrate__"
_AUTOGRAPH_FRAME = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')


class Probe:
    """Instrumented code reaches this object as a builtin. Probes keep every line number, so tracebacks
    stay true, and AutoGraph, which reads source from the file, never sees them."""

    def __init__(self, job: dict[str, Any], folder: str, finish: Callable[[str], None]) -> None:
        self.job, self.folder, self.finish = job, folder, finish
        self.files: dict[str, str] = job["files"]
        self.thread = threading.get_ident()

    def start(self) -> None:
        """Called just before the workload."""

    def wind_up(self) -> None:
        """Called when the workload has ended by itself."""

    def result(self) -> dict[str, Any]:
        return {}

    def instrument(self, tree: ast.Module, name: str) -> ast.Module:
        return tree

    def compile(self, path: str) -> CodeType | None:
        path = os.path.abspath(path)
        if path not in self.files:
            return None
        with open(path, "rb") as file:
            tree = ast.parse(importlib.util.decode_source(file.read()), path)
        places = {
            (line, column) for name, line, column in self.job["undecorated"] if name == self.files[path]
        }
        try:
            tree = _Undecorator(places).visit(tree) if places else tree
            tree = ast.fix_missing_locations(self.instrument(tree, self.files[path]))
            return compile(tree, path, "exec", dont_inherit=True)
        except RecursionError:
            return None  # past the limit on nesting, so it has no region to probe

    def eagerly(self, function: Any = None, *args: Any, **options: Any) -> Any:
        """Stands in for `tf.function`."""
        if function is None:
            return lambda function: self.eagerly(function, *args, **options)
        return eager.stand_in(function, args, options, self.job["graph_types"])

    def describe_error(self, error: BaseException, stack: traceback.StackSummary) -> dict[str, Any]:
        """The error with the project's own frames, including those that AutoGraph moved into the message."""
        places = [(frame.filename, frame.lineno) for frame in stack]
        message = getattr(error, "message", None)
        message = message if isinstance(message, str) else str(error)
        places += [(path, int(line)) for path, line, _ in _AUTOGRAPH_FRAME.findall(message)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno))
        frames = [[self.files[path], line] for path, line in places if path in self.files]
        return {"type": type(error).__name__, "message": message[-4000:], "frames": frames}


class _Undecorator(ast.NodeTransformer):
    def __init__(self, places: set[tuple[int, int]]) -> None:
        self._places = places

    def _replaced(self, node: ast.Name | ast.Attribute) -> ast.AST:
        if (node.end_lineno, node.end_col_offset) not in self._places:
            return self.generic_visit(node)
        return ast.copy_location(probe_call("eagerly").func, node)

    visit_Name = visit_Attribute = _replaced


def probe_call(method: str, *args: Any) -> ast.Call:
    """The expression `__tfmigrate__.method(*args)`."""
    function = ast.Attribute(ast.Name(PROBE_NAME, ast.Load()), method, ast.Load())
    return ast.Call(function, [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args], [])


def within(context: ast.expr, body: list[ast.stmt]) -> ast.stmt:
    return at(ast.With([ast.withitem(context)], body), body[0])


def break_unless(test: ast.expr, anchor: ast.stmt) -> ast.stmt:
    return at(ast.If(ast.UnaryOp(ast.Not(), test), [ast.Break()], []), anchor)


def at(statement: ast.stmt, anchor: ast.stmt) -> ast.stmt:
    ast.copy_location(statement, anchor)
    return statement


def blocks(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    for node in list(ast.walk(tree)):
        for field in ("body", "orelse", "finalbody"):
            block = getattr(node, field, None)
            if isinstance(block, list) and block:
                yield block
