"""What a piece of code reads and changes, to tell whether two pieces can trade places."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene

# Besides these, a footprint holds names, and attributes with a leading dot.
VARIABLES = "<variables>"
OPS = "<ops>"
_SHARED = {"print": "<output>", "io": "<output>", "random": "<random>", "next": "<random>", "draw": "<draws>"}
_ONLY_READS = (".result", ".read_value", ".value", ".gradient", ".watch", ".get_layer")


@dataclass
class Footprint:
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    barrier: bool = False

    def commutes(self, other: Footprint) -> bool:
        if self.barrier or other.barrier:
            return False
        return self.writes.isdisjoint(other.reads | other.writes) and other.writes.isdisjoint(self.reads)


def of_node(scene: Scene, node: ast.AST) -> Footprint:
    found = of_facts(scene, scene.within(node))
    found.reads |= flow.reads(node)
    found.writes |= flow.binds(node)
    if isinstance(node, ast.stmt) and flow.jumps(node):
        found.barrier = True
    return found


def of_facts(scene: Scene, happenings: Iterable[Fact]) -> Footprint:
    found = Footprint()
    for fact in happenings:
        if isinstance(fact, facts.Read):
            found.reads.add(_resource(fact.node))
            if fact.holder and fact.value.holds(Kind.KERAS_VARIABLE):
                found.reads.add(VARIABLES)  # they exist only once the layer has been called
            found.reads.add(_resource(fact.node).lstrip(".") if fact.owner else "")
        elif isinstance(fact, facts.Use) and fact.value.holds(values.VARIABLES) and fact.role != "shape":
            found.reads.add(VARIABLES)
        elif isinstance(fact, facts.Write):
            _add_change(scene, found, fact, fact.node)
            if fact.holder and fact.holder.may_be(values.KERAS):
                found.writes.add(VARIABLES)
        elif isinstance(fact, facts.Call):
            _add_call(scene, found, fact)
        elif isinstance(fact, facts.Work):
            found.reads.add(OPS)
        elif isinstance(fact, facts.Enter) and fact.problem:
            found.barrier = True
        elif isinstance(fact, facts.Syntax) and isinstance(fact.node, ast.Raise | ast.Assert | ast.Try):
            # A check guards the work after it.
            found.barrier = found.barrier or not fact.via
    # Where an error is handled, it matters which effects came before it.
    if OPS not in found.reads and found.writes and scene.region.caught:
        found.writes.add(OPS)
    return found


def _add_call(scene: Scene, found: Footprint, call: facts.Call) -> None:
    if call.effect in _SHARED:
        found.writes.add(_SHARED[call.effect])
    elif call.effect == "mutate":
        function = getattr(call.node, "func", call.node)
        if call.receiver and isinstance(function, ast.Attribute):
            _add_change(scene, found, call, function.value)
        else:
            found.barrier = True
    elif call.effect == "clock":
        found.writes |= {OPS, "<clock>"}
    elif call.effect in ("unknown", "eager", "create"):
        found.writes |= {VARIABLES, *_SHARED.values()}
        found.writes |= _containers_named(scene, call.anchor)
    elif call.name == "tensorflow.print":
        found.writes.add(_SHARED["print"])
    elif call.receiver and call.receiver.may_be(
        values.KERAS, values.VARIABLES, Kind.GENERATOR, Kind.STRATEGY
    ):
        reads_only = call.name in _ONLY_READS or call.effect != "op" or call.receiver.only(Kind.LOSS)
        (found.reads if reads_only else found.writes).add(VARIABLES)
    if call.effect == "random" and call.name.endswith("shuffle"):
        found.writes |= _containers_named(scene, call.anchor)


def _add_change(scene: Scene, found: Footprint, fact: Fact, target: ast.AST) -> None:
    is_local = fact.via and isinstance(target, ast.Name) and target.id in fact.scope.bindings
    if not is_local:
        found.writes |= {_resource(target), _resource(target).lstrip(".")}
    if fact.via:
        found.writes |= _containers_named(scene, fact.anchor)


def _containers_named(scene: Scene, call: ast.AST) -> set[str]:
    """The containers that a call is handed, any of which it may change."""
    named = (node for node in ast.walk(call) if isinstance(node, ast.Name | ast.Attribute))
    return {_resource(node) for node in named if scene.value(node).may_be(values.MUTABLE)}


def _resource(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript | ast.Call):
        node = node.value if isinstance(node, ast.Subscript) else node.func
    return f".{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "?")
