"""Small edits that let a loop be traced."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, Module, last_word
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import text
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.substitute import substituted
from tfmigrate.semantics import catalog

GROWING_STEP = "declared a growing shape"
OPEN_STEP = "left the shape of a running value open"


def unstacked(module: Module, node: ast.expr, over: Value) -> Edit | None:
    draft, written = Draft(), module.text_of(node)
    tf = draft.library(module, node)
    if over.only(values.TENSORS):
        return draft.replace(module, node, f"{tf}.unstack({written})").edit(
            f"unstacked `{module.brief(node)}`"
        )
    if not isinstance(node, ast.Name):
        return None
    choice = f"({tf}.unstack({written}) if {tf}.is_tensor({written}) else {written})"
    return draft.replace(module, node, choice).edit(f"unstacked `{written}`")


def dtype_of(scene: Scene, fact: facts.Fact, value: Value, tf: str) -> str | None:
    """`like` is an expression of the region's own, so a callee cannot use it."""
    if value.like and not fact.via and not flow.reads(ast.parse(value.like)) & flow.binds(*scene.region.body):
        return f"{value.like}.dtype"
    return value.dtype and f"{tf}.{value.dtype}"


def typed_start(scene: Scene, loop: facts.Iteration, name: str, after: Value) -> Edit | None:
    module, node, draft = loop.module, loop.node, Draft()
    assert isinstance(node, Loop)
    tf = draft.library(module, node)
    dtype = dtype_of(scene, loop, after, tf)
    if dtype is None or after.ranks != {0} or not text.owns_lines(module, node):
        return None
    block = module.block(node)
    setter = next(
        (s for s in reversed(block[: block.index(node)]) if name in flow.binds(s) | flow.reads(s)), None
    )
    if isinstance(setter, ast.Assign) and [getattr(target, "id", "") for target in setter.targets] == [name]:
        draft.replace(module, setter.value, f"{tf}.constant({module.text_of(setter.value)}, {dtype})")
    else:
        draft.before(module, node, f"{name} = {tf}.convert_to_tensor({name}, {dtype})")
    return draft.edit(f"started `{name}` as a tensor")


def placeholder(scene: Scene, loop: facts.Iteration, name: str, after: Value) -> Edit | None:
    """A value for a name that the loop's first turn is sure to replace."""
    module, node, draft = loop.module, loop.node, Draft()
    assert isinstance(node, Loop)
    runs = constant_turns(scene, loop) > 0 or (
        isinstance(node, ast.While) and "(True)" in module.text_of(node.test)
    )
    first_exit = next((i for i, statement in enumerate(node.body) if flow.jumps(statement)), len(node.body))
    if not runs or name in flow.needs([node]) or name not in flow.always_binds(node.body[:first_exit]):
        return None
    tf = draft.library(module, node)
    dtype = dtype_of(scene, loop, after, tf)
    lines = (
        [f"{name} = {tf}.zeros([], {dtype})"]
        if dtype and after.ranks == {0}
        else _first_value(scene, loop, name)
    )
    if not lines or not after.only(Kind.TENSOR) or not text.owns_lines(module, node):
        return None
    return draft.before(module, node, *lines).edit(f"gave `{name}` a starting value")


def _first_value(scene: Scene, loop: facts.Iteration, name: str) -> list[str]:
    """The few lines of the loop's first turn that compute a name, if running them once more does no harm."""
    assert isinstance(loop.node, Loop)
    chosen: list[ast.stmt] = []
    for statement in reversed(loop.node.body):
        if flow.binds(statement) & (flow.needs(chosen) if chosen else {name}) - flow.needs([loop.node]):
            chosen.insert(0, statement)
    calls = [fact for s in chosen for fact in scene.during(loop, s) if isinstance(fact, facts.Call)]
    is_pure = all(call.effect in ("op", "pure") and not call.receiver for call in calls)
    is_plain = all(isinstance(s, ast.Assign) and s.lineno == s.end_lineno for s in chosen)
    is_ready = flow.needs(chosen).isdisjoint(flow.binds(loop.node) - flow.needs([loop.node]))
    if (
        not (is_pure and is_plain and is_ready)
        or len(chosen) > 3
        or flow.binds(*chosen) & flow.needs([loop.node])
    ):
        return []
    return [f"# A graph loop needs `{name}` to have its shape beforehand.", *map(loop.module.text_of, chosen)]


def has_invariants(loop: facts.Iteration) -> bool:
    return "set_loop_options" in loop.module.text_of(getattr(loop.node, "body")[0])  # noqa: B009


