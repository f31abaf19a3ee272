"""An edit says which nodes change, and into what. `apply.py` carries it out."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Literal

from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import position
from tfmigrate.rewrite import code as templates
from tfmigrate.rewrite import imports
from tfmigrate.rewrite.code import Gap, Given, Inner, Part, code

How = Literal["replace", "wrap", "before", "after", "argument", "parameter", "decorate", "rename"]


class Unwritable(Exception):
    """The change cannot be written at its place: inside an f-string, for one, not every expression can."""


@dataclass(frozen=True)
class Change:
    module: Module
    node: ast.AST
    how: How
    parts: tuple[Part, ...]
    spellings: tuple[tuple[str, str], ...] = ()  # of the libraries that its templates name
    is_shared: bool = False  # other plans may make the same one

    @property
    def line(self) -> int:
        """Of the user's own file."""
        return self.module.rows[position(self.node)[0] - 1].number

    def covers(self, other: Change) -> bool:
        """It takes away, or rewrites, what the other would change."""
        if other.module is not self.module or other == self:
            return False
        if self.node is other.node and self.how == other.how == "parameter":
            return True
        if self.how != "replace" or (self.node is other.node and other.how in ("before", "after")):
            return False
        return self.module.contains(self.node, other.node)


@dataclass(frozen=True)
class EagerWhen:
    """Calls for which this holds run the function's Python, not its graph. `reason` becomes a comment."""

    condition: Part
    reason: str = ""


class Outcome(Enum):
    """What an edit does to a loop, for levers that have to know."""

    ROLLS = auto()  # it is traced once, and not unrolled
    BATCHES = auto()  # it is gone
    STEADIES = auto()  # a value that grew in it now keeps one size
    GROWS = auto()  # one of its values may change its size
    OPENS_RANK = auto()  # or its rank
    OPENS_START = auto()  # one of them starts from a list that may have any length


@dataclass(frozen=True)
class Edit:
    """Changes that keep what the code does eagerly, made so that the code at `serves` can run in a graph.

    If that code stays eager after all, the edit is dropped. With `serves_inserted`, it is the edit's own new
    statement that has to reach a graph. `label` and `note` are for the report alone.
    """

    label: str
    changes: tuple[Change, ...]
    note: str = ""
    serves: ast.AST | None = None
    serves_inserted: bool = False
    outcome: Outcome | None = None
    retypes: str = ""  # a name that now holds something other than the workload showed
    eager_when: tuple[tuple[frozenset[str], EagerWhen], ...] = ()  # each for the graphs with such an input
    in_python: tuple[Change, ...] = ()  # what these insert belongs to the shell

    @property
    def identity(self) -> Hashable:
        """The same for the same edit of another version of the file."""
        return tuple((change.line, change.how, templates.signature(change.parts)) for change in self.changes)

    @property
    def size(self) -> int:
        """Of the largest piece that it replaces."""
        return max((templates.size(c.node) for c in self.changes if c.how == "replace"), default=0)

    def clashes_with(self, other: Edit) -> bool:
        return any(a.covers(b) or b.covers(a) for a in self.changes for b in other.changes)


