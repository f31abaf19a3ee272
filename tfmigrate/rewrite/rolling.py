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
from tfmigrate.rewrite.refusal import Refusal, refusing

_NOT_COUNTED = "It does not go over a range or over the rows of named tensors."
_IS_PYTHONS = "{code} is needed as a Python number."


@dataclass(frozen=True)
class _Range:
    """`range(…)` as TensorFlow writes it."""

    tensor: Part
    count: Part | None  # None where the number of iterations has no simple form
    start: int | None = None  # where it counts up in ones from a number that the code gives


@refusing
def into_graph(scene: Scene, loop: facts.Iteration) -> Edit:
    roller = _Roller(scene, loop)
    roller.roll()
    return roller.draft.loop_edit("moved a loop into the graph", Outcome.ROLLS)


class _Roller:
    def __init__(self, scene: Scene, loop: facts.Iteration) -> None:
        self._scene, self._loop, self._module = scene, loop, loop.module
        self._lists = collecting.lists(scene, loop)
        self.draft = Draft(loop.module)

    def _require(self, holds: object, reason: str, node: ast.AST | None = None) -> None:
        if not holds:
            raise Refusal(self._module, node or self._loop.node, reason)

    def roll(self) -> None:
        reads = (fact for fact in self._scene.during(self._loop) if isinstance(fact, facts.Read | facts.Use))
        self._require_only_computing()
        self._require(
            not any(read.value.forms for read in reads),
            "A graph loop cannot take its ragged or sparse tensors.",
        )
        match self._loop.node:
            case ast.While(ast.Constant(True) as test):
                self.draft.replace(test, code("tf.constant(True)"))
            case ast.For(iter=rows) if self._loop.over.only(values.TENSORS):
                has_call = any(isinstance(part, ast.Call) for part in ast.walk(rows))
                self._require(
                    self._lists and not has_call, "It fills a list that is not simply stacked afterwards."
                )
                self._collect(self._row_count(rows))
            case ast.For(ast.Tuple()) as node:
                self._by_index(node)
            case ast.For(ast.Name() as target) as node:
                self._over_range(node, target)
            case _:
                self._require(False, _NOT_COUNTED)

    def _require_only_computing(self) -> None:
        collected = {found.call for found in self._lists}
        for call in self._scene.during(self._loop):
            if not isinstance(call, facts.Call) or call.node in collected:
                continue
            receiver = call.receiver or values.NOTHING
            if receiver.may_be(Kind.OPTIMIZER):
                raise Refusal(
                    call.module,
                    call.node,
                    "{code} makes variables on its first call, which a graph loop cannot.",
                )
            # A callee's own lists are made and used within one iteration.
            places = [place[0] for place in receiver.made_at if isinstance(place, tuple)]
            is_made_deeper = all(len(via) > len(self._loop.via) for via in places)
            is_own_list = (
                call.effect == "mutate" and call.via != self._loop.via and receiver.fresh and is_made_deeper
            )
            if not is_own_list and call.effect not in ("op", "pure"):
                raise Refusal(call.module, call.node, "{code} would run only once in a graph loop.")

    def _collect(self, count: Part | None, index: str = "") -> None:
        if self._lists:
            is_done = count is not None and collecting.into_arrays(
                self._scene, self._loop, self.draft, self._lists, count, index
            )
            self._require(is_done, "Its list cannot become a tf.TensorArray of a known size and dtype.")

    def _over_range(self, node: ast.For, target: ast.Name) -> None:
        counted = self._range(node.iter)
        if counted is None or target.id in flow.binds(*node.body):
            raise Refusal(self._module, node, _NOT_COUNTED)
        if target.id in flow.live_after(self._module, node):
            self._require(
                not self._lists and self._counts_by_hand(node, target, counted),
                "{code} is read after the loop.",
                target,
            )
        else:
            self._require(self._index_can_be_a_tensor(node, target.id), _IS_PYTHONS, target)
        self.draft.replace(node.iter, counted.tensor)
        self._collect(counted.count, target.id if counted.start == 0 else "")

    def _by_index(self, node: ast.For) -> None:
        """`zip` and `enumerate` over tensors."""
        match node.target, node.iter:
            case ast.Tuple([ast.Name(index) as counter, *rows]), ast.Call(
                ast.Name("enumerate"), [_] as tensors, []
            ):
                self._require(self._index_can_be_a_tensor(node, index), _IS_PYTHONS, counter)
            case ast.Tuple(rows), ast.Call(ast.Name("zip"), tensors, []):
                index = naming.fresh(self._scene, "index", "position", scope=self._loop.scope)
            case _:
                raise Refusal(self._module, node, _NOT_COUNTED)
        are_named = len(rows) == len(tensors) and all(
            isinstance(part, ast.Name) for part in (*rows, *tensors)
        )
        self._require(
            are_named and all(self._scene.value(tensor).only(Kind.TENSOR) for tensor in tensors), _NOT_COUNTED
        )
        is_rebound = flow.reads(node.iter) & flow.binds(node) or index in flow.binds(*node.body)
        is_read_later = flow.binds(node.target) & flow.live_after(self._module, node)
        self._require(not is_rebound and not is_read_later, "Its own names are set in it, or read after it.")
        count = self._fewest_rows(tensors)
        items = [code("{tensor}[{index}]", tensor=tensor, index=index) for tensor in tensors]
        self.draft.replace(node.target, index).replace(node.iter, code("tf.range({count})", count=count))
        self.draft.before(node.body[0], assign(rows, items))
        self._collect(count, index)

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
        counted = counting.of_range(self._scene, self._module, over)
        if counted is None or counted.is_of_tensors:
            return None
        bounds = counted.bounds
        if counting.turns(self._scene, self._loop):
            count = bounds[0] if counted.is_plain else code("len({steps})", steps=over)
            return _Range(code("tf.range({bounds})", bounds=bounds), count, _start(bounds))
        return self._open_range(bounds)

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
