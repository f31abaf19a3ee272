"""The indices that TensorFlow's own kernels check and XLA does not, each with the size that it has to stay below."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import bounds, definitions, layers, spelling
from tfmigrate.analysis.state.scene import Scene

_TABLES = {"tensorflow.gather": ("params", "indices"), "tensorflow.nn.embedding_lookup": ("params", "ids")}
_LABELS = {
    "sparse_softmax_cross_entropy_with_logits": ("labels", "logits"),
    "sparse_categorical_crossentropy": ("y_true", "y_pred", "from_logits"),
}
_LOSS = "SparseCategoricalCrossentropy"
_PLAIN_SETTINGS = {"from_logits", "reduction", "name"}


class Size(Enum):
    """Where the holder has it."""

    AXIS = auto()
    EMBEDDING = auto()
    FIRST_LAYER = auto()


@dataclass(frozen=True, eq=False)
class Lookup:
    fact: facts.Fact
    indices: ast.expr
    value: Value  # of the indices
    holder: ast.expr
    size: Size = Size.AXIS
    axis: int = 0
    counts_from_the_end: bool = False
    needs_a_gather: bool = False  # XLA would compile a slice again for each value of its index


def unproven(scene: Scene) -> Iterator[Lookup]:
    """Those that are not in range by construction."""
    return filter(None, (of(scene, fact) for fact in scene.walk.facts))


def of(scene: Scene, fact: facts.Fact) -> Lookup | None:
    if isinstance(fact, facts.Operation) and fact.operator == "Subscript":
        return _of_item(scene, fact)
    if not isinstance(fact, facts.Call) or fact.effect != "op" or not isinstance(fact.node, ast.Call):
        return None
    if fact.name in _TABLES:
        return None if bounds.of_call(scene, fact) else _of_table(fact, fact.node)
    if parameters := _LABELS.get(fact.name.rpartition(".")[2]):
        return _of_labels(fact, fact.node, parameters)
    return _of_keras(scene, fact, fact.node, fact.receiver) if fact.name == "()" and fact.receiver else None


def _value(call: facts.Call, node: ast.Call, argument: ast.expr) -> Value:
    keyword = next((own.arg for own in node.keywords if own.value is argument), None)
    return call.keywords[keyword] if keyword else call.args[node.args.index(argument)]


def _is_dense(value: Value) -> bool:
    return value.only(values.TENSORS) and not value.forms


def _of_table(call: facts.Call, node: ast.Call) -> Lookup | None:
    table, indices = _TABLES[call.name]
    given = spelling.arguments(node, table, indices) or {}
    numbers = {name: flow.whole_number(given[name]) for name in given.keys() - {table, indices}}
    if (
        not given.keys() >= {table, indices}
        or numbers.keys() - {"axis", "batch_dims"}
        or None in numbers.values()
    ):
        return None
    rows = _value(call, node, given[table])
    if not _is_dense(rows) or rows.dynamic:
        return None
    axis = numbers.get("axis", numbers.get("batch_dims")) or 0
    return Lookup(call, given[indices], _value(call, node, given[indices]), given[table], axis=axis)


def _of_labels(call: facts.Call, node: ast.Call, parameters: tuple[str, ...]) -> Lookup | None:
    given, (labels, scores, *_) = spelling.arguments(node, *parameters) or {}, parameters
    if not {labels, scores} <= given.keys() <= set(parameters) or not _is_dense(
        _value(call, node, given[scores])
    ):
        return None
    return Lookup(call, given[labels], _value(call, node, given[labels]), given[scores], axis=-1)


def _of_keras(scene: Scene, call: facts.Call, node: ast.Call, holder: Value) -> Lookup | None:
    analysis = scene.region.analysis
    if holder.only(Kind.LOSS) and holder.refs and all(ref.endswith(f".{_LOSS}") for ref in holder.refs):
        made = [part.made and part.made[1] for part in layers.parts(analysis, call)]
        is_plain = all(
            own and len(own.args) < 2 and {k.arg for k in own.keywords} <= _PLAIN_SETTINGS for own in made
        )
        return _of_labels(call, node, ("y_true", "y_pred", "sample_weight")) if is_plain else None
    if not node.args or isinstance(node.args[0], ast.Starred):
        return None
    wraps = not analysis.observations.has_keras_2_layer  # Keras 3 counts a negative index from the end
    if layers.is_only(holder, "Embedding"):
        return Lookup(call, node.args[0], call.args[0], node.func, Size.EMBEDDING, counts_from_the_end=wraps)
    if layers.is_only(holder, "Sequential") and _starts_with_its_embedding(scene, call.module, node.func):
        return Lookup(
            call, node.args[0], call.args[0], node.func, Size.FIRST_LAYER, counts_from_the_end=wraps
        )
    return None


def _starts_with_its_embedding(scene: Scene, module: Module, model: ast.expr) -> bool:
    """It is made from a written list of Keras's own layers, of which the first and no other looks anything up."""
    analysis = scene.region.analysis
    if _may_add_a_layer(scene, module):
        return False
    made = layers.makers(analysis, module, model) or definitions.makers(analysis, module, model)
    for home, call in made:
        match call:
            case ast.Call(_, [ast.List(items), *_]) if all(isinstance(item, ast.Call) for item in items):
                names = [scene.project.resolve(home, getattr(item, "func", item)) or "" for item in items]
            case _:
                return False
        words = [name.rpartition(".")[2] for name in names if not name.endswith((".Input", ".InputLayer"))]
        if words[:1] != ["Embedding"] or not all(name.startswith("keras.") for name in names):
            return False
        if any(layers.looks_up(name) for name in names[len(names) - len(words) + 1 :]):
            return False
    return True


