"""Let a tensor that grows by one position an iteration do so inside a buffer of its final size, for XLA."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import counting, spelling
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers import xla
from tfmigrate.levers.base import Examples, Lever, Search
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import Comment, Part, Slice, assign, code, swapped
from tfmigrate.rewrite.edit import Draft, EagerWhen, Edit, Outcome
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.refusal import Refusal, refusing
from tfmigrate.rules import untaken_code


@dataclass(frozen=True)
class _Growth:
    """`name = tf.concat([name, piece], axis)`."""

    loop: facts.Iteration
    name: str
    axis: int
    rank: int
    setter: ast.stmt
    piece: ast.expr


def edits(scene: Scene) -> Iterator[tuple[facts.Fact, Edit | Refusal]]:
    for growth, room in _growths(scene):
        yield growth.loop, room if isinstance(room, Refusal) else _Writer(scene, growth).write(room)


def keeps_eager(scene: Scene) -> Iterator[ast.stmt]:
    """The two lines that set a buffer up, where they were written for Python."""
    for first, second in itertools.pairwise(scene.region.body):
        match first, second:
            case ast.Assign(_, ast.Call(function)), ast.Assign(_, ast.Call(ast.Attribute(_, "pad"))):
                if last_word(function) == "constant" and scene.module.origin(second) is None:
                    yield from (first, second)


def variants(search: Search) -> Iterator[Plan]:
    scene = Scene.of(search.region, search.setting)
    growths = [growth for growth, room in _growths(scene) if not isinstance(room, Refusal)]
    if growths and search.allows(xla.LEVER):
        levers = (*search.usual, LEVER, xla.LEVER)
        has_one_size = all(_ends_at_one_size(scene, growth) for growth in growths)
        plan = search.plan(*levers, improve=not has_one_size)
        if {LEVER.name, xla.LEVER.name} <= plan.pulled:
            yield replace(plan, shapes=0) if has_one_size else plan


def _growths(scene: Scene) -> Iterator[tuple[_Growth, Part | Refusal]]:
    for loop in scene.walk.of(facts.Iteration):
        if growth := _growth(loop):
            yield growth, _room_if_fit(scene, growth)


@refusing
def _room_if_fit(scene: Scene, growth: _Growth) -> Part:
    module, node = growth.loop.module, growth.loop.node
    if not _is_straight(scene, growth.loop):
        raise Refusal(module, node, "Not every line of the loop always runs.")
    if not _is_one_wide(scene, growth, growth.piece):
        raise Refusal(module, growth.piece, "The code does not show that {code} is one position wide.")
    room, needed = _room(scene, growth), _positions_needed(scene, growth)
    if room is None:
        raise Refusal(module, node, "How many turns it makes is not known before it starts.")
    if needed is None or (needed and not _is_own(scene, growth)):
        raise Refusal(module, node, "XLA would read the padding where a start is too short.")
    return room


def _is_own(scene: Scene, growth: _Growth) -> bool:
    return growth.loop.node in scene.region.body and not scene.region.loop


def _ends_at_one_size(scene: Scene, growth: _Growth) -> bool:
    """From starts of many lengths. Padded in Python, they are compiled once, and not once for each length."""
    before = growth.loop.carried[growth.name][0]
    has_many_starts = before is not None and before.distinct > 1
    return _is_own(scene, growth) and isinstance(growth.loop.node, ast.While) and has_many_starts


def _positions_needed(scene: Scene, growth: _Growth) -> int | None:
    """Perhaps of what grows. For a shorter start, only running the loop eagerly shows whether it is an error.

    None where the code does not say how many.
    """
    needed, cut = 0, 0
    for fact in scene.during(growth.loop):
        if isinstance(fact, facts.Call) and untaken_code.has_a_window(fact.name):
            return None
        index = _index_along(fact, growth.axis)
        if isinstance(index, ast.Slice):
            bounds = [scene.value(bound).constant for bound in (index.lower, index.upper) if bound]
            cut += sum(abs(bound) for bound in bounds if type(bound) is int)
        elif index and type(position := scene.value(index).constant) is int:
            needed = max(needed, position + 1, -position)
        elif index and scene.value(index).only(Kind.INT):
            return None
        elif index:
            needed = max(needed, 1)
    return needed + cut


def _is_padded_first(scene: Scene, growth: _Growth) -> bool:
    return _ends_at_one_size(scene, growth) or bool(_positions_needed(scene, growth))


def _is_straight(scene: Scene, loop: facts.Iteration) -> bool:
    """XLA's sizes that vary have faults of their own, so only a loop whose every line always runs will do."""
    node = loops.node_of(loop)
    if node.orelse or not all(isinstance(statement, ast.Assign | ast.AugAssign) for statement in node.body):
        return False
    for fact in scene.during(loop):
        if isinstance(fact, facts.Call) and fact.effect not in ("op", "pure", "draw"):
            return False
        if any(not guard.repeats for guard in fact.guards[len(loop.guards) :]):
            return False
    return True


