"""A graph returns tensors, whatever its Python code returned."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import reduce

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import last_word
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.code import Part, code
from tfmigrate.rewrite.cores import Core, EagerWhen, Restore
from tfmigrate.rules.base import Hazard, Note, Repair, Rule

_SURVIVES = frozenset({Kind.TENSOR, Kind.NONE, Kind.LIST, Kind.TUPLE, Kind.DICT})
_SHOW_THE_TYPE = ("print", "str", "repr", "type", "isinstance", "dumps", "dump", "range", "round")
EMPTY_NOTE = "Where a loop has nothing to add up, its Python starting value comes back as a tensor."


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for fact in scene.found(facts.Syntax, core.statements):
        if isinstance(fact.node, ast.Return) and not fact.via and fact.value and not _survives(fact.value):
            message = (
                f"{fact.code} gives {_described(fact.value)}, which would come back from a graph as a tensor."
            )
            yield Hazard(fact, message, _accepted(scene, core, fact.value))
    for name in core.outputs:
        value = scene.value_after(core.statements, name)
        if value.may_be(Kind.TAPE) or _survives(value):
            continue
        message = f"`{name}` holds {_described(value)}, which would come back from a graph as a tensor."
        setters = [statement for statement in core.statements if name in flow.binds(statement)]
        repair = _accepted(scene, core, value)
        # A whole number survives the trip, and so may the count of a loop or a branch that is worth keeping inside.
        if value.only(Kind.INT) or value.only(Kind.BOOL):
            if value.staged or any(isinstance(s, ast.For | ast.While | ast.With) for s in setters):
                repair = Restore(name, "int" if value.only(Kind.INT) else "bool")
        for statement in setters:
            stores = (n for n in flow.walk_own(statement) if isinstance(n, ast.Name) and n.id == name)
            store = next((node for node in stores if isinstance(node.ctx, ast.Store)), statement)
            yield Hazard(scene.fact_at(store), message, repair)


def _survives(value: Value) -> bool:
    return all(leaf.only(_SURVIVES) or not leaf.kinds for leaf in value.leaves()) and not value.may_be(
        Kind.SET, Kind.VIEW
    )


def _described(value: Value) -> str:
    kinds = sorted({kind for leaf in (value, *value.leaves()) for kind in leaf.kinds - _SURVIVES})
    return f"a Python value ({', '.join(kinds)})"


def _accepted(scene: Scene, core: Core, value: Value) -> Repair | None:
    """A sum that starts at a Python zero is a tensor unless it is over nothing."""
    leaves = [leaf for leaf in value.leaves() if not _survives(leaf)]
    if not leaves or not all(
        leaf.may_be(Kind.TENSOR) and leaf.only(values.NUMBERS, Kind.TENSOR) for leaf in leaves
    ):
        return None
    if any(leaf.staged for leaf in leaves):
        return None if callers_show_the_type(scene) else Note(EMPTY_NOTE)
    if not callers_show_the_type(scene):
        return Note(EMPTY_NOTE)
    given = {given.name for given in core.inputs}
    loops = [
        node for s in core.statements for node in ast.walk(s) if isinstance(node, ast.For | ast.comprehension)
    ]
    sources = {n.id for loop in loops for n in ast.walk(loop.iter) if isinstance(n, ast.Name)} & given
    sized = {
        g.name for g in core.inputs if g.name in sources and g.value.only(values.TENSORS, values.CONTAINERS)
    }
    if not sized or sized != sources:
        return None
    tests: list[Part] = [code("len({name}) == 0", name=name) for name in sorted(sized)]
    return EagerWhen(reduce(lambda left, right: code("{left} or {right}", left=left, right=right), tests))


def callers_show_the_type(scene: Scene) -> bool:
    """Some caller prints the result or asks for its type, so that a tensor in place of a number would show."""
    if scene.region.loop:
        return False
    for module, call in scene.region.analysis.call_sites(scene.region.scope):
        holders: list[ast.AST] = [call]
        statement = module.parent(call)
        if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
            same = module.index.names[target.id]
            holders += [node for node in same if module.scope_of(node).host is module.scope_of(target).host]
        for parent in map(module.parent, holders):
            if isinstance(parent, ast.Call) and last_word(parent.func) in _SHOW_THE_TYPE:
                return True
    return False


RULE = Rule(
    name="python-result",
    summary="Python results come back as tensors",
    reason="A graph turns the numbers, strings, shapes and variables that it returns into tensors, and cannot return "
    "other objects at all. They are made in the shell, or converted back.",
    advice="Return tensors only, and build the Python value in the caller.",
    example="""
        def step(x):
            return tf.reduce_sum(tf.tanh(x * 2.0)), x.shape[0]

        for _ in range(3):
            total, count = step(tf.ones(3))
            print(f"{total:.4f}", count)
    """,
    harmless="""
        def step(x):
            return tf.reduce_sum(tf.tanh(x * 2.0)), tf.shape(x)[0]

        step(tf.ones(3))
    """,
    at_boundary=at_boundary,
)
