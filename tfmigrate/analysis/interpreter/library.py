"""What a call that leaves the project returns, and how it uses its arguments."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import attributes, builtin_calls, facts, operators, values
from tfmigrate.analysis.interpreter.values import NUMBERS, TENSORS, Kind, Value
from tfmigrate.analysis.interpreter.walker import Arguments, Walker
from tfmigrate.semantics import catalog
from tfmigrate.semantics.kinds import Effect

_TENSORS = values.container(Kind.LIST, values.TENSOR)
_SHAPE_CHECKS = (
    "is_compatible_with",
    "assert_is_compatible_with",
    "assert_has_rank",
    "with_rank",
    "is_fully_defined",
)
_LOGGERS = ("logging.", "absl.logging.", "tqdm.", "_io.", "matplotlib.")


def record(
    w: Walker,
    node: ast.AST,
    name: str,
    effect: Effect,
    receiver: Value | None,
    arguments: Arguments,
    result: Value,
) -> Value:
    w.note(facts.Call, node, name, effect, receiver, tuple(arguments.positional), arguments.keywords, result)
    return result


def _consume(w: Walker, node: ast.AST, arguments: Arguments, role: str) -> None:
    for key, value in arguments.each():
        w.use(arguments.nodes.get(key, node), value, role)


def _consume_items(w: Walker, node: ast.AST, arguments: Arguments) -> None:
    """NumPy reads the arrays in a list, where most Python only passes them on."""
    for key, value in arguments.each():
        for leaf in value.leaves() if value.may_be(values.CONTAINERS) else ():
            item = leaf.but(origins=leaf.origins | value.origins)
            w.use(arguments.nodes.get(key, node), item, "python")


def _python_result(
    w: Walker, node: ast.AST, default: Value, arguments: Arguments, receiver: Value | None
) -> Value:
    seen = w.observed(node) if isinstance(node, ast.Call) else None
    origins = arguments.origins | (receiver.origins if receiver else frozenset())
    return (seen or default).but(origins=origins, fresh=True)


def unknown(w: Walker, node: ast.AST, name: str, receiver: Value | None, arguments: Arguments) -> Value:
    _consume(w, node, arguments, "python")
    result = _python_result(w, node, values.UNKNOWN, arguments, receiver).but(fresh=False)
    logs = receiver and any(ref.startswith(_LOGGERS) for ref in receiver.refs)
    return record(w, node, name, "io" if logs else "unknown", receiver, arguments, result)


def function(w: Walker, node: ast.AST, name: str, arguments: Arguments) -> Value:
    effect = catalog.effect_of(name)
    if effect in ("op", "draw"):
        return record(w, node, name, effect, None, arguments, _op(w, node, name, arguments))
    if name.startswith("builtins.") and (result := builtin_calls.call(w, node, name[9:], arguments)):
        return record(w, node, name, effect, None, arguments, result)
    if name in ("tensorflow.function", "functools.partial") and arguments.positional:
        wrapped = arguments.positional[0]
        return record(w, node, name, effect, None, arguments, wrapped.but(fresh=True))
    _consume(w, node, arguments, "format" if effect == "print" else "python")
    kind = catalog.kind_made_by(name) or Kind.UNKNOWN
    if kind is Kind.ARRAY:
        _consume_items(w, node, arguments)
    default = values.of(kind, dtypes=_dtype_argument(arguments))
    if kind is Kind.ARRAY and not default.dtypes:
        default = default.but(dtypes=_numpy_dtypes(name, arguments))
    if kind is Kind.VARIABLE and not default.dtypes and arguments.positional:
        default = default.but(dtypes=_converted_dtypes(arguments.positional[0]))
    if kind in values.KERAS:
        default = default.but(refs=frozenset({name}))
    if name.startswith(("tensorflow.nest.", "itertools.", "functools.", "copy.", "operator.")):
        default = _through(w, node, name, arguments)
    elif effect == "pure" and not name.startswith(("tensorflow.", "keras.", "typing.", "builtins.")):
        effect = "leave" if any(value.has_tensor for _, value in arguments.each()) else effect
    if "out" in arguments.keywords:
        effect = "mutate"
    result = _python_result(w, node, default, arguments, None)
    if effect in ("random", "clock", "leave"):
        result = result.but(varies=True, origins=result.origins | {node})
    return record(w, node, name, effect, None, arguments, result)


def _through(w: Walker, node: ast.AST, name: str, arguments: Arguments) -> Value:
    """Helpers that pass their arguments' contents on, perhaps through a function."""
    leaves = [
        leaf for _, v in arguments.each() if not v.only(Kind.FUNCTION, Kind.LIBRARY) for leaf in v.leaves()
    ]
    item = values.join_all(leaves)
    applied = _call_function_arguments(w, node, arguments, item)
    if name.endswith("reduce") or name.startswith("operator."):
        return applied if applied.kinds else item
    kind = Kind.ITERATOR if name.startswith("itertools.") else Kind.LIST
    return values.container(kind, applied if applied.kinds else item)


