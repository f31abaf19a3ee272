"""Calls that read attributes: the one that `getattr` or `hasattr` names, or with a computed name or in a copy, any."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import attributes, facts, operators, values
from tfmigrate.analysis.interpreter.library.call import LibraryCall
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments
from tfmigrate.analysis.program.project import canonical

# Nothing can be stored on these, or nothing that a program would read back by name.
_FIXED = values.NUMBERS | {Kind.TENSOR, Kind.ARRAY, Kind.SHAPE, Kind.DTYPE, Kind.STR, Kind.NONE}
# For what a name picks from one of these in code that did not run. All their members are of one sort.
STAND_INS = {"keras.activations": "keras.activations.relu", "keras.layers": "keras.layers.Layer"}
_READ_EVERY_FIELD = ("copy.copy", "dataclasses.asdict", "dataclasses.astuple", "dataclasses.replace")


def get(call: LibraryCall) -> Value | None:
    if len(call.arguments.positional) < 2:
        return None
    holder, name, *default = call.arguments.positional
    if holder.only(Kind.LIBRARY) and _is_outside(call, holder):
        return _of_library(call, holder, name)
    if holder.may_be(values.TENSORS) and name.constant == "shape":
        return attributes.shape_of(call.w, call.node, holder)
    word = name.constant if isinstance(name.constant, str) else ""
    bound = operators.method(call.w, holder, word)
    functions = filter(None, map(call.w.project.scope, bound.refs))
    if any(function.has_decorator("property", "cached_property") for function in functions):
        return values.join_all([call.w.call(call.node, bound, Arguments()), *default])
    stored = call.w.analysis.value_of_attribute(call.w.module, holder, word) if word else values.NOTHING
    found = bound if bound.refs else call.observed or stored
    value = values.join_all([found if found.kinds else values.UNKNOWN, values.known(stored), *default])
    return _read(call, holder, value.but(constant=values.NOT_CONSTANT))


def has(call: LibraryCall) -> Value | None:
    holder = call.arguments.get(0)
    return holder and _read(call, holder, values.of(Kind.BOOL))


def every_field(call: LibraryCall, result: Value) -> Value:
    """A copy of an object, or a dict of its fields, has read them all."""
    holder = call.arguments.get(0)
    if call.name not in _READ_EVERY_FIELD or holder is None or holder.fresh or not holder.may_be(Kind.OBJECT):
        return result
    if isinstance(call.node, ast.Call) and 0 in call.arguments.nodes:
        call.w.note(
            facts.Read, call.node, values.UNKNOWN.but(origins=holder.origins | {call.node}), holder=holder
        )
        return result.but(origins=result.origins | {call.node})
    call.w.note(facts.Call, call.node, call.name, "unknown", None, (), {}, result)
    return result


def _is_outside(call: LibraryCall, holder: Value) -> bool:
    return bool(holder.refs) and not any(map(call.w.project.scope, holder.refs))


def _of_library(call: LibraryCall, module: Value, name: Value) -> Value:
    if not isinstance(name.constant, str):
        if not call.observed and module.refs <= STAND_INS.keys():
            return values.join_all(attributes.of_name(call.w, STAND_INS[ref]) for ref in sorted(module.refs))
        return call.python_result(values.UNKNOWN)
    names = (canonical(f"{ref}.{name.constant}") for ref in sorted(module.refs))
    return values.join_all(attributes.of_name(call.w, dotted) for dotted in names)


def _read(call: LibraryCall, holder: Value, value: Value) -> Value:
    if holder.fresh:
        return values.join(value, holder.item or values.NOTHING) if value.may_be(Kind.UNKNOWN) else value
    if holder.only(_FIXED) or _is_outside(call, holder) and holder.only(Kind.LIBRARY):
        return value
    if not _is_spelled_out(call):
        call.w.note(facts.Call, call.node, call.name, "unknown", None, (), {}, value)
        return value
    value = value.but(origins=holder.origins | {call.node}, fresh=False, path=None)
    call.w.note(facts.Read, call.node, value, holder=holder)
    return value


def _is_spelled_out(call: LibraryCall) -> bool:
    """The source shows the holder, as it does not in `map(getattr, …)` or `getattr(*pair)`."""
    return isinstance(call.node, ast.Call) and 0 in call.arguments.nodes and 1 in call.arguments.nodes
