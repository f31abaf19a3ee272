"""Where to put the probes that compare a region with its converted form."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import Loop, end_position, position
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import KerasSteps, Region, RegionKey
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.worker.messages import ProbeSite, Variations


def name_of(region: Region) -> str:
    return name_of_key(region.key)


def name_of_key(key: RegionKey) -> str:
    return key if isinstance(key, str) else "|".join(map(str, key))


def around(old: Region, new: Region, workload: int) -> tuple[ProbeSite, ProbeSite]:
    """The two sites name the same inputs and outputs, and differ only in where they are."""
    shared = _blank(old, workload)
    if isinstance(old, KerasSteps) and isinstance(new, KerasSteps):
        return _at_steps(old, shared), _at_steps(new, shared)
    if old.loop is None:
        shared = _for_function(old, shared)
        if _wrappers(old) and _wrappers(new):
            return _at_wrappers(old, shared), _at_wrappers(new, shared)
        return _at_function(old, shared), _at_function(new, shared)
    before, after = _changed_statements(old, new)
    shared = _for_statements(old, before, shared)
    return _at_statements(old, before, shared), _at_statements(new, after, shared)


def around_keras(old: Region, new: Region, workload: int) -> tuple[ProbeSite, ProbeSite]:
    site: ProbeSite = {**_blank(old, workload), "kind": "keras"}
    return site, site


def _at_steps(region: KerasSteps, shared: ProbeSite) -> ProbeSite:
    return {**shared, "kind": "keras", "first": region.call.lineno, "last": end_position(region.call)[0]}


def _blank(region: Region, workload: int) -> ProbeSite:
    return ProbeSite(
        id=name_of(region),
        path=region.module.path,
        kind="function",
        first=0,
        last=0,
        column=0,
        under=0,
        wrappers=[],
        inputs=[],
        outputs=[],
        local=[],
        calls=region.activity.by_workload.get(workload, 0),
        is_threaded=region.activity.is_threaded,
        is_varied_inside=False,
        variations=Variations(taped=False, bounded=True, has_layers=False, changes_python=False),
    )


def _wrappers(region: Region) -> list[tuple[str, int, int]]:
    """A function that is given to `tf.function` runs only while it is traced, so its own probe would see no call."""
    found = graphs.of(region)
    if any(graph.is_decorated for graph in found):
        return []
    return [(module.path, *end_position(node)) for module, node in (graph.result for graph in found)]


def _at_wrappers(region: Region, shared: ProbeSite) -> ProbeSite:
    return {**shared, "kind": "wrappers", "wrappers": _wrappers(region)}


def _for_function(region: Region, shared: ProbeSite) -> ProbeSite:
    scope, bound = region.scope, flow.binds(*region.body)
    return {
        **shared,
        "inputs": [parameter.arg for parameter in scope.parameters],
        "outputs": [name for name, kind in scope.declared.items() if kind == "global" and name in bound],
        "variations": Variations(
            taped=region.under_tape,
            bounded=_is_bounded(region),
            has_layers=_has_layers(region),
            changes_python=_changes_python(region),
        ),
    }


def _changes_python(region: Region) -> bool:
    stores = (store for store in region.walk.of(facts.Write) if not (store.holder and store.holder.fresh))
    calls = region.walk.calls("random", "next", "mutate")
    return any(stores) or any(not (call.receiver and call.receiver.fresh) for call in calls)


def _is_bounded(region: Region) -> bool:
    walk = region.walk
    if any(isinstance(loop.node, ast.While) for loop in walk.of(facts.Iteration)):
        return False
    if any(enter.problem for enter in walk.of(facts.Enter)):
        return False
    return not any(
        call.effect in ("unknown", "eager") or call.name.endswith("while_loop")
        for call in walk.of(facts.Call)
    )


def _has_layers(region: Region) -> bool:
    for call in region.walk.of(facts.Call):
        if call.receiver and call.receiver.may_be(Kind.LAYER):
            return True
        if "conv" in call.name or "pool" in call.name:
            return True
    return False


def _at_function(region: Region, shared: ProbeSite) -> ProbeSite:
    decorators = region.scope.decorators
    graph = next((graph.written for graph in graphs.of(region) if graph.is_decorated), None)
    under = len(decorators) - decorators.index(graph) if graph else 0
    return {**shared, "first": position(region.module.statement(region.node))[0], "under": under}


def _changed_statements(old: Region, new: Region) -> tuple[list[ast.stmt], list[ast.stmt]]:
    assert old.loop and new.loop
    before, after = list(old.loop.body), list(new.loop.body)
    is_unchanged = list(map(ast.dump, before)) == list(map(ast.dump, after))  # the change is in what it runs
    for end in () if is_unchanged else (0, -1):
        while len(before) > 1 and len(after) > 1 and ast.dump(before[end]) == ast.dump(after[end]):
            del before[end], after[end]
    return before, after


def _for_statements(region: Region, statements: list[ast.stmt], shared: ProbeSite) -> ProbeSite:
    module, scene = region.module, Scene.of(region, Setting())
    outermost = [region.node, *(node for node in module.enclosing(region.node) if isinstance(node, Loop))][-1]
    inputs = flow.needs(statements) & flow.binds(outermost)
    outputs = flow.binds(*statements) & flow.live_after(module, statements[-1])
    for fact in scene.found(facts.Fact, statements):
        holder = _changed_by(fact)
        if holder and holder.path and not holder.may_be(values.KERAS):
            outputs |= flow.reads(ast.parse(holder.path))
    return {**shared, "kind": "statements", "inputs": sorted(inputs), "outputs": sorted(outputs)}


def _changed_by(fact: facts.Fact) -> values.Value | None:
    if isinstance(fact, facts.Write):
        return fact.holder
    if isinstance(fact, facts.Call) and fact.effect == "mutate":
        return fact.receiver
    return None


def _at_statements(region: Region, statements: list[ast.stmt], shared: ProbeSite) -> ProbeSite:
    scope = region.scope
    names = {*shared["inputs"], *shared["outputs"]}
    local = sorted(name for name in names if name in scope.bindings or name in scope.declared)
    first, column = position(statements[0])
    return {
        **shared,
        "first": first,
        "last": end_position(statements[-1])[0],
        "column": column,
        "local": local,
    }
