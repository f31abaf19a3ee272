"""Tracing checks shapes in code that a tensor keeps from running, and XLA compiles that code too."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import layers, sizes
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import empty_inputs
from tfmigrate.boundary.cores import Core
from tfmigrate.rewrite import loops
from tfmigrate.rewrite.edit import EagerWhen
from tfmigrate.rules.base import Hazard, Rule
from tfmigrate.semantics import catalog

_COUNTING = ("count_nonzero", "reduce_any", "reduce_all", "reduce_sum")
_WINDOWS = ("conv", "pool", "cropping", "extract_patches", "dilation2d", "erosion2d")
_REASON = "Code that would not run for so short an input would still fail in the graph."


@dataclass(frozen=True)
class _Demand:
    """The tensor at `node` has to be large enough: to have `items` along `axis`, where these are known."""

    node: ast.expr
    items: int | None = None
    axis: int | None = None


class _Bond(IntEnum):
    """Whether a condition is all that keeps an input that is too small from some code."""

    NONE = 0
    POSSIBLE = 1
    SHOWN = 2  # it counts something whose size has the same source as the input's


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for fact in scene.found(facts.Fact, core.statements):
        guards = [guard for guard in fact.guards if guard.staged and _is_in(scene, core, fact, guard)]
        for demand in _demands(scene, fact, guards) if guards else ():
            if bond := max(_bond(scene, fact, guard, demand) for guard in guards):
                yield from _hazards(scene, core, fact, demand, bond)


def _is_in(scene: Scene, core: Core, fact: facts.Fact, guard: facts.Guard) -> bool:
    """A condition that has stayed in Python keeps the graph inside it from being traced."""
    is_own = scene.module.contains(scene.region.node, guard.node)
    return not is_own or any(scene.module.contains(statement, guard.node) for statement in core.statements)


def _hazards(scene: Scene, core: Core, fact: facts.Fact, demand: _Demand, bond: _Bond) -> Iterator[Hazard]:
    message = f"{fact.code} would be traced even for an input that is too small for it."
    tests = empty_inputs.too_short(scene, core, fact, demand.node, demand.items, demand.axis)
    # Past the first axis, an index mostly picks a feature, whose number no condition is about.
    if tests is None and (bond is _Bond.SHOWN or not demand.axis):
        yield Hazard(_decider(scene, core, fact), message)
    for test in tests or ():
        yield Hazard(fact, message, EagerWhen(test, _REASON))


def _decider(scene: Scene, core: Core, fact: facts.Fact) -> facts.Fact:
    """The region's own condition or loop, which then stays in Python with a graph inside it."""
    own = (guard.node for guard in fact.guards if guard.staged and _is_in(scene, core, fact, guard))
    node = next(own)
    return scene.fact_at(node) if scene.module.contains(scene.region.node, node) else fact


def _demands(scene: Scene, fact: facts.Fact, guards: list[facts.Guard]) -> Iterator[_Demand]:
    match fact, fact.node:
        case facts.Operation(operator="Subscript"), ast.Subscript() as item:
            if fact.operands[0].only(values.TENSORS) and not fact.operands[0].from_shape:
                yield from _of_item(scene, fact, item)
        case facts.Call(effect="op"), ast.Call(_, [first, *_]) if fact.args[0].may_be(values.TENSORS):
            yield from _of_call(scene, fact, first)
        case facts.Operation(), ast.BinOp(left, _, right) if any(
            _asks_for_one_count(scene, g) for g in guards
        ):
            if all(operand.only(values.TENSORS) and operand.ranks != {0} for operand in fact.operands):
                if sizes.of(scene, fact, left).sources != sizes.of(scene, fact, right).sources:
                    yield from (_Demand(left), _Demand(right))


