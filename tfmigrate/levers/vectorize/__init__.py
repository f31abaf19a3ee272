"""Replace a loop that sums, multiplies, counts, compares or collects with batched ops."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.base import Examples, Lever, Tried
from tfmigrate.levers.vectorize import lists, updates
from tfmigrate.levers.vectorize.batching import Frame
from tfmigrate.levers.vectorize.headers import Header
from tfmigrate.levers.vectorize.meanings import Names
from tfmigrate.levers.vectorize.reducing import Body
from tfmigrate.levers.vectorize.sheet import Block, Sheet, Unsuitable, readable
from tfmigrate.levers.vectorize.turns import Turns
from tfmigrate.levers.vectorize.updates import Updates
from tfmigrate.rewrite import naming, order
from tfmigrate.rewrite.code import Part, assign, code, names_in
from tfmigrate.rewrite.edit import Draft, Edit, Outcome
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.rules import python_result, tensor_branch

_LABEL = "vectorized a loop"
_MOST_LINES_FOR_EACH = 4  # of the loop's statements


def edits(scene: Scene, with_map: bool = True) -> Iterator[tuple[facts.Fact, Edit | Refusal]]:
    """A loop is noted after those inside it, which need no edit of their own if it has one."""
    found: list[tuple[facts.Fact, Edit | Refusal]] = []
    for fact in reversed(
        [fact for fact in scene.walk.facts if isinstance(fact, facts.Iteration | facts.Use)]
    ):
        if not any(
            edit and own.module.contains(own.node, fact.node) and own.node is not fact.node
            for own, edit in found
        ):
            promised = dict(scene.promised)
            try:
                found += [(fact, edit) for edit in _of_fact(scene, fact, with_map)]
            except Unsuitable as unsuitable:
                scene.promised = promised
                found.append((fact, Refusal(fact.module, unsuitable.node or fact.node, unsuitable.reason)))
    return reversed(found)


def _of_fact(scene: Scene, fact: facts.Fact, with_map: bool) -> Iterator[Edit]:
    if isinstance(fact, facts.Iteration) and isinstance(fact.node, ast.For) and fact.weight:
        promised = dict(scene.promised)
        try:
            yield _loop(scene, fact, fact.node, with_map, merges=True)
        except Unsuitable:
            if not any(isinstance(part, ast.If) for part in ast.walk(fact.node)):
                raise
            scene.promised = promised
            yield _loop(scene, fact, fact.node, with_map, merges=False)
    elif isinstance(fact, facts.Use) and fact.role == "iterate" and _starts_tensor_work(scene, fact):
        yield _comprehension(scene, fact, with_map)


def _starts_tensor_work(scene: Scene, use: facts.Use) -> bool:
    """A comprehension over a tensor's rows, or one over indices that takes a tensor's items."""
    if use.value.may_be(values.TENSORS):
        return True
    generator = use.module.parent(use.node)
    whole = use.module.parent(generator) if isinstance(generator, ast.comprehension) else None
    if not isinstance(whole, ast.ListComp | ast.GeneratorExp) or not isinstance(use.node, ast.Call):
        return False
    return generator is whole.generators[0] and scene.value(whole.elt).only(Kind.TENSOR)


def _sheet(scene: Scene, fact: facts.Fact, own: set[str], can_add_lines: bool = True) -> Sheet:
    return Sheet(
        scene, fact.module, fact.scope.host, fact.taped or scene.region.under_tape, can_add_lines, own
    )


def _loop(scene: Scene, loop: facts.Iteration, node: ast.For, with_map: bool, merges: bool) -> Edit:
    if node.orelse:
        raise Unsuitable("It has an `else`.")
    _require_pure(scene, scene.during(loop), loop)
    outside = flow.live_after(loop.module, node) | flow.needs([node])
    sheet = _sheet(scene, loop, flow.binds(node) - outside)
    header, results, block = Header(sheet, {}), Updates(sheet, loop), Block()
    turns = Turns(sheet, tuple(header.levels(node.target, node.iter)))
    body = Body(results, merges)
    body.translate(node.body, Frame(turns, block), {**dict.fromkeys(_changed_by(node)), **header.names})
    local = body.local | flow.binds(node.target)
    if not results.kinds or local & (outside | {*results.kinds}):
        raise Unsuitable("Its own names are read after it, or it computes nothing.")
    _require_usable(sheet, loop, with_map)

    draft, lines = Draft(loop.module), block.written()
    if len(lines) > _MOST_LINES_FOR_EACH * sum(isinstance(part, ast.stmt) for part in ast.walk(node)):
        raise Unsuitable("Its batched form would be too long to read.")
    if needed := results.needs[:1] or results.turns[:1] * sheet.looks_up_fixed_items:
        if results.emptied or any(own is not needed[0] for own in results.turns) and needed[0] is not turns:
            raise Unsuitable("Its results are over different turns, of which any may be none.")
        lines = [code("if {count}:\n    {lines}", count=needed[0].count, lines=lines)]
    else:
        lines = _without_zero_start(draft, node, results, lines)
    for start in results.emptied:
        draft.remove(start)
    return draft.replace(node, *sheet.setup, *lines).loop_edit(_LABEL, Outcome.BATCHES)


def _changed_by(loop: ast.For) -> set[str]:
    methods = (part for part in ast.walk(loop) if isinstance(part, ast.Attribute) and part.attr == "append")
    return flow.binds(loop).union(*map(flow.reads, methods))


def _without_zero_start(draft: Draft, loop: ast.For, results: Updates, lines: list[Part]) -> list[Part]:
    """`total = 0.0` and `total += …` become one assignment."""
    block = draft.module.block(loop)
    match block[: block.index(loop)][-1:], results.sums:
        case [ast.Assign([ast.Name(name)], ast.Constant(0)) as start], [(own, statement, total)] if (
            own == name
        ):
            if statement is lines[-1] and name not in names_in(tuple(lines[:-1])):
                draft.remove(start)
                return [*lines[:-1], assign(name, total)]
    return lines


def _comprehension(scene: Scene, use: facts.Use, with_map: bool) -> Edit:
    """`[f(row) for row in x]`, and the `sum` of one."""
    module = use.module
    generator = module.parent(use.node)
    node = generator and module.parent(generator)
    if not isinstance(node, ast.ListComp | ast.GeneratorExp) or generator is not node.generators[0]:
        raise Unsuitable("It is not the first loop of a list or a sum.")
    _require_pure(scene, scene.during(use, node), use)
    targets = flow.binds(*(own.target for own in node.generators))
    own = {name for name in targets if naming.free(scene, [use.scope.host], [name]) == name}
    sheet = _sheet(scene, use, own, _can_go_first(scene, use, node))
    frame, names = _clauses(sheet, node.generators)
    match module.parent(node):
        case ast.Call(function, [_], []) as call if sheet.called(function) == "builtins.sum":
            batch = updates.terms(node.elt, frame, names, 0)
            is_a_sum = batch.is_scalar and not python_result.callers_show_the_type(scene)
        case _:
            batch, is_a_sum = updates.terms(node.elt, frame, names, None), False
    replaced: ast.AST = node
    if is_a_sum:
        replaced, new = call, code("tf.reduce_sum({terms})", terms=batch.code)
    elif batch.is_scalar and isinstance(node, ast.ListComp) and lists.is_packed(sheet, node):
        new = code("{rows}", rows=batch.code)
    elif frame.conditions:
        raise Unsuitable("Tensors decide the length of its list.")
    else:
        new = code("tf.unstack({rows})", rows=batch.code)
    _require_usable(sheet, use, with_map)
    frame.block.add(new)
    draft, lines = Draft(module), [*sheet.setup, *frame.block.written()[:-1]]
    if lines and not sheet.can_add_lines:
        raise Unsuitable("It needs statements of its own.")
    if lines:
        draft.before(module.statement(node), *lines)
    return draft.replace(replaced, readable(new)).loop_edit(_LABEL, Outcome.BATCHES)


def _clauses(sheet: Sheet, generators: Sequence[ast.comprehension]) -> tuple[Frame, Names]:
    frame = Frame(Turns(sheet, ()), Block())
    names: Names = {}
    for generator in generators:
        header = Header(sheet, names)
        frame = replace(frame, turns=frame.turns.nested(*header.levels(generator.target, generator.iter)))
        names = header.names
        for test in generator.ifs:
            frame = frame.narrowed(test, names, holds=True)
    return frame, names


def _can_go_first(scene: Scene, use: facts.Use, node: ast.expr) -> bool:
    """Statements before its own can compute it."""
    module, statement = use.module, use.module.statement(node)
    is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr)
    if not is_simple or order.is_conditional(module, node, statement):
        return False
    if module.scope_of(node) is not module.scope_of(statement):
        return False
    return all(_only_computes(fact) for fact in scene.during(use, statement) if isinstance(fact, facts.Call))


def _require_pure(scene: Scene, inside: Sequence[facts.Fact], own: facts.Fact) -> None:
    for fact in inside:
        is_own = fact.via == own.via
        if isinstance(fact, facts.Read | facts.Use) and _is_unusual(fact.value):
            raise Unsuitable("Its tensors are ragged, sparse or of 16 bits.")
        if isinstance(fact, facts.Write) or (isinstance(fact, facts.Branch | facts.Iteration) and not is_own):
            raise Unsuitable("It changes an object, or calls code with a tensor condition or a loop.")
        if isinstance(fact, facts.Branch) and tensor_branch.may_hide_a_weight(scene, fact):
            raise Unsuitable(
                "An optimizer would get zeros, and not None, if no turn used one of its weights."
            )
        if (
            isinstance(fact, facts.Call)
            and not (is_own and fact.name == ".append")
            and not _only_computes(fact)
        ):
            raise Unsuitable(f"{fact.code} does more than compute.")


def _is_unusual(value: Value) -> bool:
    """Ragged rows do not stack, and in 16 bits the order of a sum shows."""
    return bool(value.forms) or not value.dtypes.isdisjoint(("float16", "bfloat16"))


def _only_computes(call: facts.Call) -> bool:
    if call.effect not in ("op", "pure") or call.receiver:
        return False
    if call.name in ("builtins.min", "builtins.max") and not isinstance(
        call.module.parent(call.node), ast.Assign
    ):
        return not any(value.has_tensor for value in call.arguments)
    return not call.result.dynamic and not call.result.only(Kind.NONE)


def _require_usable(sheet: Sheet, fact: facts.Fact, with_map: bool) -> None:
    # Outside a graph `tf.vectorized_map` traces on every call, so other callers would be slowed down.
    is_shared = bool(fact.via) and len(sheet.scene.project.references(fact.scope)) > 1
    if sheet.uses_map and (is_shared or not with_map):
        raise Unsuitable("It needs `tf.vectorized_map`, which would slow its eager callers down.")


LEVER = Lever(
    name="vectorize",
    summary="Lifts nested loops over all their turns at once, with masks for their branches",
    examples=Examples(
        fires=(
            """
            def step(x):
                total = 0.0
                for row in x:
                    total += tf.reduce_mean(row)
                return total

            print(f"{step(tf.ones([4, 3])):.4f}")
            """,
        ),
        quiet=(
            """
            def step(x):
                state = tf.zeros(3)
                for row in x:
                    state = tf.tanh(state + row)
                return state

            print(step(tf.ones([4, 3])).numpy().round(4))
            """,
        ),
    ),
    rank=10,
    tried=Tried.ALWAYS,
    waived_with="tensor-loop",
    edits=edits,
)