def _call_function_arguments(
    w: Walker, node: ast.AST, arguments: Arguments, given: Value, staged: bool = False
) -> Value:
    results = []
    for key, value in arguments.each():
        for leaf in value.leaves() if key != "dtype" else ():
            own = leaf.may_be(Kind.FUNCTION, values.KERAS) or any(
                catalog.effect_of(r) == "op" for r in leaf.refs
            )
            if own and not leaf.may_be(Kind.DTYPE):
                with w.guarded(node, staged, repeats=True):
                    results.append(w.call(node, leaf, Arguments(spread=given)))
    return values.join_all(results)


def _dtype_argument(arguments: Arguments) -> frozenset[str]:
    return _dtype_value(arguments).dtypes


def _dtype_value(arguments: Arguments) -> Value:
    for key, value in arguments.each():
        if value.only(Kind.DTYPE):
            return value
        if isinstance(value.constant, str) and value.constant in catalog.DTYPES:
            return values.of(Kind.DTYPE, dtypes=frozenset({catalog.DTYPES[value.constant]}))
        if key in ("dtype", "output_type", "out_type") and not value.only(Kind.NONE):
            return values.of(Kind.DTYPE)
    return values.NOTHING


def _numpy_dtypes(name: str, arguments: Arguments) -> frozenset[str]:
    if name.endswith(("randint", "integers", "choice", "permutation", "argmax", "argmin", "arange")):
        return frozenset({"int64"})
    leaves = arguments.positional[0].leaves() if arguments.positional else []
    inherited = frozenset().union(*(leaf.dtypes for leaf in leaves))
    whole = name.endswith("array") and leaves and all(leaf.only(Kind.INT) for leaf in leaves)
    return inherited or frozenset({"int64" if whole else "float64"})


def _converted_dtypes(value: Value) -> frozenset[str]:
    leaves = value.leaves()
    inherited = frozenset().union(*(leaf.dtypes for leaf in leaves))
    if inherited or not leaves or not all(leaf.only(NUMBERS) for leaf in leaves):
        return inherited
    if any(leaf.may_be(Kind.FLOAT) for leaf in leaves):
        return frozenset({"float32"})
    return frozenset({"bool" if leaves[0].only(Kind.BOOL) else "int32"})


