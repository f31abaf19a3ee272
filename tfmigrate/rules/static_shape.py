"""A size that is unknown while tracing reads as None."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, rolling
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule
from tfmigrate.semantics import catalog

_STEP = "read a size with tf.shape"


def find(scene: Scene) -> Iterator[Hazard]:
    # Once it has met two ranks, `reduce_retracing` forgets the rank as well.
    for fact in scene.walk.facts if "open shapes" in scene.setting.levers else ():
        is_mask = isinstance(fact, facts.Call) and fact.name.endswith("boolean_mask")
        is_rank = (
            isinstance(fact, facts.Operation) and fact.operator == "StaticShape" and _reads_the_rank(fact)
        )
        if is_mask or is_rank:
            yield Hazard(fact, f"{fact.code} needs a rank, which a graph for many shapes may not know.")
    for fact in scene.walk.of(facts.Operation):
        if fact.operator == "StaticShape" and not _reads_the_rank(fact) and not _takes_none(fact):
            message = f"{fact.code} is not known while tracing, so a size would read as None."
            yield Hazard(fact, message, _at_run_time(scene, fact))


def _reads_the_rank(fact: facts.Fact) -> bool:
    parent = fact.module.parent(fact.node)
    is_length = isinstance(parent, ast.Call) and getattr(parent.func, "id", "") == "len"
    return (is_length and isinstance(fact.node, ast.Attribute)) or getattr(parent, "attr", "") in (
        "rank",
        "ndims",
    )


def _takes_none(fact: facts.Fact) -> bool:
    calls = (node for node in fact.module.enclosing(fact.node) if isinstance(node, ast.Call))
    return any(getattr(call.func, "attr", "") in ("ensure_shape", "set_loop_options") for call in calls)


def _at_run_time(scene: Scene, fact: facts.Fact) -> Edit | None:
    module, node, draft = fact.module, fact.node, Draft()
    tf, parent = draft.library(module, node), module.parent(node)
    if isinstance(node, ast.Attribute):
        size = f"{tf}.shape({module.text_of(node.value)})"
        if isinstance(parent, ast.Assign) and isinstance(target := parent.targets[0], ast.Tuple):
            if not all(_is_size(scene, fact, draft, part, tf) for part in target.elts):
                return None
            return draft.replace(module, node, f"{tf}.unstack({size}, {len(target.elts)})").edit(_STEP)
        if isinstance(parent, ast.Subscript) and scene.value(parent.slice).only(Kind.INT):
            node, size = parent, f"{size}[{module.text_of(parent.slice)}]"
    elif isinstance(node, ast.Call) and node.args:
        size = f"{tf}.shape({module.text_of(node.args[0])})[0]"
    else:
        return None
    if loop := _counted_loop(scene, fact, node):
        return rolling.into_graph(scene, loop)
    if not _takes_a_tensor(scene, fact, draft, node, tf):
        return None
    return draft.replace(module, node, size).edit(_STEP)


def _counted_loop(scene: Scene, fact: facts.Fact, size: ast.AST) -> facts.Iteration | None:
    headers = (
        (loop, loop.node.iter) for loop in scene.walk.of(facts.Iteration) if isinstance(loop.node, ast.For)
    )
    return next((loop for loop, header in headers if fact.module.contains(header, size)), None)


def _is_size(scene: Scene, fact: facts.Fact, draft: Draft, target: ast.expr, tf: str) -> bool:
    """Whether a name that is given a size can be given a tensor."""
    if not isinstance(target, ast.Name) or fact.scope.kind != "function":
        return False
    uses = (node for _, node in scene.project.global_uses(fact.scope, target.id))
    reads = [node for node in uses if isinstance(getattr(node, "ctx", None), ast.Load)]
    is_single = len(fact.scope.bindings.get(target.id, ())) == 1 or not reads
    return is_single and all(_takes_a_tensor(scene, fact, draft, read, tf) for read in reads)


def _takes_a_tensor(scene: Scene, fact: facts.Fact, draft: Draft, node: ast.AST, tf: str) -> bool:
    """Whether every consumer of a size accepts a tensor. Adds the casts that this needs."""
    module = fact.module
    if loop := _counted_loop(scene, fact, node):
        edit = rolling.into_graph(scene, loop)
        draft.splices += edit.splices if edit else ()
        return bool(edit)
    while isinstance(parent := module.parent(node), ast.BinOp) and scene.value(parent).only(Kind.INT):
        node = parent
    if isinstance(parent, ast.Compare):
        return all(scene.value(side).only(Kind.INT) for side in (parent.left, *parent.comparators))
    if isinstance(parent, ast.BinOp):
        return loops.cast_to_partner(scene, fact, draft, node, parent, tf)
    if isinstance(parent, ast.Assign):
        return len(parent.targets) == 1 and _is_size(scene, fact, draft, parent.targets[0], tf)
    if isinstance(parent, ast.Tuple | ast.List):
        node, parent = parent, module.parent(parent)
    call = module.parent(parent) if isinstance(parent, ast.keyword) else parent
    name = scene.project.resolve(module, call.func) or "" if isinstance(call, ast.Call) else ""
    if not isinstance(call, ast.Call) or not name.startswith("tensorflow."):
        return False
    key = parent.arg if isinstance(parent, ast.keyword) else call.args.index(node)  # type: ignore[arg-type]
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
    find=find,
)