def may_broadcast(scene: Scene, loop: facts.Iteration, name: str) -> bool:
    """It starts as a scalar, and only the rank of some input keeps it one."""
    setters: dict[str, list[ast.expr]] = defaultdict(list)
    for statement in flow.walk_own(loop.node):
        match statement:
            case ast.Assign([ast.Name(own)], value) | ast.AugAssign(ast.Name(own), _, value):
                setters[own].append(value)
    followed, start = {name}, (loop.carried[name][0] or values.NOTHING).path

    def is_scalar(node: ast.expr) -> bool:
        match node:
            case ast.Name(own) if own in setters:
                is_new = own not in followed
                followed.add(own)
                return not is_new or all(map(is_scalar, setters[own]))
            case ast.Name() if start and scene.value(node).path == start:
                return True  # whatever its rank, the value began with the same
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]) | ast.IfExp(_, left, right):
                return is_scalar(left) and is_scalar(right)
            case ast.UnaryOp(_, operand):
                return is_scalar(operand)
            case ast.Call(function, arguments, keywords):
                if last_word(function) in catalog.REDUCTIONS:
                    return len(arguments) == 1 and not keywords
                is_own = any(isinstance(fact, facts.Enter) for fact in scene.during(loop, node))
                return is_own or all(map(is_scalar, arguments))
        return not scene.value(node).may_be(values.TENSORS)

    before, after = loop.carried[name]
    is_small = before and (before.only(values.NUMBERS) or before.ranks == {0}) and after.may_be(Kind.TENSOR)
    return bool(is_small) and not all(map(is_scalar, setters[name]))


def with_invariants(loop: facts.Iteration, broadcast: Iterable[str]) -> Edit | None:
    module, node, draft = loop.module, loop.node, Draft()
    assert isinstance(node, Loop)
    if not text.owns_lines(module, node.body[0]):
        return None
    tf = draft.library(module, node)
    pairs = [f"({name}, {tf}.TensorShape(None))" for name in broadcast]
    for name, axis in flow.grown(node).items():
        ranks = loop.carried[name][1].ranks | (loop.carried[name][0] or values.NOTHING).ranks
        if len(ranks) != 1 or axis is None:
            return None
        (rank,) = ranks
        sizes = ["None" if index == axis % rank else f"{name}.shape[{index}]" for index in range(rank)]
        pairs.append(f"({name}, {tf}.TensorShape([{', '.join(sizes)}]))")
    opening = f"{tf}.autograph.experimental.set_loop_options("
    lines = text.call_lines("", text.indent_step(module), opening, [f"shape_invariants=[{', '.join(pairs)}]"])
    return draft.before(module, node.body[0], *lines).edit(GROWING_STEP if flow.grown(node) else OPEN_STEP)


def _range(scene: Scene, loop: facts.Iteration, *names: str) -> ast.Call | None:
    call = getattr(loop.node, "iter", None)
    return (
        call
        if isinstance(call, ast.Call) and scene.project.resolve(loop.module, call.func) in names
        else None
    )


def is_tensor_range(scene: Scene, loop: facts.Iteration) -> bool:
    return _range(scene, loop, "tensorflow.range") is not None


def constant_turns(scene: Scene, loop: facts.Iteration) -> int:
    call = _range(scene, loop, "builtins.range", "tensorflow.range")
    bounds = [scene.value(argument).constant for argument in call.args] if call else []
    whole = bounds and all(type(bound) is int for bound in bounds) and bounds[2:] != [0]
    return len(range(*bounds)) if whole else 0


def size_text(scene: Scene, module: Module, node: ast.expr, tf: str) -> str:
    """An expression in which each size that is unknown while tracing is read when the graph runs."""

    def at_run_time(part: ast.AST) -> str | None:
        match part:
            case ast.Attribute(tensor, "shape") if scene.value(tensor).dynamic:
                return f"{tf}.shape({module.text_of(tensor)})"
            case ast.Call(ast.Name("len"), [tensor]) if scene.value(part).dynamic:
                return f"{tf}.shape({module.text_of(tensor)})[0]"
        return None

    return substituted(module, node, at_run_time)


def cast_to_partner(
    scene: Scene, fact: facts.Fact, draft: Draft, number: ast.AST, operation: ast.BinOp, tf: str
) -> bool:
    """A Python number takes the dtype of the tensor that it meets, and an integer tensor has to be told to."""
    partner = scene.value(operation.left if operation.right is number else operation.right)
    dtype = dtype_of(scene, fact, partner, tf) if partner.only(values.TENSORS) else None
    if dtype:
        start, end = fact.module.span(number)
        draft.splice(fact.module, start, start, f"{tf}.cast(").splice(fact.module, end, end, f", {dtype})")
    return dtype is not None
