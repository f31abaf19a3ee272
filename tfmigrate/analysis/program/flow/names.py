"""What a piece of code reads, binds and jumps to, as far as its own syntax tells."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import lru_cache

from tfmigrate.analysis.program.nodes import Comprehension, Function, Loop, last_word

REMEMBERED = 1 << 14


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
    names: set[str] = set()
    stack = [node]
    while stack:
        current = stack.pop()
        if isinstance(current, ast.Name):
            if not isinstance(current.ctx, ast.Store):
                names.add(current.id)
        elif isinstance(current, Comprehension):
            names |= _read_by_comprehension(current)
        elif isinstance(current, Function):
            names |= _read_by_function(current)
        else:
            if isinstance(current, ast.AugAssign) and isinstance(current.target, ast.Name):
                names.add(current.target.id)
            stack += ast.iter_child_nodes(current)
    return names


def _read_by_comprehension(node: Comprehension) -> set[str]:
    inside = set().union(*map(reads, ast.iter_child_nodes(node)))
    own = binds(*(generator.target for generator in node.generators))
    return (inside - own) | reads(node.generators[0].iter)


def _read_by_function(node: Function) -> set[str]:
    body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
    own = binds(*body) | {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
    for statement in ast.walk(node):
        if isinstance(statement, ast.Nonlocal | ast.Global):
            own -= set(statement.names)
    inside = set().union(*map(reads, body))
    header = [child for child in ast.iter_child_nodes(node) if child not in body]
    return (inside - own).union(*map(reads, header))


def bindings(*nodes: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Each name that the code binds or deletes, with the node that does it."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                yield node.id, node
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0], node
        elif isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, ast.Lambda):
            if name := _captured(node):
                yield name, node
            stack += ast.iter_child_nodes(node)


def _captured(node: ast.AST) -> str | None:
    if isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar):
        return node.name
    return node.rest if isinstance(node, ast.MatchMapping) else None


def binds(*nodes: ast.AST) -> set[str]:
    return set().union(*map(_bound_by, nodes))


@lru_cache(maxsize=REMEMBERED)
def _bound_by(node: ast.AST) -> frozenset[str]:
    return frozenset(name for name, _ in bindings(node))


def leaves(block: Sequence[ast.stmt]) -> bool:
    """The block never runs off its end."""
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return leaves(last.body) and leaves(last.orelse)
    if isinstance(last, ast.With):
        return leaves(last.body)
    return isinstance(last, ast.Return | ast.Raise | ast.Break | ast.Continue)


@lru_cache(maxsize=REMEMBERED)
def suspends(function: ast.AST) -> bool:
    body = getattr(function, "body", [])
    parts = body if isinstance(body, list) else [body]
    nodes = (node for part in parts for node in walk_own(part))
    return any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in nodes)


@lru_cache(maxsize=REMEMBERED)
def jumps(statement: ast.stmt) -> list[ast.stmt]:
    """The `return`, `break` and `continue` statements that can take control out of this one."""
    found: list[ast.stmt] = []
    in_loops: set[ast.AST] = set()
    for node in walk_own(statement):
        if isinstance(node, Loop | ast.AsyncFor) and node not in in_loops:
            in_loops.update(inner for part in node.body for inner in walk_own(part))
        elif isinstance(node, ast.Return):
            found.append(node)
        elif isinstance(node, ast.Break | ast.Continue):
            if node not in in_loops:
                found.append(node)
    return found


def implied(test: ast.expr, holds: bool) -> Iterator[tuple[ast.expr, bool]]:
    """The parts of a test whose truth follows from its own, each with that truth."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from implied(operand, not holds)
        case ast.BoolOp(operator, parts) if isinstance(operator, ast.And) == holds:
            yield from (own for part in parts for own in implied(part, holds))
        case _:
            yield test, holds


def is_inert(statement: ast.stmt) -> bool:
    is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_text or isinstance(statement, ast.Global | ast.Nonlocal | ast.Pass)


def grown(loop: Loop) -> dict[str, int | None]:
    """Names that a loop concatenates onto, each with its axis where that is a literal."""
    found: dict[str, int | None] = {}
    for node in walk_own(loop):
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(function, [parts, *rest], keywords)):
                if last_word(function) == "concat" and name in reads(parts):
                    axes = [*rest, *(keyword.value for keyword in keywords if keyword.arg == "axis")]
                    found[name] = whole_number(axes[0]) if axes else None
    return found


def whole_number(node: ast.expr) -> int | None:
    """The value of an integer literal, with its sign."""
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return -number
    return None
