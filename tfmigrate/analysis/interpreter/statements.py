"""Walk statements, on every path that another run could take."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import reduce

from tfmigrate.analysis.interpreter import assignment, facts, handlers, loops, operators, values
from tfmigrate.analysis.interpreter.facts import Guard
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Names, Walker, merge
from tfmigrate.analysis.program import flow


def run(w: Walker, block: Sequence[ast.stmt]) -> bool:
    guards = w.guards
    try:
        return _execute_all(w, block)
    finally:
        w.guards = guards


def _execute_all(w: Walker, block: Sequence[ast.stmt]) -> bool:
    return all(execute(w, statement) for statement in block)


def execute(w: Walker, node: ast.stmt) -> bool:
    """Walk one statement. After a conditional jump, `w.guards` holds its condition for the rest of the block."""
    reaches_end = _execute(w, node)
    prefixes = w.frame.prefixes
    for index, names in enumerate(prefixes):
        prefixes[index] = merge(w.frame.names, names)
    if w.at_top and w.recording:
        w.walk.after[node] = w.names()
    return reaches_end


def _execute(w: Walker, node: ast.stmt) -> bool:
    reaches_end = True
    match node:
        case ast.If():
            return _if(w, node)
        case ast.With() | ast.AsyncWith():
            return handlers.run_with(w, node, _execute_all)
        case ast.Return() | ast.Raise() | ast.Break() | ast.Continue():
            _jump(w, node)
            return False
        case ast.For() | ast.While():
            loops.run(w, node)
        case ast.Try() | ast.TryStar():
            reaches_end = handlers.run_try(w, node)
        case ast.Match():
            _match(w, node)
        case ast.AsyncFor():
            _async_for(w, node)
        case _:
            w.note(facts.Syntax, node, _simple(w, node))
            return True
    w.note(facts.Syntax, node)
    return reaches_end


def _simple(w: Walker, node: ast.stmt) -> Value | None:
    """The value that the statement assigns, tests or drops."""
    match node:
        case ast.Assign([ast.Name(name)], ast.Constant(None)) if w.module.origin(node) is None:
            w.frame.names[name] = values.NOTHING  # an edit's place for a feed that the graph will not read
        case ast.Assign(targets, source):
            return _assignment(w, targets, source)
        case ast.AnnAssign(target, _, ast.expr() as source):
            return _assignment(w, [target], source)
        case ast.AugAssign():
            assignment.augment(w, node)
        case ast.Expr(inner):
            return w.evaluate(inner)
        case ast.Assert(test):
            return operators.test(w, test)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            w.frame.names[node.name] = assignment.defined(w, node)
        case ast.Delete(targets):
            for deleted in targets:
                if isinstance(deleted, ast.Attribute | ast.Subscript):
                    assignment.assign(w, deleted, values.NONE)
    return None


def _assignment(w: Walker, targets: Sequence[ast.expr], source: ast.expr) -> Value:
    value = w.evaluate(source)
    for target in targets:
        assignment.assign(w, target, value, source)
    return value


def _jump(w: Walker, node: ast.stmt) -> None:
    if not isinstance(node, ast.Return):
        w.note(facts.Syntax, node)
        if not isinstance(node, ast.Raise):
            w.frame.exits.append(dict(w.frame.names))
        return
    value = w.evaluate(node.value) if node.value else values.NONE
    w.note(facts.Syntax, node, value)
    is_staged = any(guard.staged for guard in w.guards[w.frame.depth :])
    w.frame.returns.append(assignment.staged(value) if is_staged else value)


def _if(w: Walker, node: ast.If) -> bool:
    test = operators.test(w, node.test)
    if test.is_constant:
        return _execute_all(w, node.body if test.constant else node.orelse)
    changed = flow.binds(*node.body, *node.orelse) if test.is_tensor else set()
    assignment.recall(w, node, changed)
    before = w.frame.names
    ends = []
    for block, holds in ((node.body, True), (node.orelse, False)):
        w.frame.names = _narrowed(before, node.test, holds)
        with w.guarded(node, test.is_tensor):
            if w.run(block):
                ends.append(w.frame.names)
    w.frame.names = reduce(merge, ends) if ends else before
    if test.is_tensor:
        w.note(facts.Branch, node, test, _sides(ends, changed))
        assignment.stage(w.frame.names, changed)
    if flow.jumps(node):
        w.guards = (*w.guards, Guard(node, test.is_tensor))
    return bool(ends)


def _sides(ends: list[Names], changed: set[str]) -> dict[str, tuple[Value | None, Value | None]]:
    if len(ends) < 2:
        return {}
    return {name: (ends[0].get(name), ends[1].get(name)) for name in sorted(changed)}


def _narrowed(before: Names, test: ast.expr, holds: bool) -> Names:
    """After `if x is None:`, the other side knows that it is not."""
    names = dict(before)
    match test:
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
            is_none = isinstance(operator, ast.Is) == holds
            others = names.get(name, values.NOTHING).kinds - {Kind.NONE}
            if others and not is_none:
                names[name] = names[name].but(kinds=others)
    return names


def _match(w: Walker, node: ast.Match) -> None:
    subject = w.evaluate(node.subject)
    w.use(node.subject, subject, "python")
    before = w.frame.names
    ends = [before]
    for case in node.cases:
        w.frame.names = before | dict.fromkeys(_captures(case.pattern), values.unknown_part(subject))
        with w.guarded(node):
            if case.guard:
                operators.test(w, case.guard)
            if w.run(case.body):
                ends.append(w.frame.names)
    w.frame.names = reduce(merge, ends)


def _captures(pattern: ast.pattern) -> list[str]:
    names = [getattr(part, "name", None) or getattr(part, "rest", None) for part in ast.walk(pattern)]
    return list(filter(None, names))


def _async_for(w: Walker, node: ast.AsyncFor) -> None:
    """No graph holds one, so it is enough that nothing is known of the names that it sets."""
    w.evaluate(node.iter)
    w.frame.names |= dict.fromkeys(flow.binds(node), values.UNKNOWN)
    before = dict(w.frame.names)
    with w.guarded(node, repeats=True):
        w.run(node.body)
        w.run(node.orelse)
    w.frame.names = merge(w.frame.names, before)
