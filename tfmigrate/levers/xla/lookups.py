"""Check the indices of a lookup in a table, since XLA takes the nearest row for one that is out of range."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.xla import indices
from tfmigrate.levers.xla.indices import Lookup, Size
from tfmigrate.levers.xla.table_names import Outward, Unnamed
from tfmigrate.rewrite import hoist, naming, order
from tfmigrate.rewrite.code import Comment, Keyword, Part, Text, assign, call, code, signature
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.semantics import catalog

_SIZES = {
    Size.AXIS: "{holder}.shape[{axis}]",
    Size.EMBEDDING: "{holder}.input_dim",
    Size.FIRST_LAYER: "{holder}.layers[0].input_dim",
}
_WIDE = catalog.FLOATS | {"int32", "int64"}  # any size fits
_NOTE = "An index out of range raises InvalidArgumentError on a GPU too, where a lookup gives zeros."
_REASON = Comment("XLA does not report an index that is out of range.")


@dataclass(frozen=True)
class _Check:
    """`condition` is in the region's own names, as they stand before `statement`."""

    statement: ast.stmt
    condition: Part
    slices: tuple[ast.expr, ...]  # of the region's, which it would have to take again
    is_carried: bool  # a loop or a condition stands around it


def is_checked(scene: Scene, fact: facts.Fact) -> bool:
    lookup = indices.of(scene, fact)
    if lookup is None or lookup.needs_a_gather or not _has_checks(scene):
        return False
    # A callee's check, from an earlier conversion, says nothing of the region's own lookups.
    has_its_own = _has_checks(scene, in_callees=False) and _check_of(scene, lookup) is not None
    return has_its_own or _is_compared_in_place(scene, lookup)


def checks(scene: Scene) -> Iterator[tuple[facts.Fact, Edit]]:
    """One edit for all the region's lookups, or none: a single one without a check would keep XLA away.

    The region makes a check in its own names where it can. Any other stands beside its lookup, and is carried out.
    """
    lookups = list(indices.unproven(scene))
    # Eagerly a GPU raises no error either, and a program that is run on one may count on its zeros.
    if not lookups or scene.region.analysis.observations.has_gpu or scene.region.caught or _has_checks(scene):
        return
    draft, first = Draft(scene.module), lookups[0].fact
    own = {lookup: _check_of(scene, lookup) for lookup in lookups}
    in_place = list({lookup.fact.node: lookup for lookup, check in own.items() if check is None}.values())
    if not all(map(_can_stand_in_place, in_place)):
        return
    unnamed = [
        (lookup.fact, part) for lookup in in_place for part in _operands(lookup) if not _is_plain(part)
    ]
    unnamed += [(scene.fact_at(part), part) for check in own.values() if check for part in check.slices]
    for fact, part in unnamed[:1]:
        draft = draft.in_module(fact.module)
        if name := hoist.named_first(scene, fact, draft, part, *_ideas(part, in_place)):
            yield first, draft.replace(part, name).edit()
        return
    by_top: dict[ast.stmt, list[_Check]] = {}
    for lookup, check in own.items():
        if check:
            by_top.setdefault(lookup.fact.top, []).append(check)
    for top, found in by_top.items():
        flag = naming.fresh(scene, "in_range", "indices_in_range")
        if any(check.is_carried for check in found):
            _check_after(draft, top, flag, found)
        else:
            _check_before(draft, flag, found)
    for lookup in in_place:
        fact = lookup.fact
        flag = naming.fresh(scene, "in_range", f"{naming.label(lookup.indices)}_in_range", scope=fact.scope)
        test = assign(flag, _in_range(lookup, lookup.indices, lookup.holder))
        draft.in_module(fact.module).before(
            fact.module.statement(fact.node), _REASON, test, _raising_unless(flag)
        )
    for lookup in {lookup.fact.node: lookup for lookup in lookups if lookup.needs_a_gather}.values():
        draft.replace(lookup.fact.node, _as_a_gather(scene, lookup))
    yield first, draft.edit("checked the indices that XLA would not", _NOTE)


def _as_a_gather(scene: Scene, lookup: Lookup) -> Part:
    # The gradient of a gather of rows is sparse. A slice makes it dense again.
    is_sparse = not lookup.axis and (lookup.fact.taped or scene.region.under_tape)
    holder = code("{holder}[:]", holder=lookup.holder) if is_sparse else lookup.holder
    at = code("{index} % {size}", index=lookup.indices, size=_size(lookup, lookup.holder))
    return code("tf.gather({given})", given=[holder, at, *[Keyword("axis", lookup.axis)] * bool(lookup.axis)])


def _has_checks(scene: Scene, in_callees: bool = True) -> bool:
    """No other edit adds a `raise`."""
    raises = (fact for fact in scene.walk.of(facts.Syntax) if isinstance(fact.node, ast.Raise))
    return any(fact.module.origin(fact.node) is None for fact in raises if in_callees or not fact.via)


