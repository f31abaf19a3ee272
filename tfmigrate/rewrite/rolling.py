"""Make a Python loop one that AutoGraph turns into `tf.while_loop`, so that it is traced once and not unrolled."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import counting, nonnegative
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import collecting, loops, naming
from tfmigrate.rewrite.code import Part, assign, code
from tfmigrate.rewrite.edit import Draft, Edit, Outcome


@dataclass(frozen=True)
class _Range:
    """`range(…)` as TensorFlow writes it."""

    tensor: Part
    count: Part | None  # None where the number of iterations has no simple form
    start: int | None = None  # where it counts up in ones from a number that the code gives


def into_graph(scene: Scene, loop: facts.Iteration) -> Edit | None:
    roller = _Roller(scene, loop)
    return roller.draft.loop_edit("moved a loop into the graph", Outcome.ROLLS) if roller.roll() else None


class _Roller:
    """Its methods return whether they could make their change."""

    def __init__(self, scene: Scene, loop: facts.Iteration) -> None:
        self._scene, self._loop, self._module = scene, loop, loop.module
        self._lists = collecting.lists(scene, loop)
        self.draft = Draft(loop.module)

    def roll(self) -> bool:
        reads = (fact for fact in self._scene.during(self._loop) if isinstance(fact, facts.Read | facts.Use))
        if not self._only_computes() or any(read.value.forms for read in reads):
            return False
        match self._loop.node:
            case ast.While(ast.Constant(True) as test):
                self.draft.replace(test, code("tf.constant(True)"))
                return True
            case ast.For(iter=rows) if self._loop.over.only(values.TENSORS):
                has_call = any(isinstance(part, ast.Call) for part in ast.walk(rows))
                return bool(self._lists) and not has_call and self._collects(self._row_count(rows))
            case ast.For(ast.Tuple()) as node:
                return self._by_index(node)
            case ast.For(ast.Name() as target) as node:
                return self._over_range(node, target)
        return False

    def _only_computes(self) -> bool:
        collected = {found.call for found in self._lists}
        for call in self._scene.during(self._loop):
            if not isinstance(call, facts.Call) or call.node in collected:
                continue
            receiver = call.receiver or values.NOTHING
            # An optimizer makes its variables on the first call, which cannot happen inside a graph loop.
            if receiver.may_be(Kind.OPTIMIZER):
                return False
            # A callee's own lists are made and used within one iteration.
            is_own_list = call.effect == "mutate" and call.via != self._loop.via and receiver.fresh
            if not is_own_list and call.effect not in ("op", "pure"):
                return False
        return True

    def _collects(self, count: Part | None, index: str = "") -> bool:
        if not self._lists:
            return True
        if count is None:
            return False
        return collecting.into_arrays(self._scene, self._loop, self.draft, self._lists, count, index)

    def _over_range(self, node: ast.For, target: ast.Name) -> bool:
        counted = self._range(node.iter)
        if counted is None or target.id in flow.binds(*node.body):
            return False
        if target.id in flow.live_after(self._module, node):
            if self._lists or not self._counts_by_hand(node, target, counted):
                return False
        elif not self._index_can_be_a_tensor(node, target.id):
            return False
        self.draft.replace(node.iter, counted.tensor)
        return self._collects(counted.count, target.id if counted.start == 0 else "")

    def _by_index(self, node: ast.For) -> bool:
        """`zip` and `enumerate` over tensors."""
        match node.target, node.iter:
            case ast.Tuple([ast.Name(index), *rows]), ast.Call(ast.Name("enumerate"), [_] as tensors, []):
                if not self._index_can_be_a_tensor(node, index):
                    return False
            case ast.Tuple(rows), ast.Call(ast.Name("zip"), tensors, []):
                index = naming.fresh(self._scene, "index", "position", scope=self._loop.scope)
            case _:
                return False
        if len(rows) != len(tensors) or not all(isinstance(part, ast.Name) for part in (*rows, *tensors)):
            return False
        if flow.reads(node.iter) & flow.binds(node) or index in flow.binds(*node.body):
            return False
        if flow.binds(node.target) & flow.live_after(self._module, node):
            return False
        if not all(self._scene.value(tensor).only(Kind.TENSOR) for tensor in tensors):
            return False
        count = self._fewest_rows(tensors)
        items = [code("{tensor}[{index}]", tensor=tensor, index=index) for tensor in tensors]
        self.draft.replace(node.target, index).replace(node.iter, code("tf.range({count})", count=count))
        self.draft.before(node.body[0], assign(rows, items))
        return self._collects(count, index)

    def _row_count(self, tensor: ast.expr) -> Part:
        return code("tf.shape({x})[0]" if self._scene.value(tensor).dynamic else "len({x})", x=tensor)

    def _fewest_rows(self, tensors: list[ast.expr]) -> Part:
        sizes = [self._row_count(tensor) for tensor in tensors]
        if len(sizes) == 1:
            return sizes[0]
        is_open = any(self._scene.value(tensor).dynamic for tensor in tensors)
        return code("tf.reduce_min([{sizes}])" if is_open else "min({sizes})", sizes=sizes)

    def _range(self, over: ast.expr) -> _Range | None:
        if not isinstance(over, ast.Call) or any(isinstance(part, ast.Starred) for part in over.args):
            return None
        name = self._scene.project.resolve(self._module, over.func)
        if name == "builtins.reversed":
            inner = self._range(over.args[0])
            return inner and _Range(code("{forwards}[::-1]", forwards=inner.tensor), inner.count)
        if name != "builtins.range":
            return None
        if counting.turns(self._scene, self._loop):
            count = over.args[0] if len(over.args) == 1 else code("len({steps})", steps=over)
            return _Range(code("tf.range({bounds})", bounds=over.args), count, _start(over.args))
        return self._open_range(over.args)

    def _open_range(self, bounds: list[ast.expr]) -> _Range | None:
        """Unlike `range`, `tf.range` refuses a start beyond its limit."""
        start = _start(bounds)
        match bounds:
            case [limit]:
                count = self._at_least(limit, 0)
                return _Range(code("tf.range({count})", count=count), count, start)
            case [first, limit]:
                end = self._at_least(limit, first)
                steps = code(
                    "tf.range({first}, {end})", first=loops.sizes_at_run_time(self._scene, first), end=end
                )
                return _Range(
                    steps, None if start is None else code("{end} - {start}", end=end, start=start), start
                )
            case [ast.BinOp(limit, ast.Sub(), ast.Constant(1)), *rest] if self._are_minus_one(rest):
                count = self._at_least(limit, 0)
                return _Range(code("tf.range({count})[::-1]", count=count), count)
        return None

    def _are_minus_one(self, nodes: list[ast.expr]) -> bool:
        return all(self._scene.value(node).constant == -1 for node in nodes)

    def _at_least(self, limit: ast.expr, least: ast.expr | int) -> Part:
        scene = self._scene
        size = loops.sizes_at_run_time(scene, limit)
        if least == 0 and nonnegative.never_negative(scene, self._module, limit):
            return size
        sides = [scene.value(side) for side in (limit, least) if isinstance(side, ast.expr)]
        is_symbolic = any(side.dynamic or side.is_tensor for side in sides)
        floor = least if isinstance(least, int) else loops.sizes_at_run_time(scene, least)
        return code(
            "tf.maximum({size}, {floor})" if is_symbolic else "max({size}, {floor})", size=size, floor=floor
        )

    def _counts_by_hand(self, node: ast.For, target: ast.Name, counted: _Range) -> bool:
        """The variable of a graph loop is lost when it ends, and a counter is not."""
        scope, name = self._loop.scope, target.id
        is_free = len(scope.bindings.get(name, ())) == 1 and "_" not in flow.reads(scope.node)
        if not is_free or counted.start is None:
            return False
        self.draft.before(node, assign(name, counted.start - 1)).replace(target, "_")
        self.draft.before(node.body[0], code("{name} += 1", name=name))
        return True

    def _index_can_be_a_tensor(self, node: ast.For, name: str) -> bool:
        uses = (
            part for s in node.body for part in ast.walk(s) if isinstance(part, ast.Name) and part.id == name
        )
        return all(map(self._takes_a_tensor, uses))

    def _takes_a_tensor(self, node: ast.expr) -> bool:
        scene, parent = self._scene, self._module.parent(node)
        if isinstance(parent, ast.BinOp) and scene.value(parent).only(Kind.INT):
            return isinstance(parent.op, ast.Add | ast.Sub) and self._takes_a_tensor(parent)
        if isinstance(parent, ast.BinOp):
            return loops.cast_to_partner(scene, self._loop, self.draft, node, parent)
        if isinstance(parent, ast.Compare):
            others = [scene.value(side) for side in (parent.left, *parent.comparators) if side is not node]
            is_order = all(isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for op in parent.ops)
            return is_order and all(other.only(Kind.TENSOR) and other.dtype == "int32" for other in others)
        if isinstance(parent, ast.Tuple):
            parent = self._module.parent(parent)
        if isinstance(parent, ast.Subscript) and parent.value is not node:
            return scene.value(parent.value).only(values.TENSORS)
        return False


def _start(bounds: list[ast.expr]) -> int | None:
    match bounds:
        case [_]:
            return 0
        case [ast.Constant(int(start)), _]:
            return start
    return None
