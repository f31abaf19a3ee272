"""Pad a sequence that a loop takes one step at a time, so that XLA compiles for a few lengths and not for each."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import argument_for
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Scope
from tfmigrate.analysis.state import counting, spelling
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.levers import buffer, graph_loops, xla
from tfmigrate.levers.base import Examples, Lever, Search
from tfmigrate.rewrite import collecting, naming, signature
from tfmigrate.rewrite.code import Comment, Keyword, Part, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.plans import Plan
from tfmigrate.rewrite.refusal import Refusal, refusing

_PADDING = """\
{extra} = 2 ** {x}.shape[{axis}].bit_length() - {x}.shape[{axis}]
{length} = tf.constant({x}.shape[{axis}])
{padded} = tf.pad({x}, [{paddings}] + [[0, 0]] * ({x}.ndim - {axes}))"""


@dataclass(frozen=True)
class _Steps:
    """`for t in range(x.shape[axis])`, where `x` is `sequence`."""

    loop: ast.For
    counter: str
    sequence: ast.Name
    axis: int
    limit: ast.expr


def variants(search: Search) -> Iterator[Plan]:
    is_allowed = search.allows(xla.LEVER) and search.allows(graph_loops.LEVER)
    if (
        is_allowed
        and search.found[0].shapes
        and any(edit for _, edit in edits(Scene.of(search.region, search.setting)))
    ):
        plan = search.plan(*search.usual, LEVER, graph_loops.LEVER, xla.LEVER, improve=False)
        if LEVER.name in plan.pulled and not plan.shapes:
            yield plan


def admits(plan: Plan, plans: Sequence[Plan]) -> bool:
    """Compiling for each length is a little faster in the end, but takes about a second for each."""
    is_padded = any(LEVER.name in other.pulled for other in plans)
    return not (is_padded and plan.shapes and plan.needs.compiles)


def edits(scene: Scene) -> Iterator[tuple[facts.Fact, Edit | Refusal]]:
    for loop in scene.walk.of(facts.Iteration):
        if steps := _steps(scene, loop):
            yield loop, _pad(scene, loop, steps)


def _steps(scene: Scene, loop: facts.Iteration) -> _Steps | None:
    count, node = counting.of(scene, loop), loop.node
    if not count or not count.is_plain or count.is_of_tensors or not isinstance(node, ast.For):
        return None
    size = spelling.size(loop.module, count.limit)
    return (
        _Steps(node, node.target.id, *size, count.limit)
        if size and size[1] >= 0 and isinstance(node.target, ast.Name)
        else None
    )


def _require_plain(scene: Scene, loop: facts.Iteration, steps: _Steps) -> None:
    node, module = steps.loop, loop.module
    is_straight = all(isinstance(statement, ast.Assign | ast.AugAssign) for statement in node.body)
    if not is_straight or node.orelse or loop.guards or collecting.lists(scene, loop):
        raise Refusal(module, node, "The loop does more than assign, or does not always run.")
    if steps.counter in flow.binds(*node.body) | flow.live_after(module, node):
        raise Refusal(module, node, f"`{steps.counter}` is set in the loop, or read after it.")
    if isinstance(steps.limit, ast.Name) and len(_reads(loop.scope.body, steps.limit.id)) > 2:
        raise Refusal(module, steps.limit, "{code} is used elsewhere too, where the padding would show.")


@refusing
def _pad(scene: Scene, loop: facts.Iteration, steps: _Steps) -> Edit:
    """From the loop's function up to the region, each hands the true length to the one below."""
    _require_plain(scene, loop, steps)
    draft, scope, given = Draft(loop.module), loop.scope, steps.sequence
    length = naming.fresh(scene, "length", f"{given.id}_length", scope=scope)
    test = "{length} is not None and {t} >= {length}" if loop.via else "{t} >= {length}"
    stop = code("if {test}:\n    break", test=code(test, length=length, t=steps.counter))
    draft.before(steps.loop.body[0], stop)
    for depth in reversed(range(len(loop.via))):
        enter = _only_entry(scene, loop, depth, scope)
        if enter is None:
            raise Refusal(loop.module, loop.node, "A call on the way to it cannot take one more argument.")
        assert isinstance(enter.node, ast.Call) and isinstance(scope.node, ast.FunctionDef)
        parameter = next((own for own in scope.parameters if own.arg == given.id), None)
        if (
            parameter is None
            or len(scope.bindings[given.id]) > 1
            or given.id in flow.shared(scope.module, scope)
        ):
            raise Refusal(scope.module, given, "{code} is not simply a parameter.")
        if not all(read is given or _is_blind(scope, steps, read) for read in _reads(scope.body, given.id)):
            raise Refusal(scope.module, given, "{code} is also read where the padding would show.")
        argument = argument_for(scope, parameter, enter.node)
        if not isinstance(argument, ast.Name):
            raise Refusal(enter.module, enter.node, "{code} does not pass the sequence by name.")
        outer = naming.fresh(scene, "length", f"{argument.id}_length", scope=enter.scope)
        draft.in_module(scope.module).add_parameter(scope.node, Keyword(length, code("None")))
        draft.in_module(enter.module).add_argument(enter.node, Keyword(length, code("{name}", name=outer)))
        scope, given, length = enter.scope, argument, outer
    if not _pad_in_region(scene, draft.in_module(scene.module), loop, steps, given, length):
        raise Refusal(scene.module, given, "{code} has one length, or is not the region's own tensor.")
    return draft.edit(f"padded `{given.id}` to a few lengths")


