"""Small edits that let a loop be traced."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, last_word, root_name
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import counting, lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.code import (
    Comment,
    Keyword,
    Part,
    assign,
    attribute,
    call,
    code,
    library,
    path,
    swapped,
)
from tfmigrate.rewrite.edit import Draft, Edit, Outcome
from tfmigrate.semantics import catalog

_MOST_LINES_REPEATED = 3


def node_of(loop: facts.Iteration) -> Loop:
    assert isinstance(loop.node, Loop)
    return loop.node


def needed(loop: facts.Iteration) -> dict[str, tuple[Value | None, Value]]:
    """What the loop carries that a later turn reads, or the code after it."""
    node = node_of(loop)
    names = flow.live_after(loop.module, node) | flow.needs([node])
    return {name: sides for name, sides in loop.carried.items() if name in names}


def unstacked(module: Module, node: ast.expr, over: Value) -> Edit | None:
    draft, label = Draft(module), f"unstacked `{module.brief(node)}`"
    if over.forms:
        return None
    if over.only(values.TENSORS):
        return draft.wrap(node, "tf.unstack({inner})").edit(label)
    if not isinstance(node, ast.Name):
        return None
    return draft.replace(node, code("(tf.unstack({x}) if tf.is_tensor({x}) else {x})", x=node)).edit(label)


def dtype_of(scene: Scene, fact: facts.Fact, value: Value) -> Part | None:
    """`like` is an expression of the region's own, so a callee cannot use it."""
    if value.like and not fact.via and root_of(value.like) not in flow.binds(*scene.region.body):
        return attribute(path(value.like), "dtype")
    return library(value.dtype) if value.dtype else None


def root_of(expression: str) -> str:
    """The variable that one of the analysis's expressions starts from."""
    return root_name(ast.parse(expression, mode="eval").body)


def typed_start(scene: Scene, loop: facts.Iteration, name: str, after: Value) -> Edit | None:
    node, draft = node_of(loop), Draft(loop.module)
    dtype = dtype_of(scene, loop, after)
    if dtype is None or after.ranks != {0}:
        return None
    match last_mention(loop.module, node, name):
        case ast.Assign([ast.Name(target)], value) if target == name:
            draft.wrap(value, "tf.constant({inner}, {dtype})", dtype=dtype)
        case _:
            draft.before(node, code("{name} = tf.convert_to_tensor({name}, {dtype})", name=name, dtype=dtype))
    return draft.edit(f"started `{name}` as a tensor")


def last_mention(module: Module, statement: ast.stmt, name: str) -> ast.stmt | None:
    """The nearest earlier statement of the same block that reads or binds a name."""
    block = module.block(statement)
    earlier = reversed(block[: block.index(statement)])
    return next((other for other in earlier if name in flow.binds(other) | flow.reads(other)), None)


def placeholder(scene: Scene, loop: facts.Iteration, name: str, after: Value) -> Edit | None:
    """A value for a name that the loop's first iteration is sure to replace."""
    node = node_of(loop)
    first_exit = next((i for i, statement in enumerate(node.body) if flow.jumps(statement)), len(node.body))
    is_replaced = name in flow.always_binds(node.body[:first_exit]) and name not in flow.needs([node])
    if not is_replaced or not always_starts(scene, loop) or not after.only(Kind.TENSOR):
        return None
    dtype = dtype_of(scene, loop, after)
    if dtype and after.ranks == {0}:
        lines: list[Part] = [code("{name} = tf.zeros([], {dtype})", name=name, dtype=dtype)]
    else:
        lines = _first_value(scene, loop, name)
    return Draft(loop.module).before(node, *lines).edit(f"gave `{name}` a starting value") if lines else None


def always_starts(scene: Scene, loop: facts.Iteration) -> bool:
    match loop.node:
        case ast.While(ast.Call(function, [ast.Constant(True)], [])):
            return scene.project.resolve(loop.module, function) == "tensorflow.constant"
    return counting.turns(scene, loop) > 0


def _first_value(scene: Scene, loop: facts.Iteration, name: str) -> list[Part]:
    """The few statements of the loop's first iteration that compute a name, if running them once more does no harm."""
    node = node_of(loop)
    carried = flow.needs([node])
    chosen: list[ast.stmt] = []
    for statement in reversed(node.body):
        wanted = flow.needs(chosen) if chosen else {name}
        if flow.binds(statement) & (wanted - carried):
            chosen.insert(0, statement)
    assignments = [statement for statement in chosen if isinstance(statement, ast.Assign)]
    if assignments != chosen or len(chosen) > _MOST_LINES_REPEATED or flow.binds(*chosen) & carried:
        return []
    calls = [fact for s in chosen for fact in scene.during(loop, s) if isinstance(fact, facts.Call)]
    is_pure = all(call.effect in ("op", "pure") and not call.receiver for call in calls)
    is_pure &= all(call.name != catalog.CALLBACK for call in calls)
    is_ready = flow.needs(chosen).isdisjoint(flow.binds(node) - carried)
    if not is_pure or not is_ready or any(len(statement.targets) > 1 for statement in assignments):
        return []
    repeated = [assign(statement.targets[0], statement.value) for statement in assignments]
    return [Comment(f"A graph loop needs `{name}` to have its shape beforehand."), *repeated]


def has_invariants(loop: facts.Iteration) -> bool:
    return invariants_in(node_of(loop).body[0]) is not None


