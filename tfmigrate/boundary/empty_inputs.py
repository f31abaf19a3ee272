"""Run a call eagerly if one of its inputs is too short for its graph."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state import sizes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core, Input
from tfmigrate.rewrite import loops
from tfmigrate.rewrite.code import Part, code, path


def too_short(
    scene: Scene, core: Core, fact: facts.Fact, node: ast.AST, items: int | None, axis: int | None
) -> list[Part] | None:
    """One of these holds whenever the tensor at `node` has fewer than `items` along `axis`. None if none can tell."""
    if items == 1:
        return tests(scene, core, fact, node)
    subject = at_hand(scene, core, node)
    if items and axis is not None and subject:
        return [code("{x}.shape[{axis}] < {items}", x=subject, axis=axis, items=items)]
    return None


def tests(scene: Scene, core: Core, fact: facts.Fact, node: ast.AST) -> list[Part] | None:
    """One of these holds whenever the tensor or list at `node` is empty. None if the core's inputs do not tell."""
    if not sizes.of(scene, fact, node).sources:
        return []
    inputs = {given.name: given for given in core.inputs if _is_sized(given)}
    stops = {
        read: sizes.source((core, given.name))
        for given in inputs.values()
        for read in _as_passed(scene, core, given)
    }
    basis = sizes.Search(scene, fact, stops).of(fact.module, node)
    deciding = [given for given in inputs.values() if (core, given.name) in basis.sources]
    if any(loops.is_padded(scene.region.scope, given.name) for given in deciding):
        return []  # the lever has seen to short input
    if basis.is_cut:
        return None
    if len(deciding) < len(basis.sources):
        return _of_own_path(scene, core, node)
    can_vary = [g for g in deciding if sizes.of(scene, scene.fact_at(g.nodes[0]), g.nodes[0]).sources]
    return [_is_empty(given.name, given.value) for given in can_vary]


def at_hand(scene: Scene, core: Core, node: ast.AST) -> Part | None:
    """An expression that has the same value where the core is called."""
    value = scene.value(node)
    root = value.path.partition(".")[0] if value.path else ""
    is_plain = bool(value.path) and all(part.isidentifier() for part in str(value.path).split("."))
    return path(str(value.path)) if is_plain and root not in core.rebound_before else None


def _of_own_path(scene: Scene, core: Core, node: ast.AST) -> list[Part] | None:
    subject, value = at_hand(scene, core, node), scene.value(node)
    return [_is_empty(subject, value)] if subject and value.only(values.TENSORS, values.CONTAINERS) else None


def _is_empty(subject: Part, value: values.Value) -> Part:
    is_shaped = value.only(values.TENSORS, Kind.ARRAY)
    return code("0 in {x}.shape" if is_shaped else "len({x}) == 0", x=subject)


def _is_sized(given: Input) -> bool:
    return bool(given.nodes) and given.value.only(values.TENSORS, Kind.ARRAY, Kind.LIST, Kind.TUPLE)


def _as_passed(scene: Scene, core: Core, given: Input) -> list[ast.AST]:
    """The bindings from which the core gets it."""
    bindings = scene.region.scope.bindings.get(given.name, ())
    return [b for b in bindings if not any(scene.module.contains(s, b) for s in core.statements)]
