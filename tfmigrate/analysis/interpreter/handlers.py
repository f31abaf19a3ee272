"""Walk `try` and `with`. An error can come at any point of a block, so what handles it sees any prefix of it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import reduce

from tfmigrate.analysis.interpreter import assignment, facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Names, Walker, merge
from tfmigrate.analysis.program import flow

Execute = Callable[[Walker, Sequence[ast.stmt]], bool]
_LET_ERRORS_THROUGH = ("tensorflow.", "keras.", "numpy.", "builtins.open", "contextlib.nullcontext")
_SWALLOWS = "contextlib.suppress"


def _watched(w: Walker, walk: Callable[[], bool]) -> tuple[bool, Names]:
    """Whether some code reaches its end, and the names at any point in it."""
    frame = w.frame
    frame.prefixes.append(dict(frame.names))
    try:
        reaches_end = walk()
    finally:
        anywhere = frame.prefixes.pop()
    return reaches_end, anywhere


def run_try(w: Walker, node: ast.Try | ast.TryStar) -> bool:
    first_exit = len(w.frame.exits)
    with w.guarded(node):
        reaches_end, anywhere = _watched(w, lambda: _handled(w, node))
        if not node.finalbody:
            return reaches_end
        normal, w.frame.names = w.frame.names, anywhere
        pending = w.frame.exits[first_exit:]
        finishes = w.run(node.finalbody)
    # Each way out keeps its own names, but for those that `finally` sets.
    final = {name: w.frame.names[name] for name in flow.binds(*node.finalbody) & w.frame.names.keys()}
    for names in (normal, *pending):
        names.update(final)
    w.frame.names = normal
    return reaches_end and finishes


def _handled(w: Walker, node: ast.Try | ast.TryStar) -> bool:
    ends = []
    completes, anywhere = _watched(w, lambda: w.run(node.body))
    if completes and w.run(node.orelse):
        ends.append(w.frame.names)
    for handler in node.handlers:
        w.frame.names = dict(anywhere)
        if handler.name:
            w.frame.names[handler.name] = values.UNKNOWN
        if w.run(handler.body):
            ends.append(w.frame.names)
    if ends:
        w.frame.names = reduce(merge, ends)
    return bool(ends)


def run_with(w: Walker, node: ast.With | ast.AsyncWith, execute: Execute) -> bool:
    taped, swallowers = w.taped, []
    for item in node.items:
        manager = w.evaluate(item.context_expr)
        w.note(facts.Syntax, item.context_expr, manager)
        taped = taped or manager.may_be(Kind.TAPE)
        if _may_swallow(w, item, manager):
            swallowers.append(_maker(w, item))
        if item.optional_vars:
            assignment.assign(w, item.optional_vars, manager)
    w.note(facts.Syntax, node)
    with w.changed(taped=taped):
        if not swallowers:
            return execute(w, node.body)
        reaches_end, anywhere = _watched(w, lambda: execute(w, node.body))
    w.frame.names = anywhere
    # A function that ends in `with lock: return …` is not taken to return None as well.
    is_tail = node is w.frame.scope.body[-1] and _SWALLOWS not in swallowers
    return reaches_end or not is_tail


def _maker(w: Walker, item: ast.withitem) -> str:
    if not isinstance(item.context_expr, ast.Call):
        return ""
    return w.project.resolve(w.module, item.context_expr.func) or ""


def _may_swallow(w: Walker, item: ast.withitem, manager: Value) -> bool:
    return not manager.only(Kind.TAPE) and not _maker(w, item).startswith(_LET_ERRORS_THROUGH)
