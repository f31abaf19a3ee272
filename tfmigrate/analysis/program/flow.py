"""Which names a piece of code reads, binds, and leaves for the code after it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from tfmigrate.analysis.program.module import Comprehension, Function, Loop, Module, Scope, position

_REMEMBERED = 1 << 14


def walk_own(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, in source order, without entering nested functions and classes."""
    stack = [node]
    while stack:
        current = stack.pop()
        yield current
        if not isinstance(current, Function | ast.ClassDef):
            stack += reversed(list(ast.iter_child_nodes(current)))


def reads(node: ast.AST) -> set[str]:
    """Names read from the surrounding scope, also by nested functions and comprehensions."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    names: set[str] = set().union(*map(reads, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        names.add(node.target.id)
    elif isinstance(node, Comprehension):
        names = names - binds(*(g.target for g in node.generators)) | reads(node.generators[0].iter)
    elif isinstance(node, Function):
        own = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
        body = node.body if isinstance(node.body, list) else []
        declared = {
            name for s in ast.walk(node) if isinstance(s, ast.Nonlocal | ast.Global) for name in s.names
        }
        names = names - (own | binds(*body) - declared) | reads(node.args)
    return names


def binds(*nodes: ast.AST) -> set[str]:
    names: set[str] = set()
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, ast.Lambda):
            stack += ast.iter_child_nodes(node)
    return names


def always_binds(block: Iterable[ast.stmt]) -> set[str]:
    """Names bound on every path that reaches the end of the block."""
    names: set[str] = set()
    for statement in block:
        if isinstance(statement, ast.If):
            sides = [always_binds(side) for side in (statement.body, statement.orelse) if not leaves(side)]
            names |= set.intersection(*sides) if sides else set()
        elif isinstance(statement, ast.With):
            names |= binds(*statement.items) | always_binds(statement.body)
        elif isinstance(statement, ast.For) and _never_empty(statement):
            names |= binds(statement.target) | always_binds(statement.body)
        elif not isinstance(statement, Loop | ast.Try | ast.Match | ast.Delete):
            names |= binds(statement)
    return names


def _never_empty(loop: ast.For) -> bool:
    if any(isinstance(node, ast.Break | ast.Continue) for node in walk_own(loop)):
        return False
    if isinstance(loop.iter, ast.Call) and getattr(loop.iter.func, "id", "") == "range":
        bounds = [
            arg.value for arg in loop.iter.args if isinstance(arg, ast.Constant) and type(arg.value) is int
        ]
        return len(bounds) == len(loop.iter.args) and 0 < len(bounds) < 3 and bool(range(*bounds))
    return isinstance(loop.iter, ast.Tuple | ast.List) and bool(loop.iter.elts)


def leaves(block: Sequence[ast.stmt]) -> bool:
    """The block never runs off its end."""
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return leaves(last.body) and leaves(last.orelse)
    if isinstance(last, ast.With):
        return leaves(last.body)
    return isinstance(last, ast.Return | ast.Raise | ast.Break | ast.Continue)


@lru_cache(maxsize=_REMEMBERED)
def suspends(function: ast.AST) -> bool:
    body = getattr(function, "body", [])
    nodes = (
        node for statement in (body if isinstance(body, list) else [body]) for node in walk_own(statement)
    )
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in nodes)


@lru_cache(maxsize=_REMEMBERED)
def jumps(statement: ast.stmt) -> list[ast.stmt]:
    """The `return`, `break` and `continue` statements that can take control out of this one."""
    found = [node for node in walk_own(statement) if isinstance(node, ast.Return | ast.Break | ast.Continue)]
    loops = [node for node in walk_own(statement) if isinstance(node, Loop)]
    caught = {node for loop in loops for inner in loop.body for node in walk_own(inner)}
    return [node for node in found if isinstance(node, ast.Return) or node not in caught]


def needs(block: Iterable[ast.stmt]) -> set[str]:
    """Names that the block may read before it binds them."""
    needed: set[str] = set()
    bound: set[str] = set()
    for statement in block:
        needed |= _needs(statement) - bound
        bound |= always_binds([statement])
    return needed


def _needs(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.If | ast.While):
        own = binds(statement.test) - reads(statement.test) if isinstance(statement, ast.If) else set()
        return reads(statement.test) | (needs(statement.body) | needs(statement.orelse)) - own
    if isinstance(statement, ast.For):
        return (
            reads(statement.iter) | needs(statement.body) - binds(statement.target) | needs(statement.orelse)
        )
    if isinstance(statement, ast.With):
        return set().union(*map(reads, statement.items)) | needs(statement.body) - binds(*statement.items)
    return reads(statement)


def live_after(module: Module, statement: ast.stmt, following: Sequence[ast.stmt] | None = None) -> set[str]:
    """Names that may be read after a statement, before being bound again.

    `following` replaces the rest of the statement's own block, for a caller that has reordered it.
    """
    live: set[str] = set()
    bound: set[str] = set()
    skippable = False
    for current in (statement, *module.enclosing(statement)):
        if not isinstance(current, ast.stmt):
            continue
        block = module.block(current)
        rest = (
            following if following is not None and current is statement else block[block.index(current) + 1 :]
        )
        for later in rest:
            # What a function reads is counted below, whenever it may be called.
            if not isinstance(later, ast.FunctionDef | ast.ClassDef):
                live |= _needs(later) - bound
            skippable = skippable or any(not isinstance(jump, ast.Return) for jump in jumps(later))
            if not skippable:
                bound |= always_binds([later])
        parent = module.parent(current)
        if isinstance(parent, Loop) and current in parent.body:
            again = (
                needs(parent.body) - binds(parent.target) if isinstance(parent, ast.For) else _needs(parent)
            )
            live |= (again | needs(parent.orelse)) - bound
            skippable = False
        elif isinstance(parent, ast.Try | ast.ExceptHandler):
            live |= reads(parent)
    return live | shared(module, module.scope_of(statement))


def shared(module: Module, scope: Scope) -> set[str]:
    """Names of the scope that other scopes read, or that outlive it."""
    names = set(scope.declared)
    for name in scope.bindings:
        for node in module.index.names.get(name, ()):
            reader = module.scope_of(node)
            if reader.host is not scope and reader.lookup(name) is scope:
                names.add(name)
                break
    dynamic = [n for name in ("locals", "globals", "vars", "eval") for n in module.index.names.get(name, ())]
    if any(scope.kind == "module" or module.scope_of(node).host is scope for node in dynamic):
        names |= set(scope.bindings)
    return names


def bound_before(module: Module, statement: ast.stmt) -> set[str]:
    """Names that are certainly bound whenever the statement starts."""
    scope = module.scope_of(statement)
    names = {parameter.arg for parameter in scope.parameters} | set(scope.declared)
    for current in (statement, *module.enclosing(statement)):
        if isinstance(current, ast.stmt):
            block = module.block(current)
            names |= always_binds(block[: block.index(current)])
            if current is not statement and isinstance(current, ast.For | ast.With):
                names |= binds(current.target) if isinstance(current, ast.For) else binds(*current.items)
    return names


def reaching(module: Module, node: ast.Name, bindings: Sequence[ast.AST]) -> list[ast.AST]:
    """Those of a name's bindings whose value can be the one that `node` reads."""
    if len(bindings) == 1:
        return list(bindings)
    scope = module.scope_of(node).host
    own = [b for b in bindings if module.scope_of(b).host is scope or b in scope.parameters]
    found = [binding for binding in bindings if binding not in own]
    for current in (node, *module.enclosing(node)):
        if not isinstance(current, ast.stmt):
            continue
        if isinstance(current, ast.For | ast.With):
            header = [current.target] if isinstance(current, ast.For) else current.items
            given = [b for b in own if any(module.contains(part, b) for part in header)]
            if given and any(module.contains(inner, node) for inner in current.body):
                return found + given
        if isinstance(current, Loop):
            found += [binding for binding in own if module.contains(current, binding)]
        block = module.block(current)
        for earlier in reversed(block[: block.index(current)]):
            inside = [b for b in own if position(earlier) <= position(b) and module.contains(earlier, b)]
            found += inside
            if inside and node.id in always_binds([earlier]):
                return found
    return found + [binding for binding in own if isinstance(binding, ast.arg)] or list(bindings)


def is_inert(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, ast.Global | ast.Nonlocal | ast.Pass)


def grown(loop: Loop) -> dict[str, int | None]:
    """Names that a loop concatenates onto, each with its axis where that is a literal."""
    found: dict[str, int | None] = {}
    for node in walk_own(loop):
        match node:
            case ast.Assign(
                [ast.Name(name)],
                ast.Call(ast.Attribute(_, "concat") | ast.Name("concat"), [parts, *rest], keywords),
            ):
                if name in reads(parts):
                    axis = ast.unparse([*rest, *(keyword.value for keyword in keywords), parts][0])
                    found[name] = int(axis) if axis.removeprefix("-").isdigit() else None
    return found
