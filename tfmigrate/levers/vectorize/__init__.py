"""Replace a loop that sums, multiplies, counts, compares or collects with batched ops."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers.base import Examples, Lever, Tried
from tfmigrate.levers.vectorize import axes
from tfmigrate.levers.vectorize.batching import Axis, Unsuitable
from tfmigrate.levers.vectorize.reducing import Body
from tfmigrate.rewrite.code import Part, assign, code, names_in, size
from tfmigrate.rewrite.edit import Draft, Edit, Outcome
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.rules import python_result

_LABEL = "vectorized a loop"
_LARGEST_STATEMENT = 70  # beyond this size, nobody could read it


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
        yield _loop(scene, fact, fact.node, with_map)
    elif isinstance(fact, facts.Use) and fact.role == "iterate" and fact.value.may_be(values.TENSORS):
        yield _comprehension(scene, fact, with_map)


def _axis(scene: Scene, fact: facts.Fact, can_add_lines: bool) -> Axis:
    return Axis(scene, fact.module, fact.scope, fact.taped or scene.region.under_tape, can_add_lines)


def _loop(scene: Scene, loop: facts.Iteration, node: ast.For, with_map: bool) -> Edit:
    if node.orelse:
        raise Unsuitable("It has an `else`.")
    _require_pure(scene.during(loop), loop)
    axis, innermost = _axis(scene, loop, can_add_lines=True), node
    if len(node.body) == 1 and isinstance(node.body[0], ast.For):
        innermost = node.body[0]
        axes.bind_pairs(axis, node, innermost)
    else:
        axes.bind(axis, node.target, node.iter)
    body = Body(axis, loop)
    body.translate(innermost.body)
    local = flow.binds(node.target, innermost.target) | axis.temporaries.keys()
    if not body.results or local & (flow.live_after(loop.module, node) | flow.needs([node])):
        raise Unsuitable("Its own names are read after it, or it computes nothing.")
    _require_usable(axis, loop, axis.lines, with_map)

    draft = Draft(loop.module)
    # An empty loop leaves its starting number as it was, which a caller may show.
    if body.needs_rows or (body.starts_in_python and python_result.callers_show_the_type(scene)):
        lines: list[Part] = [code("if {count}:\n    {lines}", count=axis.count, lines=axis.lines)]
    else:
        lines = _without_zero_start(draft, node, body, axis.lines)
    return draft.replace(node, *axis.setup, *lines).loop_edit(_LABEL, Outcome.BATCHES)


def _without_zero_start(draft: Draft, loop: ast.For, body: Body, lines: list[Part]) -> list[Part]:
    """`total = 0.0` and `total += …` become one assignment."""
    block = draft.module.block(loop)
    match block[: block.index(loop)][-1:]:
        case [ast.Assign([ast.Name(name)], ast.Constant(0)) as start] if name in body.sums:
            statement, total = body.sums[name]
            if statement is lines[-1] and name not in names_in(tuple(lines[:-1])):
                draft.remove(start)
                return [*lines[:-1], assign(name, total)]
    return lines


def _comprehension(scene: Scene, use: facts.Use, with_map: bool) -> Edit:
    """`[f(row) for row in x]`, and the `sum` of one."""
    module = use.module
    generator = module.parent(use.node)
    node = generator and module.parent(generator)
    if (
        not isinstance(node, ast.ListComp | ast.GeneratorExp)
        or len(node.generators) > 1
        or node.generators[0].ifs
    ):
        raise Unsuitable("It has a filter, or a second `for`.")
    _require_pure(scene.during(use, node), use)
    axis = _axis(scene, use, can_add_lines=False)
    axes.bind(axis, node.generators[0].target, node.generators[0].iter)
    batch = axis.batched(node.elt)
    if axis.setup or axis.lines:
        raise Unsuitable("It needs statements of its own.")
    _require_usable(axis, use, [batch.code], with_map)
    replaced: ast.AST = node
    new = code("tf.unstack({rows})", rows=batch.code)
    match module.parent(node):
        case ast.Call(function, [_], []) as call if scene.project.resolve(module, function) == "builtins.sum":
            if batch.is_scalar and not python_result.callers_show_the_type(scene):
                replaced, new = call, code("tf.reduce_sum({terms})", terms=batch.code)
    return Draft(module).replace(replaced, new).loop_edit(_LABEL, Outcome.BATCHES)


def _require_pure(inside: Sequence[facts.Fact], own: facts.Fact) -> None:
    for fact in inside:
        is_own = fact.via == own.via
        if isinstance(fact, facts.Read | facts.Use) and _is_unusual(fact.value):
            raise Unsuitable("Its tensors are ragged, sparse or of 16 bits.")
        if isinstance(fact, facts.Write) or (isinstance(fact, facts.Branch | facts.Iteration) and not is_own):
            raise Unsuitable("It changes an object, or calls code with a tensor condition or a loop.")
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


def _require_usable(axis: Axis, fact: facts.Fact, lines: Sequence[Part], with_map: bool) -> None:
    if any(size(line) > _LARGEST_STATEMENT for line in lines):
        raise Unsuitable("The batched statement would be too long to read.")
    # Outside a graph `tf.vectorized_map` traces on every call, so other callers would be slowed down.
    is_shared = bool(fact.via) and len(axis.scene.project.references(fact.scope)) > 1
    if axis.uses_map and (is_shared or not with_map):
        raise Unsuitable("It needs `tf.vectorized_map`, which would slow its eager callers down.")


LEVER = Lever(
    name="vectorize",
    summary="Lifts a loop's body over its axis, by a rule for each op or with `tf.vectorized_map`",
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
