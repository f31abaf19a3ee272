"""Read an attribute of an abstract value."""

from __future__ import annotations

import ast
import math

from tfmigrate.analysis.interpreter import facts, handed, operators, values
from tfmigrate.analysis.interpreter.handed import Role
from tfmigrate.analysis.interpreter.values import TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker
from tfmigrate.analysis.program.project import call_of, canonical
from tfmigrate.semantics import catalog, models

_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None}
_VARIABLE_LISTS = {
    "trainable_variables", "trainable_weights", "variables", "weights", "non_trainable_variables",
    "non_trainable_weights",
}  # fmt: skip
_OF_VARIABLE = {"name": Kind.STR, "path": Kind.STR, "trainable": Kind.BOOL}
_KERAS_VARIABLE = values.of(Kind.KERAS_VARIABLE)
_OF_KERAS = {
    **dict.fromkeys(_VARIABLE_LISTS, values.container(Kind.LIST, _KERAS_VARIABLE)),
    **dict.fromkeys(
        ("kernel", "bias", "embeddings", "gamma", "beta", "iterations", "learning_rate"), _KERAS_VARIABLE
    ),
    "layers": values.container(Kind.LIST, values.of(Kind.LAYER)),
    "losses": values.container(Kind.LIST, values.TENSOR),
    "metrics": values.container(Kind.LIST, values.of(Kind.METRIC)),
    "optimizer": values.of(Kind.OPTIMIZER),
    "trainable": values.of(Kind.BOOL),
    "input_dim": values.of(Kind.INT),
    "built": values.of(Kind.BOOL),
    "name": values.of(Kind.STR),
}
# Keras keeps these of a constructor's arguments, and a subclass calls them.
_ACTIVATIONS = ("activation", "recurrent_activation")


def of_name(w: Walker, name: str) -> Value:
    """The value of something that `Project.resolve` named."""
    if scope := w.project.scope(name):
        kind = {"module": Kind.LIBRARY, "class": Kind.CLASS}.get(scope.kind, Kind.FUNCTION)
        return values.of(kind, refs=frozenset({name}))
    package, _, last = name.rpartition(".")
    if package in ("numpy", "math", "tensorflow") and last in _CONSTANTS:
        return values.constant(_CONSTANTS[last])
    if package in ("numpy", "tensorflow", "tensorflow.dtypes") and last in catalog.DTYPES:
        return values.of(Kind.DTYPE, dtypes=frozenset({catalog.DTYPES[last]}), refs=frozenset({name}))
    return values.of(Kind.LIBRARY, refs=frozenset({name}))


def is_library_data(value: Value, seen: Value) -> bool:
    """A dotted name looks like a function or a module, but was seen to hold a plain value."""
    return value.only(Kind.LIBRARY) and not seen.may_be(Kind.LIBRARY, Kind.FUNCTION, Kind.CLASS)


def read(w: Walker, node: ast.Attribute) -> Value:
    if name := _steady_name(w, node):
        value = of_name(w, name)
        note_lookup(w, node, value)
        seen = None if _is_called(w, node) else w.observed(node)
        return seen.but(refs=value.refs) if seen and is_library_data(value, seen) else value
    holder = w.evaluate(node.value)
    if not holder.kinds and not w.recording:
        return values.NOTHING
    if node.attr == "built" and w.module.origin(node) is None and w.at_top:
        return values.constant(True)  # an edit asks, so that any other call runs eagerly
    if node.attr == "built" and _keras_has_built(w, node):
        return values.constant(True)
    if node.attr == "python_function" and w.module.origin(node) is None:
        w.note(facts.Syntax, node)  # an edit runs a graph's code eagerly
        return holder
    if holder.only(Kind.LIBRARY):
        return _of_module(w, node, holder)
    if holder.may_be(TENSORS, Kind.ARRAY, Kind.SHAPE, Kind.DTYPE):
        if known := _of_tensor(w, node, holder):
            return known
    return _of_object(w, node, holder)


