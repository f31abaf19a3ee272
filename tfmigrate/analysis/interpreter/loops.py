"""Walk a loop until one more iteration would show nothing new."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import assignment, facts, operators, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Names, TooLong, Walker, merge
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Comprehension, Loop

_COMPREHENSIONS = {ast.ListComp: Kind.LIST, ast.SetComp: Kind.SET, ast.DictComp: Kind.DICT}
# A value may take an iteration to get from each name to the next, and a few more to nest as deeply as it can.
_SPARE_ITERATIONS = 8


@dataclass
class _Iteration:
    over: Value  # what the loop iterates or tests
    is_staged: bool
    end: Names
    exits: list[Names]


def run(w: Walker, node: Loop) -> None:
    over = values.NOTHING
    if isinstance(node, ast.For):
        over = iterable(w, node.iter, "python")
    changed = flow.binds(*node.body)
    assignment.recall(w, node, changed & flow.needs([node]))
    before, weight = w.names(), w.weight
    last = _to_fixed_point(w, node, over, changed)
    for name in flow.always_binds([node]) & w.frame.names.keys():
        w.frame.names[name] = w.frame.names[name].but(partial=False)
    carried = {name: (before.get(name), last.end[name]) for name in sorted(changed & last.end.keys())}
    w.note(facts.Iteration, node, last.over, last.is_staged, carried, w.weight - weight)
    if node.orelse:
        broken_off = dict(w.frame.names)
        w.run(node.orelse)
        if last.exits:
            w.frame.names = merge(w.frame.names, broken_off)


def iterable(w: Walker, node: ast.expr, role: str) -> Value:
    over = w.evaluate(node)
    w.use(node, over, role)
    if over.may_be(Kind.OBJECT) and w.project.classes(over.refs):
        return w.call(node, operators.method(w, over, "__iter__"), Arguments())
    return over


def _to_fixed_point(w: Walker, node: Loop, over: Value, changed: set[str]) -> _Iteration:
    """Leaves the frame with the names that any iteration can start with, and the walk with the last one's facts.

    An inner loop goes on from where it last got to, so that nesting adds to the cost and does not multiply it.
    """
    place, own = (w.via, node), flow.binds(node)
    head = dict(w.frame.names)
    for name, value in w.loop_heads.get(place, {}).items():
        head[name] = values.join(value, head[name]) if name in head else value.but(partial=True)
    is_staged = over.is_tensor or over.may_be(Kind.DATASET)
    settles_by = 2 * len(own) + _SPARE_ITERATIONS
    for count in range(2 * settles_by):
        added = dict(w.added)
        with _attempt(w) as attempt:
            w.frame.names = dict(head)
            iteration = _iterate(w, node, over, is_staged)
            following = _next_head(node, head, iteration, changed)
            attempt.is_final = following == head and added == w.added
        if attempt.is_final:
            w.frame.names = following
            w.loop_heads[place] = {name: head[name] for name in own & head.keys()}
            return iteration
        if count >= settles_by:
            following = _widened(head, following)
        head, is_staged = following, iteration.is_staged
    raise TooLong


def _iterate(w: Walker, node: Loop, over: Value, is_staged: bool) -> _Iteration:
    outer_exits, w.frame.exits = w.frame.exits, []
    if isinstance(node, ast.While):
        over = operators.test(w, node.test)
        is_staged = is_staged or over.is_tensor
    else:
        assignment.assign(w, node.target, operators.iterated(over))
    with w.guarded(node, is_staged, repeats=True):
        w.run(node.body)
    exits, w.frame.exits = w.frame.exits, outer_exits
    return _Iteration(over, is_staged, w.names(), exits)


def _next_head(node: Loop, head: Names, iteration: _Iteration, changed: set[str]) -> Names:
    names = iteration.end
    for other in (head, *iteration.exits):
        names = merge(names, other)
    if iteration.is_staged:
        assignment.stage(names, changed)
        for name in (flow.grown(node).keys() | _left_open(node)) & names.keys():
            names[name] = names[name].but(dynamic=True)
    return names


def _left_open(node: Loop) -> set[str]:
    """The names for which the loop declares shape invariants."""
    match node.body[0]:
        case ast.Expr(ast.Call(_, _, [ast.keyword("shape_invariants", ast.List(pairs))])):
            firsts = (pair.elts[0] for pair in pairs if isinstance(pair, ast.Tuple) and pair.elts)
            return {first.id for first in firsts if isinstance(first, ast.Name)}
    return set()


def _widened(head: Names, following: Names) -> Names:
    """A name that does not settle may hold anything."""
    widened = dict(following)
    for name, value in following.items():
        if value != head.get(name):
            widened[name] = values.join(value.but(receiver=None, method=""), values.DOUBTFUL)
    return widened


@dataclass
class _Attempt:
    is_final: bool = True


@contextlib.contextmanager
def _attempt(w: Walker) -> Iterator[_Attempt]:
    """What is recorded inside is taken back, unless it turns out to be final."""
    attempt, returns = _Attempt(), w.frame.returns
    fact_count, return_count, weight = len(w.walk.facts), len(returns), w.weight
    earlier, w.walk.values = w.walk.values, {}
    try:
        yield attempt
    finally:
        recorded, w.walk.values = w.walk.values, earlier
    if attempt.is_final:
        for node, value in recorded.items():
            earlier[node] = values.join(earlier.get(node, values.NOTHING), value)
    else:
        del w.walk.facts[fact_count:], returns[return_count:]
        w.weight = weight


def comprehension(w: Walker, node: Comprehension) -> Value:
    outer = dict(w.frame.names)
    origins: frozenset[ast.AST] = frozenset()
    with w.changed(guards=w.guards):
        for generator in node.generators:
            over = iterable(w, generator.iter, "iterate")
            origins |= over.origins
            assignment.assign(w, generator.target, operators.iterated(over))
            w.guards = (*w.guards, facts.Guard(node, repeats=True))
            for condition in generator.ifs:
                w.use(condition, w.evaluate(condition), "python")
        if isinstance(node, ast.DictComp):
            w.evaluate(node.key)
        item = w.evaluate(node.value if isinstance(node, ast.DictComp) else node.elt)
    for name in flow.binds(*(generator.target for generator in node.generators)):
        w.frame.names.pop(name, None)
        if name in outer:
            w.frame.names[name] = outer[name]
    assignment.may_have_skipped(w, outer)
    result = values.container(_COMPREHENSIONS.get(type(node), Kind.ITERATOR), item if item.kinds else None)
    return result.but(origins=result.origins | origins)
