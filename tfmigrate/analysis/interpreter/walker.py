"""The state of a walk through code with abstract values. `interpret.py` supplies the two protocols."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.facts import Guard, Walk
from tfmigrate.analysis.interpreter.observed import Observations
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope

Names = dict[str, Value]


@dataclass(eq=False)
class Frame:
    scope: Scope
    names: Names = field(default_factory=dict)
    closure: Frame | None = None
    # False for the frame that a walk starts in, whose other locals were bound before the walk.
    whole: bool = True
    depth: int = 0  # how many guards were open when the frame began
    returns: list[Value] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)
    exits: list[Names] = field(default_factory=list)  # the names at each `break` and `continue`
    # For each open block whose errors may be handled, the names at any point so far.
    prefixes: list[Names] = field(default_factory=list)


@dataclass(frozen=True)
class Arguments:
    positional: Sequence[Value] = ()
    keywords: Mapping[str, Value] = field(default_factory=dict)
    # The nodes that gave them, by position or keyword.
    nodes: Mapping[int | str, ast.AST] = field(default_factory=dict)
    spread: Value | None = None  # anything that `*args` or `**kwargs` may add
    is_from_keras: bool = False  # `spread` is what Keras fills in, which is only a mode or a mask

    def each(self) -> list[tuple[int | str, Value]]:
        return [*enumerate(self.positional), *self.keywords.items()]

    def get(self, index: int, name: str = "") -> Value | None:
        return self.positional[index] if 0 <= index < len(self.positional) else self.keywords.get(name)

    @property
    def origins(self) -> frozenset[ast.AST]:
        return frozenset().union(*(value.origins for _, value in self.each()))


class Surroundings(Protocol):
    """What a walk asks about the values that come into it from the rest of the project."""

    project: Project
    observations: Observations
    is_survey: bool

    def can_seek(self, module: Module, word: str) -> bool: ...
    def is_unrun(self, module: Module, node: ast.AST) -> bool: ...
    def is_watched(self, module: Module) -> bool: ...
    def call_sites(self, function: Scope) -> list[tuple[Module, ast.Call]]: ...
    def set_elsewhere(self, owner: Scope, name: str) -> list[tuple[Module, ast.expr]]: ...
    def value_of(self, module: Module, node: ast.expr) -> Value: ...
    def value_of_item(self, module: Module, node: ast.expr) -> Value: ...
    def value_of_name(self, module: Module, node: ast.Name) -> Value: ...
    def value_of_global(self, owner: Scope, name: str, seen: Value | None) -> Value: ...
    def value_of_binding(self, module: Module, target: ast.AST) -> Value: ...
    def value_of_parameter(self, function: Scope, parameter: ast.arg) -> Value: ...
    def value_of_attribute(self, module: Module, holder: Value, name: str) -> Value: ...


class Language(Protocol):
    """Expressions, statements and calls hold one another, so each reaches the others through the walker."""

    def evaluate(self, walker: Walker, node: ast.expr) -> Value: ...
    def run(self, walker: Walker, block: Sequence[ast.stmt]) -> bool: ...
    def call(self, walker: Walker, node: ast.AST, callee: Value, arguments: Arguments) -> Value: ...


class TooLong(Exception):
    """The walk has used up its budget."""


@dataclass
class Budget:
    expressions: int
    reserve: int = 0  # below this, calls are no longer followed


class Walker:
    def __init__(self, analysis: Surroundings, language: Language, frame: Frame, budget: Budget) -> None:
        self.analysis, self._language = analysis, language
        self.frame = self.first_frame = frame
        self.budget = budget
        self.walk = Walk()
        self.recording = True
        self.top: ast.stmt = ast.Pass()
        self.via: tuple[ast.AST, ...] = ()
        self.stack: tuple[Scope, ...] = ()
        self.guards: tuple[Guard, ...] = ()
        self.taped = False
        self.weight = 0
        self.in_graph = False  # inside a callee that is a tf.function already, whose ops cost no eager call
        self.open_shapes = False  # trace as `reduce_retracing` would, with input shapes unknown
        self.added: dict[Hashable, Value] = {}  # what each container of the walk's own making has been given
        self.followed: dict[Hashable, tuple[Value, int]] = {}  # each call's result and weight, in a survey
        self.loop_heads: dict[
            Hashable, Names
        ] = {}  # what each loop's names had come to when it was last walked

    @property
    def project(self) -> Project:
        return self.analysis.project

    @property
    def observations(self) -> Observations:
        return self.analysis.observations

    @property
    def module(self) -> Module:
        return self.frame.scope.module

    @property
    def at_top(self) -> bool:
        return self.frame is self.first_frame

    def evaluate(self, node: ast.expr) -> Value:
        self.budget.expressions -= 1
        if self.budget.expressions < 0:
            raise TooLong
        value = self._language.evaluate(self, node)
        if value.may_be(Kind.LIST, Kind.DICT, Kind.SET):
            value = self._identified(node, value)
        if isinstance(node, ast.Call) and value.holds(Kind.UNKNOWN) and self._was_passed_over(node):
            value = values.unseen(value)
        if self.at_top and (value.origins or value.may_be(Kind.ARRAY)):
            value = value.but(origins=value.origins | {node})
        if self.recording:
            self.walk.values[node] = values.join(self.walk.values.get(node, values.NOTHING), value)
        return value

    def _identified(self, node: ast.expr, container: Value) -> Value:
        if container.made_at:
            return self.filled(container)
        return container.but(made_at=frozenset({(self.via, node)})) if container.fresh else container

    def _was_passed_over(self, node: ast.Call) -> bool:
        return self.analysis.is_watched(self.module) and self.observed(node) is None

    def filled(self, value: Value) -> Value:
        """The value with whatever has been put into it, under any name and in any function."""
        added = [self.added[place] for place in value.made_at if place in self.added]
        return grown(value, values.join_all(added)) if added else value

    def names(self) -> Names:
        """A copy of the frame's names as they stand."""
        if not self.added:
            return dict(self.frame.names)
        return {name: self.filled(value) for name, value in self.frame.names.items()}

    def run(self, block: Sequence[ast.stmt]) -> bool:
        """Walk a block. False if no path reaches its end."""
        return self._language.run(self, block)

    def call(self, node: ast.AST, callee: Value, arguments: Arguments) -> Value:
        return self._language.call(self, node, callee, arguments)

    def observed(self, node: ast.AST) -> Value | None:
        return self.observations.at(self.module, node)

    def note(self, kind: type[facts.Fact], node: ast.AST, *details: Any, **named: Any) -> None:
        if self.recording:
            where = (node, self.frame.scope, self.top, self.via, self.guards, self.taped, self.in_graph)
            self.walk.facts.append(kind(*where, *details, **named))

    def use(self, node: ast.AST, value: Value, role: str, partner: Value | None = None) -> None:
        self.note(facts.Use, node, value, role, partner)

    def work(self, node: ast.AST, weight: int = 1) -> None:
        if self.recording and not self.in_graph:
            self.weight += weight
            self.note(facts.Work, node, weight)

    @contextlib.contextmanager
    def changed(self, **state: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in state}
        vars(self).update(state)
        try:
            yield
        finally:
            vars(self).update(before)

    def guarded(self, node: ast.AST, staged: bool = False, repeats: bool = False) -> Any:
        return self.changed(guards=(*self.guards, Guard(node, staged, repeats)))


def grown(container: Value, item: Value) -> Value:
    holder = values.container(Kind.LIST, values.join(container.item or values.NOTHING, item))
    return container.but(item=holder.item, items=None, origins=container.origins | item.origins)


def merge(a: Names, b: Names) -> Names:
    """The names after one of two paths."""
    merged = {}
    for name, value in (a | b).items():
        if name in a and name in b:
            merged[name] = values.join(a[name], b[name])
        else:
            merged[name] = value if value.partial else value.but(partial=True)
    return merged
