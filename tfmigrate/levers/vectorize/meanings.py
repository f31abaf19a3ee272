"""What each of a loop's own names stands for at one place in its body, and what follows for an expression."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tfmigrate.analysis.program import flow
from tfmigrate.levers.vectorize.shapes import Batch
from tfmigrate.levers.vectorize.sheet import Unsuitable
from tfmigrate.rewrite.code import Part, swapped


@dataclass(frozen=True, eq=False)
class Index:
    """What one loop counts. `name` is the user's, or an idea for one."""

    name: str


@dataclass(frozen=True, eq=False)
class Position:
    """The number that `enumerate` gives."""

    index: Index
    start: ast.expr


@dataclass(frozen=True, eq=False)
class Row:
    tensor: ast.expr
    index: Index


@dataclass(frozen=True, eq=False)
class Condition:
    """A test that held, or did not. One that only indices decide `is_static`."""

    test: ast.expr
    names: Names
    holds: bool
    is_static: bool


@dataclass(frozen=True, eq=False)
class Definition:
    """An assignment, which is computed where its name is read. `place` is the turns and the conditions that it had.

    If it `is_always_added`, every way through the rest of the turn adds it to the same totals.
    """

    value: ast.expr | ast.AugAssign
    names: Names
    place: tuple[object, tuple[Condition, ...]]
    is_always_added: bool = False


@dataclass(frozen=True, eq=False)
class Choice:
    """A name that an `if` has set."""

    test: ast.expr
    names: Names
    sides: tuple[Meaning, Meaning]


@dataclass(frozen=True, eq=False)
class Total:
    """What an inner loop has added up, for each turn of the one around it."""

    batch: Batch
    index: Index


# None is for a name that the loop sets, and that has no value from this turn.
Meaning = Index | Position | Row | Definition | Choice | Total | None
Names = Mapping[str, Meaning]


def roots(node: ast.AST, names: Names) -> Iterator[Index | Position | Row | Total]:
    """What makes it differ from turn to turn."""
    for name in sorted(flow.reads(node) & names.keys()):
        yield from roots_of(names[name], node)


def roots_of(meaning: Meaning, reader: ast.AST) -> Iterator[Index | Position | Row | Total]:
    match meaning:
        case None:
            raise Unsuitable("{code} needs what an earlier turn gave.", reader)
        case Definition(value, names):
            yield from roots(value, names)
        case Choice(test, names, sides):
            yield from roots(test, names)
            yield from (root for side in sides for root in roots_of(side, reader))
        case _:
            yield meaning


def varies(node: ast.AST, names: Names) -> bool:
    return bool(list(roots(node, names)))


def reads_only_indices(node: ast.AST, names: Names) -> bool:
    found = list(roots(node, names))
    return bool(found) and all(isinstance(root, Index | Position) for root in found)


def spelled_out(node: ast.expr, names: Names) -> Part:
    """An expression that all turns share, without the loop's own names."""

    def swap(part: ast.expr) -> Part | None:
        if not isinstance(part, ast.Name) or part.id not in names:
            return None
        match names[part.id]:
            case Definition(ast.expr() as value, earlier):
                return spelled_out(value, earlier)
        raise Unsuitable("{code} is set in more than one way.", part)

    return swapped(node, swap)