def _growth(loop: facts.Iteration) -> _Growth | None:
    node = loops.node_of(loop)
    grown = flow.grown(node)
    if len(grown) != 1:
        return None
    ((name, axis),) = grown.items()
    before, rank = loop.carried[name][0], loops.carried_rank(loop, name)
    if axis is None or not rank or not before or not before.only(Kind.TENSOR):
        return None
    match [statement for statement in node.body if name in flow.binds(statement)]:
        case [ast.Assign(_, ast.Call() as joining) as setter]:
            parts = getattr((spelling.arguments(joining, "values", "axis") or {}).get("values"), "elts", [])
            if len(parts) == 2 and getattr(parts[0], "id", "") == name:
                return _Growth(loop, name, axis % rank, rank, setter, parts[1])
    return None


def _is_one_wide(scene: Scene, growth: _Growth, node: ast.expr) -> bool:
    """By construction, and not merely in the run that was seen."""
    axis, rank = growth.axis, growth.rank
    match node:
        case ast.Name(name):
            match [
                statement for statement in loops.node_of(growth.loop).body if name in flow.binds(statement)
            ]:
                case [ast.Assign([ast.Name()], value)] if name not in flow.reads(value):
                    return _is_one_wide(scene, growth, value)
        case ast.Subscript(_, ast.Tuple([ast.Constant(marker), last])) if marker is Ellipsis:
            return axis == rank - 1 and _takes_one(last)
        case ast.Subscript(_, ast.Tuple(parts)):
            return len(parts) > axis and all(map(_takes_all, parts[:axis])) and _takes_one(parts[axis])
        case ast.Call(function, [first, *rest], keywords):
            given = [scene.value(part).constant for part in (*rest, *(keyword.value for keyword in keywords))]
            called = scene.project.resolve(growth.loop.module, function)
            if called == "tensorflow.cast":
                return _is_one_wide(scene, growth, first)
            if called == "tensorflow.expand_dims":
                return given in ([axis], [axis - rank])
            return called == "tensorflow.random.categorical" and axis == 1 and given[:1] == [1]
    return False


def _takes_all(index: ast.expr) -> bool:
    return isinstance(index, ast.Slice) and not (index.lower or index.upper or index.step)


def _takes_one(index: ast.expr) -> bool:
    match index:
        case ast.Constant(None) | ast.Slice(ast.UnaryOp(ast.USub(), ast.Constant(1)), None, None):
            return True
    return last_word(index) == "newaxis"


def _room(scene: Scene, growth: _Growth) -> Part | None:
    """How many iterations the loop makes, if that is known before it starts."""
    module, node = growth.loop.module, loops.node_of(growth.loop)
    room: Part
    count = counting.of(scene, growth.loop)
    tests = spelling.comparisons(node.test, ast.Lt) if isinstance(node, ast.While) else []
    if limit := next((limit for size, limit in tests if _is_its_length(scene, growth, size)), None):
        room = code("{limit} - {name}.shape[{axis}]", limit=limit, name=growth.name, axis=growth.axis)
    elif isinstance(node, ast.For) and count and count.is_plain and not count.is_of_tensors:
        if flow.binds(node.target) & (flow.needs(node.body) | flow.live_after(module, node)):
            return None
        room = limit = count.limit
    else:
        return None
    is_steady = scene.value(limit).only(Kind.INT) and not flow.reads(limit) & flow.binds(node)
    return code("max({room}, 0)", room=room) if is_steady else None


def _is_its_length(scene: Scene, growth: _Growth, node: ast.expr) -> bool:
    if not isinstance(node, ast.Subscript):
        return False
    if scene.value(node.slice).constant not in (growth.axis, growth.axis - growth.rank):
        return False
    match node.value:
        case ast.Attribute(ast.Name(name), "shape"):
            return name == growth.name
        case ast.Call(function, [ast.Name(name)], []):
            return (
                name == growth.name
                and scene.project.resolve(growth.loop.module, function) == "tensorflow.shape"
            )
    return False


