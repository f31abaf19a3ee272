"""Replace a mask for each label with one pass over the rows that adds them up by label."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import counting, spelling
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.base import Examples, Lever, Tried
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import Part, code, library
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.refusal import Refusal

_SUMMARIES = {
    "size": "{counts}[{key}]",
    "reduce_sum": "{sums}[{key}]",
    "reduce_mean": "{sums}[{key}] / tf.cast({counts}[{key}], {sums}.dtype)",
}
_EQUAL = ("tensorflow.equal", "tensorflow.math.equal")
_GROUPS = "{groups} = tf.where({labels} < {number}, {labels}, -1)  # -1 is in no group"
_COUNTS = "{counts} = tf.math.unsorted_segment_sum(tf.ones_like({groups}, tf.int32), {groups}, {number})"
_SUMS = "{sums} = tf.math.unsorted_segment_sum({rows}, {groups}, {number})"
# A segment sum adds row by row, which in 32 bits loses digits. So does `reduce_sum`, but only over 2 to 7 columns.
_WIDTH = (
    "{dtype} = {rows}.dtype if {rows}.shape[1:].num_elements() in range(2, 8) else tf.float64"
    "  # rounds as reduce_sum does"
)
_WIDE_SUMS = "{sums} = tf.math.unsorted_segment_sum(tf.cast({rows}, {dtype}), {groups}, {number})"
_NARROWED = "{sums} = tf.cast({sums}, {rows}.dtype)"


@dataclass(frozen=True)
class _Mask:
    """`tf.boolean_mask(rows, labels == key)` for each `key` in `range(number)`."""

    call: ast.Call
    loop: ast.For | ast.ListComp
    rows: ast.expr
    labels: ast.expr
    key: str
    number: ast.expr


def edits(scene: Scene) -> Iterator[tuple[facts.Fact, Edit | Refusal]]:
    for call in scene.walk.calls("op"):
        if call.name == "tensorflow.boolean_mask" and (mask := _mask(scene, call.module, call.node)):
            if not _is_steady(scene, mask):
                yield (
                    call,
                    Refusal(
                        call.module,
                        call.node,
                        "Its rows or labels change in the loop, or are of another type.",
                    ),
                )
            elif not _always_runs(call.module, mask):
                yield call, Refusal(call.module, call.node, "It is not taken for every label.")
            else:
                yield call, _by_label(scene, call, mask)


def _mask(scene: Scene, module: Module, call: ast.AST) -> _Mask | None:
    loop = next(
        (outer for outer in module.enclosing(call) if isinstance(outer, ast.For | ast.ListComp)), None
    )
    given = spelling.arguments(call, "tensor", "mask") if isinstance(call, ast.Call) else None
    if not isinstance(call, ast.Call) or not given or given.keys() != {"tensor", "mask"} or loop is None:
        return None
    header = loop if isinstance(loop, ast.For) else loop.generators[0]
    count, key = counting.of_range(scene, module, header.iter), getattr(header.target, "id", None)
    for labels, other in _compared(scene, module, given["mask"]):
        if count and count.is_plain and not count.is_of_tensors and key and getattr(other, "id", "") == key:
            return _Mask(call, loop, given["tensor"], labels, key, count.limit)
    return None


def _compared(scene: Scene, module: Module, test: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    if isinstance(test, ast.Call) and scene.project.resolve(module, test.func) in _EQUAL:
        given = spelling.arguments(test, "x", "y") or {}
        return [(given["x"], given["y"]), (given["y"], given["x"])] if given.keys() == {"x", "y"} else []
    return spelling.comparisons(test, ast.Eq)


def _is_steady(scene: Scene, mask: _Mask) -> bool:
    """The loop changes none of its operands, and a segment sum takes their types."""
    changed = flow.binds(*mask.loop.body) if isinstance(mask.loop, ast.For) else set()
    operands = (mask.rows, mask.labels, mask.number)
    if mask.key in changed or not all(isinstance(operand, ast.Name | ast.Constant) for operand in operands):
        return False
    if any(flow.reads(operand) & {mask.key, *changed} for operand in operands):
        return False
    rows, labels, number = map(scene.value, operands)
    if rows.forms or labels.forms:
        return False
    if not rows.only(Kind.TENSOR) or not labels.only(Kind.TENSOR) or number.may_be(values.TENSORS):
        return False
    return rows.dtype in ("float32", "float64") and labels.dtype in ("int32", "int64")


def _always_runs(module: Module, mask: _Mask) -> bool:
    loop, own = mask.loop, module.statement(mask.call)
    if isinstance(loop, ast.For):
        if own not in loop.body or order.is_conditional(module, mask.call, own):
            return False
        return not any(map(flow.jumps, loop.body[: loop.body.index(own)]))
    if len(loop.generators) > 1 or loop.generators[0].ifs or not module.contains(loop.elt, mask.call):
        return False
    return not order.is_conditional(module, loop, own) and not order.is_conditional(
        module, mask.call, loop.elt
    )


def _by_label(scene: Scene, fact: facts.Call, mask: _Mask) -> Edit | Refusal:
    module, draft = fact.module, Draft(fact.module)
    holder = module.parent(mask.call)
    uses = _uses(module, mask.loop, holder) if isinstance(holder, ast.Assign) else [mask.call]
    summaries = [summary for use in uses if (summary := _summary(scene, module, use))]
    if not uses or len(summaries) < len(uses):
        return Refusal(module, mask.call, "More than each group's size, sum and mean is used.")
    names = {
        idea: naming.fresh(scene, idea, f"label_{idea}", scope=fact.scope.host)
        for idea in ("groups", "counts", "sums")
    }
    for node, kind in summaries:
        draft.replace(node, code(_SUMMARIES[kind], key=mask.key, **names))
    kinds = {kind for _, kind in summaries}
    statement = module.statement(mask.loop)
    draft.before(statement, code(_GROUPS, labels=mask.labels, number=mask.number, **names))
    if kinds != {"reduce_sum"}:
        draft.before(statement, code(_COUNTS, number=mask.number, **names))
    if kinds != {"size"}:
        draft.before(statement, *_sums(scene, fact, mask, names))
    if isinstance(holder, ast.Assign):
        draft.remove(holder)
    return draft.edit("summed rows by label in one pass", serves=None if fact.via else statement)


def _sums(scene: Scene, fact: facts.Call, mask: _Mask, names: dict[str, str]) -> list[Part]:
    rows = scene.value(mask.rows)
    holes: dict[str, Part] = {"rows": mask.rows, "number": mask.number, **names}
    if rows.dtype == "float64":
        return [code(_SUMS, **holes)]
    if rows.ranks == {1} or rows.dynamic:
        return [code(line, dtype=library("float64"), **holes) for line in (_WIDE_SUMS, _NARROWED)]
    dtype = naming.fresh(scene, "sum_dtype", scope=fact.scope.host)
    return [code(line, dtype=dtype, **holes) for line in (_WIDTH, _WIDE_SUMS, _NARROWED)]


def _uses(module: Module, loop: ast.For | ast.ListComp, holder: ast.Assign) -> list[ast.expr]:
    """The reads of the name that holds a group, if they all come later in the same iteration."""
    match holder.targets:
        case [ast.Name(name) as target] if isinstance(loop, ast.For):
            names = (node for node in ast.walk(loop) if isinstance(node, ast.Name))
            others = [node for node in names if node.id == name and node is not target]
            is_own = name not in flow.live_after(module, loop) | flow.needs([loop])
            if is_own and all(isinstance(node.ctx, ast.Load) for node in others):
                return [*others]
    return []


def _summary(scene: Scene, module: Module, group: ast.expr) -> tuple[ast.AST, str] | None:
    """The expression that sums a group up, and how."""
    call = module.parent(group)
    if not isinstance(call, ast.Call) or call.args[:1] != [group]:
        return None
    name = scene.project.resolve(module, call.func) or ""
    op = name.rpartition(".")[2] if name.startswith("tensorflow.") else ""
    match op, [*call.args[1:], *call.keywords], module.parent(call):
        case "reduce_sum" | "reduce_mean", [ast.Constant(0) | ast.keyword("axis", ast.Constant(0))], _:
            return call, op
        case "shape", [], ast.Subscript(_, ast.Constant(0)) as first_size:
            return first_size, "size"
    return None


_CENTRES = """
    def step(x, labels):
        return tf.stack([{summary} for k in range(2)])

    print(step(tf.constant([[1.0], [2.0], [4.0]]), tf.constant([0, 1, 0])).numpy().tolist())
"""
LEVER = Lever(
    name="groups",
    summary="A `boolean_mask` for each label becomes one segment sum",
    examples=Examples(
        fires=(_CENTRES.format(summary="tf.reduce_mean(tf.boolean_mask(x, labels == k), axis=0)"),),
        quiet=(_CENTRES.format(summary="tf.reduce_max(tf.boolean_mask(x, labels == k), axis=0)"),),
    ),
    rank=11,
    tried=Tried.ALWAYS,
    waived_with="tensor-loop",
    edits=edits,
)
