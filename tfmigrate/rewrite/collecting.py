"""A list that a loop fills and that is only ever stacked, as a `tf.TensorArray`, which a graph loop can fill."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import counting
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import Part, assign, attribute, code
from tfmigrate.rewrite.edit import Draft


@dataclass(frozen=True)
class Collected:
    name: str
    start: ast.Assign
    call: ast.Call  # `append(item)`, or `insert(0, item)`
    stack: ast.Call
    axis: int

    @property
    def item(self) -> ast.expr:
        return self.call.args[-1]

    @property
    def is_backwards(self) -> bool:
        return len(self.call.args) == 2


def lists(scene: Scene, loop: facts.Iteration) -> list[Collected]:
    """Those that get exactly one item in each iteration."""
    node = loop.node
    if not isinstance(node, ast.For) or any(map(flow.jumps, node.body)):
        return []
    found = []
    for statement in node.body:
        match statement:
            case ast.Expr(
                ast.Call(ast.Attribute(ast.Name() as holder, "append"), [_], [])
                | ast.Call(ast.Attribute(ast.Name() as holder, "insert"), [ast.Constant(0), _], []) as call
            ):
                found.append(_collected(scene, loop, holder, call))
    return [item for item in found if item]


def _collected(scene: Scene, loop: facts.Iteration, holder: ast.Name, call: ast.Call) -> Collected | None:
    start, use = loops.last_mention(loop.module, loops.node_of(loop), holder.id), _only_use(loop, holder)
    if use is None or not scene.value(call.args[-1]).only(Kind.TENSOR):
        return None
    match start, loop.module.parent(use):
        case ast.Assign([ast.Name()], ast.List([])) as empty, ast.Call(
            function, [first, *rest], keywords
        ) as stack:
            given = [*rest, *(keyword.value for keyword in keywords)]
            axis = scene.value(given[0]).constant if given else 0
            is_stack = scene.project.resolve(loop.module, function) == "tensorflow.stack" and first is use
            if is_stack and len(given) < 2 and type(axis) is int:
                return Collected(holder.id, empty, call, stack, axis)
    return None


def _only_use(loop: facts.Iteration, holder: ast.Name) -> ast.Name | None:
    """The one read of the list after the loop, if the loop only adds to it and nothing else can see it."""
    module, node, name = loop.module, loops.node_of(loop), holder.id
    block = module.block(node)
    later = block[block.index(node) + 1 :]
    user = next(
        (statement for statement in later if name in flow.binds(statement) | flow.reads(statement)), None
    )
    if user is None or name in flow.binds(node) or name in flow.shared(module, loop.scope):
        return None
    is_spent = name in flow.always_binds([user]) or name not in flow.live_after(module, user)
    uses = _reads(user, name)
    return uses[0] if is_spent and len(uses) == 1 and _reads(node, name) == [holder] else None


def _reads(statement: ast.stmt, name: str) -> list[ast.Name]:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [node for node in names if node.id == name and isinstance(node.ctx, ast.Load)]


def into_arrays(
    scene: Scene, loop: facts.Iteration, draft: Draft, found: list[Collected], count: Part, index: str = ""
) -> bool:
    """`count` is the number of iterations, and `index` the loop's variable if that counts them from zero."""
    node = loops.node_of(loop)
    setup: list[Part] = []
    if not _is_lasting(loop, count):
        name = naming.fresh(scene, "count", "turns", scope=loop.scope)
        setup.append(assign(name, count))
        count = name
    if index in ("", "_"):
        index = naming.fresh(scene, "index", "position", scope=loop.scope)
        setup.append(assign(index, 0))
        draft.after(node.body[-1], code("{index} += 1", index=index))
    for collected in found:
        dtype, stacked = _dtype(scene, loop, collected), _stacked(scene, loop, collected, count)
        if dtype is None or stacked is None:
            return False
        setup.append(
            code(
                "{name} = tf.TensorArray({dtype}, size={count})",
                name=collected.name,
                dtype=dtype,
                count=count,
            )
        )
        place = code("{count} - 1 - {index}", count=count, index=index) if collected.is_backwards else index
        write = code(
            "{name} = {name}.write({place}, {item})", name=collected.name, place=place, item=collected.item
        )
        draft.remove(collected.start).replace(loop.module.statement(collected.call), write)
        draft.replace(collected.stack, stacked)
    draft.before(node, *setup)
    return True


def _is_lasting(loop: facts.Iteration, count: Part) -> bool:
    """It is a number, or a name that still holds it when the list is stacked."""
    if not isinstance(count, ast.Name):
        return isinstance(count, ast.Constant)
    node = loops.node_of(loop)
    block = loop.module.block(node)
    return count.id not in flow.binds(*block[block.index(node) :])


def _stacked(scene: Scene, loop: facts.Iteration, collected: Collected, count: Part) -> Part | None:
    """An empty list stacks to a float32 vector along the first axis, and to an error along any other."""
    stacked = code("{name}.stack()", name=collected.name)
    if collected.axis:
        return code(
            "tf.experimental.numpy.moveaxis({stacked}, 0, {axis})", stacked=stacked, axis=collected.axis
        )
    value, name = scene.value(collected.item), getattr(collected.item, "id", "")
    may_grow = name in loop.carried and loops.may_broadcast(scene, loop, name)
    is_float_scalar = value.ranks == {0} and value.dtype == "float32" and not may_grow
    if is_float_scalar or counting.turns(scene, loop):
        return stacked
    header = getattr(loop.node, "iter", loop.node)
    if value.dtype != "float32" and any(scene.value(part).dynamic for part in ast.walk(header)):
        return None
    return code("{stacked} if {count} > 0 else tf.zeros(0)", stacked=stacked, count=count)


def _dtype(scene: Scene, loop: facts.Iteration, collected: Collected) -> Part | None:
    """A graph loop keeps the dtype of what it carries."""
    name = getattr(collected.item, "id", "")
    before = loop.carried.get(name, (None, None))[0]
    if before and before.only(Kind.TENSOR) and not before.partial:
        return attribute(name, "dtype")
    return loops.dtype_of(scene, loop, scene.value(collected.item))