def _operands(lookup: Lookup) -> list[ast.expr]:
    return [lookup.indices, lookup.holder]


def _ideas(part: ast.expr, lookups: list[Lookup]) -> list[str]:
    is_of_labels = any(lookup.holder is part and lookup.axis == -1 for lookup in lookups)
    return ["logits"] if is_of_labels else ["values"] * any(lookup.holder is part for lookup in lookups)


def _is_plain(node: ast.expr) -> bool:
    """It costs no op to write it twice."""
    match node:
        case ast.Attribute(inner) | ast.Subscript(inner, ast.Constant(str())):
            return _is_plain(inner)
    return isinstance(node, ast.Name)


def _can_stand_in_place(lookup: Lookup) -> bool:
    """No `raise` can be carried out of a tensor loop or condition without a callback, which XLA cannot compile."""
    fact = lookup.fact
    statement = fact.module.statement(fact.node)
    is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
    if not is_simple or fact.module.scope_of(statement) is not fact.module.scope_of(fact.node):
        return False
    is_reached = not order.is_conditional(fact.module, fact.node, statement)
    return is_reached and not fact.staged and not fact.in_graph and _has_numbers(lookup)


def _is_compared_in_place(scene: Scene, lookup: Lookup) -> bool:
    fact, own = lookup.fact, ast.dump(lookup.indices)
    return any(
        other.name == "tensorflow.less"
        and other.scope is fact.scope
        and other.module.origin(other.node) is None
        and any(ast.dump(part) == own for part in ast.walk(other.node))
        for other in scene.walk.calls("op")
    )


def _check_before(draft: Draft, flag: str, own: list[_Check]) -> None:
    """Under a tape, the `raise` is carried to the end of the graph."""
    distinct = list({(check.statement, signature(check.condition)): check for check in own}.values())
    for number, check in enumerate(distinct):
        test = (_narrowing(flag, check.condition),) if number else (_REASON, assign(flag, check.condition))
        draft.before(check.statement, *test)
    draft.before(distinct[-1].statement, _raising_unless(flag))


def _check_after(draft: Draft, top: ast.stmt, flag: str, own: list[_Check]) -> None:
    draft.before(top, _REASON, assign(flag, code("tf.constant(True)")))
    for check in {(check.statement, signature(check.condition)): check for check in own}.values():
        draft.before(check.statement, _narrowing(flag, check.condition))
    draft.after(top, _raising_unless(flag))


def _narrowing(flag: str, condition: Part) -> Part:
    return code("{flag} &= {condition}", flag=flag, condition=condition)


def _raising_unless(condition: Part) -> Part:
    reason = Text("an index is out of range for its table")
    error = call(code("tf.errors.InvalidArgumentError"), [code("None"), code("None"), reason])
    return code("if not {condition}:\n    raise {error}", condition=condition, error=error)


def _check_of(scene: Scene, lookup: Lookup) -> _Check | None:
    fact, module = lookup.fact, scene.module
    top, statement = fact.top, module.statement(fact.anchor)
    is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr | ast.Return)
    if not is_simple or order.is_conditional(module, fact.anchor, statement):
        return None
    try:
        outward = Outward(scene, fact)
        condition = _condition(lookup, outward)
    except Unnamed:
        return None
    is_carried = bool(fact.guards) or order.is_conditional(module, statement, top)
    if is_carried:
        can_check = _leaves_no_trace(scene, top)
    else:
        can_check = statement is top or (isinstance(top, ast.With) and not flow.jumps(top))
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


def _condition(lookup: Lookup, outward: Outward) -> Part:
    holder = outward.named(lookup.holder)
    if (count := outward.count_of_range(lookup.indices)) is not None:
        return code("{count} <= {size}", count=count, size=_size(lookup, holder))
    if not _has_numbers(lookup):
        raise Unnamed
    return _in_range(lookup, outward.named(lookup.indices), holder)


def _has_numbers(lookup: Lookup) -> bool:
    return lookup.value.only(values.TENSORS, Kind.ARRAY, Kind.INT) and not lookup.value.forms


def _size(lookup: Lookup, holder: Part) -> Part:
    return code(_SIZES[lookup.size], holder=holder, axis=lookup.axis)


def _in_range(lookup: Lookup, given: Part, holder: Part) -> Part:
    """In ops and not operators, which would leave an array's comparison to NumPy."""
    size = _size(lookup, holder)
    if not lookup.value.dtypes <= _WIDE:
        given = code("tf.cast({given}, tf.int64)", given=given)
    lowest = code("-{size}", size=size) if lookup.counts_from_the_end else 0
    pattern = "tf.reduce_all(tf.greater_equal({given}, {lowest}) & tf.less({given}, {size}))"
    return code(pattern, given=given, lowest=lowest, size=size)
