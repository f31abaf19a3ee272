"""Calls of a graph that give it another Python value each time, so that each is traced again."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.witness.runs import Runs

_FEW = 10  # traces, which a short demonstration may want
# Two counts that differ give two results that do.
_KEEP_APART = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.Pow
_EQUALITY = ("__eq__", "__hash__", "__tf_tracing_type__")


@dataclass(frozen=True)
class NewArgument:
    module: Module
    argument: ast.expr
    loop: Loop
    is_never_reused: (
        bool  # each call has a value of its own; otherwise an inner loop or a later pass shares it
    )


def of(runs: Runs) -> Iterator[NewArgument]:
    for step in runs.calls(None):
        module = step.module
        call = call_of(module, step.node) if isinstance(step.node, ast.expr) else None
        loops = [outer for outer in module.enclosing(step.node) if isinstance(outer, Loop)]
        for argument in (
            (*call.args, *(own.value for own in call.keywords)) if call and not module.is_test else ()
        ):
            for loop in (loop for loop in loops if not _is_short(runs.analysis, module, loop)):
                if loop is loops[0] and _is_a_new_object(runs.analysis, module, argument):
                    yield NewArgument(module, argument, loop, is_never_reused=True)
                elif _counts(runs.analysis, module, argument, loop, frozenset()):
                    is_alone = len(loops) == 1 and not any(
                        isinstance(outer, ast.If)
                        for outer in module.enclosing(step.node)
                        if module.contains(loop, outer)
                    )
                    yield NewArgument(module, argument, loop, is_alone)


def _is_short(analysis: Analysis, module: Module, loop: Loop) -> bool:
    """It has a few turns, or one for each of some list's items, which a graph may have to pick in Python."""
    match getattr(loop, "iter", None):
        case ast.Call(ast.Name("range"), [*_, ast.Call(ast.Name("len"))]):
            return True
        case ast.Call(ast.Name("range"), [limit] | [_, limit, *_]):
            count = analysis.value_of(module, limit).constant
            return isinstance(count, int) and count <= _FEW
        case ast.Call(ast.Name("enumerate"), [over, *_]) | (ast.List() | ast.Tuple() as over):
            return analysis.value_of(module, over).only(values.CONTAINERS)
    return False


def _is_a_new_object(analysis: Analysis, module: Module, node: ast.expr) -> bool:
    """TensorFlow tells these apart by their identity."""
    project = analysis.project
    made = project.scope(project.resolve(module, node.func) or "") if isinstance(node, ast.Call) else None
    if made is None or made.kind != "class":
        return isinstance(node, ast.Lambda)
    is_plain = not made.decorators and not getattr(made.node, "bases", ())
    return is_plain and not any(project.member(made, name) for name in _EQUALITY)


def _counts(analysis: Analysis, module: Module, node: ast.expr, loop: Loop, seen: frozenset[ast.AST]) -> bool:
    """It is a Python number that the loop's count decides."""
    if node in seen or not analysis.value_of(module, node).only(values.NUMBERS):
        return False
    match node:
        case ast.BinOp(left, operator, right) if isinstance(operator, _KEEP_APART):
            return any(_counts(analysis, module, side, loop, seen) for side in (left, right))
        case ast.Call(ast.Name("float"), [inner]):
            return _counts(analysis, module, inner, loop, seen)
        case ast.Name(name) if (owner := module.scope_of(node).lookup(name)) is module.scope_of(
            loop
        ) and owner:
            bindings = [
                own for own in flow.reaching(module, node, owner.bindings[name]) if module.contains(loop, own)
            ]
            return len(bindings) == 1 and _is_counted(analysis, module, bindings[0], loop, seen | {node})
    return False


def _is_counted(
    analysis: Analysis, module: Module, binding: ast.AST, loop: Loop, seen: frozenset[ast.AST]
) -> bool:
    match loop:
        case ast.For(target, ast.Call(ast.Name("range"))) | ast.For(
            ast.Tuple([target, *_]), ast.Call(ast.Name("enumerate"))
        ):
            if binding is target:
                return True
    statement = module.statement(binding)
    if statement not in loop.body:
        return False
    if isinstance(statement, ast.AugAssign):
        return isinstance(statement.op, _KEEP_APART)
    source = lifetime.assigned(module, binding)
    return source is not None and _counts(analysis, module, source, loop, seen)