def _keras_has_built(w: Walker, node: ast.Attribute) -> bool:
    """It runs a layer's own `build` before its `call`, unless the project calls that directly."""
    method = w.module.scope_of(node).host
    cls = method.owner_class
    if method.name != "call" or cls is None or getattr(node.value, "id", None) != method.receiver:
        return False
    is_layer = any(isinstance(base, str) and base.startswith("keras.") for base in w.project.bases(cls))
    direct = (
        use
        for module, use in w.project.attributes(w.module, "call")
        if not w.project.class_of_super(module, use.value)
    )
    return is_layer and w.project.method(cls, "build") is not None and not any(direct)


def note_lookup(w: Walker, node: ast.expr, value: Value) -> None:
    if w.recording and value.only(Kind.LIBRARY):
        for name in sorted(value.refs):
            if "::" not in name and not (call_of(w.module, node) and models.of_function(name).is_known):
                w.note(facts.Lookup, node, name)


def _steady_name(w: Walker, node: ast.Attribute) -> str | None:
    """What the attribute always means, unless it is a module's function that other code replaces."""
    name = w.project.resolve(w.module, node)
    if name is None or "::" not in name or not w.observations:
        return name
    owner = w.project.scope(w.project.resolve(w.module, node.value) or "")
    return None if owner and w.analysis.set_elsewhere(owner, node.attr) else name


def _is_called(w: Walker, node: ast.Attribute) -> bool:
    return call_of(w.module, node) is not None


def _of_object(w: Walker, node: ast.Attribute, holder: Value) -> Value:
    bound = operators.method(w, holder, node.attr)
    functions = [scope for scope in map(w.project.scope, bound.refs) if scope]
    if any(function.has_decorator("property", "cached_property") for function in functions):
        return w.call(node, bound.but(method=""), Arguments())
    stored = w.analysis.value_of_attribute(w.module, holder, node.attr)
    seen = w.observed(node)
    if stored.kinds:
        data = _data(w, node, holder, seen, stored)
        # A method that some code replaces is still the class's own until then.
        return values.join(data, bound) if functions and stored.may_be(values.CALLABLES) else data
    if functions:
        w.note(facts.Read, node, bound, holder=holder)
        return bound
    if (
        _is_called(w, node)
        and node.attr in _ACTIVATIONS
        and holder.only(Kind.LAYER)
        and not _is_stored_callable(seen)
    ):
        given = holder.callbacks | handed.code(w.analysis, w.module, Role.PART, holder)
        return values.of(Kind.LAYER, refs=frozenset({"keras.layers.Activation"}), callbacks=given)
    if holder.only(Kind.LIST) or (_is_called(w, node) and not _is_stored_callable(seen)):
        return bound
    return _data(w, node, holder, seen, stored)


def _is_stored_callable(seen: Value | None) -> bool:
    if seen is None:
        return False
    return seen.may_be(values.KERAS, Kind.OBJECT) or any("::" in ref for ref in seen.refs)


def _data(w: Walker, node: ast.Attribute, holder: Value, seen: Value | None, stored: Value) -> Value:
    value = _held(node.attr, holder, seen, stored)
    if holder.fresh and holder.may_be(Kind.OBJECT):
        given = holder.item or values.NOTHING
        if stored.only(Kind.TENSOR) and not stored.guessed and given.only(TENSORS):
            given = given.but(kinds=stored.kinds)
        return value if seen else values.join(value, given)
    value = value.but(origins=holder.origins | {node})
    if holder.path:
        value = operators.named(value, f"{holder.path}.{node.attr}")
    if w.open_shapes and (holder.varies or value.distinct > 1 or _is_passed_as_a_nest(holder)):
        value = values.opened(value)
    w.use(node.value, holder, "python")
    w.note(facts.Read, node, value, holder=holder)
    return value


