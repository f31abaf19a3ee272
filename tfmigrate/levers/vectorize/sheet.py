"""The statements that take a loop's place, while they are being written."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Hashable
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.vectorize.shapes import Batch
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import Comment, Part, assign, names_in, size

_LARGEST_STATEMENT = 70  # beyond this size, nobody could read it


class Unsuitable(Exception):
    """The loop cannot be batched. Without a node of its own, the reason is about the loop."""

    def __init__(self, reason: str, node: ast.AST | None = None) -> None:
        self.reason, self.node = reason, node


@dataclass(frozen=True)
class _Line:
    parts: tuple[Part, ...]
    only_sets: str | None
    reason: str


@dataclass
class Block:
    """Statements, and the batches that they and those before them have named."""

    named: ChainMap[Hashable, Batch] = field(default_factory=ChainMap)
    _lines: list[_Line] = field(default_factory=list)

    def inner(self) -> Block:
        return Block(self.named.new_child())

    def add(self, *parts: Part, only_sets: str | None = None, reason: str = "") -> None:
        """A statement that `only_sets` a name is left out if nothing reads it. A reason is given once."""
        self._lines.append(_Line(parts, only_sets, reason))

    def add_before(self, later: Part | None, part: Part) -> None:
        at = next((at for at, line in enumerate(self._lines) if line.parts[0] is later), len(self._lines))
        self._lines.insert(at, _Line((part,), None, ""))

    @property
    def is_outermost(self) -> bool:
        return len(self.named.maps) == 1

    def define(self, name: str, value: Part, reason: str = "") -> None:
        self.add(assign(name, readable(value)), only_sets=name, reason=reason)

    def written(self) -> list[Part]:
        kept: list[_Line] = []
        read: set[str] = set()
        for line in reversed(self._lines):
            if line.only_sets is None or line.only_sets in read:
                kept.append(line)
                read |= names_in(line.parts)
        parts: list[Part] = []
        for line in reversed(kept):
            if line.reason and Comment(line.reason) not in parts:
                parts.append(Comment(line.reason))
            parts += line.parts
        return parts


def readable(part: Part) -> Part:
    if size(part) > _LARGEST_STATEMENT:
        raise Unsuitable("The batched statement would be too long to read.")
    return part


@dataclass
class Sheet:
    """`own` are the loop's names, which the new statements may use again, once each."""

    scene: Scene
    module: Module
    scope: Scope
    is_taped: bool
    can_add_lines: bool
    own: set[str]
    setup: list[Part] = field(default_factory=list)  # what comes before even the test for no turns
    uses_map: bool = False
    looks_up_fixed_items: bool = False  # which a loop of no turns never did, and which may not be there

    def name(self, *ideas: str) -> str:
        if ideas[0] in self.own:
            self.own.remove(ideas[0])
            self.scene.promised[ideas[0]] = ast.Pass()
            return ideas[0]
        return naming.fresh(self.scene, *ideas, scope=self.scope)

    def value(self, node: ast.AST) -> Value:
        return self.scene.value(node)

    def called(self, function: ast.expr) -> str:
        return self.scene.project.resolve(self.module, function) or ""

    def op(self, function: ast.expr) -> str:
        name = self.called(function)
        return name.rpartition(".")[2] if name.startswith("tensorflow.") else ""
