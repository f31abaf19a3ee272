"""Errors that a graph drops, raises at another time, or raises as another class."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import empty_inputs
from tfmigrate.boundary.cores import Core
from tfmigrate.rewrite.edit import EagerWhen
from tfmigrate.rules.base import Hazard, Rule

_CATCH_ALL = ("Exception", "BaseException")
_OP_ERRORS = {"InvalidArgumentError", "OpError"}
_MEASURES = ("zeros_like", "ones_like", "shape", "size", "rank", "len")
_TOO_SHORT = "So short an input has to fail, and in the graph it would not."


def find(scene: Scene) -> Iterator[Hazard]:
    caught = scene.region.caught
    for fact in scene.walk.of(facts.Syntax):
        node = fact.node
        if isinstance(node, ast.Expr) and _would_be_dropped(scene, fact):
            message = (
                f"Nothing uses the result of {fact.code}, so a graph would drop it, and any error with it."
            )
            yield Hazard(fact, message)
        elif isinstance(node, ast.Raise | ast.Assert) and caught & {_raised(node), *_CATCH_ALL}:
            message = (
                f"A caller catches {fact.code}, which a graph would raise earlier and with another message."
            )
            yield Hazard(fact, message)
    if kind := min(caught & _OP_ERRORS, default=None):
        message = f"A caller catches {kind}, and in a graph a wrong shape raises ValueError."
        yield from (Hazard(scene.fact_at(s), message) for s in scene.region.body if scene.weight(s))


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    """Tracing checks an index against a size that it knows. Any other is checked by the op, if that is kept."""
    for fact in scene.found(facts.Operation, core.statements):
        item = fact.node
        if not isinstance(item, ast.Subscript) or not fact.operands[0].only(Kind.TENSOR):
            continue
        first = item.slice.elts[0] if isinstance(item.slice, ast.Tuple) else item.slice
        index, base = scene.value(first).constant, fact.operands[0]
        if type(index) is not int or base.from_shape or not base.dynamic:
            continue
        if _is_only_measured(fact.module, item, set()):
            message = f"Only the shape of {fact.code} is used, so a graph would not check its index."
            tests = empty_inputs.too_short(scene, core, fact, item.value, max(index + 1, -index), 0)
            yield from [Hazard(fact, message)] if tests is None else ()
            yield from (Hazard(fact, message, EagerWhen(test, _TOO_SHORT)) for test in tests or ())


def _is_only_measured(module: Module, node: ast.AST, followed: set[ast.AST]) -> bool:
    outer = module.parent(node)
    match outer:
        case ast.Call(function) if last_word(function) in _MEASURES:
            return True
        case ast.Attribute(_, "shape" | "dtype"):
            return True
        case ast.Assign([ast.Name(name) as target]) if target not in followed:
            scope = module.scope_of(target)
            reads = [
                read
                for read in module.index.names[name]
                if module.scope_of(read).lookup(name) is scope
                and (isinstance(read.ctx, ast.Load) or isinstance(module.parent(read), ast.AugAssign))
                and target in flow.reaching(module, read, scope.bindings[name])
            ]
            return bool(reads) and all(_is_only_measured(module, read, followed | {target}) for read in reads)
        case ast.expr() | ast.keyword():
            return _is_only_measured(module, outer, followed)
    return False


def _would_be_dropped(scene: Scene, statement: facts.Syntax) -> bool:
    if not statement.value or not statement.value.only(Kind.TENSOR) or not _is_pure(scene, statement):
        return False
    return any(map(_may_fail, scene.during(statement)))


def _may_fail(fact: facts.Fact) -> bool:
    """On some values. Tracing itself finds a wrong shape."""
    if isinstance(fact, facts.Call):
        return not fact.model.never_fails
    return isinstance(fact, facts.Operation) and fact.operator in ("Subscript", "FloorDiv", "Mod", "Pow")


def _is_pure(scene: Scene, statement: facts.Syntax) -> bool:
    inside = scene.during(statement)
    calls = [fact for fact in inside if isinstance(fact, facts.Call)]
    has_effect = any(call.receiver or call.effect != "op" or ".debugging." in call.name for call in calls)
    return not has_effect and any(isinstance(fact, facts.Work) for fact in inside)


def _raised(node: ast.Raise | ast.Assert) -> str:
    if isinstance(node, ast.Assert):
        return "AssertionError"
    kind = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
    return getattr(kind, "attr", None) or getattr(kind, "id", "Exception")


RULE = Rule(
    name="lost-error",
    summary="Unused ops are dropped, and errors change",
    reason="A graph prunes an op whose result is unused, and its error with it. It reports a wrong shape as ValueError, "
    "and rewords Python's own exceptions. Code whose errors a caller handles stays in Python.",
    advice="Check with tf.debugging, or test the condition before the call.",
    example="""
        table = tf.ones([5, 2])

        def step(ids):
            tf.gather(table, ids)
            return tf.reduce_sum(tf.one_hot(ids, 5) @ table)

        for _ in range(3):
            print(f"{step(tf.constant([1, 2])):.1f}")
    """,
    harmless="""
        total = tf.Variable(0.0)

        def step(x):
            total.assign_add(tf.reduce_sum(x))
            return tf.tanh(x) * total

        step(tf.ones(3))
    """,
    find=find,
    at_boundary=at_boundary,
)