def _pad_in_region(
    scene: Scene, draft: Draft, loop: facts.Iteration, steps: _Steps, given: ast.Name, length: str
) -> bool:
    """The padded tensor has a name of its own, so whatever else reads the sequence still gets it as it was."""
    value, body, scope = scene.value(given), scene.region.body, scene.region.scope
    if not value.only(Kind.TENSOR) or not value.varies or value.doubtful or value.forms:
        return False
    end = body.index(loop.top) + 1
    start = max((number + 1 for number in range(end) if given.id in flow.binds(body[number])), default=0)
    is_own = scope.lookup(given.id) is scope and given.id not in flow.shared(scene.module, scope)
    if start == end or not is_own or any(map(flow.jumps, body[start : end - 1])):
        return False
    padded = naming.fresh(scene, "padded", f"padded_{given.id}")
    extra = naming.fresh(scene, "extra", "extra_steps")
    holes: dict[str, Part] = {"x": given.id, "axis": steps.axis, "extra": extra}
    paddings: list[Part] = [*[code("[0, 0]")] * steps.axis, code("[0, {extra}]", extra=extra)]
    draft.before(
        body[start],
        Comment(f"XLA compiles for each shape, so `{given.id}` is padded to a power of two."),
        code(_PADDING, length=length, padded=padded, paddings=paddings, axes=steps.axis + 1, **holes),
    )
    for read in _reads(body[start:end], given.id):
        if read is given or _is_blind(scope, steps, read):
            draft.replace(read, padded)
    return True


def _only_entry(scene: Scene, loop: facts.Iteration, depth: int, function: Scope) -> facts.Enter | None:
    """The call at this depth on the way to the loop, if it can go nowhere else and can take one more keyword."""
    call, above = loop.via[depth], loop.via[:depth]
    there = [fact for fact in scene.within(loop.top) if fact.node is call and fact.via == above]
    entries = [fact for fact in there if isinstance(fact, facts.Enter)]
    if {enter.function for enter in entries} != {function} or function.decorators:
        return None
    if not isinstance(call, ast.Call) or any(isinstance(fact, facts.Call) for fact in there):
        return None
    return entries[0] if signature.takes_another_keyword(scene.project, function, call) else None


def _reads(statements: list[ast.stmt], name: str) -> list[ast.Name]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return [node for node in nodes if isinstance(node, ast.Name) and node.id == name]


def _is_blind(scope: Scope, steps: _Steps, read: ast.Name) -> bool:
    """To the padding: it takes the loop's own step, the dtype, or the size of another axis."""
    module = scope.module
    if module.scope_of(read) is not scope:
        return False
    match module.parent(read):
        case ast.Attribute(_, "dtype"):
            return True
        case ast.Attribute(_, "shape") as shape:
            match module.parent(shape):
                case ast.Subscript(_, ast.Constant(int(axis))):
                    return axis != steps.axis
        case ast.Subscript(whole, index) if whole is read and module.contains(steps.loop, read):
            parts = index.elts if isinstance(index, ast.Tuple) else [index]
            is_in_place = all(isinstance(part, ast.Slice) for part in parts[: steps.axis])
            return is_in_place and [getattr(part, "id", "") for part in parts[steps.axis :]][:1] == [
                steps.counter
            ]
    return False


_RECURRENCE = """
    def run(x):
        h = tf.zeros([x.shape[0]])
        for t in range(x.shape[1]):
            h = tf.tanh(h + x[:, t])
        return {result}

    def step(x):
        return tf.reduce_sum(run(x))

    for length in range(2, 20):
        print(f"{{step(tf.ones([2, length])):.4f}}")
"""
LEVER = Lever(
    name="padded steps",
    summary="Under XLA, a sequence that a loop takes step by step is padded to a few lengths, and the loop stops early",
    examples=Examples(
        fires=(_RECURRENCE.format(result="h"),),
        quiet=(_RECURRENCE.format(result="h / x.shape[1]"), _RECURRENCE.format(result="h + x[:, -1]")),
    ),
    rank=25,
    waived_with="tensor-loop",
    edits=edits,
    keeps_eager=buffer.keeps_eager,
    variants=variants,
    admits=admits,
)
