"""A Python number that a tensor loop or condition sets has only 32 bits in a graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.code import attribute, code
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

# With steps of this size, an int32 lasts for hundreds of millions of turns.
_SMALL_STEP = 10
_GROWING = ("Add", "Sub", "Mult", "Pow", "LShift")


def find(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.of(facts.Operation):
        result = fact.result
        if not result.staged or not result.only(Kind.INT, Kind.FLOAT) or fact.operator == "Subscript":
            continue
        if result.only(Kind.INT) and _compounds(scene, fact):
            yield Hazard(fact, f"{fact.code} could outgrow any whole number that a graph has.")
        elif not _is_wide(result) and _needs_64_bits(scene, fact) and not _is_a_place(scene, fact):
            message = f"{fact.code} would be computed in 32 bits, and not as Python does it."
            yield Hazard(fact, message, _widened(scene, fact))


def _is_wide(number: Value) -> bool:
    return bool(number.dtypes)


def _is_a_place(scene: Scene, operation: facts.Operation) -> bool:
    """In a `tf.TensorArray`, which takes only int32 for one."""
    match operation.module.parent(operation.node):
        case ast.Call(ast.Attribute(array), [place, *_]) if place is operation.node:
            return scene.value(array).only(Kind.TENSOR_ARRAY)
    return False


def _needs_64_bits(scene: Scene, operation: facts.Operation) -> bool:
    if operation.result.may_be(Kind.FLOAT):
        return bool(_fed_back(scene, operation))
    is_counting = operation.operator in ("Add", "Sub") and any(map(_is_small, operation.operands))
    is_counting |= _is_a_count(scene, getattr(operation.node, "value", operation.node))
    return operation.operator in _GROWING and not is_counting


def _is_a_count(scene: Scene, node: ast.AST) -> bool:
    """Of the turns of a vectorized loop, each of which took a small step."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult) and _is_small(scene.value(node.left)):
        node = node.right
    return scene.value(node).staged and scene.value(node).producer[:1] == ("count_nonzero",)


def _is_small(number: Value) -> bool:
    return number.only(Kind.BOOL) or (type(number.constant) is int and abs(number.constant) <= _SMALL_STEP)


def _fed_back(scene: Scene, operation: facts.Operation) -> list[ast.AST]:
    """The operands that come from what this very operation gave in an earlier turn."""
    loop = next((guard.node for guard in reversed(operation.guards) if guard.repeats), None)
    if loop is None or not operation.module.contains(loop, operation.node):
        return []
    statements = [node for node in flow.walk_own(loop) if isinstance(node, ast.Assign | ast.AugAssign)]
    reached = flow.binds(operation.module.statement(operation.node))
    for _ in statements:
        reached |= flow.binds(*(statement for statement in statements if flow.reads(statement) & reached))
    return [operand for operand in _operands(operation.node) if _names(operand) & reached]


def _operands(node: ast.AST) -> list[ast.AST]:
    return [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _compounds(scene: Scene, operation: facts.Operation) -> bool:
    """It multiplies its own result, or adds that to itself, and no `%` or `min` brings it down again."""
    if operation.operator not in _GROWING:
        return False
    outers = operation.module.enclosing(operation.node)
    if any(isinstance(getattr(outer, "op", None), ast.Mod | ast.FloorDiv) for outer in outers):
        return False
    return len(_fed_back(scene, operation)) > (operation.operator in ("Add", "Sub"))


def _widened(scene: Scene, operation: facts.Operation) -> Edit | None:
    """NumPy's 64-bit numbers are numbers eagerly too. A graph cannot mix widths, so all that meet get them."""
    module, scope = operation.module, operation.scope
    is_float = operation.result.may_be(Kind.FLOAT)
    kind = attribute(code("np"), "float64" if is_float else "int64")
    names = _meeting(scene, operation)
    draft = Draft(module)
    for name in sorted(names):
        if scope.lookup(name) is not scope:
            return None
        for binding in scope.bindings[name]:
            given = lifetime.assigned(module, binding)
            value = scene.value(given) if given else values.NOTHING
            if given and value.kinds and not value.only(values.NUMBERS):
                return None
            if given and value.kinds:
                for part in _sides(given):
                    if not scene.value(part).staged and not _is_wide(scene.value(part)):
                        draft.wrap(part, "{kind}({inner})", kind=kind)
            elif isinstance(binding, ast.arg) and (operation.via or not scene.region.loop):
                first = next(statement for statement in scope.body if not flow.is_inert(statement))
                draft.before(first, code("{name} = {kind}({name})", name=name, kind=kind))
            elif not isinstance(module.parent(binding), ast.AugAssign):
                return None
    return draft.edit("kept a running number in 64 bits") if draft.changes else None


def _sides(node: ast.expr) -> list[ast.expr]:
    return [*_sides(node.body), *_sides(node.orelse)] if isinstance(node, ast.IfExp) else [node]


def _meeting(scene: Scene, operation: facts.Operation) -> set[str]:
    """The names of the graph's numbers that are computed from, or compared with, those of the operation."""

    def staged_in(node: ast.AST) -> set[str]:
        found = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
        numbers = {n.id for n in found if scene.value(n).staged and scene.value(n).only(Kind.INT, Kind.FLOAT)}
        return numbers | (flow.binds(node) if numbers and _sets_a_number(scene, node) else set())

    nodes = flow.walk_own(operation.scope.node if operation.via else scene.region.node)
    places = [node for node in nodes if isinstance(node, ast.Compare) or _sets_a_number(scene, node)]
    groups = list(map(staged_in, places))
    names = staged_in(operation.node)
    for _ in groups:
        names = names.union(*(group for group in groups if group & names))
    return names


def _sets_a_number(scene: Scene, node: ast.AST) -> bool:
    return isinstance(node, ast.Assign | ast.AugAssign) and scene.value(node.value).only(values.NUMBERS)


_ROUNDS = """
        def step(x):
            sent = 0
            while tf.reduce_max(x) > 0.01:
                x = tf.tanh(0.5 * x)
                sent += {amount}
            return x, sent

        print(step(tf.ones(3))[1])
"""
RULE = Rule(
    name="running-number",
    summary="Python numbers shrink to 32 bits in a tensor loop",
    reason="AutoGraph makes an int32 or a float32 of a Python number that a tensor loop or condition sets. A total then "
    "wraps around, or rounds otherwise. It is started as `np.int64` or `np.float64`. A whole number that multiplies "
    "itself can outgrow that too, so its loop stays in Python.",
    advice="Start the number as np.int64 or np.float64, or count the turns and compute it afterwards.",
    example=_ROUNDS.format(amount="600_000_000"),
    harmless=_ROUNDS.format(amount="1"),
    find=find,
)