def _op(w: Walker, node: ast.AST, name: str, arguments: Arguments) -> Value:
    last = name.rpartition(".")[2]
    if kind := catalog.kind_made_by(name) if last[0].isupper() and not last.isupper() else None:
        size = arguments.get(1, "size") if kind is Kind.TENSOR_ARRAY else None
        is_open = "dynamic_size" in arguments.keywords or bool(
            size and size.is_tensor and not size.from_shape
        )
        return values.of(kind, fresh=True, dynamic=is_open or bool(size and size.is_tensor and w.open_shapes))
    given = [value for _, value in arguments.each()] + ([arguments.spread] if arguments.spread else [])
    dtype = _dtype_value(arguments)
    _use_in_op(w, node, last, arguments, dtype)
    if last not in catalog.CONVERSIONS:
        w.work(node, 4 if catalog.SEVERAL_OPS.fullmatch(last) else 1)
    shared = [v for key, v in arguments.each() if key in catalog.SAME_DTYPE.get(last, ())]
    result = operators.tensor_from(shared or given[:1] or given, producer=(last, None))
    result = result.but(
        dynamic=_is_dynamic(last, arguments, given), from_shape=last in catalog.SHAPE_OPS or result.from_shape
    )
    if dtype.kinds:
        result = result.but(like=dtype.like, dtypes=dtype.dtypes)
    elif last in catalog.RESULT_DTYPES:
        result = result.but(like=None, dtypes=frozenset({catalog.RESULT_DTYPES[last]}))
    elif last in catalog.CONVERSIONS and given:
        result = result.but(dtypes=_converted_dtypes(given[0]))
    elif catalog.OTHER_DTYPE.fullmatch(last) or (last in ("where", "fill", "range") and not shared):
        result = result.but(like=None, dtypes=frozenset())
    if last in catalog.REDUCTIONS and len(given) == 1:
        result = result.but(ranks=frozenset({0}), dynamic=False)
    elif last in catalog.ELEMENTWISE and given:
        result = result.but(ranks=given[0].ranks)
    elif last in catalog.CONVERSIONS and given and given[0].only(NUMBERS):
        result = result.but(ranks=frozenset({0}), producer=(last, given[0]))
    applied = _call_function_arguments(w, node, arguments, values.TENSOR, staged=last != "vectorized_map")
    if applied.kinds:
        w.work(node, 2)
        result = result.but(like=applied.like, dtypes=applied.dtypes)
    if last == "print" or last.startswith("assert") or last == "Assert":
        return values.NONE
    return _shaped_as_seen(w, node, result, several=last in catalog.SEVERAL_RESULTS)


def _use_in_op(w: Walker, node: ast.AST, last: str, arguments: Arguments, dtype: Value) -> None:
    shared = catalog.SAME_DTYPE.get(last, ())
    for key, value in arguments.each():
        source = arguments.nodes.get(key, node)
        others = [
            v for other, v in arguments.each() if other in shared and other != key and v.may_be(TENSORS)
        ]
        # `matmul` converts its first argument before it looks at the second.
        if key in shared and others and not (last in ("matmul", "matvec") and key in (0, "a")):
            w.use(source, value, "operand", others[0])
        elif (key == 0 and last == "constant") or (last == "print" and not value.is_tensor):
            w.use(source, value, "python")
        elif key == 0 and last == "convert_to_tensor" and dtype.kinds:
            w.use(source, value, "operand", values.of(Kind.TENSOR, like=dtype.like, dtypes=dtype.dtypes))
        elif key in catalog.INDEX_ARGUMENTS.get(last, ()) and (indices := _index_type(value)):
            w.use(source, value, "operand", indices)
        elif value.only(NUMBERS, Kind.STR) and key != 0 or key in catalog.SHAPE_ARGUMENTS.get(last, ()):
            w.use(source, value, "python" if not value.is_tensor else "data")
        else:
            w.use(source, value, "data")


def _index_type(value: Value) -> Value | None:
    """The tensor that a Python list of indices can be handed over as."""
    item = value.item if value.only(Kind.LIST, Kind.TUPLE) else None
    if item and item.only(Kind.INT, Kind.ARRAY) and item.dtypes <= {"int32", "int64"} and not item.staged:
        return values.of(Kind.TENSOR, dtypes=frozenset({item.dtype or "int64"}))
    return None


def _is_dynamic(last: str, arguments: Arguments, given: list[Value]) -> bool:
    if last in catalog.DATA_SHAPED or (last == "where" and len(given) == 1):
        return True
    if last in catalog.SHAPE_OPS:
        return False
    sized = [v for key, v in arguments.each() if key in catalog.SHAPE_ARGUMENTS.get(last, ())]
    # TensorFlow works out sizes that come from `tf.shape` of a tensor whose own shape it knows.
    by_value = any(leaf.is_tensor and not leaf.from_shape for value in sized for leaf in value.leaves())
    return by_value or any(leaf.dynamic for value in given for leaf in value.leaves())


def _shaped_as_seen(w: Walker, node: ast.AST, result: Value, several: bool = False) -> Value:
    seen = w.observed(node) if isinstance(node, ast.Call) else None
    if seen and seen.only(Kind.TENSOR):
        return result.but(
            dtypes=result.dtypes | seen.dtypes, ranks=result.ranks or seen.ranks, length=seen.length
        )
    if seen and seen.only(NUMBERS, Kind.STR, Kind.DTYPE, Kind.SHAPE):
        return seen  # a question about a tensor, and no op
    if seen and seen.only(values.CONTAINERS):
        return seen.but(
            fresh=True,
            varies=False,
            item=values.join(seen.item or result, result) if result.dynamic else seen.item,
        )
    return values.container(Kind.LIST, result) if several else result


