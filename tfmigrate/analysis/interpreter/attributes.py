"""Read an attribute of an abstract value."""

from __future__ import annotations

import ast
import math

from tfmigrate.analysis.interpreter import facts, operators, values
from tfmigrate.analysis.interpreter.values import TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker
from tfmigrate.analysis.program.module import Scope
from tfmigrate.analysis.program.project import canonical
from tfmigrate.semantics import catalog

_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None}
_VARIABLE_LISTS = {
    "trainable_variables", "trainable_weights", "variables", "weights", "non_trainable_variables",
    "non_trainable_weights",
}  # fmt: skip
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
    "built": values.of(Kind.BOOL),
    "name": values.of(Kind.STR),
}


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


def read(w: Walker, node: ast.Attribute) -> Value:
    if name := w.project.resolve(w.module, node):
        value = of_name(w, name)
        seen = None if _is_called(w, node) or value.is_constant else w.observed(node)
        if seen and value.only(Kind.LIBRARY) and not seen.may_be(Kind.LIBRARY, Kind.FUNCTION, Kind.CLASS):
            return seen.but(refs=value.refs)
        return value
    holder = w.evaluate(node.value)
    if holder.only(Kind.LIBRARY):
        return _of_module(w, node, holder)
    if holder.may_be(TENSORS, Kind.ARRAY, Kind.SHAPE, Kind.DTYPE) and (known := _of_tensor(w, node, holder)):
        return known
    classes = [
        scope for scope in map(w.project.scope, sorted(holder.refs)) if scope and scope.kind == "class"
    ]
    bound = operators.method(w, holder, node.attr)
    functions = [scope for scope in map(w.project.scope, bound.refs) if scope]
    if any(function.has_decorator("property", "cached_property") for function in functions):
        return w.call(node, bound, Arguments())
    stored = w.analysis.value_of_attribute(classes, node.attr)
    if functions and not stored.kinds:
        w.note(facts.Read, node, bound, holder=holder)
        return bound
    seen = w.observed(node)
    if _is_called(w, node) and not stored.kinds and not _is_stored_callable(seen):
        return bound
    return _data(w, node, holder, classes, seen, stored)


def _is_called(w: Walker, node: ast.Attribute) -> bool:
    parent = w.module.parent(node)
    return isinstance(parent, ast.Call) and parent.func is node


def _is_stored_callable(seen: Value | None) -> bool:
    return bool(seen and (seen.may_be(values.KERAS, Kind.OBJECT) or any("::" in ref for ref in seen.refs)))


def _data(
    w: Walker, node: ast.Attribute, holder: Value, classes: list[Scope], seen: Value | None, stored: Value
) -> Value:
    value = values.join(seen, values.known(stored)) if seen else stored
    from_library = not stored.kinds and (holder.may_be(values.KERAS) or node.attr in _VARIABLE_LISTS)
    if from_library and node.attr in _OF_KERAS:
        default = _OF_KERAS[node.attr]
        # Keras builds these lists anew on each read.
        value = (
            seen.but(fresh=default.fresh, varies=False, item=seen.item or default.item) if seen else default
        )
    elif not value.kinds:
        value = values.UNKNOWN
    if holder.fresh and holder.may_be(Kind.OBJECT):
        return values.join(value, holder.item or values.NOTHING) if not seen else value
    value = value.but(origins=holder.origins | {node})
    if holder.path:
        value = operators.named(value, f"{holder.path}.{node.attr}")
    w.use(node.value, holder, "python")
    w.note(facts.Read, node, value, holder=holder)
    return value


def _of_module(w: Walker, node: ast.Attribute, holder: Value) -> Value:
    options = []
    for ref in sorted(holder.refs):
        scope = w.project.scope(ref)
        if scope is None:
            options.append(of_name(w, canonical(f"{ref}.{node.attr}")))
            continue
        value = w.analysis.value_of_global(scope, node.attr, w.observed(node)).but(origins=frozenset({node}))
        if w.module is w.first_frame.scope.module:
            value = operators.named(value, w.module.text_of(node))
        w.note(facts.Read, node, value, owner=scope)
        options.append(value)
    return values.join_all(options) if options else values.UNKNOWN


def _of_tensor(w: Walker, node: ast.Attribute, holder: Value) -> Value | None:
    if node.attr == "shape":
        w.use(node.value, holder, "shape")
        return shape_of(w, node, holder)
    if node.attr == "dtype":
        w.use(node.value, holder, "shape")
        return values.of(Kind.DTYPE, like=holder.like, dtypes=holder.dtypes)
    if node.attr in ("ndim", "rank", "ndims"):
        return values.of(Kind.INT)
    if holder.only(Kind.DTYPE):
        return values.of(
            Kind.STR if node.attr == "name" else Kind.BOOL if "is_" in node.attr else Kind.UNKNOWN
        )
    if holder.may_be(Kind.ARRAY) and node.attr in ("T", "size", "real", "imag"):
        w.use(node.value, holder, "python")
        return values.of(Kind.INT, origins=holder.origins) if node.attr == "size" else holder.but(path=None)
    if holder.may_be(Kind.TENSOR) and node.attr in ("values", "indices", "dense_shape"):
        dtypes = holder.dtypes if node.attr == "values" else frozenset()
        return operators.tensor_from([holder], like=None, dtypes=dtypes)
    if holder.may_be(values.VARIABLES) and node.attr in ("name", "path", "trainable"):
        return values.of(Kind.BOOL if node.attr == "trainable" else Kind.STR)
    if holder.may_be(Kind.KERAS_VARIABLE) and node.attr == "value" and not _is_called(w, node):
        return holder.but(kinds=frozenset({Kind.VARIABLE}))
    if holder.only(TENSORS) and not _is_called(w, node):
        w.note(facts.Call, node, f".{node.attr}", "unknown", holder, (), {}, values.UNKNOWN)
    return None


def shape_of(w: Walker, node: ast.AST, holder: Value) -> Value:
    shape = values.of(Kind.SHAPE, dynamic=holder.dynamic)
    if holder.dynamic:
        w.note(facts.Operation, node, "StaticShape", (holder,), shape)
    return shape
