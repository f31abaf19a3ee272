"""Liveness, definite binding and reaching definitions, each to a fixed point. A set is the bits of an integer."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heappop, heappush

from tfmigrate.analysis.program.flow.graph import Graph, Point

Facts = dict[Point, int]


class Bits:
    """Gives each name a bit."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._names: list[str] = []

    def of(self, names: Iterable[str]) -> int:
        bits = 0
        for name in names:
            if name not in self._numbers:
                self._numbers[name] = len(self._names)
                self._names.append(name)
            bits |= 1 << self._numbers[name]
        return bits

    def names(self, bits: int) -> set[str]:
        digits = reversed(f"{bits:b}")
        return {name for name, digit in zip(self._names, digits, strict=False) if digit == "1"}


def _settle(order: Sequence[Point], update: Callable[[Point], Iterable[Point]]) -> None:
    """`update` returns the points that need another look. Keeping to `order` settles a loop before what it feeds."""
    ranks = {point: rank for rank, point in enumerate(order)}
    pending = list(range(len(order)))
    waiting = set(pending)
    while pending:
        rank = heappop(pending)
        waiting.remove(rank)
        for point in update(order[rank]):
            if ranks[point] not in waiting:
                waiting.add(ranks[point])
                heappush(pending, ranks[point])


def live(graph: Graph, bits: Bits, outside: Mapping[Point, int]) -> Facts:
    """The names that may be read from each point on. `outside` answers for the points of another graph."""
    found = dict.fromkeys(graph.points, 0)

    def at(point: Point) -> int:
        return found[point] if point in found else outside[point]

    def update(point: Point) -> Iterable[Point]:
        later = 0
        for successor in point.successors:
            later |= at(successor)
        now = bits.of(point.reads) | (later & ~bits.of(point.binds))
        if point.on_error:
            now |= at(point.on_error)
        if now == found[point]:
            return ()
        found[point] = now
        return graph.predecessors.get(point, ())

    _settle(graph.points, update)
    return found


def _forward(graph: Graph, initial: int, transfer: Callable[[Point, int], tuple[int, int]]) -> Facts:
    """What may hold as each point starts. `transfer` gives what holds when it finishes, and when it raises."""
    found = {graph.entry: initial}

    def update(point: Point) -> Iterable[Point]:
        if point not in found:
            return
        finished, raised = transfer(point, found[point])
        edges = [(successor, finished) for successor in point.successors]
        if point.on_error:
            edges.append((point.on_error, raised))
        for target, facts in edges:
            joined = found.get(target, 0) | facts
            if joined != found.get(target):
                found[target] = joined
                yield target

    _settle(graph.points[::-1], update)
    return found


def unbound(graph: Graph, bits: Bits, given: Iterable[str]) -> Facts:
    """The names that may have no value as each point starts. A point that nothing reaches is left out."""

    def transfer(point: Point, before: int) -> tuple[int, int]:
        missing = before | bits.of(point.deletes)
        return missing & ~bits.of(point.binds), missing

    return _forward(graph, ~bits.of(given), transfer)


class Definitions:
    """The bindings whose values may be current as each point starts."""

    def __init__(self, graph: Graph, parameters: Sequence[ast.arg]) -> None:
        self._bits: dict[ast.AST, int] = {}
        self._of_name: dict[str, int] = defaultdict(int)
        given = self._add((parameter.arg, parameter) for parameter in parameters)
        self._made = {point: self._add(point.bindings) for point in graph.points}
        self._current = _forward(graph, given, self._transfer)

    def _add(self, bindings: Iterable[tuple[str, ast.AST]]) -> int:
        added = 0
        for name, node in bindings:
            bit = self._bits.setdefault(node, 1 << len(self._bits))
            self._of_name[name] |= bit
            added |= bit
        return added

    def _transfer(self, point: Point, before: int) -> tuple[int, int]:
        replaced = 0
        for name in point.binds | point.deletes:
            replaced |= self._of_name[name]
        return (before & ~replaced) | self._made[point], before | self._made[point]

    def may_reach(self, binding: ast.AST, point: Point) -> bool:
        """A binding that the graph does not hold is made by another scope, at any time."""
        return binding not in self._bits or bool(self._bits[binding] & self._current.get(point, 0))