def keras_call(w: Walker, node: ast.AST, callee: Value, arguments: Arguments) -> Value:
    _consume(w, node, arguments, "data")
    w.work(node, 10 if callee.may_be(Kind.LAYER) else 6)
    dynamic = any(leaf.dynamic for _, value in arguments.each() for leaf in value.leaves())
    result = _shaped_as_seen(w, node, values.of(Kind.TENSOR, dynamic=dynamic and callee.may_be(Kind.LAYER)))
    return record(w, node, "()", "op", callee, arguments, result)


def follow_callbacks(w: Walker, node: ast.AST) -> None:
    """Walk the project's layers, losses and activations that Keras was seen to call from here."""
    entered = (
        {fact.function.ref for fact in w.walk.of(facts.Enter) if fact.top is w.top} if w.recording else None
    )
    for ref in sorted(w.observations.callbacks(w.module, node) - entered if entered is not None else ()):
        function = w.project.scope(ref)
        if function and function.name not in ("build", "__init__", "compute_output_shape", "get_config"):
            w.call(node, values.of(Kind.FUNCTION, refs=frozenset({ref})), Arguments(spread=values.UNKNOWN))


def method(w: Walker, node: ast.AST, receiver: Value, name: str, arguments: Arguments) -> Value:
    holder = node.func.value if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else node
    for kind, methods in catalog.OP_METHODS.items():
        # `v[0].assign(…)` is a method of a tensor.
        if name in methods and (receiver.may_be(kind) or (name == "assign" and receiver.may_be(Kind.TENSOR))):
            w.work(node, methods[name])
            result = _op_method(w, node, kind, receiver, name, arguments)
            follow_callbacks(w, node)
            return record(w, node, f".{name}", "op", receiver, arguments, result)
    if receiver.may_be(TENSORS) and name in ("get_shape", "set_shape", "ref"):
        return attributes.shape_of(w, node, receiver) if name == "get_shape" else values.NONE
    effect, default = _python_method(w, holder, receiver, name, arguments)
    if effect == "unknown":
        return unknown(w, node, f".{name}", receiver, arguments)
    w.use(holder, receiver, "python")
    if effect != "mutate" or not receiver.fresh:
        _consume(w, node, arguments, "format" if name == "format" else "python")
    result = _python_result(w, node, default, arguments, receiver)
    if receiver.may_be(values.CONTAINERS) and name in ("get", "pop", "setdefault"):
        result = result.but(fresh=False) if not receiver.fresh else default
    elif receiver.may_be(values.CONTAINERS, Kind.SHAPE):
        result = default.but(origins=result.origins, dynamic=receiver.dynamic)
    if effect in ("random", "leave"):
        result = result.but(varies=True, origins=result.origins | {node})
    return record(w, node, f".{name}", effect, receiver, arguments, result)


def _op_method(
    w: Walker, node: ast.AST, kind: Kind, receiver: Value, name: str, arguments: Arguments
) -> Value:
    if name.startswith("assign") and arguments.positional:
        w.use(arguments.nodes.get(0, node), arguments.positional[0], "operand", receiver)
        return receiver.but(path=None, origins=frozenset())
    if kind is Kind.STRATEGY and name == "run" and arguments.positional:
        given = arguments.get(1, "args") or values.sequence(Kind.TUPLE, [])
        spread = None if given.items is not None else operators.element(given)
        w.work(node, 3)
        return w.call(node, arguments.positional[0], Arguments(given.items or (), spread=spread))
    _consume(w, node, arguments, "data")
    _call_function_arguments(w, node, arguments, values.TENSOR)
    if kind is Kind.TAPE and name in ("gradient", "jacobian", "batch_jacobian"):
        return _shaped_like(arguments.get(1, "sources") or values.TENSOR)
    if name in (
        "watch",
        "reset_state",
        "reset_states",
        "update_state",
        "apply_gradients",
        "apply",
        "minimize",
    ):
        return values.NONE
    if name in ("write", "unstack", "scatter", "stop_recording"):
        return receiver.but(dynamic=any(value.dynamic for value in (receiver, *arguments.positional)))
    if name in ("get_layer", "watched_variables"):
        return (
            values.of(Kind.LAYER)
            if name == "get_layer"
            else values.container(Kind.TUPLE, values.of(Kind.VARIABLE))
        )
    result = operators.tensor_from([receiver], dynamic=receiver.dynamic)
    return _shaped_as_seen(w, node, result)


