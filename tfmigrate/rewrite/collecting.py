"""A list that a loop fills and that is only ever stacked, as a `tf.TensorArray`, which a graph loop can fill."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops, naming, text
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
    """Those that get exactly one item in each turn."""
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
    module, node, name = loop.module, loop.node, holder.id
    assert isinstance(node, ast.For)
    block = module.block(node)
    earlier, later = block[: block.index(node)], block[block.index(node) + 1 :]
    start = next((s for s in reversed(earlier) if name in flow.binds(s) | flow.reads(s)), None)
    user = next((s for s in later if name in flow.binds(s) | flow.reads(s)), None)
    match start:
        case ast.Assign([ast.Name()], ast.List([])) if user and text.owns_lines(module, start):
            uses = [n for s in (node, user) for n in ast.walk(s) if _is_read(n, name) and n is not holder]
        case _:
            return None
    is_spent = name in flow.always_binds([user]) or name not in flow.live_after(module, user)
    if len(uses) != 1 or not is_spent or name in flow.binds(node) or name in flow.shared(module, loop.scope):
        return None
    stack = module.parent(uses[0])
    if not isinstance(stack, ast.Call) or not module.contains(user, stack) or stack.args[:1] != uses:
        return None
    given = [*stack.args[1:], *(keyword.value for keyword in stack.keywords)]
    axis = scene.value(given[0]).constant if given else 0
    is_stacked = scene.project.resolve(module, stack.func) == "tensorflow.stack" and len(given) < 2
    if not is_stacked or type(axis) is not int or not scene.value(call.args[-1]).only(Kind.TENSOR):
        return None
    return Collected(name, start, call, stack, axis)


def _is_read(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)


def into_arrays(
    scene: Scene, loop: facts.Iteration, draft: Draft, found: list[Collected], count: str, index: str = ""
) -> bool:
    """`count` is the number of turns, and `index` the loop's variable if that counts them from zero."""
    module, node = loop.module, loop.node
    assert isinstance(node, ast.For)
    if not all(text.owns_lines(module, statement) for statement in (node, *node.body)):
        return False
    tf = draft.library(module, node)
    is_static = not any(scene.value(part).dynamic for part in ast.walk(node.iter))
    lines = []
    block = module.block(node)
    if not (count.isidentifier() or count.isdigit()) or count in flow.binds(*block[block.index(node) :]):
        name = naming.variable(scene, ast.Pass(), "count", "turns", scope=loop.scope)
        lines, count = [f"{name} = {count}"], name
    if index in ("", "_"):
        index = naming.variable(scene, ast.Pass(), "index", "position", scope=loop.scope)
        lines.append(f"{index} = 0")
        end = text.last_line(node)
        draft.lines(module, end + 1, end, [f"{text.indent_of(module, node.body[0])}{index} += 1"])
    for item in found:
        dtype, stacked = _dtype(scene, loop, item, tf), f"{item.name}.stack()"
        value = scene.value(item.item)
        # An empty list stacks to a float32 vector along the first axis, and to an error along any other.
        name = getattr(item.item, "id", "")
        is_scalar = value.ranks == {0} and not (
            name in loop.carried and loops.may_broadcast(scene, loop, name)
        )
        is_alike = item.axis or loops.constant_turns(scene, loop) or (is_scalar and value.dtype == "float32")
        empty = "" if is_alike else f" if {count} > 0 else {tf}.zeros(0)"
        if dtype is None or (empty and not is_static and value.dtype != "float32"):
            return False
        if item.axis:
            stacked = f"{tf}.experimental.numpy.moveaxis({stacked}, 0, {item.axis})"
        is_bare = not empty or isinstance(module.parent(item.stack), ast.Assign | ast.Return)
        place = f"{count} - 1 - {index}" if item.is_backwards else index
        lines.append(f"{item.name} = {tf}.TensorArray({dtype}, size={count})")
        draft.lines(module, item.start.lineno, item.start.lineno, _comment(loop, item.start))
        opening = module.span(item.call)[0], module.span(item.item)[0]
        draft.splice(module, *opening, f"{item.name} = {item.name}.write({place}, ")
        draft.replace(module, item.stack, stacked + empty if is_bare else f"({stacked}{empty})")
    draft.before(module, node, *lines)
    return True


def _comment(loop: facts.Iteration, start: ast.Assign) -> list[str]:
    _, mark, words = loop.module.lines[start.lineno - 1].partition("#")
    return [f"{text.indent_of(loop.module, start)}#{words}"] if mark else []


def _dtype(scene: Scene, loop: facts.Iteration, found: Collected, tf: str) -> str | None:
    """A graph loop keeps the dtype of what it carries."""
    name = getattr(found.item, "id", "")
    before = loop.carried.get(name, (None, None))[0]
    if before and before.only(Kind.TENSOR) and not before.partial:
        return f"{name}.dtype"
    return loops.dtype_of(scene, loop, scene.value(found.item), tf)