def _is_passed_as_a_nest(holder: Value) -> bool:
    """As a named tuple is, whose tensors are then arguments of their own."""
    return any(leaf.dynamic for leaf in holder.leaves())


def _held(name: str, holder: Value, seen: Value | None, stored: Value) -> Value:
    is_keras = holder.may_be(values.KERAS) or name in _VARIABLE_LISTS
    if is_keras and name in _OF_KERAS and not stored.kinds:
        default = _OF_KERAS[name]
        # Keras builds these lists anew on each read.
        return (
            seen.but(fresh=default.fresh, varies=False, item=seen.item or default.item) if seen else default
        )
    if holder.doubtful and holder.may_be(Kind.UNKNOWN):
        stored = values.join(stored, values.DOUBTFUL)
    if seen:
        return values.widened(seen, values.unvarying(stored))
    if stored.kinds:
        return stored
    # No code of the project stores it by name, so it is a setting, which argparse or a file gave.
    return values.EXTERNAL if holder.only(Kind.OBJECT, Kind.DICT) else values.unknown_part(holder)


def _of_module(w: Walker, node: ast.Attribute, holder: Value) -> Value:
    options = []
    for ref in sorted(holder.refs):
        scope = w.project.scope(ref)
        if scope is None:
            options.append(of_name(w, canonical(f"{ref}.{node.attr}")))
            continue
        value = w.analysis.value_of_global(scope, node.attr, w.observed(node)).but(origins=frozenset({node}))
        if w.module is w.first_frame.scope.module:
            value = operators.named(value, ast.unparse(node))
        w.note(facts.Read, node, value, owner=scope)
        options.append(value)
    return values.join_all(options) if options else values.UNKNOWN


def _of_tensor(w: Walker, node: ast.Attribute, holder: Value) -> Value | None:
    name = node.attr
    if name == "shape":
        w.use(node.value, holder, "shape")
        return shape_of(w, node, holder)
    if name == "dtype":
        w.use(node.value, holder, "shape")
        return values.of(Kind.DTYPE, like=holder.like, dtypes=holder.dtypes)
    if name in ("ndim", "rank", "ndims"):
        return values.of(Kind.INT)
    if holder.only(Kind.SHAPE) and name == "dims":
        return holder.but(path=None)
    if holder.only(Kind.DTYPE):
        return _of_dtype(name)
    if holder.may_be(Kind.ARRAY) and name in ("T", "size", "real", "imag"):
        w.use(node.value, holder, "python")
        return values.of(Kind.INT, origins=holder.origins) if name == "size" else holder.but(path=None)
    if holder.may_be(Kind.TENSOR) and name in ("values", "indices", "dense_shape"):
        dtypes = holder.dtypes if name == "values" else frozenset()
        return operators.tensor_from([holder], like=None, dtypes=dtypes, forms=frozenset())
    if holder.may_be(values.VARIABLES) and name in _OF_VARIABLE:
        return values.of(_OF_VARIABLE[name])
    if _is_called(w, node):
        return None
    if holder.may_be(Kind.KERAS_VARIABLE) and name == "value":
        return holder.but(kinds=frozenset({Kind.VARIABLE}))
    if holder.only(TENSORS) and name == "_keras_mask":
        return values.of(Kind.TENSOR, Kind.NONE, dynamic=holder.dynamic)
    if holder.only(TENSORS):
        w.note(facts.Call, node, f".{name}", "unknown", holder, (), {}, values.UNKNOWN)
    return None


def _of_dtype(name: str) -> Value:
    if name == "name":
        return values.of(Kind.STR)
    return values.of(Kind.BOOL) if name.startswith("is_") else values.UNKNOWN


def shape_of(w: Walker, node: ast.AST, holder: Value) -> Value:
    shape = values.of(Kind.SHAPE, dynamic=holder.dynamic)
    if holder.dynamic:
        w.note(facts.Operation, node, "StaticShape", (holder,), shape)
    return shape
