"""Replace a mask for each label with one pass over the rows that adds them up by label."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import hoist, naming, text
from tfmigrate.rewrite.edit import Draft, Edit

_STEP = "summed rows by label in one pass"


def by_label(scene: Scene, mask: facts.Call) -> Edit | None:
    """`tf.boolean_mask(rows, labels == k)` for each `k` of a `range`, of which only size, sum and mean are used."""
    module, call = mask.module, mask.node
    if not isinstance(call, ast.Call) or len(call.args) != 2 or call.keywords:
        return None
    rows, compared = call.args[0], _compared(scene, module, call.args[1])
    loop = next((n for n in module.enclosing(call) if isinstance(n, ast.For | ast.ListComp)), None)
    if compared is None or loop is None or not _fits(scene, module, loop, call, rows, *compared):
        return None
    holder = module.parent(call)
    uses = _uses(module, loop, holder) if isinstance(holder, ast.Assign) else [call]
    summaries = [_summary(scene, module, use) for use in uses]
    if not summaries or not all(summaries):
        return None

    draft, statement = Draft(), module.statement(loop)
    tf, (labels, key) = draft.library(module, loop), map(module.text_of, compared)
    groups, counts, sums = (
        naming.variable(scene, ast.Pass(), idea, f"label_{idea}", scope=mask.scope.host)
        for idea in ("groups", "counts", "sums")
    )
    number = module.text_of(_header(loop).iter.args[0])  # type: ignore[attr-defined]
    forms = {
        "size": f"{counts}[{key}]",
        "reduce_sum": f"{sums}[{key}]",
        "reduce_mean": f"{sums}[{key}] / {tf}.cast({counts}[{key}], {sums}.dtype)",
    }
    kinds = set()
    for node, kind in filter(None, summaries):
        kinds.add(kind)
        is_bare = not isinstance(module.parent(node), ast.BinOp | ast.UnaryOp | ast.Attribute | ast.Subscript)
        draft.replace(module, node, forms[kind] if is_bare or kind != "reduce_mean" else f"({forms[kind]})")
    add_up = f"{tf}.math.unsorted_segment_sum"
    lines = [f"{groups} = {tf}.where({labels} < {number}, {labels}, -1)  # -1 is in no group"]
    if kinds != {"reduce_sum"}:
        lines.append(f"{counts} = {add_up}({tf}.ones_like({groups}, {tf}.int32), {groups}, {number})")
    if kinds != {"size"}:
        lines.append(f"{sums} = {add_up}({module.text_of(rows)}, {groups}, {number})")
    if isinstance(holder, ast.Assign):
        draft.lines(module, holder.lineno, text.last_line(holder), [])
    return draft.before(module, statement, *lines).edit(_STEP, serves=None if mask.via else statement)


def _header(loop: ast.For | ast.ListComp) -> ast.For | ast.comprehension:
    return loop if isinstance(loop, ast.For) else loop.generators[0]


def _compared(scene: Scene, module: Module, test: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    match test:
        case ast.Compare(labels, [ast.Eq()], [key]):
            return labels, key
        case ast.Call(function, [labels, key], []):
            if scene.project.resolve(module, function) in ("tensorflow.equal", "tensorflow.math.equal"):
                return labels, key
    return None


def _fits(
    scene: Scene,
    module: Module,
    loop: ast.For | ast.ListComp,
    call: ast.Call,
    rows: ast.expr,
    labels: ast.expr,
    key: ast.expr,
) -> bool:
    header, statement = _header(loop), module.statement(loop)
    match header.iter:
        case ast.Call(function, [number], []) if scene.project.resolve(module, function) == "builtins.range":
            names = (rows, labels, number)
        case _:
            return False
    if isinstance(loop, ast.For):
        own = module.statement(call)
        always = own in loop.body and not hoist.is_conditional(module, call, own)
        always = always and not any(map(flow.jumps, loop.body[: loop.body.index(own)]))
    else:
        is_plain = len(loop.generators) == 1 and not loop.generators[0].ifs
        always = is_plain and not hoist.is_conditional(module, loop, statement)
        always = always and not hoist.is_conditional(module, call, loop.elt)
    changed = flow.binds(header.target, *(loop.body if isinstance(loop, ast.For) else ()))
    row_types, label_types = scene.value(rows), scene.value(labels)
    return (
        always
        and text.owns_lines(module, statement)
        and module.text_of(key) == module.text_of(header.target)
        and all(
            isinstance(name, ast.Name | ast.Constant) and not flow.reads(name) & changed for name in names
        )
        and module.text_of(key) not in flow.binds(*getattr(loop, "body", ()))
        and row_types.only(Kind.TENSOR)
        and row_types.dtype in ("float32", "float64")
        and label_types.only(Kind.TENSOR)
        and label_types.dtype in ("int32", "int64")
        and not scene.value(number).may_be(values.TENSORS)
    )


def _uses(module: Module, loop: ast.For | ast.ListComp, holder: ast.Assign) -> list[ast.expr]:
    """The reads of the name that holds a group, if they all come later in the same turn."""
    match holder.targets:
        case [ast.Name(name) as target] if isinstance(loop, ast.For) and text.owns_lines(module, holder):
            found = [
                n for n in ast.walk(loop) if isinstance(n, ast.Name) and n.id == name and n is not target
            ]
            is_own = name not in flow.live_after(module, loop) | flow.needs([loop])
            return [*found] if is_own and all(isinstance(n.ctx, ast.Load) for n in found) else []
    return []


def _summary(scene: Scene, module: Module, group: ast.expr) -> tuple[ast.AST, str] | None:
    """The expression that sums a group up, and how."""
    call = module.parent(group)
    if not isinstance(call, ast.Call) or call.args[:1] != [group]:
        return None
    name = scene.project.resolve(module, call.func) or ""
    last = name.rpartition(".")[2] if name.startswith("tensorflow.") else ""
    given = [*map(module.text_of, call.args[1:]), *map(ast.unparse, call.keywords)]
    if last in ("reduce_sum", "reduce_mean") and given in (["0"], ["axis=0"]):
        return call, last
    size = module.parent(call)
    is_first = isinstance(size, ast.Subscript) and module.text_of(size.slice) == "0"
    return (size, "size") if last == "shape" and size and is_first and not given else None
