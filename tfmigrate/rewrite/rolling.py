"""Make a Python loop one that AutoGraph turns into `tf.while_loop`, so that it is traced once and not unrolled."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import collecting, loops, naming, text
from tfmigrate.rewrite.edit import Draft, Edit

STEP = "moved a loop into the graph"


@dataclass(frozen=True)
class _Range:
    """`range(…)` as TensorFlow writes it. `count` is empty where the number of turns has no simple form."""

    tensor: str
    count: str
    start: str = ""  # where it counts up in ones


def into_graph(scene: Scene, loop: facts.Iteration) -> Edit | None:
    module, node, draft = loop.module, loop.node, Draft()
    tf, lists = draft.library(module, node), collecting.lists(scene, loop)
    if not _only_computes(scene, loop, {found.call for found in lists}):
        return None
    if isinstance(node, ast.While):
        if lists or not isinstance(node.test, ast.Constant) or node.test.value is not True:
            return None
        return draft.replace(module, node.test, f"{tf}.constant(True)").edit(STEP)
    assert isinstance(node, ast.For)
    if loop.over.only(values.TENSORS):
        if not lists or any(isinstance(part, ast.Call) for part in ast.walk(node.iter)):
            return None
        count = _row_count(scene, loop, node.iter, tf)
        return draft.edit(STEP) if collecting.into_arrays(scene, loop, draft, lists, count) else None
    if isinstance(node.target, ast.Tuple):
        return draft.edit(STEP) if _by_index(scene, loop, draft, lists, tf) else None
    turns = _range(scene, loop, node.iter, tf)
    if turns is None or not isinstance(node.target, ast.Name) or node.target.id in flow.binds(*node.body):
        return None
    index = node.target.id if turns.start == "0" else ""
    if node.target.id in flow.live_after(module, node):
        if lists or not _counts_by_hand(loop, draft, node.target, turns):
            return None
    elif not all(_takes_a_tensor(scene, loop, draft, use, tf) for use in _reads(node, node.target.id)):
        return None
    if lists and not (turns.count and collecting.into_arrays(scene, loop, draft, lists, turns.count, index)):
        return None
    return draft.replace(module, node.iter, turns.tensor).edit(STEP)


def _by_index(
    scene: Scene, loop: facts.Iteration, draft: Draft, lists: list[collecting.Collected], tf: str
) -> bool:
    """`zip` and `enumerate` over tensors."""
    module, node = loop.module, loop.node
    assert isinstance(node, ast.For)
    match node.target, node.iter:
        case ast.Tuple([ast.Name(index), *rows]), ast.Call(ast.Name("enumerate"), [_] as tensors, []):
            if not all(_takes_a_tensor(scene, loop, draft, use, tf) for use in _reads(node, index)):
                return False
        case ast.Tuple(rows), ast.Call(ast.Name("zip"), tensors, []):
            index = naming.variable(scene, ast.Pass(), "index", "position", scope=loop.scope)
        case _:
            return False
    own = flow.binds(node.target)
    is_plain = all(isinstance(part, ast.Name) for part in (*rows, *tensors)) and len(rows) == len(tensors)
    is_steady = not flow.reads(node.iter) & flow.binds(node) and index not in flow.binds(*node.body)
    if not is_plain or not is_steady or own & flow.live_after(module, node):
        return False
    if not all(scene.value(t).only(Kind.TENSOR) for t in tensors) or not text.owns_lines(
        module, node.body[0]
    ):
        return False
    sizes = [_row_count(scene, loop, tensor, tf) for tensor in tensors]
    smallest = f"{tf}.reduce_min([{{}}])" if any(scene.value(t).dynamic for t in tensors) else "min({})"
    count = smallest.format(", ".join(sizes)) if len(sizes) > 1 else sizes[0]
    items = ", ".join(f"{module.text_of(tensor)}[{index}]" for tensor in tensors)
    draft.splice(
        module, module.span(node)[0], module.span(node.iter)[1], f"for {index} in {tf}.range({count})"
    )
    draft.before(module, node.body[0], f"{', '.join(map(module.text_of, rows))} = {items}")
    return not lists or collecting.into_arrays(scene, loop, draft, lists, count, index)


def _row_count(scene: Scene, loop: facts.Iteration, tensor: ast.expr, tf: str) -> str:
    written = loop.module.text_of(tensor)
    return f"{tf}.shape({written})[0]" if scene.value(tensor).dynamic else f"len({written})"


def _only_computes(scene: Scene, loop: facts.Iteration, collected: set[ast.Call]) -> bool:
    for call in scene.during(loop):
        if not isinstance(call, facts.Call) or call.node in collected:
            continue
        # A callee's own lists are made and used within one turn.
        is_own = call.effect == "mutate" and call.via != loop.via and call.receiver and call.receiver.fresh
        # An optimizer makes its variables on the first call, which cannot happen inside a graph loop.
        builds = call.receiver and call.receiver.may_be(Kind.OPTIMIZER)
        if builds or not (is_own or call.effect in ("op", "pure")):
            return False
    return True


def _reads(loop: ast.For, name: str) -> list[ast.Name]:
    return [n for s in loop.body for n in ast.walk(s) if isinstance(n, ast.Name) and n.id == name]


def _range(scene: Scene, loop: facts.Iteration, call: ast.expr, tf: str) -> _Range | None:
    module = loop.module
    if not isinstance(call, ast.Call) or any(isinstance(part, ast.Starred) for part in call.args):
        return None
    name = scene.project.resolve(module, call.func)
    if name == "builtins.reversed" and (inner := _range(scene, loop, call.args[0], tf)):
        return _Range(f"{inner.tensor}[::-1]", inner.count)
    if name != "builtins.range":
        return None
    bounds = [loops.size_text(scene, module, bound, tf) for bound in call.args]
    start, limit = ["0", *bounds][-2:] if len(bounds) < 3 else bounds[:2]
    if loops.constant_turns(scene, loop):
        count = limit if len(bounds) == 1 else f"len(range({', '.join(bounds)}))"
        return _Range(f"{tf}.range({', '.join(bounds)})", count, start * (len(bounds) < 3))
    larger = (
        f"{tf}.maximum"
        if any(scene.value(b).dynamic or scene.value(b).is_tensor for b in call.args)
        else "max"
    )
    if len(bounds) == 3:
        if bounds[1:] != ["-1", "-1"] or not start.endswith(" - 1"):
            return None
        return _Range(f"{tf}.range({start.removesuffix(' - 1')})[::-1]", start.removesuffix(" - 1"))
    # Unlike `range`, `tf.range` refuses a start beyond its limit.
    if len(bounds) == 1:
        count = f"{larger}({limit}, 0)" if "-" in limit else limit
        return _Range(f"{tf}.range({count})", count, start)
    limit = f"{larger}({limit}, {start})"
    return _Range(f"{tf}.range({start}, {limit})", f"{limit} - {start}" if start.isdigit() else "", start)


def _counts_by_hand(loop: facts.Iteration, draft: Draft, target: ast.Name, turns: _Range) -> bool:
    """The variable of a graph loop is lost when it ends, and a counter is not."""
    module, node, name = loop.module, loop.node, target.id
    assert isinstance(node, ast.For)
    is_free = len(loop.scope.bindings.get(name, ())) == 1 and "_" not in flow.reads(loop.scope.node)
    if (
        not is_free
        or not turns.start.isdigit()
        or not all(text.owns_lines(module, s) for s in (node, node.body[0]))
    ):
        return False
    draft.before(module, node, f"{name} = {int(turns.start) - 1}").replace(module, target, "_")
    draft.before(module, node.body[0], f"{name} += 1")
    return True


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
    return isinstance(parent, ast.BinOp) and loops.cast_to_partner(scene, loop, draft, node, parent, tf)
