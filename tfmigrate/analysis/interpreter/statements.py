"""Walk statements: every branch, and each loop until its names stop changing type."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfmigrate.analysis.interpreter import facts, operators, values
from tfmigrate.analysis.interpreter.facts import Guard
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Names, Walker, merge
from tfmigrate.analysis.program import flow


def run(w: Walker, block: Sequence[ast.stmt]) -> bool:
    guards = w.guards
    try:
        return all(execute(w, statement) for statement in block)
    finally:
        w.guards = guards


def execute(w: Walker, node: ast.stmt) -> bool:
    """Walk one statement. After a conditional jump, `w.guards` holds its condition for the rest of the block."""
    reaches_end = _execute(w, node)
    if w.at_top and w.recording:
        w.walk.after[node] = dict(w.frame.names)
    return reaches_end


def _execute(w: Walker, node: ast.stmt) -> bool:
    value = None
    if isinstance(node, ast.If):
        return _if(w, node)
    if isinstance(node, ast.For | ast.While):
        _loop(w, node)
    elif isinstance(node, ast.With):
        return _with(w, node)
    elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        value = w.evaluate(node.value)
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            assign(w, target, value, node.value)
    elif isinstance(node, ast.AugAssign):
        _augment(w, node)
    elif isinstance(node, ast.Expr | ast.Return):
        value = w.evaluate(node.value) if node.value else values.NONE
    elif isinstance(node, ast.Assert):
        value = operators.test(w, node.test)
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        ref = w.module.index.opened_by[node].ref
        w.frame.names[node.name] = values.of(
            Kind.FUNCTION, refs=frozenset({ref}), closure=w.frame, fresh=True
        )
    elif isinstance(node, ast.Delete):
        for target in node.targets:
            if isinstance(target, ast.Attribute | ast.Subscript):
                assign(w, target, values.NONE)
    elif isinstance(node, ast.Try | ast.Match | ast.AsyncFor | ast.AsyncWith | ast.TryStar):
        _every_block(w, node)
    w.note(facts.Syntax, node, value)
    if isinstance(node, ast.Return) and value:
        w.frame.returns.append(
            staged(value) if any(guard.staged for guard in w.guards[w.frame.depth :]) else value
        )
    elif isinstance(node, ast.Break | ast.Continue):
        w.frame.exits.append(dict(w.frame.names))
    return not isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue)


def assign(w: Walker, target: ast.expr, value: Value, source: ast.AST | None = None) -> None:
    if isinstance(target, ast.Name):
        if target.id in w.frame.scope.declared:
            w.note(facts.Write, target, None, value)
        w.frame.names[target.id] = value.but(partial=False) if value.partial else value
    elif isinstance(target, ast.Starred):
        assign(w, target.value, values.container(Kind.LIST, value))
    elif isinstance(target, ast.Tuple | ast.List):
        exact = value.items is not None and len(value.items) == len(target.elts)
        if value.only(values.TENSORS) and source is not None and not value.guessed:
            seen = w.observed(source)
            if (seen and seen.only(values.TENSORS)) or value.from_shape:
                w.use(source, value, "iterate")
        for index, part in enumerate(target.elts):
            item = operators.element(value)
            if exact and value.items:
                item = operators.inherit(value.items[index], value)
            assign(w, part, item)
    elif isinstance(target, ast.Attribute | ast.Subscript):
        holder = w.evaluate(target.value)
        if isinstance(target, ast.Subscript):
            w.use(target.slice, w.evaluate(target.slice), "python")
            operators.grow(w, target.value, value)
        w.note(facts.Write, target, holder, value)


def _augment(w: Walker, node: ast.AugAssign) -> None:
    before, right = w.evaluate(node.target), w.evaluate(node.value)
    if before.may_be(values.MUTABLE) and not (before.only(Kind.ARRAY) and right.is_tensor and before.fresh):
        w.note(facts.Write, node.target, before, right)
    result = operators.binary(w, node, type(node.op).__name__, (node.target, before), (node.value, right))
    assign(w, node.target, result.but(fresh=before.fresh))


def _with(w: Walker, node: ast.With) -> bool:
    taped = w.taped
    for item in node.items:
        manager = w.evaluate(item.context_expr)
        w.note(facts.Syntax, item.context_expr, manager)
        taped = taped or manager.may_be(Kind.TAPE)
        if item.optional_vars:
            assign(w, item.optional_vars, manager)
    w.note(facts.Syntax, node)
    with w.changed(taped=taped):
        return all(execute(w, statement) for statement in node.body)


def _every_block(w: Walker, node: ast.stmt) -> None:
    if isinstance(node, ast.Match):
        w.use(node.subject, w.evaluate(node.subject), "python")
    holders = [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
    for block in (getattr(h, name, []) for h in holders for name in ("body", "orelse", "finalbody")):
        before = dict(w.frame.names)
        with w.guarded(node):
            w.run(block)
        w.frame.names = merge(before, w.frame.names)


def _if(w: Walker, node: ast.If) -> bool:
    test = operators.test(w, node.test)
    if test.is_constant:
        return all(execute(w, statement) for statement in (node.body if test.constant else node.orelse))
    if test.is_tensor:
        _recall(w, node, flow.binds(*node.body, *node.orelse))
    before, ends = w.frame.names, []
    for block, holds in ((node.body, True), (node.orelse, False)):
        w.frame.names = _narrowed(dict(before), node.test, holds)
        with w.guarded(node, test.is_tensor):
            ends.append(w.frame.names if w.run(block) else None)
    reached = [names for names in ends if names is not None]
    w.frame.names = merge(*reached) if len(reached) == 2 else reached[0] if reached else before
    if test.is_tensor:
        changed = flow.binds(*node.body, *node.orelse)
        sides = {name: tuple((names or before).get(name) for names in ends) for name in sorted(changed)}
        w.note(facts.Branch, node, test, sides if len(reached) == 2 else {})
        _stage(w, changed)
    if flow.jumps(node):
        w.guards = (*w.guards, Guard(node, test.is_tensor))
    return bool(reached)


def _narrowed(names: Names, test: ast.expr, holds: bool) -> Names:
    """After `if x is None:`, each side knows which it is."""
    match test:
        case ast.Compare(ast.Name(name), [ast.Is() | ast.IsNot() as operator], [ast.Constant(None)]):
            if name in names and isinstance(operator, ast.Is) != holds and names[name].kinds - {Kind.NONE}:
                names[name] = names[name].but(kinds=names[name].kinds - {Kind.NONE})
    return names


def staged(value: Value) -> Value:
    """AutoGraph turns the Python numbers that tensor control flow sets into tensors."""
    if value.items:
        return values.sequence(Kind.TUPLE, map(staged, value.items)).but(kinds=value.kinds, fresh=value.fresh)
    if value.may_be(values.NUMBERS, Kind.STR):
        return value.but(staged=True, constant=values.NOT_CONSTANT)
    return value


def _stage(w: Walker, names: set[str]) -> None:
    for name in names & w.frame.names.keys():
        w.frame.names[name] = staged(w.frame.names[name])


def _recall(w: Walker, node: ast.stmt, names: set[str]) -> None:
    """Names that a branch or a loop changes may have been bound before the walk began."""
    unknown = names - w.frame.names.keys() if not w.frame.whole else set()
    for name in sorted(unknown and unknown & flow.bound_before(w.module, node)):
        mentions = [n for n in flow.walk_own(node) if isinstance(n, ast.Name) and n.id == name]
        loads = [n for n in mentions if isinstance(n.ctx, ast.Load)] if name in flow.needs([node]) else []
        if mentions:
            w.frame.names[name] = w.evaluate((loads or mentions)[0])


def _loop(w: Walker, node: ast.For | ast.While) -> None:
    over = w.evaluate(node.iter) if isinstance(node, ast.For) else values.NOTHING
    if isinstance(node, ast.For):
        w.use(node.iter, over, "python")
        if over.may_be(Kind.OBJECT) and any("::" in ref for ref in over.refs):
            over = w.call(node.iter, operators.method(w, over, "__iter__"), Arguments())
    changed = flow.binds(*node.body)
    _recall(w, node, changed & flow.needs([node]))
    before, exits = dict(w.frame.names), w.frame.exits
    is_staged, weight = over.is_tensor or over.may_be(Kind.DATASET), 0
    for recording in (False, w.recording):
        start, w.frame.exits, weight = dict(w.frame.names), [], w.weight
        with w.changed(recording=recording):
            if isinstance(node, ast.While):
                over = operators.test(w, node.test)
                is_staged = is_staged or over.is_tensor
            else:
                assign(w, node.target, operators.element(over))
            with w.guarded(node, is_staged, repeats=True):
                w.run(node.body)
        end = w.frame.names
        for names in (start, *w.frame.exits):
            w.frame.names = merge(w.frame.names, names)
        if isinstance(node, ast.While) and not is_staged:
            with w.changed(recording=False):
                is_staged = operators.test(w, node.test).is_tensor
        if is_staged:
            _stage(w, changed)
            for name in flow.grown(node).keys() & w.frame.names.keys():
                w.frame.names[name] = w.frame.names[name].but(dynamic=True)
    w.frame.exits = exits
    for name in flow.always_binds([node]) & w.frame.names.keys():
        w.frame.names[name] = w.frame.names[name].but(partial=False)
    carried = {name: (before.get(name), end[name]) for name in sorted(changed) if name in end}
    w.note(facts.Iteration, node, over, is_staged, carried, w.weight - weight)
    w.run(node.orelse)