def _may_add_a_layer(scene: Scene, module: Module) -> bool:
    project, analysis = scene.project, scene.region.analysis
    return any(
        analysis.value_of(home, method.value).may_be(Kind.LAYER, Kind.UNKNOWN)
        for home in filter(project.parses, project.related(module))
        for method in home.index.attributes.get("add", ())
        if not project.resolve(home, method)
    )


def _of_item(scene: Scene, item: facts.Operation) -> Lookup | None:
    """`tensor[index]` or `tensor[:, index]`, for one index that is a tensor."""
    node, (tensor, index) = item.node, item.operands
    if not isinstance(node, ast.Subscript) or not _is_dense(tensor) or tensor.dynamic or not index.has_tensor:
        return None
    parts = list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
    given = index.items if isinstance(node.slice, ast.Tuple) else (index,)
    staged = [axis for axis, value in enumerate(given or ()) if value.has_tensor]
    if not given or len(staged) != 1 or bounds.of_item(scene, item):
        return None
    (axis,) = staged
    if any(map(bounds.shifts_axes, parts[:axis])) or isinstance(parts[axis], ast.Slice):
        return None
    own = given[axis]
    if not own.only(Kind.INT) and not (own.dtypes <= {"int32", "int64"} and (own.dtypes or own.ranks == {0})):
        return None
    is_by_data = not _is_a_counter(scene, item, parts[axis])
    if is_by_data and not _can_be_gathered(scene, item, parts, axis):
        return None
    return Lookup(item, parts[axis], own, node.value, Size.AXIS, axis, True, is_by_data)


def _is_a_counter(scene: Scene, item: facts.Operation, index: ast.AST) -> bool:
    loops = [guard.node for guard in item.guards if isinstance(guard.node, ast.For)]
    ranges = [
        loop for loop in loops if isinstance(loop.iter, ast.Call) and last_word(loop.iter.func) == "range"
    ]
    is_arithmetic = not any(isinstance(part, ast.Subscript | ast.Call) for part in ast.walk(index))
    tensors = {
        part.id for part in ast.walk(index) if isinstance(part, ast.Name) and scene.value(part).is_tensor
    }
    return is_arithmetic and tensors <= flow.binds(*(loop.target for loop in ranges))


def _can_be_gathered(scene: Scene, item: facts.Operation, parts: list[ast.expr], axis: int) -> bool:
    """In a callee, the gather would lose the error for its other callers."""
    others = [part for at, part in enumerate(parts) if at != axis]
    are_whole = all(isinstance(part, ast.Slice) and not any(ast.iter_child_nodes(part)) for part in others)
    inner = (part.slice for part in ast.walk(parts[axis]) if isinstance(part, ast.Subscript))
    is_outermost = all(_is_a_counter(scene, item, index) for index in inner)
    return (
        not item.via
        and are_whole
        and is_outermost
        and isinstance(getattr(item.node, "value", None), ast.Name | ast.Attribute)
    )
