"""What every kind of trial shares: compiling the project's files with probes in them."""

from __future__ import annotations

import ast
import importlib.util
import operator
import os
import re
import runpy
import threading
import traceback
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from . import eager, idle, internals, kernel
from .messages import Ending, Error, Job, ProbeResult
from .syntax import probe_call
from .timed import Repeater, TimedStatements

_AUTOGRAPH_FRAME = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')


class Probe:
    """Instrumented code reaches this object as a builtin. Probes keep every line number, so tracebacks
    stay true, and AutoGraph, which reads source from the file, never sees them."""

    def __init__(self, job: Job, folder: str, finish: Callable[[Ending], None]) -> None:
        self.job, self.folder, self.finish = job, folder, finish
        self.files = job["files"]
        self.thread = threading.get_ident()
        self.repeater = Repeater(job["repeats"], self.timeit_event)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot import this package, so it is told to run a file."""
        return operator.getitem, (_IdleModule(), "IDLE")

    @property
    def added_lines(self) -> set[tuple[str, int]]:
        """Those that make a variable which the original does not have."""
        paths = {name: path for path, name in self.files.items()}
        return {(paths[name], line) for name, line in self.job["added_variables"]}

    def has_line(self, stack: set[tuple[str, int]], path: str, first: int, last: int) -> bool:
        return any(self.files.get(file) == path and first <= line <= last for file, line in stack)

    def start(self) -> None:
        """Called just before the workload."""

    def wind_up(self) -> None:
        """Called when the workload has ended by itself."""

    def result(self) -> ProbeResult:
        return {}

    def timeit_event(self, place: tuple[str, int], is_start: bool) -> None:
        """Called before and after the repeats of a statement under timeit."""

    def repeats(self, path: str, line: int) -> Iterator[None]:
        return self.repeater.repeats((path, line))

    def instrument(self, tree: ast.Module, name: str) -> ast.Module:
        return tree

    def compile(self, path: str) -> CodeType | None:
        path = os.path.abspath(path)
        if path not in self.files:
            return None
        with open(path, "rb") as file:
            tree = ast.parse(importlib.util.decode_source(file.read()), path)
        try:
            if path.endswith(".ipynb"):
                kernel.without_uses(tree)
                return kernel.compiled(self._probed(tree, self.files[path]), path)
            return compile(self._probed(tree, self.files[path]), path, "exec", dont_inherit=True)
        except RecursionError:
            return None  # past the limit on nesting, so it has no region to probe

    def _probed(self, tree: ast.Module, name: str) -> ast.Module:
        places = {(line, column) for path, line, column in self.job["undecorated"] if path == name}
        if places:
            tree = _Undecorator(places).visit(tree)
        timed = [TimedStatements(tree, span) for span in self.job["timeit_spans"] if span["path"] == name]
        tree = self.instrument(tree, name)
        for statements in timed:
            statements.repeat()
        return ast.fix_missing_locations(tree)

    def eagerly(self, function: Any = None, *args: Any, **options: Any) -> Any:
        """Stands in for `tf.function`."""
        if function is None:
            return lambda function: self.eagerly(function, *args, **options)
        return eager.stand_in(function, args, options, self.job["graph_types"])

    def describe_error(self, error: BaseException, stack: traceback.StackSummary) -> Error:
        """The error with the project's own frames, including those that AutoGraph moved into the message."""
        places = [(frame.filename, frame.lineno) for frame in stack]
        message = getattr(error, "message", None)
        message = message if isinstance(message, str) else str(error)
        places += [(path, int(line)) for path, line, _ in _AUTOGRAPH_FRAME.findall(message)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno))
        frames = [(self.files[path], line or 1) for path, line in places if path in self.files]
        return Error(
            type=type(error).__name__,
            message=message[-4000:],
            in_tracing=internals.is_from_tracing(error),
            frames=frames,
            tensors=[],
        )


class _IdleModule:
    def __reduce__(self) -> tuple[Any, ...]:
        return runpy.run_path, (idle.__file__,)


class _Undecorator(ast.NodeTransformer):
    def __init__(self, places: set[tuple[int, int]]) -> None:
        self._places = places

    def _replaced(self, node: ast.Name | ast.Attribute) -> ast.AST:
        if (node.end_lineno, node.end_col_offset) not in self._places:
            return self.generic_visit(node)
        return ast.copy_location(probe_call("eagerly").func, node)

    visit_Name = visit_Attribute = _replaced
