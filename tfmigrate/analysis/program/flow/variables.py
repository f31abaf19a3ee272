"""Which names are live, which are bound, and which bindings a read can see."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

from tfmigrate.analysis.program.flow import graph, names, solve
from tfmigrate.analysis.program.flow.graph import Graph
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope

_LOOK_UP_BY_NAME = ("locals", "globals", "vars", "eval", "exec")


class _Solutions:
    """One graph's answers, each worked out when it is first asked for."""

    def __init__(self, flow: Graph, parameters: Sequence[ast.arg] = ()) -> None:
        self.graph, self._parameters = flow, parameters
        self.bits = solve.Bits()
        self.shared: frozenset[str] | None = None

    @cached_property
    def live(self) -> solve.Facts:
        return solve.live(self.graph, self.bits, {})

    @cached_property
    def unbound(self) -> solve.Facts:
        return solve.unbound(self.graph, self.bits, (parameter.arg for parameter in self._parameters))

    @cached_property
    def definitions(self) -> solve.Definitions:
        return solve.Definitions(self.graph, self._parameters)

    def bound_at(self, points: Iterable[graph.Point]) -> set[str]:
        missing = 0
        for point in points:
            missing |= self.unbound.get(point, 0)
        return self.bits.names(~missing) if missing else set()


_OF_SCOPES: WeakKeyDictionary[Scope, _Solutions] = WeakKeyDictionary()


def _of_scope(scope: Scope) -> _Solutions:
    if scope not in _OF_SCOPES:
        _OF_SCOPES[scope] = _Solutions(graph.of_scope(scope), scope.parameters)
    return _OF_SCOPES[scope]


@lru_cache(maxsize=names.REMEMBERED >> 3)
def _of_block(block: tuple[ast.stmt, ...]) -> _Solutions:
    return _Solutions(Graph(None, block))


def needs(block: Iterable[ast.stmt]) -> set[str]:
    """Names that the block may read before it binds them."""
    solved = _of_block(tuple(block))
    return solved.bits.names(solved.live[solved.graph.entry])


def always_binds(block: Iterable[ast.stmt]) -> set[str]:
    """Names bound on every path that reaches the end of the block or, if none does, that jumps out of it."""
    solved = _of_block(tuple(block))
    exits = solved.graph.exits
    return solved.bound_at([exits.end if exits.end in solved.unbound else exits.returned])


def bound_before(module: Module, statement: ast.stmt) -> set[str]:
    """Names that are certainly bound whenever the statement starts."""
    scope = module.scope_of(statement)
    solved = _of_scope(scope)
    starts = [position.start for position in solved.graph.positions[statement]]
    return solved.bound_at(starts) | set(scope.declared)


def live_after(module: Module, statement: ast.stmt, following: Sequence[ast.stmt] | None = None) -> set[str]:
    """Names that may be read after a statement, before being bound again.

    `following` replaces the rest of the statement's own block, for a caller that has reordered it.
    """
    scope = module.scope_of(statement)
    solved = _of_scope(scope)
    live = 0
    for position in solved.graph.positions[statement]:
        if following is None:
            live |= solved.live[position.next]
        elif following:
            rest = Graph(module, following, position.exits)
            live |= solve.live(rest, solved.bits, solved.live)[rest.entry]
        else:
            live |= solved.live[position.exits.end]
    return solved.bits.names(live) | shared(module, scope)


def live_on_error(module: Module, statement: ast.stmt) -> set[str]:
    """Names that the scope's own code may read after the statement has raised."""
    solved = _of_scope(module.scope_of(statement))
    live = 0
    for position in solved.graph.positions[statement]:
        if position.exits.raised:
            live |= solved.live[position.exits.raised]
    return solved.bits.names(live)


def shared(module: Module, scope: Scope) -> set[str]:
    """Names of the scope that can be read at any time: by other scopes, by name, or after it has ended."""
    solved = _of_scope(scope)
    if solved.shared is None:
        is_open = scope.kind == "class" or _looks_up_by_name(module, scope)
        read = [name for name in scope.bindings if is_open or _is_read_later(module, scope, name)]
        solved.shared = frozenset([*scope.declared, *read])
    return set(solved.shared)


def _looks_up_by_name(module: Module, scope: Scope) -> bool:
    for name in _LOOK_UP_BY_NAME:
        for node in module.index.names.get(name, ()):
            if name == "vars" and getattr(module.parent(node), "args", None):
                continue  # the attributes of an object
            if module.scope_of(node).lookup(name):
                continue  # the user's own variable, as in `vars = tape.watched_variables()`
            if scope.kind == "module" or module.scope_of(node).host is scope:
                return True
    return False


def _is_read_later(module: Module, scope: Scope, name: str) -> bool:
    for node in module.index.names.get(name, ()):
        reader = module.scope_of(node)
        if reader is not scope and reader.lookup(name) is scope and _runs_later(reader, scope):
            return True
    return False


def _runs_later(inner: Scope, scope: Scope) -> bool:
    """A comprehension runs where it stands, but a generator that is kept runs when it is asked for an item."""
    if inner.host is not scope:
        return True
    while inner is not scope and inner.parent:
        is_consumed = isinstance(inner.module.parent(inner.node), ast.Call | ast.comprehension | ast.Starred)
        if isinstance(inner.node, ast.GeneratorExp) and not is_consumed:
            return True
        inner = inner.parent
    return False


def reaching(module: Module, node: ast.Name, bindings: Sequence[ast.AST]) -> list[ast.AST]:
    """Those of a name's bindings whose value can be the one that `node` reads."""
    scope = module.scope_of(node).host
    if len(bindings) == 1 or not scope.body:
        return list(bindings)
    solved = _of_scope(scope)
    points = solved.graph.points_of(module, node)
    # A `:=` binds while its statement is still reading.
    midway = {
        binding
        for point in points
        for _, binding in point.bindings
        if isinstance(module.parent(binding), ast.NamedExpr)
    }
    found = [
        binding
        for binding in bindings
        if binding in midway or any(solved.definitions.may_reach(binding, point) for point in points)
    ]
    return found or list(bindings)
