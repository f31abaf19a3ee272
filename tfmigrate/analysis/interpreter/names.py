"""Read a name: from the frames of the walk, or else from the rest of the project."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import attributes, facts, operators, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Frame, Walker
from tfmigrate.analysis.program.scopes import Scope


def read(w: Walker, node: ast.Name) -> Value:
    owner = w.module.scope_of(node).lookup(node.id)
    frame = _frame_with(w.frame, node.id)
    if frame is None:
        return _from_outside(w, node, owner)
    inside = frame.names[node.id]
    if inside.partial and _may_be_bound_outside(frame, owner, node.id):
        return values.join(inside, _from_outside(w, node, owner))
    if owner and len(owner.bindings[node.id]) > 1:
        inside = _with_other_writers(w, frame, owner, node.id)
    return _opened(w, _refined(w, node, inside))


def _frame_with(frame: Frame | None, name: str) -> Frame | None:
    while frame and name not in frame.names:
        frame = frame.closure
    return frame


def _may_be_bound_outside(frame: Frame, owner: Scope | None, name: str) -> bool:
    if name in frame.scope.declared:
        return True
    return not frame.whole and owner is not None and len(owner.bindings[name]) > 1


def _with_other_writers(w: Walker, frame: Frame, owner: Scope, name: str) -> Value:
    """Any call may have run a function that rebinds the name through `global` or `nonlocal`."""
    value, module = frame.names[name], owner.module
    for binding in owner.bindings[name]:
        writer = module.scope_of(binding).host
        if name in writer.declared and writer is not frame.scope and not isinstance(binding, ast.arg):
            written = values.detached(w.analysis.value_of_binding(module, binding))
            value = values.join(value, written).but(constant=values.NOT_CONSTANT)
    return value


def _from_outside(w: Walker, node: ast.Name, owner: Scope | None) -> Value:
    value = w.analysis.value_of_name(w.module, node)
    if w.recording and (name := w.project.resolve(w.module, node)) and "." in name and "::" not in name:
        attributes.note_lookup(w, node, attributes.of_name(w, name))
    if owner is None or (value.only(Kind.LIBRARY, Kind.CLASS) and w.project.resolve(w.module, node)):
        return value
    host = w.first_frame.scope
    value = value.but(origins=frozenset({node}))
    if w.module is host.module and host.lookup(node.id) is owner:
        value = operators.named(value, node.id)
    if w.open_shapes and owner is host:
        value = values.opened(value)
    w.note(facts.Read, node, value, owner=owner)
    return value


def _opened(w: Walker, value: Value) -> Value:
    """What the region makes itself may be made in its Python, and so also come into a graph with open shapes."""
    return values.opened(value) if w.open_shapes and w.at_top else value


def _refined(w: Walker, node: ast.Name, value: Value) -> Value:
    """Fill in from the workload what could not be worked out."""
    is_vague = value.may_be(Kind.TENSOR) and not (value.dtypes and value.ranks)
    seen = w.observed(node) if is_vague or value.may_be(Kind.UNKNOWN) or not value.kinds else None
    if seen is None:
        return value
    if not is_vague or value.may_be(Kind.UNKNOWN):
        return values.settled(value, seen.but(origins=value.origins, fresh=value.fresh))
    if seen.may_be(Kind.TENSOR):
        return value.but(
            dtypes=value.dtypes or seen.dtypes, ranks=value.ranks or seen.ranks, length=seen.length
        )
    if seen.only(Kind.LIST, Kind.TUPLE, Kind.DICT) and value.only(Kind.TENSOR, values.CONTAINERS):
        # An op or a layer with several results.
        return seen.but(fresh=True, dynamic=value.dynamic)
    return value
