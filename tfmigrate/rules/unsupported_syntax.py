"""Syntax at which AutoGraph gives up, or which it converts differently."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import is_mangled, position
from tfmigrate.analysis.state import failures
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import control_flow
from tfmigrate.rewrite import order
from tfmigrate.rewrite.code import assign
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rules.base import Hazard, Rule

_NEVER = {
    ast.Match: "`match`", ast.Yield: "`yield`", ast.YieldFrom: "`yield from`", ast.Await: "`await`",
    ast.AsyncFor: "`async for`", ast.AsyncWith: "`async with`", ast.ClassDef: "a class definition",
    ast.TryStar: "`except*`",
}  # fmt: skip
_NEVER_FROM_AN_OP = {
    f"builtins.{name}Error" for name in ("Type", "Attribute", "Name", "Import", "ModuleNotFound")
}


def find(scene: Scene) -> Iterator[Hazard]:
    yield from _unconverted(scene)
    yield from _under_keras(scene)
    for fact in scene.walk.of(facts.Syntax):
        node = fact.node
        if type(node) in _NEVER:
            yield Hazard(fact, f"AutoGraph does not convert {_NEVER[type(node)]}.")
        elif isinstance(node, ast.Attribute) and node.attr == "python_function":
            yield Hazard(fact, "Some of its calls have to run eagerly, and within a graph none could.")
        elif isinstance(node, ast.NamedExpr):
            yield Hazard(fact, "AutoGraph does not convert `:=`.", _as_assignment(scene, fact, node))
        elif isinstance(node, ast.For | ast.While) and node.orelse:
            yield Hazard(fact, "AutoGraph does not convert a loop with an `else`.")
        elif isinstance(node, ast.Try) and _awaits_an_op(scene, fact, node):
            yield Hazard(
                fact,
                "The ops under this `try` would run after it has ended, so it could not catch their errors.",
            )
        elif isinstance(fact.module.parent(node), ast.withitem) and not _is_tensorflow_context(scene, fact):
            yield Hazard(fact, f"{fact.code} would be entered once, at trace time.")


def _awaits_an_op(scene: Scene, fact: facts.Syntax, node: ast.Try) -> bool:
    """A `try` that picks between versions of a library catches only what Python raises, and so what a trace does."""
    types = [handler.type for handler in node.handlers]
    caught = [own for part in types for own in (part.elts if isinstance(part, ast.Tuple) else [part])]
    names = {own and scene.project.resolve(fact.module, own) for own in caught}
    # An error that nothing handles may have another class and message anyway.
    only_rewords = all(
        isinstance(handler.body[0], ast.Raise) for handler in node.handlers
    ) and not _is_handled(scene, fact)
    is_for_python = not node.finalbody and (names <= _NEVER_FROM_AN_OP or only_rewords)
    inside = scene.during(fact)
    if not any(isinstance(other, facts.Work) for other in inside):
        return False
    return not is_for_python or not all(_is_alike_in_each_call(scene, other) for other in inside)


def _is_handled(scene: Scene, fact: facts.Fact) -> bool:
    return bool(failures.handled(scene.region)) or any(
        isinstance(guard.node, ast.Try) for guard in fact.guards
    )


def _is_alike_in_each_call(scene: Scene, fact: facts.Fact) -> bool:
    """Or it would have to move, and leave the handler behind."""
    if isinstance(fact, facts.Read):
        return scene.region.analysis.is_survey or scene.changer(fact) is None
    return (
        fact.effect in ("op", "pure") if isinstance(fact, facts.Call) else not isinstance(fact, facts.Write)
    )


def _under_keras(scene: Scene) -> Iterator[Hazard]:
    for fact, refusal in control_flow.obstacles(scene) if scene.is_observed else ():
        yield Hazard(
            fact,
            f"A tensor decides {fact.code}, and AutoGraph does not convert code that Keras calls.",
            refusal,
        )


def _unconverted(scene: Scene) -> Iterator[Hazard]:
    for fact in scene.walk.facts:
        if not isinstance(fact, facts.Branch) and not (isinstance(fact, facts.Iteration) and fact.is_staged):
            continue
        if scene.module.source.is_notebook and _is_unread(scene, fact):
            why = "cannot read code that is defined in a `%%time` cell"
            yield Hazard(fact, f"A tensor decides this, and AutoGraph {why}.")
        elif name := _mangled_on_the_way(scene, fact):
            yield Hazard(
                fact, f"A tensor decides this, and AutoGraph does not convert code that names `{name}`."
            )


def _mangled_on_the_way(scene: Scene, fact: facts.Fact) -> str | None:
    """In the region, or in a function through which it gets there."""
    entered = [enter.function.node for enter in scene.walk.of(facts.Enter) if enter.node in fact.via]
    nodes = (node for whole in (*scene.region.body, *entered) for node in ast.walk(whole))
    return next(
        (node.attr for node in nodes if isinstance(node, ast.Attribute) and is_mangled(node.attr)), None
    )


def _is_unread(scene: Scene, fact: facts.Fact) -> bool:
    """What an unconverted function calls is not converted either."""
    module = scene.module
    nodes: list[ast.AST] = [node for node in (fact.node, *fact.via) if module.contains(module.tree, node)]
    return any(map(module.is_sourceless, (scene.region.node, *nodes)))


def _is_tensorflow_context(scene: Scene, fact: facts.Syntax) -> bool:
    name = scene.project.resolve(fact.module, fact.node.func) if isinstance(fact.node, ast.Call) else None
    return bool(fact.value and fact.value.only(Kind.TAPE)) or (name or "").startswith(
        ("tensorflow.", "contextlib.null", "keras.name_scope", "keras.backend.name_scope")
    )


def _as_assignment(scene: Scene, fact: facts.Syntax, node: ast.NamedExpr) -> Edit | None:
    module, draft, name = fact.module, Draft(fact.module), node.target.id
    statement = module.statement(node)
    is_loop_test = isinstance(statement, ast.While) and module.contains(statement.test, node)
    whole = statement.test if isinstance(statement, ast.While) and is_loop_test else statement
    if order.is_conditional(module, node, whole):
        return None
    earlier = (n for n in ast.walk(whole) if isinstance(n, ast.Name) and position(n) < position(node))
    effects = (
        f for f in scene.during(fact, whole) if isinstance(f, facts.Call) and f.effect not in ("op", "pure")
    )
    if any(n.id == name and isinstance(n.ctx, ast.Load) for n in earlier) or any(effects):
        return None
    assignment = assign(name, node.value)
    if isinstance(statement, ast.While) and is_loop_test:
        if any(isinstance(jump, ast.Continue) for inner in statement.body for jump in flow.jumps(inner)):
            return None
        draft.after(statement.body[-1], assignment)
    return draft.before(statement, assignment).replace(node, name).edit("`:=` -> an assignment")


RULE = Rule(
    name="unsupported-syntax",
    summary="match, :=, loop else, try and with are not converted",
    reason="At `match`, `:=` or a loop's `else`, AutoGraph gives up on the whole function with only a warning. A `try` "
    "cannot catch the error of an op that runs later, and a context manager is entered only while tracing. `:=` becomes "
    "an assignment; the others stay in Python. So does a tensor condition in a `%%time` cell, whose source IPython "
    "does not keep. In a Keras 3 `call`, and in other code that Keras calls back, a tensor condition or loop is spelled "
    "out as `tf.cond` or `tf.while_loop`.",
    advice="Write it with plain `if` and assignments, or move it to the caller.",
    example="""
        def step(x):
            while (norm := tf.norm(x)) > 1.0:
                x = x * 0.5
            return norm

        for _ in range(3):
            print(f"{step(tf.ones(3)):.4f}")
    """,
    harmless="""
        def step(x):
            with tf.name_scope("shrink"):
                while tf.norm(x) > 1.0:
                    x = x * 0.5
            return x

        step(tf.ones(3))
    """,
    find=find,
)