def _of_item(scene: Scene, fact: facts.Fact, item: ast.Subscript) -> Iterator[_Demand]:
    parts = item.slice.elts if isinstance(item.slice, ast.Tuple) else [item.slice]
    if any(scene.value(part).is_tensor for part in parts):
        if scene.setting.aim.compiled:
            yield _Demand(item.value, 1)
        return
    are_in_place = all(isinstance(part, ast.Slice) or scene.value(part).only(Kind.INT) for part in parts)
    for axis, part in enumerate(parts):
        index = scene.value(part)
        if isinstance(part, ast.Slice):
            length = _length_of(scene, part)
            if length:
                yield _Demand(item.value, length, axis if are_in_place else None)
        elif index.only(Kind.INT) and not _is_counted_by_python(fact, part):
            items = max(index.constant + 1, -index.constant) if index.is_constant else None
            yield _Demand(item.value, items, axis if are_in_place else None)


def _is_counted_by_python(fact: facts.Fact, index: ast.expr) -> bool:
    """Then it is the bound of that loop which keeps the index in range."""
    loops = (guard.node for guard in fact.guards if isinstance(guard.node, ast.For))
    return not flow.reads(index).isdisjoint(flow.binds(*(loop.target for loop in loops)))


def _length_of(scene: Scene, part: ast.Slice) -> int:
    """That `[:5]` or `[-5:]` needs to give as many items as the code after it may count on."""
    lower, upper = (scene.value(bound).constant if bound else None for bound in (part.lower, part.upper))
    if type(upper) is int and upper > 0:
        return upper
    return -lower if type(lower) is int and lower < 0 else 0


def _of_call(scene: Scene, call: facts.Call, first: ast.expr) -> Iterator[_Demand]:
    word = call.name.rpartition(".")[2]
    if call.receiver and call.receiver.may_be(Kind.LAYER):
        if any(has_a_window(part.name) for part in layers.parts(scene.region.analysis, call)):
            yield _Demand(first)
    elif has_a_window(word) or word == "unstack" or (word in catalog.NEED_A_SIZE and _is_given_a_size(call)):
        yield _Demand(first)
    elif word in ("argmax", "argmin") and scene.setting.aim.compiled:
        yield _Demand(first, 1)


def has_a_window(name: str) -> bool:
    word = name.rpartition(".")[2].lower()
    return any(window in word for window in _WINDOWS) and not word.startswith(("global", "convert"))


def _is_given_a_size(call: facts.Call) -> bool:
    given = (leaf for value in call.arguments[1:] for leaf in value.leaves())
    numbers = (leaf for leaf in given if leaf.only(Kind.INT) and not leaf.is_tensor and not leaf.dynamic)
    return any(number.constant not in (-1, 0, 1) for number in numbers)


def _bond(scene: Scene, fact: facts.Fact, guard: facts.Guard, demand: _Demand) -> _Bond:
    # `reduce_retracing` knows every size in its first trace.
    is_unchecked = scene.region.walk.values.get(demand.node, values.NOTHING).dynamic
    place = _place_of(scene, fact, guard)
    if place is None or (is_unchecked and not scene.setting.aim.compiled):
        return _Bond.NONE
    if isinstance(place, facts.Iteration) and loops.always_starts(scene, place):
        return _Bond.NONE
    if _is_for_the_few(scene, place, (*fact.via, fact.node)[len(place.via)]):
        return _Bond.NONE
    basis = sizes.Search(scene, fact, _rows(scene, place)).of(fact.module, demand.node)
    test = _test_of(guard)
    search = sizes.Search(scene, place, by_value=True)
    is_related = not basis.sources.isdisjoint(search.of(place.module, test).sources)
    if isinstance(guard.node, ast.For):
        return _Bond.SHOWN if is_related else _Bond.NONE
    if is_related and (demand.items == 1 or _counts(scene, test, is_related)):
        return _Bond.SHOWN
    # Whole numbers that were loaded or computed apart from a tensor can still be its lengths.
    is_possible = basis.choices or (basis.sources and _counts(scene, test, is_related))
    return _Bond.POSSIBLE if is_possible else _Bond.NONE


