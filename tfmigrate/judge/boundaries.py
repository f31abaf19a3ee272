"""Where to put the probes that compare a region with its converted form."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Loop, position
from tfmigrate.analysis.state.region import Region
from tfmigrate.analysis.state.scene import Scene, Setting
from tfmigrate.rewrite import text
from tfmigrate.trial.bench import Boundary


def name_of(region: Region) -> str:
    key = region.key
    return key if isinstance(key, str) else "|".join(map(str, key))


def around(old: Region, new: Region, workload: int) -> tuple[Boundary, Boundary]:
    calls = old.activity.by_workload.get(workload, 0)
    shared = Boundary(name_of(old), old.module.path, "function", 0, calls=calls)
    if old.loop is None:
        shared = _for_function(old, shared)
        return _at_function(old, shared), _at_function(new, shared)
    before, after = _changed_statements(old, new)
    shared = _for_statements(old, before, shared)
    return _at_statements(old, before, shared), _at_statements(new, after, shared)


def _for_function(region: Region, shared: Boundary) -> Boundary:
    walk = region.walk
    calls = list(walk.of(facts.Call))
    return replace(
        shared,
        inputs=tuple(parameter.arg for parameter in region.scope.parameters),
        outputs=tuple(
            name
            for name, kind in region.scope.declared.items()
            if kind == "global" and name in flow.binds(*region.body)
        ),
        taped=region.under_tape,
        bounded=not any(isinstance(loop.node, ast.While) for loop in walk.of(facts.Iteration))
        and not any(enter.problem for enter in walk.of(facts.Enter))
        and not any(
            call.effect in ("unknown", "eager") or call.name.endswith("while_loop") for call in calls
        ),
        has_layers=any(
            call.receiver and call.receiver.may_be(Kind.LAYER) or "conv" in call.name or "pool" in call.name
            for call in calls
        ),
    )


def _at_function(region: Region, shared: Boundary) -> Boundary:
    decorators, graph = region.scope.decorators, region.graph_decorator
    under = len(decorators) - decorators.index(graph) if graph else 0
    return replace(shared, first=position(region.module.statement(region.node))[0], under=under)


def _changed_statements(old: Region, new: Region) -> tuple[list[ast.stmt], list[ast.stmt]]:
    assert old.loop and new.loop
    before, after = list(old.loop.body), list(new.loop.body)
    for end in (0, -1):
        while len(before) > 1 and len(after) > 1 and ast.dump(before[end]) == ast.dump(after[end]):
            del before[end], after[end]
    return before, after


def _for_statements(region: Region, statements: list[ast.stmt], shared: Boundary) -> Boundary:
    module, scene = region.module, Scene.of(region, Setting())
    outermost = [region.node, *(node for node in module.enclosing(region.node) if isinstance(node, Loop))][-1]
    inputs = flow.needs(statements) & flow.binds(outermost)
    outputs = flow.binds(*statements) & flow.live_after(module, statements[-1])
    for fact in scene.found(facts.Fact, statements):
        holder = fact.holder if isinstance(fact, facts.Write) else None
        holder = fact.receiver if isinstance(fact, facts.Call) and fact.effect == "mutate" else holder
        if holder and holder.path and not holder.may_be(values.KERAS):
            outputs |= flow.reads(ast.parse(holder.path))
    return replace(shared, kind="statements", inputs=tuple(sorted(inputs)), outputs=tuple(sorted(outputs)))


def _at_statements(region: Region, statements: list[ast.stmt], shared: Boundary) -> Boundary:
    scope = region.scope
    local = tuple(
        name for name in {*shared.inputs, *shared.outputs} if name in scope.bindings or name in scope.declared
    )
    first = statements[0]
    return replace(
        shared, first=first.lineno, last=text.last_line(statements[-1]), column=first.col_offset, local=local
    )
