"""Two dicts with the same keys share a trace, whatever their order."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.signatures import argument_for
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core, Input, Key
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import code, path
from tfmigrate.rules.base import Hazard, Rule

_IN_ORDER = (".items", ".keys", ".values", ".copy")


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in core.inputs:
        if not given.value.holds(Kind.DICT) or _has_one_order(scene, given):
            continue
        for fact, table in _ordered_reads(scene, core):
            if table.may_be(Kind.DICT) and not table.origins.isdisjoint(given.nodes):
                message = f"{fact.code} would keep the order that `{given.name}` had at trace time."
                yield Hazard(fact, message, _key(given, table))


def _ordered_reads(scene: Scene, core: Core) -> Iterator[tuple[facts.Fact, Value]]:
    for fact in scene.found(facts.Fact, core.statements):
        if isinstance(fact, facts.Call) and fact.receiver and fact.name in _IN_ORDER:
            yield fact, fact.receiver
        elif isinstance(fact, facts.Iteration):
            yield fact, fact.over
        elif isinstance(fact, facts.Use) and fact.role == "iterate":
            yield fact, fact.value


def _key(given: Input, table: Value) -> Key | None:
    expression = table.path if given.value.item and given.value.item.holds(Kind.DICT) else given.name
    if expression is None:
        return None
    order = code("list({table})", table=path(expression))
    return Key(f"{naming.snake(expression)}_order", order, loops.root_of(expression))


def _has_one_order(scene: Scene, given: Input) -> bool:
    """Every dict that can arrive is written out, with the same keys in the same order."""
    region, module = scene.region, scene.module
    owner = region.scope.lookup(given.name)
    sources: list[tuple[Module, ast.expr | None]] = []
    for binding in owner.bindings[given.name] if owner else ():
        if isinstance(binding, ast.arg) and owner:
            calls = region.analysis.call_sites(owner)
            sources += [(caller, argument_for(owner, binding, call)) for caller, call in calls]
        else:
            sources.append((module, lifetime.assigned(module, binding)))
    orders = {_written_keys(*source) for source in sources}
    return len(orders) == 1 and None not in orders


def _written_keys(module: Module, node: ast.expr | None) -> tuple[object, ...] | None:
    match node:
        case ast.Dict(keys) if all(isinstance(key, ast.Constant) for key in keys):
            return tuple(getattr(key, "value", None) for key in keys)
        case ast.Name(name) if (owner := module.scope_of(node).lookup(name)) and len(
            owner.bindings[name]
        ) == 1:
            source = lifetime.assigned(module, owner.bindings[name][0])
            return _written_keys(module, source) if isinstance(source, ast.Dict) else None
    return None


_SCORES = """
        def step(errors):
            return {name: tf.reduce_mean(tf.square(error)) for name, error in errors.items()}

"""
RULE = Rule(
    name="dict-order",
    summary="A dict argument keeps the order of the first call",
    reason="`tf.function` gives two dicts with the same keys one trace, whatever their order. Where the graph goes "
    "through a dict whose order may vary, it takes the list of keys as an extra argument.",
    advice="Go through `sorted(table)`, or pass a list of pairs.",
    example=_SCORES
    + """        for names in (["train", "test"], ["test", "train"]):
            print(list(step({name: tf.ones(3) for name in names})))
    """,
    harmless=_SCORES
    + """        step({"train": tf.ones(3), "test": tf.ones(3)})
    """,
    at_boundary=at_boundary,
)
