"""The state of one search: the expressions that are still to be looked at, and what has been found."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.escape.path import Key, Move, Path

# Values that hold no Python object which a graph could miss a change to.
ATOMS = (
    values.NUMBERS
    | values.TENSORS
    | {Kind.STR, Kind.NONE, Kind.SHAPE, Kind.DTYPE, Kind.RANGE, Kind.TAPE, Kind.TENSOR_ARRAY}
)
_OWNED_BY_TENSORFLOW = values.KERAS | {Kind.DATASET, Kind.GENERATOR, Kind.STRATEGY, Kind.RNG}
_SURVEY_VALUES = 40
_CONTAINER_CLASSES = ("builtins.dict", "builtins.list", "builtins.set", "collections.", "numpy.")

# Where an expression's value goes, and where it came from; a target that is given it, and what a target was given.
Direction = Literal["onward", "back", "bind", "source"]
Lead = tuple[Direction, Module, ast.AST, Path]


@dataclass(frozen=True)
class Change:
    """A write to the object, or a place where code that analysis cannot read gets hold of it."""

    site: Site
    target: ast.AST  # the expression that means the object there
    key: Key = None
    is_sure: bool = False
    is_lasting: bool = False  # the write may come at any later time
    is_escape: bool = False


@dataclass
class Findings:
    names: list[Site] = field(default_factory=list)  # each expression that may be the object, or hold it
    changes: list[Change] = field(default_factory=list)
    lost: list[Site] = field(
        default_factory=list
    )  # from there, the project's own code has it under other names


class Trail:
    def __init__(self, analysis: Analysis, is_shallow: bool, wants_proof: bool) -> None:
        """A shallow search is after writes to the object itself, and leaves what it holds alone.

        One that wants proof of a change follows no guess, and so cannot show that there is none.
        """
        self.analysis, self.project = analysis, analysis.project
        self.is_shallow, self.wants_proof = is_shallow, wants_proof
        self.found = Findings()
        self._pending: deque[Lead] = deque()
        self._seen: set[object] = set()
        self._valued: set[ast.AST] = set()

    def is_new(self, *what: object) -> bool:
        if what in self._seen:
            return False
        self._seen.add(what)
        return True

    def wants(self, path: Path) -> bool:
        if path.is_vague and path.named_from:
            return False
        return path.is_sure or not self.wants_proof

    def _is_dead_end(self, module: Module, node: ast.AST, path: Path) -> bool:
        if path.is_vague and self._holds_nothing(module, node):
            return True
        if path.is_vague and self.is_shallow:
            self.found.lost.append((module, node))
            return True
        if path.is_part and path.is_object and not path.inner and not path.is_vague:
            # Where the graph reads an attribute of an item, that is a read of its own.
            return self.is_own_object(module, node) or self.value(module, node).only(
                values.KERAS, Kind.FUNCTION
            )
        return False

    def is_own_object(self, module: Module, node: ast.AST) -> bool:
        """An instance of a class of the project's that is no container."""
        value = self.value(module, node)
        classes = self.project.classes(value.refs)
        bases = {base for cls in classes for base in self.project.bases(cls) if isinstance(base, str)}
        is_container = any(base.startswith(_CONTAINER_CLASSES) for base in bases)
        return value.only(Kind.OBJECT, Kind.CLASS, values.KERAS) and bool(classes) and not is_container

    def follow(self, direction: Direction, module: Module, node: ast.AST, path: Path | None) -> None:
        if path is None or not self.wants(path) or not self.is_new(direction, node, path):
            return
        if direction in ("onward", "back"):
            if self._is_dead_end(module, node, path):
                return
            self.found.names.append((module, node))
        lead = (direction, module, node, path)
        if path.is_sure:
            self._pending.appendleft(lead)
        else:
            self._pending.append(lead)

    def next(self) -> Lead | None:
        return self._pending.popleft() if self._pending else None

    def value(self, module: Module, node: ast.AST) -> Value:
        if self.analysis.is_survey:
            self._valued.add(node)
            if len(self._valued) > _SURVEY_VALUES:
                return values.UNKNOWN
        return self.analysis.value_of(module, node) if isinstance(node, ast.expr) else values.UNKNOWN

    def moved(self, path: Path | None, moves: Iterable[Move], is_back: bool = False) -> Path | None:
        for verb, key in moves:
            if path is None:
                break
            path = path.wrapped(key) if verb == "wrap" else self.taken(path, key, is_back)
        return path

    def taken(self, path: Path, key: Key, is_back: bool = False) -> Path | None:
        if self.is_shallow and path.is_object and not path.is_vague:
            return None
        if is_back and not path.seeks and len(path.outer) == 1:
            return None  # the container's other items
        return path.taken(key)

    def put_into(self, module: Module, container: ast.AST, path: Path | None) -> None:
        """The container now holds the object, under all its own names."""
        if path:
            self.follow("back", module, container, replace(path, seeks=False))

    def write(self, module: Module, site: ast.AST, target: ast.AST, path: Path, key: Key = None) -> None:
        if path.is_changed_at(key):
            self.found.changes.append(Change((module, site), target, key, path.is_sure))

    def escape(
        self, module: Module, site: ast.AST, target: ast.AST, path: Path, is_lasting: bool, key: Key = None
    ) -> None:
        if path.named_from and (len(path.outer) > path.named_from or self.is_own_object(module, target)):
            return
        if self.is_shallow and not path.is_object:
            self.lose(module, site, target, path)
        elif self.may_matter(module, target, path):
            self.found.changes.append(Change((module, site), target, key, False, is_lasting, is_escape=True))

    def lose(self, module: Module, site: ast.AST, target: ast.AST, path: Path) -> None:
        if not path.named_from and self.may_matter(module, target, path):
            self.found.lost.append((module, site))

    def may_matter(self, module: Module, node: ast.AST, path: Path) -> bool:
        """False where the expression, or the item of it that would be the object, is something that cannot change."""
        value = self.value(module, node)
        if not path.is_part:
            return not value.only(ATOMS)
        for _ in path.outer:
            if value.only(Kind.ARRAY):
                return False
            if not value.only(values.CONTAINERS, Kind.ITERATOR, Kind.NONE) or value.item is None:
                break
            value = value.item
        return not _is_atom(value)

    def _holds_nothing(self, module: Module, node: ast.AST) -> bool:
        value = self.value(module, node)
        return _is_atom(value) or value.only(_OWNED_BY_TENSORFLOW)


def _is_atom(value: Value) -> bool:
    if value.only(Kind.TUPLE) and value.item:
        return _is_atom(value.item)
    is_scalar = value.only(ATOMS, Kind.ARRAY) and value.ranks == {0}
    return value.only(ATOMS, values.KERAS) or is_scalar