def _is_for_the_few(scene: Scene, branch: facts.Fact, node: ast.AST) -> bool:
    """It stands on the side that runs when a count is small, as the `else` of `if count > 0:` does."""
    match branch.node:
        case ast.If(ast.Compare(count, [operator], [limit]), body) if scene.value(limit).only(Kind.INT):
            is_in_body = any(branch.module.contains(statement, node) for statement in body)
            is_none = isinstance(operator, ast.Eq) and scene.value(limit).constant == 0
            if scene.value(count).is_tensor and (is_none or isinstance(operator, ast.Lt | ast.LtE)):
                return is_in_body
            return scene.value(count).is_tensor and isinstance(operator, ast.Gt | ast.GtE) and not is_in_body
    return False


def _place_of(scene: Scene, fact: facts.Fact, guard: facts.Guard) -> facts.Fact | None:
    found = (other for other in scene.within(fact.top) if other.node is guard.node)
    kinds = facts.Iteration | facts.Branch | facts.Operation
    return next((f for f in found if isinstance(f, kinds) and f.via == fact.via[: len(f.via)]), None)


def _test_of(guard: facts.Guard) -> ast.AST:
    return getattr(guard.node, "test", None) or getattr(guard.node, "iter", guard.node)


def _rows(scene: Scene, place: facts.Fact) -> dict[ast.AST, sizes.Basis]:
    """What a loop takes out of a tensor is as large however many turns it makes."""
    if not isinstance(place, facts.Iteration):
        return {}
    items = (node for node in flow.walk_own(place.node) if isinstance(node, ast.Subscript))
    rows: list[ast.AST] = [item for item in items if scene.value(item.slice).has_tensor]
    return dict.fromkeys([*rows, getattr(place.node, "target", place.node)], sizes.FIXED)


def _counts(scene: Scene, test: ast.AST, is_related: bool) -> bool:
    """It looks at whole numbers or at a sum. A step counter says nothing about sizes, so `%` does not count."""
    if not is_related and any(isinstance(part, ast.Mod) for part in ast.walk(test)):
        return False
    return any(_is_a_count(scene.value(part), is_related) for part in ast.walk(test))


def _is_a_count(value: Value, is_related: bool) -> bool:
    if not value.only(Kind.TENSOR):
        return False
    is_whole = any("int" in dtype for dtype in value.dtypes)
    is_flag = "bool" in value.dtypes and not value.producer
    return is_whole or (is_related and (is_flag or any(word in _COUNTING for word in value.producer[:1])))


def _asks_for_one_count(scene: Scene, guard: facts.Guard) -> bool:
    """`if count == 8:` may see to it that two shapes fit."""
    match _test_of(guard):
        case ast.Compare(left, [ast.Eq()], [right]) if not guard.repeats:
            sides = [scene.value(left), scene.value(right)]
            return all(side.constant != 0 for side in sides) and any(_is_a_count(s, False) for s in sides)
    return False


_LEVEL = """
        def step(clip, frames):
            level = tf.reduce_sum(tf.tanh(clip))
            if frames > 0:
                level += {extra}
            return level

        for frames in (3, 0):
            print(f"{{step(tf.ones(frames), tf.constant(frames)):.4f}}")
"""
RULE = Rule(
    name="untaken-code",
    summary="Code that does not run still has to fit the shapes",
    reason="Both sides of a tensor condition are traced, and so is a loop that makes no turn. An index, a window or a "
    "top-k there fails for a short input that eager code never gave it. Such a call runs eagerly where the input's "
    "shape tells; otherwise the condition stays in Python, with a graph inside it.",
    advice="Test the size in Python, as in `if x.shape[0] >= 5:`.",
    example=_LEVEL.format(extra="clip[0]"),
    harmless=_LEVEL.format(extra="tf.reduce_max(clip)"),
    at_boundary=at_boundary,
)
