"""Small edits that let a loop be traced."""

from __future__ import annotations

import ast

from tfmigrate.analysis import facts, flow, values
from tfmigrate.analysis.module import Loop, Module
from tfmigrate.analysis.scene import Scene
from tfmigrate.analysis.values import Kind, Value
from tfmigrate.rewrite import text
from tfmigrate.rewrite.edit import Draft, Edit


def unstacked(module: Module, node: ast.expr, over: Value) -> Edit | None:
    draft, written = Draft(), module.text_of(node)
    tf = draft.library(module, node)
    if over.only(values.TENSORS):
        return draft.replace(module, node, f"{tf}.unstack({written})").edit(
            f"unstacked `{module.brief(node)}`"
        )
    if not isinstance(node, ast.Name):
        return None
    choice = f"({tf}.unstack({written}) if {tf}.is_tensor({written}) else {written})"
    return draft.replace(module, node, choice).edit(f"unstacked `{written}`")


def dtype_of(scene: Scene, fact: facts.Fact, value: Value, tf: str) -> str | None:
    """`like` is an expression of the region's own, so a callee cannot use it."""
    if value.like and not fact.via and not flow.reads(ast.parse(value.like)) & flow.binds(*scene.region.body):
        return f"{value.like}.dtype"
    return value.dtype and f"{tf}.{value.dtype}"


def typed_start(scene: Scene, loop: facts.Iteration, name: str, after: Value) -> Edit | None:
    module, node, draft = loop.module, loop.node, Draft()
    assert isinstance(node, Loop)
    tf = draft.library(module, node)
    dtype = dtype_of(scene, loop, after, tf)
    if dtype is None or after.ranks != {0} or not text.owns_lines(module, node):
        return None
    block = module.block(node)
    setter = next(
        (s for s in reversed(block[: block.index(node)]) if name in flow.binds(s) | flow.reads(s)), None
    )
    if isinstance(setter, ast.Assign) and [getattr(target, "id", "") for target in setter.targets] == [name]:
        draft.replace(module, setter.value, f"{tf}.constant({module.text_of(setter.value)}, {dtype})")
    else:
        draft.before(module, node, f"{name} = {tf}.convert_to_tensor({name}, {dtype})")
    return draft.edit(f"started `{name}` as a tensor")


def placeholder(scene: Scene, loop: facts.Iteration, name: str, after: Value) -> Edit | None:
    """A value for a name that the loop's first turn is sure to replace."""
    module, node, draft = loop.module, loop.node, Draft()
    assert isinstance(node, Loop)
    runs = constant_turns(scene, loop) > 0 or (
        isinstance(node, ast.While) and "(True)" in module.text_of(node.test)
    )
    first_exit = next((i for i, statement in enumerate(node.body) if flow.jumps(statement)), len(node.body))
    if not runs or name in flow.needs([node]) or name not in flow.always_binds(node.body[:first_exit]):
        return None
    tf = draft.library(module, node)
    dtype = dtype_of(scene, loop, after, tf)
    if (
        dtype is None
        or after.ranks != {0}
        or not after.only(Kind.TENSOR)
        or not text.owns_lines(module, node)
    ):
        return None
    return draft.before(module, node, f"{name} = {tf}.zeros([], {dtype})").edit(
        f"gave `{name}` a starting value"
    )


def has_invariants(loop: facts.Iteration) -> bool:
    return "set_loop_options" in loop.module.text_of(getattr(loop.node, "body")[0])  # noqa: B009


