"""A tape knows a tensor by its identity, and each way into a graph gives a tensor another one."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.signatures import argument_for
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import definitions
from tfmigrate.analysis.state.scene import Scene


def is_steering(fact: facts.Fact) -> bool:
    """It changes what a tape records from then on."""
    is_own = isinstance(fact, facts.Call) and bool(fact.receiver and fact.receiver.may_be(Kind.TAPE))
    return is_own and getattr(fact, "name", "") in (".watch", ".stop_recording", ".reset")


def watched(scene: Scene, statements: Iterable[ast.stmt]) -> Iterator[tuple[facts.Call, Value]]:
    """The plain tensors that these statements watch. A variable is the same under any name."""
    for call in scene.found(facts.Call, statements):
        if call.name == ".watch" and is_steering(call):
            leaves = (leaf for value in call.arguments for leaf in value.leaves())
            yield from ((call, leaf) for leaf in leaves if leaf.may_be(Kind.TENSOR))


def may_be_one(scene: Scene, a: ast.Name, b: ast.Name) -> bool:
    """Whether some code of the project's hands the same object on under both names."""
    return not _sources(scene, a).isdisjoint(_sources(scene, b))


def _sources(scene: Scene, name: ast.Name) -> set[object]:
    analysis = scene.region.analysis
    pending: list[tuple[Module, ast.AST | None]] = [(scene.module, name)]
    found: set[object] = set()
    for module, node in pending:
        if node is None or node in found:
            continue
        found.add(node)
        match node:
            case ast.IfExp(_, body, orelse):
                pending += [(module, body), (module, orelse)]
            case ast.Attribute():
                found.add((module.scope_of(node), ast.dump(node)))
            case ast.Name(word) if owner := module.scope_of(node).lookup(word):
                found.add((owner, word))
                pending += definitions.of(analysis, module, node) or ()
                for parameter in (p for p in owner.parameters if p.arg == word):
                    calls = analysis.call_sites(owner)
                    pending += [(home, argument_for(owner, parameter, call)) for home, call in calls]
    return found
