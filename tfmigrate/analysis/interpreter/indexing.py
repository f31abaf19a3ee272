"""What `base[index]` gives."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import choices, facts, operators, values
from tfmigrate.analysis.interpreter.values import TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker

_NAMESPACES = ("builtins.globals", "builtins.locals", "builtins.vars")


def subscript(w: Walker, node: ast.Subscript) -> Value:
    base, index = w.evaluate(node.value), w.evaluate(node.slice)
    if base.only(Kind.OBJECT) and w.project.classes(base.refs):
        return w.call(node, operators.method(w, base, "__getitem__"), Arguments([index]))
    _use_index(w, node.slice, index)
    is_slice = isinstance(node.slice, ast.Slice)
    if base.may_be(TENSORS) and not base.item:
        result = _of_tensor(w, node, base, index)
    elif base.may_be(Kind.ARRAY) or (is_slice and not base.may_be(Kind.UNKNOWN)):
        result = _part(w, node, base, index)
    else:
        result = _item(w, node, base, index)
    if not result.is_tensor or not base.may_be(TENSORS):
        result = result.but(origins=result.origins | index.origins)
    w.note(facts.Operation, node, "Subscript", (base, index), result)
    return result


def _use_index(w: Walker, node: ast.expr, index: Value) -> None:
    """The whole, and each of several indices or of a slice's bounds."""
    w.use(node, index, "python")
    if isinstance(node, ast.Slice | ast.Tuple) and index.items is not None:
        parts = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
        for part, value in zip(parts, index.items, strict=True):
            _use_index(w, part, value)


def _of_tensor(w: Walker, node: ast.Subscript, base: Value, index: Value) -> Value:
    w.work(node)
    w.use(node.value, base, "shape")
    tensors = [leaf for leaf in index.leaves() if leaf.is_tensor]
    is_masked = any("bool" in tensor.dtypes for tensor in tensors)
    is_cut_by_data = bool(tensors) and any(isinstance(part, ast.Slice) for part in ast.walk(node.slice))
    is_size = base.from_shape and base.ranks == {1} and index.only(Kind.INT)
    return operators.tensor_from(
        [base],
        dynamic=base.dynamic or is_masked or is_cut_by_data,
        ranks=frozenset({0}) if is_size else (w.observed(node) or values.NOTHING).ranks,
        doubtful=base.doubtful,
        callbacks=base.callbacks,
    )


def _part(w: Walker, node: ast.Subscript, base: Value, index: Value) -> Value:
    """A slice of a list is a new list, and one of an array is a view."""
    is_array = base.may_be(Kind.ARRAY)
    # A tensor can be sliced as an array can, but not indexed with a list or a mask.
    is_fancy = index.holds(Kind.LIST) or not all(leaf.only(Kind.INT, Kind.NONE) for leaf in index.leaves())
    w.use(node.value, base, "python" if is_array and is_fancy else "shape")
    seen = w.observed(node) or values.NOTHING
    return base.but(
        items=None,
        entries=(),
        made_at=frozenset(),
        constant=values.NOT_CONSTANT,
        path=None,
        ranks=seen.ranks,
        varies=seen.varies,
        fresh=base.fresh or not is_array,
    )


def _item(w: Walker, node: ast.Subscript, base: Value, index: Value) -> Value:
    items = base.items or ()
    if type(index.constant) is int and -len(items) <= index.constant < len(items):
        return operators.inherit(items[index.constant], base)
    result = operators.element(base)
    seen = w.observed(node)
    if seen and (not base.fresh or result.may_be(Kind.UNKNOWN)):
        others = choices.under_key(base, index)
        if not index.is_constant and _is_namespace(w, node.value):
            others = values.DOUBTFUL
        result = values.widened(seen, others).but(origins=base.origins, dynamic=result.dynamic)
    elif _is_unseen_setting(w, base, index):
        result = values.join(values.EXTERNAL, choices.under_key(base, index))
    if base.path and index.is_constant:
        return operators.named(result, f"{base.path}[{index.constant!r}]")
    return result


def _is_unseen_setting(w: Walker, base: Value, index: Value) -> bool:
    """The other entries of a table of settings say nothing about this one."""
    if w.recording or not w.observations or not isinstance(index.constant, str) or not base.item:
        return False
    is_plain = not base.holds(TENSORS, Kind.ARRAY, values.CALLABLES)
    return is_plain and len(base.item.kinds) > 1


def _is_namespace(w: Walker, node: ast.expr) -> bool:
    """It holds more than a run can describe."""
    match node:
        case ast.Call(function):
            return w.project.resolve(w.module, function) in _NAMESPACES
        case ast.Attribute(_, "__dict__"):
            return True
    return False
