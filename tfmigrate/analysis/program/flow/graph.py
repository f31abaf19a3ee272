"""The flow graph of a block: what can run next, and where an exception goes."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from tfmigrate.analysis.program.flow import managers, names
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Comprehension
from tfmigrate.analysis.program.scopes import Scope


@dataclass(eq=False)
class Point:
    """A simple statement, or one part of a compound statement's header. It reads first, and then binds."""

    code: Sequence[ast.AST] = ()
    successors: list[Point] = field(default_factory=list)
    on_error: Point | None = None
    caught_as: ast.ExceptHandler | None = None  # binds the exception's name
    forgets: str | None = None  # that name again, where its handler ends

    @cached_property
    def reads(self) -> set[str]:
        return set().union(*map(names.reads, self.code))

    @cached_property
    def bindings(self) -> list[tuple[str, ast.AST]]:
        if self.caught_as and self.caught_as.name:
            return [(self.caught_as.name, self.caught_as)]
        return list(names.bindings(*self.code))

    @cached_property
    def deletes(self) -> set[str]:
        if self.forgets:
            return {self.forgets}
        return {name for name, node in self.bindings if isinstance(getattr(node, "ctx", None), ast.Del)}

    @cached_property
    def binds(self) -> set[str]:
        """The names that are bound for certain once it has run."""
        if not self.bindings:
            return set()
        unsure = {node for part in self.code for node in _skippable_targets(part)}
        return {name for name, node in self.bindings if node not in unsure} - self.deletes


def _skippable_targets(code: ast.AST) -> list[ast.AST]:
    """An annotation alone binds nothing, and a `:=` may stand where it is not evaluated."""
    if isinstance(code, ast.AnnAssign) and code.value is None:
        return [code.target]
    skippable: list[ast.AST] = []
    for node in names.walk_own(code):
        if isinstance(node, ast.BoolOp):
            skippable += node.values[1:]
        elif isinstance(node, ast.IfExp):
            skippable += [node.body, node.orelse]
        elif isinstance(node, Comprehension):
            skippable.append(node)
    return [node for _, node in names.bindings(*skippable)]


@dataclass(frozen=True)
class Exits:
    """Where each way of leaving a block leads."""

    end: Point
    returned: Point
    broken: Point
    continued: Point
    raised: Point | None = None  # None where nothing in the scope handles an exception


@dataclass(frozen=True)
class Position:
    """A statement in the graph. One in a `finally` has two: after a body that finished, and one that did not."""

    start: Point
    next: Point
    exits: Exits  # of its block


class Graph:
    def __init__(self, module: Module | None, block: Sequence[ast.stmt], exits: Exits | None = None) -> None:
        """With `exits`, the block stands in for part of another graph, and leads into that one."""
        self.points: list[Point] = []  # later code first
        self.positions: dict[ast.stmt, list[Position]] = defaultdict(list)
        if exits is None:
            jumped = self.add()
            exits = Exits(self.add(), jumped, jumped, jumped)
        self.exits = exits
        self.entry = _Builder(self, module).block(block, exits)

    def add(self, *code: ast.AST, to: Sequence[Point] = (), on_error: Point | None = None) -> Point:
        self.points.append(Point(code, list(to), on_error))
        return self.points[-1]

    @cached_property
    def predecessors(self) -> dict[Point, list[Point]]:
        found: dict[Point, list[Point]] = defaultdict(list)
        for point in self.points:
            for successor in point.successors:
                found[successor].append(point)
            if point.on_error:
                found[point.on_error].append(point)
        return found

    @cached_property
    def _running(self) -> dict[ast.AST, list[Point]]:
        found: dict[ast.AST, list[Point]] = defaultdict(list)
        for point in self.points:
            for part in point.code:
                found[part].append(point)
        return found

    def points_of(self, module: Module, node: ast.AST) -> list[Point]:
        """Where a node of this graph's scope is evaluated; for a compound statement, where it starts."""
        current: ast.AST | None = node
        while current is not None:
            if current in self._running:
                return self._running[current]
            if isinstance(current, ast.stmt):
                return [position.start for position in self.positions.get(current, ())]
            current = module.parent(current)
        return []


_GRAPHS: WeakKeyDictionary[Scope, Graph] = WeakKeyDictionary()


def of_scope(scope: Scope) -> Graph:
    if scope not in _GRAPHS:
        _GRAPHS[scope] = Graph(scope.module, scope.body)
    return _GRAPHS[scope]