def invariants_in(statement: ast.stmt) -> dict[str, ast.expr] | None:
    """The shapes that a call of `set_loop_options` declares, by name."""
    match statement:
        case ast.Expr(ast.Call(function, _, keywords)) if last_word(function) == "set_loop_options":
            pairs = (
                getattr(pair, "elts", ())
                for keyword in keywords
                for pair in getattr(keyword.value, "elts", ())
            )
            return {
                last_word(name): shape
                for name, shape in (pair for pair in map(list, pairs) if len(pair) == 2)
            }
    return None


def may_broadcast(scene: Scene, loop: facts.Iteration, name: str) -> bool:
    """It starts as a scalar, and only the rank of some input keeps it one."""
    before, after = loop.carried[name]
    if before is None or not after.may_be(Kind.TENSOR):
        return False
    is_small = before.only(values.NUMBERS) or before.ranks == {0}
    return is_small and not _Scalars(scene, loop, before.path).has_name(name)


class _Scalars:
    """The expressions of a loop that keep the rank of the value that it starts with, whatever the inputs."""

    def __init__(self, scene: Scene, loop: facts.Iteration, start: str | None) -> None:
        self._scene, self._loop, self._start = scene, loop, start
        self._followed: set[str] = set()
        self._setters: dict[str, list[ast.expr]] = defaultdict(list)
        for statement in flow.walk_own(loop.node):
            match statement:
                case ast.Assign([ast.Name(own)], value) | ast.AugAssign(ast.Name(own), _, value):
                    self._setters[own].append(value)

    def has_name(self, name: str) -> bool:
        if name in self._followed:
            return True
        self._followed.add(name)
        return all(map(self._has, self._setters[name]))

    def _has(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name) if name in self._setters:
                return self.has_name(name)
            case ast.Name() if self._start and self._scene.value(node).path == self._start:
                return True  # whatever its rank, the value began with the same
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]) | ast.IfExp(_, left, right):
                return self._has(left) and self._has(right)
            case ast.UnaryOp(_, operand):
                return self._has(operand)
            case ast.Subscript(ast.Call(function), axis) if last_word(function) == "shape":
                return self._scene.value(axis).only(Kind.INT)
            case ast.Call(function, arguments, keywords) if last_word(function) in catalog.REDUCTIONS:
                return len(arguments) == 1 and not keywords
            case ast.Call(_, arguments):
                is_own = any(isinstance(fact, facts.Enter) for fact in self._scene.during(self._loop, node))
                return is_own or all(map(self._has, arguments))
        return not self._scene.value(node).may_be(values.TENSORS)


def with_invariants(loop: facts.Iteration, broadcast: Iterable[str]) -> Edit | None:
    node = node_of(loop)
    pairs = [code("({name}, tf.TensorShape(None))", name=name) for name in broadcast]
    grown = flow.grown(node)
    for name, axis in grown.items():
        rank = carried_rank(loop, name)
        if rank is None or axis is None:
            return None
        sizes = [code("{name}.shape[{index}]", name=name, index=index) for index in range(rank)]
        sizes[axis % rank] = code("None")
        pairs.append(code("({name}, tf.TensorShape([{sizes}]))", name=name, sizes=sizes))
    invariants = Keyword("shape_invariants", code("[{pairs}]", pairs=pairs))
    draft = Draft(loop.module)
    draft.before(node.body[0], call(library("autograph.experimental.set_loop_options"), [invariants]))
    if grown:
        return draft.loop_edit("declared a growing shape", Outcome.GROWS)
    return draft.loop_edit("left the shape of a running value open", Outcome.OPENS_RANK)


def is_padded(scope: Scope, name: str) -> bool:
    """A lever has made it a buffer, whose size no loop changes."""
    setters = (lifetime.assigned(scope.module, binding) for binding in scope.bindings.get(name, ()))
    calls = (setter for setter in setters if isinstance(setter, ast.Call))
    return any(last_word(call.func) == "pad" and scope.module.origin(call.func) is None for call in calls)


def carried_rank(loop: facts.Iteration, name: str) -> int | None:
    before, after = loop.carried[name]
    ranks = after.ranks | (before or values.NOTHING).ranks
    return next(iter(ranks)) if len(ranks) == 1 else None


def is_tensor_range(scene: Scene, loop: facts.Iteration) -> bool:
    over = getattr(loop.node, "iter", None)
    return isinstance(over, ast.Call) and scene.project.resolve(loop.module, over.func) == "tensorflow.range"


def sizes_at_run_time(scene: Scene, node: ast.expr) -> Part:
    """An expression in which each size that is unknown while tracing is read when the graph runs."""

    def swap(part: ast.expr) -> Part | None:
        match part:
            case ast.Attribute(tensor, "shape") if scene.value(tensor).dynamic:
                return code("tf.shape({tensor})", tensor=tensor)
            case ast.Call(ast.Name("len"), [tensor]) if scene.value(part).dynamic:
                return code("tf.shape({tensor})[0]", tensor=tensor)
        return None

    return swapped(node, swap)


def cast_to_partner(
    scene: Scene, fact: facts.Fact, draft: Draft, number: ast.AST, operation: ast.BinOp
) -> bool:
    """A Python number takes the dtype of the tensor that it meets, and an integer tensor has to be told to."""
    partner = scene.value(operation.left if operation.right is number else operation.right)
    dtype = dtype_of(scene, fact, partner) if partner.only(values.TENSORS) else None
    if dtype is None:
        return False
    draft.wrap(number, "tf.cast({inner}, {dtype})", dtype=dtype)
    return True
