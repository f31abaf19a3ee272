"""A span: statements of a region that go into a graph whole or not at all, such as a tape with its gradients."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.facts import Fact, Guard
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.scene import Scene


@dataclass(frozen=True)
class Frame:
    """A function, as one chain of calls reaches it. The region's own has no call."""

    function: Scope
    call: ast.AST | None = None
    caller: Frame | None = None

    @property
    def chain(self) -> list[Frame]:
        """The callees from the region down to this one."""
        return [*self.caller.chain, self] if self.caller else []


class Span:
    def __init__(self, scene: Scene, statements: Sequence[ast.stmt]) -> None:
        self.scene, self.statements = scene, list(statements)
        self.root = Frame(scene.region.scope)
        self.facts = list(scene.found(Fact, statements))
        self._order = {id(fact): index for index, fact in enumerate(self.facts)}
        self._outer_guards = min((len(fact.guards) for fact in self.facts), default=0)
        self._through: dict[ast.AST, list[Fact]] = defaultdict(list)
        for fact in self.facts:
            for node in {*fact.via, fact.node}:
                self._through[node].append(fact)

    def at(self, node: ast.AST) -> list[Fact]:
        """What this very node does, and the functions that it calls."""
        return self._through.get(node, [])

    def during(self, *nodes: ast.AST) -> list[Fact]:
        """What happens while some code runs, in whichever function and by whichever calls, in order."""
        found = {id(fact): fact for node in nodes for part in ast.walk(node) for fact in self.at(part)}
        return sorted(found.values(), key=self.position)

    def position(self, fact: Fact) -> int:
        return self._order[id(fact)]

    def weight(self, *nodes: ast.AST) -> int:
        return weight_of(self.during(*nodes))

    def guards(self, fact: Fact) -> tuple[Guard, ...]:
        """Those that the span itself puts around a fact."""
        return fact.guards[self._outer_guards :]

    def holds(self, node: ast.AST) -> bool:
        return any(self.scene.module.contains(statement, node) for statement in self.statements)

    def callees(self, call: ast.AST) -> list[Scope]:
        entries = (fact for fact in self.at(call) if isinstance(fact, facts.Enter) and fact.node is call)
        return list(dict.fromkeys(entry.function for entry in entries))

    def frame_of(self, fact: Fact) -> Frame:
        frame, nodes = self.root, (*fact.via, fact.node)
        for call, inner in zip(fact.via, nodes[1:], strict=True):
            holders = (own for own in self.callees(call) if own.module.scope_of(inner).host is own)
            frame = Frame(next(holders, fact.scope), call, frame)
        return frame

    def may_precede(self, fact: Fact, others: Sequence[Fact]) -> bool:
        return self.position(fact) < self.position(others[-1]) or self._shares_a_loop(fact, others)

    def may_follow(self, fact: Fact, others: Sequence[Fact]) -> bool:
        return self.position(fact) > self.position(others[0]) or self._shares_a_loop(fact, others)

    def _shares_a_loop(self, fact: Fact, others: Sequence[Fact]) -> bool:
        loops = {guard.node for guard in self.guards(fact) if guard.repeats}
        return any(guard.node in loops for other in (others[0], others[-1]) for guard in other.guards)


def weight_of(happenings: Iterable[Fact]) -> int:
    return sum(fact.weight for fact in happenings if isinstance(fact, facts.Work))


def around(scene: Scene, statement: ast.stmt, blocked: Collection[ast.AST]) -> Span:
    """With all that shares a tape with it, and the work that follows without a break."""
    block = scene.module.block(statement)
    tapes = [_tapes(scene, other) for other in block]
    first = last = block.index(statement)
    for _ in block:
        before = set().union(*(flow.binds(other) for other in block[: last + 1]))
        later = set().union(*(flow.needs([other]) for other in block[first:]))
        for name in set().union(*tapes) & before & later:
            start = max((i for i in range(last + 1) if name in flow.binds(block[i])), default=last)
            ends = (i for i in range(start + 1, len(block)) if name in flow.binds(block[i]))
            users = [i for i in range(start, next(ends, len(block))) if name in tapes[i]]
            if users and users[-1] >= first:
                first, last = min(first, start), max(last, users[-1])
    homes = {scene.home(node) for node in blocked}
    for other in block[last + 1 :] if any(tapes[first : last + 1]) else ():
        if flow.jumps(other) or any(scene.module.contains(other, home) for home in homes):
            break
        last = block.index(other) if scene.weight(other) else last
    return Span(scene, block[first : last + 1])


def _tapes(scene: Scene, statement: ast.stmt) -> set[str]:
    names = {node.id for node in flow.walk_own(statement) if isinstance(node, ast.Name)}
    return {name for name in names if scene.walk.bound.get(name, values.NOTHING).may_be(Kind.TAPE)}
