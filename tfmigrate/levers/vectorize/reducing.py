"""Go through a loop's body: its branches, its inner loops, and the names that each turn sets for itself."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from tfmigrate.analysis.program import flow
from tfmigrate.levers.vectorize import meanings, numbers, updates
from tfmigrate.levers.vectorize.batching import EITHER, OPERATORS, Frame
from tfmigrate.levers.vectorize.headers import Header
from tfmigrate.levers.vectorize.meanings import Choice, Definition, Meaning, Names
from tfmigrate.levers.vectorize.sheet import Unsuitable
from tfmigrate.levers.vectorize.updates import Updates
from tfmigrate.rewrite.code import Part, code

_MOST_BRANCHES = 12
Statements = Sequence[ast.stmt]


class Body:
    """Unless it `merges` what the two sides of an `if` have set, each side goes on to the end of the turn."""

    def __init__(self, results: Updates, merges: bool) -> None:
        self._results, self._merges = results, merges
        self._branches = 0
        self.local: set[str] = set()  # the names that turns set for themselves

    def translate(self, block: Statements, frame: Frame, names: Names) -> Names:
        """Gives the names as the block leaves them."""
        for at, statement in enumerate(block):
            rest = block[at + 1 :]
            match statement:
                case ast.Continue():
                    break
                case ast.If(test, yes, no) if flow.jumps(statement) or not self._merges:
                    return self._branch(test, [*yes, *rest], [*no, *rest], frame, names)
                case ast.If(test, yes, no):
                    names = self._branch(test, yes, no, frame, names)
                case ast.For(orelse=[]):
                    names = self._inner_loop(statement, frame, names)
                case _ if not flow.is_inert(statement):
                    names = self._simple(statement, rest, frame, names)
        return names

    def _simple(self, statement: ast.stmt, rest: Statements, frame: Frame, names: Names) -> Names:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item])) if not names.get(name):
                self._results.collect(name, item, statement, frame, names)
                return names
            case ast.AugAssign(ast.Name(name), operator) if names.get(name) and type(operator) in OPERATORS:
                values: dict[str, ast.expr | ast.AugAssign] = {name: statement}
            case ast.Assign([ast.Name(name)], value) if names.get(name) or name not in flow.reads(value):
                values = {name: value}
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(given)) if len(targets) == len(given) and all(
                isinstance(target, ast.Name) for target in targets
            ):
                values = {ast.unparse(target): value for target, value in zip(targets, given, strict=True)}
            case _:
                self._results.update(statement, frame, names)
                return names
        self.local |= values.keys()
        for own in values.values():
            meanings.varies(own, names)
        place = frame.turns, frame.conditions
        return {
            **names,
            **{
                name: Definition(value, names, place, _is_always_added(name, rest))
                for name, value in values.items()
            },
        }

    def _branch(self, test: ast.expr, yes: Statements, no: Statements, frame: Frame, names: Names) -> Names:
        self._branches += 1
        if self._branches > _MOST_BRANCHES:
            raise Unsuitable("It has too many branches to read as masks.")
        if frame.is_flag(test, names):
            sides = self._by_a_flag(test, (yes, no), frame, names)
        elif split := _split(test, yes, no, frame, names):
            return self._branch(*split, frame, names)
        else:
            sides = [
                self.translate(block, frame.narrowed(test, names, holds), names)
                for block, holds in ((yes, True), (no, False))
            ]
        merged: dict[str, Meaning] = {}
        for name in names:
            first, second = (side[name] for side in sides)
            merged[name] = (
                first if first is second else first and second and Choice(test, names, (first, second))
            )
        return merged

    def _by_a_flag(
        self, test: ast.expr, blocks: tuple[Statements, Statements], frame: Frame, names: Names
    ) -> list[Names]:
        if any(isinstance(node, ast.For) for block in blocks for own in block for node in ast.walk(own)):
            raise Unsuitable("{code} decides whether an inner loop runs.", test)
        frames = [replace(frame, block=frame.block.inner()) for _ in blocks]
        sides = [self.translate(block, own, names) for block, own in zip(blocks, frames, strict=True)]
        yes, no = (own.block.written() for own in frames)
        written: Part = meanings.spelled_out(test, names)
        if yes and no:
            frame.block.add(code(EITHER, test=written, yes=yes, no=no))
        elif yes or no:
            written = written if yes else code("not {test}", test=written)
            frame.block.add(code("if {test}:\n    {lines}", test=written, lines=yes or no))
        return sides

    def _inner_loop(self, loop: ast.For, frame: Frame, names: Names) -> Names:
        """What it adds to a name of the outer turn is summed for each such turn."""
        header = Header(frame.sheet, names)
        turns = frame.turns.nested(*header.levels(loop.target, loop.iter))
        targets = flow.binds(loop.target)
        self.local |= targets
        carried = flow.binds(*loop.body) - targets
        with self._results.for_each_turn(
            {name: names[name] for name in carried if names[name]}, frame
        ) as totals:
            self.translate(loop.body, replace(frame, turns=turns), {**header.names, **dict.fromkeys(carried)})
        return {**names, **dict.fromkeys(carried | targets), **totals}


def _split(
    test: ast.expr, yes: Statements, no: Statements, frame: Frame, names: Names
) -> tuple[ast.expr, Statements, Statements] | None:
    """`if a and b` as two nested `if`s, where Python decides `a` and the other side does nothing."""
    if not isinstance(test, ast.BoolOp):
        return None
    first, *others = test.values
    if not frame.is_flag(first, names) and not numbers.is_static(frame.sheet, first, names):
        return None
    inner = ast.If(others[0] if len(others) == 1 else ast.BoolOp(test.op, others), list(yes), list(no))
    if isinstance(test.op, ast.And):
        return (first, [inner], no) if _does_nothing(no) else None
    return (first, yes, [inner]) if _does_nothing(yes) else None


def _does_nothing(block: Statements) -> bool:
    return not block or isinstance(block[0], ast.Continue)


def _is_always_added(name: str, rest: Statements) -> bool:
    ways = _totals_reached({name}, list(rest))
    return bool(ways[0]) and all(way == ways[0] for way in ways)


def _totals_reached(own: set[str], block: list[ast.stmt]) -> list[frozenset[str]]:
    """For each way through the block, the totals that get a gradient from these names."""
    if not block or isinstance(block[0], ast.Continue):
        return [frozenset()]
    statement, *rest = block
    if isinstance(statement, ast.If):
        if sum(isinstance(node, ast.If) for later in block for node in ast.walk(later)) > _MOST_BRANCHES:
            return [frozenset()]
        return [
            way for side in (statement.body, statement.orelse) for way in _totals_reached(own, [*side, *rest])
        ]
    added = updates.addition(statement)
    if added and added[0] not in own:
        reached = {added[0]} if _passes_a_gradient(added[2], own) else set()
        return [way | reached for way in _totals_reached(own, rest)]
    if isinstance(statement, ast.Assign) and _passes_a_gradient(statement.value, own):
        return _totals_reached(own | flow.binds(statement), rest)
    if isinstance(statement, ast.Assign | ast.AugAssign):
        return _totals_reached(own if added else own - flow.binds(statement), rest)
    return [frozenset()] if flow.reads(statement) & own else _totals_reached(own, rest)


def _passes_a_gradient(node: ast.AST, names: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in names
    is_stopped = isinstance(node, ast.Call) and getattr(node.func, "attr", "") in (
        "stop_gradient",
        "cast",
        "sign",
    )
    if is_stopped or isinstance(node, ast.Compare | ast.IfExp):
        return False
    return any(_passes_a_gradient(part, names) for part in ast.iter_child_nodes(node))
