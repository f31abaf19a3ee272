"""A graph returns tensors, whatever its Python code returned."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word, position
from tfmigrate.analysis.state import footprint
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import empty_inputs
from tfmigrate.boundary.cores import Core, Restore
from tfmigrate.rewrite.code import Part, assign
from tfmigrate.rewrite.edit import Draft, EagerWhen
from tfmigrate.rules.base import Hazard, Note, Repair, Rule

_SURVIVES = frozenset({Kind.TENSOR, Kind.NONE, Kind.LIST, Kind.TUPLE, Kind.DICT})
_SHOW_THE_TYPE = ("print", "str", "repr", "type", "isinstance", "dumps", "dump", "range", "round")
_EMPTY_REASON = "With nothing to add up, the result is a Python number."
EMPTY_NOTE = "Where a loop has nothing to add up, its Python starting value comes back as a tensor."


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for fact in scene.found(facts.Syntax, core.statements):
        if isinstance(fact.node, ast.Return) and not fact.via and fact.value and not _survives(fact.value):
            message = (
                f"{fact.code} gives {_described(fact.value)}, which would come back from a graph as a tensor."
            )
            yield from (Hazard(fact, message, repair) for repair in _repairs(scene, core, fact.value))
    for name in core.outputs:
        value = scene.value_after(core.statements, name)
        if value.may_be(Kind.TAPE) or _survives(value):
            continue
        message = f"`{name}` holds {_described(value)}, which would come back from a graph as a tensor."
        setters = [statement for statement in core.statements if name in flow.binds(statement)]
        repairs = (
            _restored(name, value, setters)
            or _made_again(scene, core, setters)
            or _repairs(scene, core, value)
        )
        for statement in setters:
            stores = (n for n in flow.walk_own(statement) if isinstance(n, ast.Name) and n.id == name)
            store = next((node for node in stores if isinstance(node.ctx, ast.Store)), statement)
            yield from (Hazard(scene.fact_at(store), message, repair) for repair in repairs)


def _restored(name: str, value: Value, setters: list[ast.stmt]) -> list[Repair | None]:
    """A number that survives the trip, in a loop or a branch that is worth keeping inside."""
    is_exact = value.only(Kind.INT) or value.only(Kind.BOOL) or (value.only(Kind.FLOAT) and value.dtypes)
    is_inside = value.staged or any(isinstance(s, ast.For | ast.While | ast.With) for s in setters)
    return [Restore(name, min(value.kinds).name.lower())] if is_exact and is_inside else []


def _made_again(scene: Scene, core: Core, setters: list[ast.stmt]) -> list[Repair | None]:
    """The shell can look up for itself what the graph only looks up, such as a model's variables."""
    match setters:
        case [ast.Assign([ast.Name(name)], value) as setter] if _only_looks_up(scene, setter):
            later = core.statements[core.statements.index(setter) + 1 :]
        case _:
            return []
    used = footprint.of_node(scene, setter).reads - {footprint.VARIABLES} | {name}
    footprints = [footprint.of_node(scene, statement) for statement in later]
    if flow.reads(value) & flow.binds(*core.statements) or any(
        own.barrier or own.writes & used for own in footprints
    ):
        return []
    # A layer, a metric or an optimizer gets its variables on its first use.
    holders = [read.holder for read in scene.found(facts.Read, [setter]) if read.holder]
    owners = frozenset(kind for holder in holders for kind in holder.kinds & values.KERAS)
    if not holders or any(
        call.receiver and call.receiver.may_be(owners) for call in scene.found(facts.Call, later)
    ):
        return []
    draft = Draft(scene.module).after(max(core.statements, key=position), assign(name, value))
    return [replace(draft.edit(serves=core.statements[0]), in_python=(draft.changes[-1],))]


def _only_looks_up(scene: Scene, statement: ast.stmt) -> bool:
    calls = scene.found(facts.Call, [statement])
    own = footprint.of_node(scene, statement)
    is_idle = not scene.weight(statement) and not own.barrier and own.writes <= flow.binds(statement)
    return is_idle and all(call.effect == "pure" for call in calls)


def _survives(value: Value) -> bool:
    return all(leaf.only(_SURVIVES) or not leaf.kinds for leaf in value.leaves()) and not value.may_be(
        Kind.SET, Kind.VIEW
    )


def _described(value: Value) -> str:
    kinds = sorted({kind for leaf in (value, *value.leaves()) for kind in leaf.kinds - _SURVIVES})
    return f"a Python value ({', '.join(kinds)})"


def _repairs(scene: Scene, core: Core, value: Value) -> list[Repair | None]:
    """A sum that starts at a Python zero is a tensor unless it is over nothing, and such a call runs eagerly."""
    leaves = [leaf for leaf in value.leaves() if not _survives(leaf)]
    if not leaves or not all(
        leaf.may_be(Kind.TENSOR) and leaf.only(values.NUMBERS, Kind.TENSOR) for leaf in leaves
    ):
        return [None]
    tests = _tests_for_nothing(scene, core)
    if tests is None:
        return [None if callers_show_the_type(scene) else Note(EMPTY_NOTE)]
    return [EagerWhen(test, _EMPTY_REASON) for test in tests]


def _tests_for_nothing(scene: Scene, core: Core) -> list[Part] | None:
    """None where more than the size of an input decides whether anything is added."""
    found = [
        empty_inputs.tests(scene, core, fact, over) if over else None
        for fact in scene.found(facts.Fact, core.statements)
        for over in _summed_over(fact)
    ]
    return [test for tests in found for test in tests or ()] if found and None not in found else None


def _summed_over(fact: facts.Fact) -> list[ast.expr | None]:
    """What the loops around an addition to a Python start go over, and None for any other condition on it."""
    match fact, fact.node:
        case facts.Call(name="builtins.sum"), ast.Call(_, [ast.GeneratorExp() | ast.ListComp() as terms]):
            return [None if own.ifs else own.iter for own in terms.generators]
        case facts.Call(name="builtins.sum"), ast.Call(_, [terms]):
            return [terms]
        case facts.Operation(operands=operands), _ if any(map(_may_be_a_start, operands)):
            return [getattr(guard.node, "iter", None) for guard in fact.guards]
    return []


def _may_be_a_start(value: Value) -> bool:
    return value.may_be(Kind.TENSOR) and value.may_be(values.NUMBERS)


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
