"""Functions that add ops to a graph: how they take their arguments, and the tensor that they give."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import operators, values
from tfmigrate.analysis.interpreter.library import dtypes
from tfmigrate.analysis.interpreter.library.call import LibraryCall
from tfmigrate.analysis.interpreter.values import NUMBERS, TENSORS, Kind, Value
from tfmigrate.semantics import catalog
from tfmigrate.semantics.model import Key, Model, Xla

_SCALAR = frozenset({0})


def function(call: LibraryCall) -> Value:
    if call.model.returns is Kind.TAPE:
        return call.record(values.of(Kind.TAPE, fresh=True))
    if call.model.returns is Kind.TENSOR_ARRAY:
        return call.record(_tensor_array(call))
    if call.model.family:
        return call.record(_holder_of_tensors(call))
    result = _tensor(call)
    return replace(call, model=_under_xla(call)).record(result)


def callback(call: LibraryCall) -> Value:
    """One that an edit has written. Its Python runs on each call, with the locals that it saw while it was traced."""
    w, (function, tensors, asked) = call.w, call.arguments.positional
    captured = []
    for scope in filter(None, map(w.project.scope, function.refs)):
        for node in ast.walk(scope.node):
            if isinstance(node, ast.Name) and w.module.scope_of(node).lookup(node.id) is w.frame.scope:
                with w.changed(recording=False):
                    captured.append(w.evaluate(node))
                w.walk.values[node] = captured[-1]
                w.use(node, captured[-1], "python")
    w.use(call.source(1), tensors, "data")
    results = [values.of(Kind.TENSOR, dtypes=dtype.dtypes, dynamic=True) for dtype in asked.leaves()]
    model = Model("op", xla_differences=frozenset({Xla.UNSUPPORTED}))
    noted = replace(call, model=model, arguments=replace(call.arguments, positional=[tensors, *captured]))
    return noted.record(results[0] if asked.only(Kind.DTYPE) else values.sequence(Kind.LIST, results))


def _tensor_array(call: LibraryCall) -> Value:
    size = call.arguments.get(1, "size")
    is_symbolic = bool(size and size.is_tensor and (call.w.open_shapes or not size.from_shape))
    grows = "dynamic_size" in call.arguments.keywords
    return values.of(Kind.TENSOR_ARRAY, fresh=True, dynamic=grows or is_symbolic)


def _holder_of_tensors(call: LibraryCall) -> Value:
    """A distribution, a bijector or a linear operator."""
    for key, value in call.arguments.each():
        is_setting = value.only(NUMBERS, Kind.STR) and not value.is_tensor
        call.w.use(call.source(key), value, "python" if is_setting else "data")
    call.w.work(call.node, 2)
    call.apply_functions(values.TENSOR)
    parameters = operators.tensor_from(call.given)
    refs = frozenset({call.name})
    return values.of(Kind.OBJECT, refs=refs, fresh=True, item=parameters, dynamic=parameters.dynamic)


def _tensor(call: LibraryCall) -> Value:
    word, given = call.word, call.given
    dtype = dtypes.asked_for(call.arguments)
    for key, value in call.arguments.each():
        _use(call, key, value, dtype)
    if word not in catalog.CONVERSIONS:
        call.w.work(call.node, 4 if word in catalog.SEVERAL_OPS else 1)
    result = operators.tensor_from(_of_one_dtype(call) or given[:1], producer=(word, None))
    result = result.but(dynamic=_is_dynamic(call), from_shape=word in catalog.SHAPE_OPS or result.from_shape)
    result = _ranked(call, _typed(call, result, dtype)).but(
        forms=catalog.forms_after(call.name, result.forms)
    )
    # A vectorized function is traced once, as straight code.
    applied = call.apply_functions(values.TENSOR, staged=word != "vectorized_map")
    if applied.kinds:
        call.w.work(call.node, 2)
        result = result.but(like=applied.like, dtypes=applied.dtypes)
    return values.NONE if call.model.returns is Kind.NONE else shaped_as_seen(call, result)


def _of_one_dtype(call: LibraryCall) -> list[Value]:
    shared = catalog.SAME_DTYPE.get(call.word, ())
    return [value for key, value in call.arguments.each() if key in shared]


def _typed(call: LibraryCall, result: Value, asked: Value) -> Value:
    word = call.word
    if asked.kinds:
        return result.but(like=asked.like, dtypes=asked.dtypes)
    if word in catalog.RESULT_DTYPES:
        return result.but(like=None, dtypes=frozenset({catalog.RESULT_DTYPES[word]}))
    if word in catalog.CONVERSIONS and call.given:
        return result.but(dtypes=dtypes.as_tensor(call.given[0]))
    is_other = call.model.changes_dtype or word == "range"
    return result.but(like=None, dtypes=frozenset()) if is_other and not _of_one_dtype(call) else result


def _ranked(call: LibraryCall, result: Value) -> Value:
    word, given = call.word, call.given
    if not given:
        return result
    if word in catalog.REDUCTIONS and len(given) == 1:
        return result.but(ranks=_SCALAR, dynamic=False)
    if word == "ensure_shape" and (sizes := given[-1].items) is not None:
        return result.but(ranks=frozenset({len(sizes)}), dynamic=result.dynamic and bool(sizes))
    if word in ("shape", "range"):
        return result.but(ranks=frozenset({1}))
    if word in catalog.ELEMENTWISE:
        return result.but(ranks=given[0].ranks)
    if word == "where" and len(given) == 3 and all(v.ranks == _SCALAR or v.only(NUMBERS) for v in given):
        return result.but(ranks=_SCALAR)
    if word in catalog.CONVERSIONS and given[0].only(NUMBERS):
        return result.but(ranks=_SCALAR, producer=(word, given[0]))
    return result


def _use(call: LibraryCall, key: Key, value: Value, dtype: Value) -> None:
    if partner := _partner(call, key, value, dtype):
        call.w.use(call.source(key), value, "operand", partner)
    else:
        call.w.use(call.source(key), value, "python" if _needs_the_value(call, key, value) else "data")


def _partner(call: LibraryCall, key: Key, value: Value, dtype: Value) -> Value | None:
    """The tensor whose dtype an argument takes."""
    word = call.word
    shared = catalog.SAME_DTYPE.get(word, ())
    # `matmul` converts its first argument before it looks at the second.
    goes_first = word in ("matmul", "matvec") and key in (0, "a")
    if key in shared and not goes_first:
        others = (v for other, v in call.arguments.each() if other in shared and other != key)
        return next((other for other in others if other.may_be(TENSORS)), None)
    if key == 0 and word == "cast" and value.only(NUMBERS) and not value.staged and is_from_an_edit(call):
        return values.of(Kind.TENSOR, dtypes=frozenset({"float64"}))
    if key == 0 and word == "convert_to_tensor" and dtype.kinds:
        return values.of(Kind.TENSOR, like=dtype.like, dtypes=dtype.dtypes)
    return _as_indices(value) if key in catalog.INDEX_ARGUMENTS.get(word, ()) else None


def is_from_an_edit(call: LibraryCall) -> bool:
    return call.w.module.origin(getattr(call.node, "func", call.node)) is None


def _as_indices(value: Value) -> Value | None:
    """The tensor that a Python list of indices can be handed over as."""
    item = value.item if value.only(Kind.LIST, Kind.TUPLE) else None
    if item is None or item.staged or not item.only(Kind.INT, Kind.ARRAY):
        return None
    are_whole = item.dtypes <= {"int32", "int64"}
    return values.of(Kind.TENSOR, dtypes=frozenset({item.dtype or "int64"})) if are_whole else None


def _needs_the_value(call: LibraryCall, key: Key, value: Value) -> bool:
    if key == 0 and call.word == "constant":
        return True
    if value.is_tensor:
        return False
    is_setting = key != 0 and value.only(NUMBERS, Kind.STR)
    return is_setting or call.word == "print" or key in catalog.SHAPE_ARGUMENTS.get(call.word, ())


def _is_dynamic(call: LibraryCall) -> bool:
    lengths = (
        value for key, value in call.arguments.each() if key in catalog.LENGTH_ARGUMENTS.get(call.word, ())
    )
    if _is_shaped_by_data(call) and not any(length.only(Kind.INT) for length in lengths):
        return True
    if call.word in catalog.SHAPE_OPS:
        return False
    keys = catalog.SHAPE_ARGUMENTS.get(call.word, ())
    sizes = [leaf for key, value in call.arguments.each() if key in keys for leaf in value.leaves()]
    # TensorFlow works out sizes that come from `tf.shape` of a tensor whose own shape it knows.
    if any(size.is_tensor and not size.from_shape for size in sizes):
        return True
    return any(leaf.dynamic for value in call.given for leaf in value.leaves())


def _is_shaped_by_data(call: LibraryCall) -> bool:
    finds_indices = call.word == "where" and len(call.given) == 1
    return finds_indices or call.word in catalog.DATA_SHAPED or call.model.has_open_shape


def _under_xla(call: LibraryCall) -> Model:
    """The model, with the differences that this call's arguments add or rule out."""
    differences = call.model.xla_differences
    if _is_shaped_by_data(call):
        differences |= {Xla.SHAPE_FROM_DATA}
    if call.word == "cast" and not _may_cast_nan_to_int(call):
        differences -= {Xla.DIFFERS_ON_NAN}
    if differences == call.model.xla_differences:
        return call.model
    return replace(call.model, xla_differences=differences)


def _may_cast_nan_to_int(call: LibraryCall) -> bool:
    source = call.given[0].dtypes if call.given else frozenset()
    target = dtypes.asked_for(call.arguments).dtypes
    may_be_float = not source or not source.isdisjoint(catalog.FLOATS)
    return may_be_float and (not target or not target <= catalog.FLOATS | {"bool"})


def shaped_as_seen(call: LibraryCall, result: Value) -> Value:
    seen = call.observed or values.NOTHING
    if seen.only(Kind.TENSOR):
        return result.but(
            dtypes=result.dtypes | seen.dtypes, ranks=result.ranks or seen.ranks, length=seen.length
        )
    if seen.only(NUMBERS, Kind.STR, Kind.DTYPE, Kind.SHAPE):
        return seen  # a question about a tensor, and no op
    if seen.only(values.CONTAINERS):
        item = values.join(seen.item or result, result) if result.dynamic else seen.item
        return seen.but(fresh=True, varies=False, item=item)
    return values.container(Kind.LIST, result) if call.model.returns is Kind.LIST else result
