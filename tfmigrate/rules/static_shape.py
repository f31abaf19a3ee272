"""A size that is unknown while tracing reads as None."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.signatures import argument_for
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import sizes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, rolling
from tfmigrate.rewrite.code import Part, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule
from tfmigrate.semantics import catalog

_LABEL = "read a size with tf.shape"
_SMALL_FACTOR = 10


def find(scene: Scene) -> Iterator[Hazard]:
    # Once it has met two ranks, `reduce_retracing` forgets the rank as well.
    if scene.setting.aim.open_shapes and not scene.setting.aim.in_keras:
        for fact in filter(_needs_a_rank, scene.walk.facts):
            yield Hazard(fact, f"{fact.code} needs a rank, which a graph for many shapes may not know.")
    for fact in scene.walk.of(facts.Operation):
        if fact.operator != "StaticShape" or _reads_the_rank(fact) or _takes_none(fact):
            continue
        if not _stays_known(scene, fact):
            message = f"{fact.code} is not known while tracing, so a size would read as None."
            yield Hazard(fact, message, _Repair(scene, fact).edit())


def _stays_known(scene: Scene, fact: facts.Fact) -> bool:
    """`reduce_retracing` forgets only the sizes that differ between calls, and the code fixes these."""
    if scene.setting.aim.in_keras:
        return _is_past_the_rows(scene, fact)
    match fact.node:
        case ast.Attribute(tensor) | ast.Call(_, [tensor]) if scene.setting.aim.open_shapes:
            seen = scene.region.analysis.observations.at(fact.module, tensor)
            is_known = not scene.region.walk.values.get(tensor, scene.value(tensor)).dynamic
            return (
                is_known and bool(seen and seen.distinct == 1) and not sizes.of(scene, fact, tensor).sources
            )
    return False


def _is_past_the_rows(scene: Scene, fact: facts.Fact) -> bool:
    """Keras forgets the number of rows. Verification shows that it knew a later size of a line that ran."""
    match fact.node, fact.module.parent(fact.node):
        case ast.Attribute(tensor), ast.Subscript(_, axis) if flow.whole_number(axis):
            observations = scene.region.analysis.observations
            seen = observations.at(fact.module, tensor)
            is_known = not scene.region.walk.values.get(tensor, scene.value(tensor)).dynamic
            return is_known and bool(seen and not seen.varies and min(seen.ranks, default=0) > 1)
    return False


def _needs_a_rank(fact: facts.Fact) -> bool:
    if isinstance(fact, facts.Call):
        return fact.name.endswith("boolean_mask")
    return isinstance(fact, facts.Operation) and fact.operator == "StaticShape" and _reads_the_rank(fact)


def _reads_the_rank(fact: facts.Fact) -> bool:
    match fact.node, fact.module.parent(fact.node):
        case (ast.Attribute(), ast.Call(ast.Name("len"))) | (_, ast.Attribute(_, "rank" | "ndims")):
            return True
    return False


def _takes_none(fact: facts.Fact) -> bool:
    calls = (node for node in fact.module.enclosing(fact.node) if isinstance(node, ast.Call))
    return any(getattr(call.func, "attr", "") in ("ensure_shape", "set_loop_options") for call in calls)


class _Repair:
    """Reads a size when the graph runs, if every consumer of it accepts a tensor."""

    def __init__(self, scene: Scene, fact: facts.Fact, draft: Draft | None = None) -> None:
        self._scene, self._fact, self._module = scene, fact, fact.module
        self._draft = draft.in_module(fact.module) if draft else Draft(fact.module)
        self._rolling: Edit | None = None

    def edit(self) -> Edit | None:
        node = self._fact.node
        match node, self._module.parent(node):
            case ast.Attribute(tensor), ast.Assign([ast.Tuple(targets)]):
                unpacked = code("tf.unstack(tf.shape({tensor}), {rank})", tensor=tensor, rank=len(targets))
                return self._with(node, unpacked) if all(map(self._can_hold_a_tensor, targets)) else None
            case ast.Attribute(tensor), ast.Subscript(_, axis) as size if self._scene.value(axis).only(
                Kind.INT
            ):
                return self._read(size, code("tf.shape({tensor})[{axis}]", tensor=tensor, axis=axis))
            case ast.Attribute(tensor), _:
                return self._read(node, code("tf.shape({tensor})", tensor=tensor))
            case ast.Call(_, [tensor, *_]), _:
                return self._read(node, code("tf.shape({tensor})[0]", tensor=tensor))
        return None

    def _read(self, node: ast.AST, size: Part) -> Edit | None:
        if loop := self._counted_loop(node):
            return rolling.into_graph(self._scene, loop) or None
        return self._with(node, size) if self._takes_a_tensor(node) else None

    def _with(self, node: ast.AST, size: Part) -> Edit:
        edit = self._draft.replace(node, size).edit(_LABEL)
        return replace(edit, outcome=self._rolling.outcome) if self._rolling else edit

    def _counted_loop(self, size: ast.AST) -> facts.Iteration | None:
        for loop in self._scene.walk.of(facts.Iteration):
            if isinstance(loop.node, ast.For) and self._module.contains(loop.node.iter, size):
                return loop
        return None

    def _can_hold_a_tensor(self, target: ast.expr) -> bool:
        scope = self._fact.scope
        if not isinstance(target, ast.Name) or scope.kind != "function":
            return False
        uses = (node for _, node in self._scene.project.global_uses(scope, target.id))
        reads = [node for node in uses if isinstance(getattr(node, "ctx", None), ast.Load)]
        if reads and len(scope.bindings.get(target.id, ())) != 1:
            return False
        return all(map(self._takes_a_tensor, reads))

    def _takes_a_tensor(self, node: ast.AST) -> bool:
        """Adds the casts, and rolls the loops, that this needs."""
        scene = self._scene
        if loop := self._counted_loop(node):
            self._rolling = rolling.into_graph(scene, loop) or None
            self._draft.changes += self._rolling.changes if self._rolling else ()
            return self._rolling is not None
        match self._module.parent(node):
            case ast.BinOp() as parent if scene.value(parent).only(Kind.INT):
                if self._may_outgrow_int32(parent):
                    self._draft.wrap(node, "tf.cast({inner}, tf.int64)")
                return self._takes_a_tensor(parent)
            case ast.BinOp() as parent:
                return loops.cast_to_partner(scene, self._fact, self._draft, node, parent)
            case ast.Compare(left, _, others):
                return all(scene.value(side).only(Kind.INT) for side in (left, *others))
            case ast.Assign([target]):
                return self._can_hold_a_tensor(target)
            case ast.Tuple() as items if own := self._target_of(items, node):
                return self._can_hold_a_tensor(own)
            case ast.Tuple() | ast.List() as items:
                return self._is_shape_argument(items)
            case ast.Call() as call if parameters := self._parameters_given(call, node):
                return all(_Repair(scene, inner, self._draft)._parameter_takes(p) for inner, p in parameters)
        return self._is_shape_argument(node)

    def _may_outgrow_int32(self, operation: ast.BinOp) -> bool:
        """A product of sizes, such as a number of pairs, that scales a tensor and is no size itself."""
        multiplies = isinstance(operation.op, ast.Mult | ast.Pow | ast.LShift)
        is_doubling = isinstance(operation.op, ast.Mult) and any(
            isinstance(side, ast.Constant) and side.value in range(_SMALL_FACTOR)
            for side in (operation.left, operation.right)
        )
        return multiplies and not is_doubling and self._scales_a_tensor(operation)

    def _scales_a_tensor(self, node: ast.AST) -> bool:
        match parent := self._module.parent(node):
            case ast.BinOp() if parent:
                return self._scene.value(parent).may_be(Kind.TENSOR) or self._scales_a_tensor(parent)
            case ast.Assign([ast.Name(name)]):
                uses = self._scene.project.global_uses(self._fact.scope, name)
                reads = [use for _, use in uses if not self._module.contains(parent, use)]
                return bool(reads) and all(isinstance(self._module.parent(read), ast.BinOp) for read in reads)
        return False

    def _target_of(self, values: ast.Tuple, node: ast.AST) -> ast.expr | None:
        match self._module.parent(values):
            case ast.Assign([ast.Tuple(targets)]) if len(targets) == len(values.elts):
                return next(
                    target for target, value in zip(targets, values.elts, strict=True) if value is node
                )
        return None

    def _parameters_given(self, call: ast.Call, node: ast.AST) -> list[tuple[facts.Fact, ast.arg]]:
        """For each of the project's functions that the call can reach, a fact inside it and the parameter."""
        found: list[tuple[facts.Fact, ast.arg]] = []
        for enter in (fact for fact in self._scene.walk.of(facts.Enter) if fact.node is call):
            function = enter.function
            given = [p for p in function.parameters if argument_for(function, p, call) is node]
            if not given or enter.problem:
                return []
            found.append((replace(enter, scope=function, via=(*enter.via, call)), given[0]))
        return found

    def _parameter_takes(self, parameter: ast.arg) -> bool:
        return self._can_hold_a_tensor(ast.Name(parameter.arg))

    def _is_shape_argument(self, node: ast.AST) -> bool:
        parent = self._module.parent(node)
        call = self._module.parent(parent) if isinstance(parent, ast.keyword) else parent
        if not isinstance(call, ast.Call):
            return False
        name = self._scene.project.resolve(self._module, call.func) or ""
        if not name.startswith("tensorflow."):
            return False
        key = parent.arg if isinstance(parent, ast.keyword) else [*call.args].index(node)  # type: ignore[arg-type]
        return key in catalog.SHAPE_ARGUMENTS.get(name.rpartition(".")[2], ()) or name == "tensorflow.cast"


RULE = Rule(
    name="static-shape",
    summary="Unknown sizes read as None",
    reason="After an op such as `boolean_mask`, or under `reduce_retracing`, `x.shape[0]` is None while tracing, and a "
    "test of it is silently false. It becomes `tf.shape(x)[0]` wherever a tensor will do.",
    advice="Use tf.shape.",
    example="""
        def step(x):
            kept = tf.boolean_mask(x, x > 0)
            if kept.shape[0] == 0:
                return tf.constant(0.0)
            return tf.reduce_mean(kept)

        print(f"{step(tf.constant([1.0, -2.0])):.1f}")
        print(f"{step(tf.constant([-1.0, -2.0])):.1f}")
    """,
    harmless="""
        def step(x):
            if x.shape[0] == 0:
                return tf.constant(0.0)
            return tf.reduce_mean(tf.boolean_mask(x, x > 0))

        step(tf.constant([1.0, -2.0]))
    """,
    find=find,
)