class Draft:
    """Collects the changes of one edit. Comments in replaced code are kept."""

    def __init__(self, module: Module, changes: list[Change] | None = None) -> None:
        self.module = module
        self.changes = [] if changes is None else changes

    def in_module(self, module: Module) -> Draft:
        """The same draft, for the nodes of another file."""
        return Draft(module, self.changes)

    def edit(self, label: str = "", note: str = "", serves: ast.AST | None = None) -> Edit:
        return Edit(label, tuple(dict.fromkeys(self.changes)), note, serves)

    def loop_edit(self, label: str, outcome: Outcome) -> Edit:
        return replace(self.edit(label), outcome=outcome)

    def replace(self, node: ast.AST, *new: Part) -> Draft:
        """An expression by one other, or a statement by any number."""
        return self._add(node, "replace", new)

    def remove(self, node: ast.AST) -> Draft:
        """A statement or a decorator."""
        return self.replace(node)

    def wrap(self, node: ast.AST, pattern: str, **holes: Given) -> Draft:
        """`{inner}` is the expression, with whatever else the edit does to it."""
        return self._add(node, "wrap", [code(pattern, inner=Inner(), **holes)])

    def before(self, statement: ast.AST, *new: Part) -> Draft:
        """Above the statement's comments."""
        return self._add(statement, "before", new)

    def after(self, statement: ast.AST, *new: Part) -> Draft:
        return self._add(statement, "after", new)

    def open_with(self, statement: ast.stmt, *new: Part) -> Draft:
        """Set the file up before one of its top statements. However many plans do so, it is done once."""
        spellings = self._spellings(statement, new)
        earlier = self.module.tree.body[: self.module.tree.body.index(statement)]
        how: How = "after" if earlier else "before"
        self.changes.append(
            Change(self.module, (earlier or [statement])[-1], how, new, spellings, is_shared=True)
        )
        return self

    def open_function(self, first: ast.stmt, *new: Part) -> Draft:
        """Before a function's first statement, and before whatever else is put there."""
        self.changes.append(
            Change(self.module, first, "before", new, self._spellings(first, new), is_shared=True)
        )
        return self

    def add_argument(self, call: ast.Call, argument: Part) -> Draft:
        return self._add(call, "argument", [argument])

    def add_parameter(self, function: ast.FunctionDef, parameter: Part) -> Draft:
        """A name, or a `Keyword` for one with a default. It goes last, by position if it can."""
        return self._add(function, "parameter", [parameter])

    def decorate(self, function: ast.AST, decorator: Part) -> Draft:
        """Inside any other decorators."""
        return self._add(function, "decorate", [decorator])

    def rename(self, function: ast.AST, name: str) -> Draft:
        return self._add(function, "rename", [name])

    def reorder(self, block: Sequence[ast.stmt], new: Sequence[Part]) -> Draft:
        """Make `new` the block. Statements that are still in order are not touched."""
        kept: list[ast.stmt] = []
        for part in new:
            is_own = isinstance(part, ast.stmt) and part in block
            if (
                isinstance(part, ast.stmt)
                and is_own
                and (not kept or block.index(part) > block.index(kept[-1]))
            ):
                kept.append(part)
                continue
            moved = (Gap(part), part) if isinstance(part, ast.stmt) and is_own else (part,)
            if kept:
                self.after(kept[-1], *moved)
            else:
                self.before(block[0], *moved)
        for statement in block:
            if statement not in kept:
                self.remove(statement)
        return self

    def _add(self, node: ast.AST, how: How, parts: Sequence[Part]) -> Draft:
        spellings = self._spellings(node, parts)
        self.changes.append(Change(self.module, node, how, tuple(parts), spellings))
        return self

    def _spellings(self, at: ast.AST, parts: Sequence[Part]) -> tuple[tuple[str, str], ...]:
        libraries = templates.libraries_in(tuple(parts))
        return tuple((name, self.spelling(at, templates.LIBRARIES[name])) for name in libraries)

    def spelling(self, at: ast.AST, library: str) -> str:
        """The file's name for a library, which is imported if it has none."""
        if spelling := imports.existing(self.module, at, library):
            return spelling
        spelling = imports.free_spelling(self.module, library)
        pattern = "import {library}" if spelling == library else "import {library} as {spelling}"
        how, neighbour = imports.place(self.module, at, library)
        statement = code(pattern, library=library, spelling=spelling)
        self.changes.append(Change(self.module, neighbour, how, (statement,), is_shared=True))
        return spelling


def compatible(edits: Iterable[Edit]) -> list[Edit]:
    """As many edits as can be made at once. One that rewrites a larger piece wins over those inside it."""
    edits = list(edits)
    chosen: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: -edit.size):
        if not any(edit.clashes_with(other) for other in chosen):
            chosen.append(edit)
    return [edit for edit in edits if edit in chosen]
