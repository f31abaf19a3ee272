"""Check the indices of a lookup in a table, since XLA takes the nearest row for one that is out of range."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop
from tfmigrate.analysis.state import bounds, layers, spelling
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.xla.table_names import Outward, Unnamed
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import Comment, Part, Text, assign, attribute, call, code, signature
from tfmigrate.rewrite.edit import Draft, Edit

_FUNCTIONS = {"tensorflow.gather": ("params", "indices"), "tensorflow.nn.embedding_lookup": ("params", "ids")}
_INDEX_DTYPES = frozenset({"int32", "int64"})
_NOTE = "An index out of range raises InvalidArgumentError on a GPU too, where a lookup gives zeros."
_REASON = Comment("XLA does not report an index that is out of range.")


@dataclass(frozen=True)
class _Check:
    """`condition` is in the region's own names, as they stand before `statement`."""

    statement: ast.stmt
    condition: Part
    slices: tuple[ast.expr, ...]  # of the region's, which it would have to take again
    is_carried: bool  # it cannot be made until a loop has run


def is_checked(scene: Scene, lookup: facts.Call) -> bool:
    return _has_checks(scene) and _check_of(scene, lookup) is not None


def checks(scene: Scene) -> Iterator[tuple[facts.Fact, Edit]]:
    """One edit for all the region's lookups, or none: a single one without a check would keep XLA away."""
    lookups = [found for found in scene.walk.calls("op") if _needs_a_check(scene, found)]
    # Eagerly a GPU raises no error either, and a program that is run on one may count on its zeros.
    if not lookups or scene.region.analysis.observations.has_gpu or scene.region.caught or _has_checks(scene):
        return
    by_top: dict[ast.stmt, list[_Check]] = {}
    for lookup in lookups:
        if (check := _check_of(scene, lookup)) is None:
            return
        by_top.setdefault(lookup.top, []).append(check)
    draft = Draft(scene.module)
    if part := next((node for own in by_top.values() for check in own for node in check.slices), None):
        name = naming.variable(scene, part)
        draft.before(scene.module.statement(part), assign(name, part)).replace(part, name)
        yield lookups[0], draft.edit()
        return
    for top, own in by_top.items():
        flag = naming.fresh(scene, "in_range", "indices_in_range")
        if any(check.is_carried for check in own):
            _check_after(draft, top, flag, own)
        else:
            _check_before(draft, top, flag, own)
    yield lookups[0], draft.edit("checked the indices that XLA would not", _NOTE)


def _has_checks(scene: Scene) -> bool:
    """No other edit adds a `raise`."""
    nodes = (node for statement in scene.region.body for node in ast.walk(statement))
    return any(isinstance(node, ast.Raise) and scene.module.origin(node) is None for node in nodes)


def _needs_a_check(scene: Scene, found: facts.Call) -> bool:
    return _is_embedding(found) or (found.name in _FUNCTIONS and not bounds.of_call(scene, found))


def _is_embedding(found: facts.Call) -> bool:
    return found.name == "()" and found.receiver is not None and layers.is_only(found.receiver, "Embedding")


def _check_before(draft: Draft, statement: ast.stmt, flag: str, own: list[_Check]) -> None:
    first, *others = {signature(check.condition): check.condition for check in own}.values()
    narrowings = [_narrowing(flag, condition) for condition in others]
    draft.before(statement, _REASON, assign(flag, first), *narrowings, _raising_unless(flag))


def _check_after(draft: Draft, loop: ast.stmt, flag: str, own: list[_Check]) -> None:
    draft.before(loop, _REASON, assign(flag, code("tf.constant(True)")))
    for check in {(check.statement, signature(check.condition)): check for check in own}.values():
        draft.before(check.statement, _narrowing(flag, check.condition))
    draft.after(loop, _raising_unless(flag))


def _narrowing(flag: str, condition: Part) -> Part:
    return code("{flag} &= {condition}", flag=flag, condition=condition)


def _raising_unless(condition: Part) -> Part:
    reason = Text("an index is out of range for its table")
    error = call(code("tf.errors.InvalidArgumentError"), [code("None"), code("None"), reason])
    return code("if not {condition}:\n    raise {error}", condition=condition, error=error)


def _check_of(scene: Scene, lookup: facts.Call) -> _Check | None:
    module, top, statement = scene.module, lookup.top, scene.module.statement(lookup.anchor)
    is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
    if not is_simple or order.is_conditional(module, lookup.anchor, statement):
        return None
    try:
        outward = Outward(scene, lookup)
        condition = _condition(scene, lookup, outward)
    except Unnamed:
        return None
    is_carried = isinstance(top, Loop)
    if is_carried:
        can_check = _leaves_no_trace(scene, top)
    else:
        is_reached = not lookup.guards and not order.is_conditional(module, statement, top)
        can_check = is_reached and (statement is top or outward.names.isdisjoint(flow.binds(top)))
    slices = tuple(
        node for node in outward.nodes if any(isinstance(part, ast.Slice) for part in ast.walk(node))
    )
    return _Check(statement, condition, slices, is_carried) if can_check else None


def _leaves_no_trace(scene: Scene, loop: ast.stmt) -> bool:
    """So that nothing shows that it went on past a bad index."""
    if flow.jumps(loop) or any(scene.found(facts.Write, [loop])):
        return False
    for found in scene.found(facts.Call, [loop]):
        receiver = found.receiver
        is_local = receiver is None or receiver.only(Kind.TENSOR, Kind.LAYER, Kind.SHAPE, Kind.TENSOR_ARRAY)
        if not (found.model.traces and is_local) and not (receiver and receiver.fresh):
            return False
    return True


def _condition(scene: Scene, lookup: facts.Call, outward: Outward) -> Part:
    size: Part
    lowest: Part = 0
    match lookup.node, spelling.in_order(lookup.node, *_FUNCTIONS.get(lookup.name, ["inputs"])):
        case ast.Call(layer), [indices] if _is_embedding(lookup):
            size = attribute(outward.named(layer), "input_dim")
            if not scene.region.analysis.observations.has_keras_2_layer:
                lowest = code("-{size}", size=size)  # Keras 3 counts a negative index from the end
        case _, [table, indices]:
            rows = lookup.args[0] if lookup.args else lookup.keywords["params"]
            if not rows.only(values.TENSORS) or rows.forms or rows.dynamic:
                raise Unnamed
            size = code("{table}.shape[0]", table=outward.named(table))
        case _:
            raise Unnamed
    if (count := outward.count_of_range(indices)) is not None:
        return code("{count} <= {size}", count=count, size=size)
    given = lookup.keywords.get(_FUNCTIONS.get(lookup.name, ["inputs"])[-1]) or lookup.args[-1]
    if not given.only(Kind.TENSOR) or given.forms or not given.dtypes or not given.dtypes <= _INDEX_DTYPES:
        raise Unnamed
    pattern = "tf.reduce_all(({lowest} <= {indices}) & ({indices} < {size}))"
    return code(pattern, lowest=lowest, indices=outward.named(indices), size=size)
