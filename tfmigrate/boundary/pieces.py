"""A piece: statements that run in Python, with the tensors that they take and the values that they give the graph.

One that only gives is a feed, and one that gives nothing is a drain.
"""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.facts import Fact, Guard
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import failures, footprint
from tfmigrate.analysis.state.footprint import Footprint
from tfmigrate.boundary.spans import Frame
from tfmigrate.boundary.stages import Stages
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.refusal import Refusal


@dataclass(frozen=True, eq=False)
class Piece:
    function: Scope
    statements: tuple[ast.stmt, ...]
    facts: tuple[Fact, ...]
    frames: tuple[Frame, ...]  # each chain of calls by which it runs
    guards: tuple[Guard, ...]  # the conditions and loops around it, on any of them
    inputs: dict[str, ast.Name]  # the graph's tensors
    outputs: dict[str, list[ast.Name]]  # with the graph's reads of each
    state: Footprint  # what it reads and changes outside the graph

    @property
    def module(self) -> Module:
        return self.function.module

    @property
    def is_own(self) -> bool:
        """It stands in the region's own code."""
        return self.frames[0].caller is None

    @property
    def is_staged(self) -> bool:
        return any(guard.staged for guard in self.guards)

    @property
    def runs_at_most_once(self) -> bool:
        return len(self.frames) == 1 and not any(guard.repeats for guard in self.guards)

    @property
    def bound(self) -> set[str]:
        return flow.binds(*self.statements) - self.function.declared.keys()

    @property
    def nodes(self) -> Iterator[ast.AST]:
        return (node for statement in self.statements for node in ast.walk(statement))

    @property
    def word(self) -> str:
        """What it is about, for the names that an edit needs."""
        for name in (*self.outputs, *(name for name in self.inputs if len(name) > 2)):
            return name
        for fact in self.facts:
            if isinstance(fact, facts.Write):
                words = map(naming.label, (fact.node, getattr(fact.node, "value", None)))
                return next((word for word in words if len(word) > 2), "state")
            if isinstance(fact, facts.Call) and fact.effect == "mutate":
                return (
                    last_word(getattr(getattr(fact.node, "func", None), "value", None)).strip("_") or "state"
                )
        return "check" if any(map(failures.is_check, self.facts)) else "log"

    def refusal(self, reason: str) -> Refusal:
        return Refusal(self.module, self.statements[0], reason)


def of(stages: Stages) -> list[Piece]:
    """In the order in which they first run. Neighbours that share a name are one."""
    runs: list[list[ast.stmt]] = []
    for statement, function in stages.statements.items():
        block = function.module.block(statement)
        earlier = block[: block.index(statement)]
        if not earlier or earlier[-1] not in stages.statements:
            runs += _connected(
                list(itertools.takewhile(stages.statements.__contains__, block[len(earlier) :]))
            )
    found = [made(stages, run) for run in runs]
    return sorted(found, key=lambda piece: stages.span.position(piece.facts[0]))


def _connected(run: list[ast.stmt]) -> Iterator[list[ast.stmt]]:
    start = 0
    for end in range(1, len(run) + 1):
        later = set().union(*(flow.reads(other) | flow.binds(other) for other in run[end:]))
        if flow.binds(*run[start:end]).isdisjoint(later):
            yield run[start:end]
            start = end


def made(stages: Stages, statements: Sequence[ast.stmt]) -> Piece:
    span, function = stages.span, stages.statements[statements[0]]
    happenings = span.during(*statements)
    nodes = [node for statement in statements for node in ast.walk(statement)]
    inside = set(nodes)
    own = [fact for fact in happenings if fact.node in inside]
    guards = (guard for fact in own for guard in span.guards(fact) if guard.node not in inside)
    needed = flow.needs(statements)
    inputs = {
        node.id: node
        for node in nodes
        if isinstance(node, ast.Name) and node.id in needed and _is_of_the_graph(stages, function, node)
    }
    outputs = {}
    for name in dict.fromkeys(
        n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    ):
        if reads := [
            read for read in stages.readers(function, statements, name) if not stages.has(function, read)
        ]:
            outputs[name] = reads
    return Piece(
        function,
        tuple(statements),
        tuple(happenings),
        tuple(dict.fromkeys(map(span.frame_of, own))),
        tuple(dict.fromkeys(guards)),
        inputs,
        outputs,
        footprint.in_python(span.scene, happenings),
    )


def _is_of_the_graph(stages: Stages, function: Scope, node: ast.Name) -> bool:
    module = function.module
    if module.scope_of(node).lookup(node.id) is not function or not stages.span.scene.value(node).has_tensor:
        return False
    bindings = flow.reaching(module, node, function.bindings[node.id])
    return not all(stages.has(function, binding) for binding in bindings)