def _shaped_like(sources: Value) -> Value:
    if sources.items is not None and sources.only(values.CONTAINERS):
        return values.sequence(Kind.LIST, map(_shaped_like, sources.items)).but(kinds=sources.kinds)
    if sources.may_be(values.CONTAINERS):
        return values.container(Kind.LIST, _shaped_like(sources.item or values.TENSOR)).but(
            kinds=sources.kinds
        )
    return operators.tensor_from([sources], ranks=sources.ranks, guessed=False)


def _python_method(
    w: Walker, holder: ast.AST, receiver: Value, name: str, arguments: Arguments
) -> tuple[Effect, Value]:
    first = arguments.get(0)
    if receiver.may_be(TENSORS) and name == "numpy":
        return "leave", values.of(Kind.ARRAY, dtypes=receiver.dtypes, ranks=receiver.ranks)
    if receiver.may_be(Kind.RNG):
        return "random", values.of(
            Kind.ARRAY, dtypes=_dtype_argument(arguments) or _numpy_dtypes(name, Arguments())
        )
    if receiver.may_be(Kind.ITERATOR) and name in ("get_next", "__next__", "next", "send"):
        return "next", operators.element(receiver)
    if receiver.may_be(Kind.DATASET):
        return "eager", values.of(Kind.ITERATOR if "iterator" in name else Kind.DATASET)
    if receiver.may_be(values.KERAS, Kind.GENERATOR, Kind.STRATEGY) and not receiver.may_be(Kind.UNKNOWN):
        return "eager", values.of(Kind.ARRAY if name.startswith("predict") else Kind.UNKNOWN)
    if receiver.only(Kind.SHAPE, Kind.TUPLE) and name in (
        "as_list",
        "concatenate",
        "num_elements",
        *_SHAPE_CHECKS,
    ):
        return "pure", values.of(Kind.INT if name == "num_elements" else Kind.SHAPE)
    if receiver.only(Kind.STR, Kind.NONE):
        kind = Kind.BOOL if name.startswith(("is", "starts", "ends")) else Kind.STR
        return "pure", values.container(Kind.LIST, values.of(kind)) if "split" in name else values.of(kind)
    if receiver.only(values.CONTAINERS, Kind.ARRAY, Kind.NONE) and name in catalog.MUTATING_METHODS:
        if first and name not in ("pop", "remove"):
            added = arguments.positional[-1]
            operators.grow(w, holder, operators.element(added) if name in ("extend", "update") else added)
        gives_item = name in ("pop", "setdefault", "popleft")
        return "mutate", operators.element(receiver) if gives_item else values.NONE
    if receiver.only(values.CONTAINERS, Kind.NONE):
        return "pure", _container_method(receiver, name, arguments)
    if receiver.only(Kind.ARRAY, NUMBERS, Kind.NONE) and name not in ("tofile", "dump"):
        if name in ("tolist", "item"):
            number = values.of(Kind.FLOAT)
            return "pure", values.container(Kind.LIST, number) if name == "tolist" else number
        return "pure", values.of(Kind.ARRAY, dtypes=_dtype_argument(arguments) or receiver.dtypes)
    return "unknown", values.UNKNOWN


def _container_method(receiver: Value, name: str, arguments: Arguments) -> Value:
    item, key = operators.element(receiver), values.of(Kind.STR, Kind.INT)
    if name == "get":
        return values.join(values.known(item), arguments.get(1) or values.NONE)
    if name in ("keys", "values", "items"):
        return values.container(
            Kind.VIEW, {"keys": key, "values": item}.get(name) or values.sequence(Kind.TUPLE, [key, item])
        )
    if name == "copy":
        return receiver.but(fresh=True, path=None)
    return values.of(Kind.INT if name in ("index", "count") else Kind.UNKNOWN)
