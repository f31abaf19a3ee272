"""What a region does, as found by walking every path through it and everything it calls.

Analysis only records; rules decide what is a hazard.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from tfmigrate.analysis.interpreter.values import Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.semantics.kinds import Effect
from tfmigrate.semantics.model import RECEIVER, UNKNOWN, Key, Model


@dataclass(frozen=True)
class Guard:
    """A condition or loop that decides whether code runs. `staged` means that a tensor decides."""

    node: ast.AST
    staged: bool = False
    repeats: bool = False


@dataclass(frozen=True)
class Fact:
    """`top` is the region's statement; `via` holds the calls that lead from it to `node`."""

    node: ast.AST
    scope: Scope
    top: ast.stmt
    via: tuple[ast.AST, ...]
    guards: tuple[Guard, ...]
    taped: bool
    in_graph: bool  # inside a callee that is a tf.function already

    @property
    def module(self) -> Module:
        return self.scope.module

    @property
    def anchor(self) -> ast.AST:
        """The node in the region's own code that this fact comes from."""
        return self.via[0] if self.via else self.node

    @property
    def staged(self) -> bool:
        return any(guard.staged for guard in self.guards)

    @property
    def code(self) -> str:
        return f"`{self.module.as_written(self.node)}`"


@dataclass(frozen=True)
class Call(Fact):
    """`name` is dotted, or `.name` for a method of `receiver`, or `()` for calling `receiver` itself."""

    name: str
    effect: Effect
    receiver: Value | None
    args: tuple[Value, ...]
    keywords: Mapping[str, Value]
    result: Value
    model: Model = UNKNOWN  # for the arguments of this very call

    @property
    def arguments(self) -> tuple[Value, ...]:
        return (*self.args, *self.keywords.values())

    @property
    def by_key(self) -> dict[Key, Value]:
        """The arguments by position or keyword, and the receiver, as a model names them."""
        given: dict[Key, Value] = {RECEIVER: self.receiver} if self.receiver else {}
        given.update(enumerate(self.args))
        given.update(self.keywords.items())
        return given


@dataclass(frozen=True)
class Enter(Fact):
    """A call of one of the project's functions. `problem` says why it was not followed."""

    function: Scope
    problem: Literal["recursion", "too deep", "decorator", "cache", "generator", None] = None


@dataclass(frozen=True)
class Read(Fact):
    """A read of something from outside the region: a name that `owner` has, or an attribute of `holder`."""

    value: Value
    owner: Scope | None = None
    holder: Value | None = None


@dataclass(frozen=True)
class Lookup(Fact):
    """A read of something that a library holds, such as `os.environ`, by its dotted name."""

    name: str


@dataclass(frozen=True)
class Write(Fact):
    """A store to an attribute or item of `holder`, or to a name of another scope."""

    holder: Value | None
    value: Value


@dataclass(frozen=True)
class Use(Fact):
    """How a value is consumed.

    operand: meets the tensor `partner` and takes its dtype. data: becomes a tensor of its own dtype.
    arithmetic: meets another Python number. shape: only its shape is read. test: its truth is asked.
    python: anything that needs the real value.
    """

    value: Value
    role: Literal["operand", "data", "arithmetic", "shape", "test", "format", "iterate", "python"]
    partner: Value | None = None


@dataclass(frozen=True)
class Operation(Fact):
    """An operator, by the name of its `ast` class."""

    operator: str
    operands: tuple[Value, ...]
    result: Value


@dataclass(frozen=True)
class Branch(Fact):
    """A choice made by a tensor. `sides` has each name that it sets, on either side; None if unbound."""

    test: Value
    sides: Mapping[str, tuple[Value | None, Value | None]]


@dataclass(frozen=True)
class Iteration(Fact):
    """A loop. `over` is what it iterates or tests; `carried` has each name that it sets, before and after."""

    over: Value
    is_staged: bool
    carried: Mapping[str, tuple[Value | None, Value]]
    weight: int


@dataclass(frozen=True)
class Syntax(Fact):
    """A statement, or an expression of a kind that rules ask about. `value` is what it returns, tests or drops."""

    value: Value | None = None


@dataclass(frozen=True)
class Work(Fact):
    """Roughly how many eager ops a node costs."""

    weight: int


F = TypeVar("F", bound=Fact)


@dataclass
class Walk:
    facts: list[Fact] = field(default_factory=list)
    values: dict[ast.AST, Value] = field(default_factory=dict)
    bound: dict[str, Value] = field(default_factory=dict)  # the region's own names when it ends
    after: dict[ast.stmt, dict[str, Value]] = field(default_factory=dict)  # and after each of its statements
    complete: bool = True

    def of(self, kind: type[F]) -> Iterator[F]:
        return (fact for fact in self.facts if isinstance(fact, kind))

    def calls(self, *effects: Effect) -> Iterator[Call]:
        return (call for call in self.of(Call) if call.effect in effects)

    def weight(self, statement: ast.stmt | None = None) -> int:
        return sum(work.weight for work in self.of(Work) if statement is None or work.top is statement)