class _Writer:
    def __init__(self, scene: Scene, growth: _Growth) -> None:
        self._scene, self._growth = scene, growth
        self._length = naming.fresh(scene, "length", f"{growth.name}_length", scope=growth.loop.scope)
        self._size = code("tf.shape({name})[{axis}]", name=growth.name, axis=growth.axis)
        self._body: list[Part] = []

    def write(self, room: Part) -> Edit:
        growth, node = self._growth, loops.node_of(self._growth.loop)
        paddings = [
            code("[0, {after}]", after=room if axis == growth.axis else 0) for axis in range(growth.rank)
        ]
        for statement in node.body:
            new = self._write_in_place() if statement is growth.setter else swapped(statement, self._swap)
            self._body.append(new)
        fixed = code("tf.constant({name}.shape[{axis}])", name=growth.name, axis=growth.axis)
        draft = Draft(growth.loop.module).before(
            node,
            Comment(f"XLA needs fixed shapes, so `{growth.name}` grows inside a buffer of its final size."),
            assign(self._length, fixed if _is_padded_first(self._scene, growth) else self._size),
            code("{name} = tf.pad({name}, [{paddings}])", name=growth.name, paddings=paddings),
        )
        loop = code(
            "while {length} < {size}:\n    {body}", length=self._length, size=self._size, body=self._body
        )
        edit = draft.replace(node, loop).loop_edit("grew a tensor inside a buffer", Outcome.STEADIES)
        needed = _positions_needed(self._scene, growth)
        if not needed:
            return edit
        test, start = ("not {length}", "an empty") if needed == 1 else ("{length} < {needed}", "too short a")
        reason = f"XLA would read the padding as a position of {start} `{growth.name}`."
        when = EagerWhen(code(test, length=self._length, needed=needed), reason)
        return replace(edit, eager_when=((frozenset([self._length]), when),))

    def _write_in_place(self) -> Part:
        growth = self._growth
        positions = code("tf.range({size})", size=self._size)
        if later_axes := [code("None")] * (growth.rank - growth.axis - 1):
            positions = code("{positions}[{index}]", positions=positions, index=[Slice(), *later_axes])
        return code(
            "{name} = tf.where({positions} == {length}, {piece}, {name})\n{length} += 1",
            name=growth.name,
            positions=positions,
            length=self._length,
            piece=swapped(growth.piece, self._swap),
        )

    def _swap(self, node: ast.expr) -> Part | None:
        growth = self._growth
        earlier_axes = [Slice()] * growth.axis
        if isinstance(node, ast.Name) and node.id == growth.name and isinstance(node.ctx, ast.Load):
            return code("{name}[{index}]", name=growth.name, index=[*earlier_axes, Slice(self._length)])
        last = _from_the_end(node, growth.axis)
        if (
            last is None
            or not isinstance(node, ast.Subscript)
            or not self._scene.value(node.value).only(values.TENSORS)
        ):
            return None
        # XLA counts a negative index from the end of the buffer, and not from the end of what is in it.
        whole = swapped(node.value, self._swap)
        if not isinstance(whole, ast.Name):
            name = naming.fresh(self._scene, "outputs", "sequence", scope=growth.loop.scope)
            self._body.append(assign(name, whole))
            whole = name
        size = code("tf.shape({whole})[{axis}]", whole=whole, axis=growth.axis)
        position = code("{size} - {back}", size=size, back=last.operand)
        if flow.whole_number(last) != -1:
            # Below zero it would count from the end once more, where it has to be out of range.
            position = code(
                "tf.where({size} < {back}, {size}, {position})",
                size=size,
                back=last.operand,
                position=position,
            )
        swaps: dict[ast.expr, Part] = {node.value: whole, last: position}
        return swapped(node, swaps.get)


def _index_along(fact: facts.Fact, axis: int) -> ast.expr | None:
    if not isinstance(fact, facts.Operation) or not isinstance(fact.node, ast.Subscript):
        return None
    if not fact.operands[0].only(Kind.TENSOR) or fact.operands[0].from_shape:
        return None
    parts = fact.node.slice.elts if isinstance(fact.node.slice, ast.Tuple) else [fact.node.slice]
    return next((part for part in parts[axis : axis + 1] if not _takes_one(part)), None)


def _from_the_end(node: ast.expr, axis: int) -> ast.UnaryOp | None:
    if not isinstance(node, ast.Subscript):
        return None
    parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    match parts[axis:]:
        case [ast.UnaryOp(ast.USub(), ast.Constant(int())) as last, *_] if all(map(_takes_all, parts[:axis])):
            return last
    return None


_DECODER = """
    def step(x):
        for _ in range(5):
            x = tf.concat([x, {piece}], 1)
        return x

    print(step(tf.ones([2, 1])).numpy().round(3).tolist())
"""
LEVER = Lever(
    name="buffer",
    summary="Under XLA, a sequence that grows by one position does so inside a buffer of its final size",
    examples=Examples(
        fires=(_DECODER.format(piece="tf.tanh(tf.reduce_sum(x, 1))[:, None]"),),
        quiet=(_DECODER.format(piece="tf.tanh(x)"),),
    ),
    rank=20,
    waived_with="tensor-loop",
    edits=edits,
    keeps_eager=keeps_eager,
    variants=variants,
)
