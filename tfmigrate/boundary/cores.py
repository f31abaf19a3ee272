"""A core, the statements that become one graph function, and the repairs that fit its call into the shell."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import position
from tfmigrate.rewrite.code import Part, Template
from tfmigrate.rewrite.edit import EagerWhen


@dataclass(frozen=True)
class Convert:
    """An argument is passed as `template`, with itself in the hole `value`. The graph begins with `undone`."""

    name: str
    template: Template
    undone: Part | None = None
    annotation: str = ""  # of what is passed, where the argument's own type does not tell

    def of(self, value: Part) -> Part:
        has_hole = "{value}" in self.template.pattern
        return (
            replace(self.template, holes=(*self.template.holes, ("value", value)))
            if has_hole
            else self.template
        )


@dataclass(frozen=True)
class Restore:
    """A result is turned back into this Python type."""

    name: str
    kind: str


@dataclass(frozen=True)
class Key:
    """An extra argument whose only job is to make a new value trace again. It reads the variable `root`."""

    name: str
    expression: Part
    root: str


@dataclass(frozen=True)
class Input:
    name: str
    nodes: tuple[ast.Name, ...]
    value: Value
    shapes: int = 0  # how many the workload showed, if that is more than a few


@dataclass(eq=False)
class Core:
    statements: list[ast.stmt]
    inputs: list[Input] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    rebound_before: set[str] = field(default_factory=set)  # by the shell, since the region's entry
    unsteady: set[ast.AST] = field(default_factory=set)  # reads and draws that differ from call to call
    arguments: dict[str, Convert] = field(default_factory=dict)
    keys: dict[str, Part] = field(default_factory=dict)
    restores: dict[str, str] = field(default_factory=dict)  # the Python type of an output
    eager_when: list[EagerWhen] = field(default_factory=list)
    has_own_seed: bool = False

    @property
    def returns(self) -> bool:
        return any(flow.jumps(statement) for statement in self.statements)

    def argument(self, name: str, value: Part) -> Part:
        """What the call gives an input that has this value in the shell."""
        return self.arguments[name].of(value) if name in self.arguments else value


Item = ast.stmt | Core


@dataclass
class Layout:
    """The new order of each block that has a core in it, keyed by the block's first statement."""

    blocks: dict[ast.stmt, list[Item]] = field(default_factory=dict)

    @property
    def cores(self) -> list[Core]:
        found = [item for items in self.blocks.values() for item in items if isinstance(item, Core)]
        return sorted(found, key=lambda core: position(core.statements[0]))


def statements_of(items: Sequence[Item]) -> list[ast.stmt]:
    statements = []
    for item in items:
        statements += item.statements if isinstance(item, Core) else [item]
    return statements