def with_invariants(loop: facts.Iteration) -> Edit | None:
    module, node, draft = loop.module, loop.node, Draft()
    assert isinstance(node, Loop)
    if not text.owns_lines(module, node.body[0]):
        return None
    tf, pairs = draft.library(module, node), []
    for name, axis in flow.grown(node).items():
        ranks = loop.carried[name][1].ranks | (loop.carried[name][0] or values.NOTHING).ranks
        if len(ranks) != 1 or axis is None:
            return None
        (rank,) = ranks
        sizes = ["None" if index == axis % rank else f"{name}.shape[{index}]" for index in range(rank)]
        pairs.append(f"({name}, {tf}.TensorShape([{', '.join(sizes)}]))")
    opening = f"{tf}.autograph.experimental.set_loop_options("
    lines = text.call_lines("", text.indent_step(module), opening, [f"shape_invariants=[{', '.join(pairs)}]"])
    return draft.before(module, node.body[0], *lines).edit("declared a growing shape")


def _range(scene: Scene, loop: facts.Iteration, *names: str) -> ast.Call | None:
    call = getattr(loop.node, "iter", None)
    return (
        call
        if isinstance(call, ast.Call) and scene.project.resolve(loop.module, call.func) in names
        else None
    )


def is_tensor_range(scene: Scene, loop: facts.Iteration) -> bool:
    return _range(scene, loop, "tensorflow.range") is not None


def constant_turns(scene: Scene, loop: facts.Iteration) -> int:
    call = _range(scene, loop, "builtins.range", "tensorflow.range")
    bounds = [scene.value(argument).constant for argument in call.args] if call else []
    whole = bounds and all(type(bound) is int for bound in bounds) and bounds[2:] != [0]
    return len(range(*bounds)) if whole else 0


def into_graph(scene: Scene, loop: facts.Iteration) -> Edit | None:
    """Make a Python loop one that AutoGraph turns into `tf.while_loop`."""
    module, node, draft = loop.module, loop.node, Draft()
    tf = draft.library(module, node)
    inside = [fact for fact in scene.during(loop) if isinstance(fact, facts.Call)]
    # A callee's own lists are made and used within one turn.
    inside = [
        call
        for call in inside
        if not (call.effect == "mutate" and call.via != loop.via and call.receiver and call.receiver.fresh)
    ]
    # Keras makes its variables on the first call, which cannot happen inside a graph loop.
    if any(
        call.effect not in ("op", "pure") or (call.receiver and call.receiver.may_be(Kind.OPTIMIZER))
        for call in inside
    ):
        return None
    if isinstance(node, ast.While):
        if not isinstance(node.test, ast.Constant) or node.test.value is not True:
            return None
        return draft.replace(module, node.test, f"{tf}.constant(True)").edit("moved a loop into the graph")
    call = _range(scene, loop, "builtins.range")
    if call is None or not isinstance(node, ast.For) or not isinstance(node.target, ast.Name):
        return None
    if node.target.id in flow.live_after(module, node) | flow.binds(*node.body):
        return None
    for use in (
        n for s in node.body for n in ast.walk(s) if isinstance(n, ast.Name) and n.id == node.target.id
    ):
        if not _takes_a_tensor(scene, loop, draft, use, tf):
            return None
    # Unlike `range`, `tf.range` refuses a start beyond its limit.
    if len(call.args) > 1 and not constant_turns(scene, loop):
        return None
    return draft.replace(module, call.func, f"{tf}.range").edit("moved a loop into the graph")


def _takes_a_tensor(scene: Scene, loop: facts.Iteration, draft: Draft, index: ast.expr, tf: str) -> bool:
    module, node = loop.module, index
    while isinstance(parent := module.parent(node), ast.BinOp) and scene.value(parent).only(Kind.INT):
        if not isinstance(parent.op, ast.Add | ast.Sub):
            return False
        node = parent
    if isinstance(parent, ast.Tuple):
        parent = module.parent(parent)
    if isinstance(parent, ast.Subscript) and parent.value is not node:
        return scene.value(parent.value).only(values.TENSORS)
    if not isinstance(parent, ast.BinOp):
        return False
    partner = scene.value(parent.left if parent.right is node else parent.right)
    dtype = dtype_of(scene, loop, partner, tf) if partner.only(values.TENSORS) else None
    if dtype:
        draft.replace(module, node, f"{tf}.cast({module.text_of(node)}, {dtype})")
    return dtype is not None