class _Builder:
    """Works from the end of a block to its start, so that every edge but a loop's leads to a point that exists."""

    def __init__(self, graph: Graph, module: Module | None) -> None:
        self._graph, self._module = graph, module

    def block(self, block: Sequence[ast.stmt], exits: Exits) -> Point:
        following = exits.end
        for statement in reversed(block):
            start = self._statement(statement, following, exits)
            self._graph.positions[statement].append(Position(start, following, exits))
            following = start
        return following

    def _run(self, code: ast.AST, exits: Exits, *successors: Point) -> Point:
        return self._graph.add(code, to=successors, on_error=exits.raised)

    def _statement(self, node: ast.stmt, following: Point, exits: Exits) -> Point:
        match node:
            case ast.If():
                inner = replace(exits, end=following)
                otherwise = self.block(node.orelse, inner)
                return self._run(node.test, exits, self.block(node.body, inner), otherwise)
            case ast.While():
                return self._while(node, replace(exits, end=following))
            case ast.For() | ast.AsyncFor():
                return self._for(node, replace(exits, end=following))
            case ast.With() | ast.AsyncWith():
                return self._with(node, replace(exits, end=following))
            case ast.Try() | ast.TryStar():
                return self._try(node, replace(exits, end=following))
            case ast.Match():
                return self._match(node, replace(exits, end=following))
            case ast.Return():
                return self._run(node, exits, exits.returned)
            case ast.Raise():
                return self._run(node, exits)
            case ast.Break():
                return self._graph.add(node, to=[exits.broken])
            case ast.Continue():
                return self._graph.add(node, to=[exits.continued])
        return self._run(node, exits, following)

    def _while(self, node: ast.While, exits: Exits) -> Point:
        finished = self.block(node.orelse, exits)
        is_endless = isinstance(node.test, ast.Constant) and bool(node.test.value)
        test = self._run(node.test, exits)
        test.successors.append(self.block(node.body, _in_loop(exits, test)))
        if not is_endless:
            test.successors.append(finished)
        return test

    def _for(self, node: ast.For | ast.AsyncFor, exits: Exits) -> Point:
        fetch = self._graph.add(to=[self.block(node.orelse, exits)], on_error=exits.raised)
        target = self._run(node.target, exits, self.block(node.body, _in_loop(exits, fetch)))
        fetch.successors.append(target)
        return self._run(node.iter, exits, target if _is_never_empty(node.iter) else fetch)

    def _with(self, node: ast.With | ast.AsyncWith, exits: Exits) -> Point:
        inner = exits
        if any(managers.may_swallow(self._module, item.context_expr) for item in node.items):
            inner = replace(exits, raised=self._graph.add(to=[exits.end], on_error=exits.raised))
        start = self.block(node.body, inner)
        for item in reversed(node.items):
            start = self._run(item, exits if item is node.items[0] else inner, start)
        return start

    def _try(self, node: ast.Try | ast.TryStar, exits: Exits) -> Point:
        if node.finalbody:
            exits = self._finally(node, exits)
        raised = exits.raised
        for handler in reversed(node.handlers):
            raised = self._handler(handler, raised, exits, is_one_of_many=isinstance(node, ast.TryStar))
        finished = self.block(node.orelse, exits)
        return self._graph.add(to=[self.block(node.body, replace(exits, end=finished, raised=raised))])

    def _handler(
        self, node: ast.ExceptHandler, otherwise: Point | None, exits: Exits, is_one_of_many: bool
    ) -> Point:
        end = self._graph.add(to=[exits.end], on_error=otherwise if is_one_of_many else None)
        end.forgets = node.name
        caught = self._graph.add(to=[self.block(node.body, replace(exits, end=end))])
        caught.caught_as = node
        if node.type is None:
            return caught
        return self._graph.add(node.type, to=[caught], on_error=otherwise)

    def _finally(self, node: ast.Try | ast.TryStar, exits: Exits) -> Exits:
        """The exits of the code that the `finally` protects."""
        targets = {ast.Return: exits.returned, ast.Break: exits.broken, ast.Continue: exits.continued}
        taken = {type(jump) for jump in names.jumps(node)}
        onward = [target for kind, target in targets.items() if kind in taken]
        resumed = self._graph.add(to=onward, on_error=exits.raised)
        abrupt = self.block(node.finalbody, replace(exits, end=resumed))
        return Exits(self.block(node.finalbody, exits), abrupt, abrupt, abrupt, abrupt)

    def _match(self, node: ast.Match, exits: Exits) -> Point:
        otherwise = exits.end
        for case in reversed(node.cases):
            matched = self.block(case.body, exits)
            if case.guard:
                matched = self._run(case.guard, exits, matched, otherwise)
            pattern = self._run(case.pattern, exits, matched)
            takes_all = isinstance(case.pattern, ast.MatchAs) and case.pattern.pattern is None
            otherwise = pattern if takes_all else self._graph.add(to=[pattern, otherwise])
        return self._run(node.subject, exits, otherwise)


def _in_loop(exits: Exits, again: Point) -> Exits:
    return replace(exits, end=again, continued=again, broken=exits.end)


def _is_never_empty(source: ast.expr) -> bool:
    match source:
        case ast.Call(ast.Name("range"), arguments) if 0 < len(arguments) < 3:
            bounds = [number for number in map(names.whole_number, arguments) if number is not None]
            return len(bounds) == len(arguments) and bool(range(*bounds))
        case ast.Tuple(parts) | ast.List(parts):
            return any(not isinstance(part, ast.Starred) for part in parts)
    return False
