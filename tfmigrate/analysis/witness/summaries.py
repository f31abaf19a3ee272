"""A summary op is traced with the default step and the default writer of that moment."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, last_word
from tfmigrate.analysis.witness import order
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.analysis.witness.order import Order
from tfmigrate.analysis.witness.runs import Witness
from tfmigrate.analysis.witness.steps import Step

# Each, and the position of its `step`.
_WRITERS = {"scalar": 2, "histogram": 2, "image": 2, "text": 2, "write": 2, "audio": 3}
_SET_STEP = "tensorflow.summary.experimental.set_step"


def is_written_by(call: facts.Call) -> bool:
    package, _, word = call.name.rpartition(".")
    return package == "tensorflow.summary" and word in _WRITERS


def change_of_step(case: Inspection, call: facts.Call) -> Order | None:
    if "step" in call.keywords or len(call.args) > _WRITERS[call.name.rpartition(".")[2]]:
        return None
    if any(other.name == _SET_STEP for other in case.walk.of(facts.Call)):
        return None
    project, home = case.analysis.project, case.graph.module
    given = [(module, node, _step_of(node)) for module, node in project.calls_to(home, _SET_STEP)]
    for module, node in project.attributes(home, "as_default"):
        if isinstance(opened := module.parent(node), ast.Call):
            given.append((module, opened, _step_of(opened)))
    numbers = [
        Step(module, node)
        for module, node, step in given
        if step
        and not isinstance(step, ast.Constant)
        and case.analysis.value_of(module, step).only(values.NUMBERS)
    ]
    return order.between_runs(case.runs, None, numbers)


def _step_of(call: ast.Call) -> ast.expr | None:
    return next(iter([*call.args, *(keyword.value for keyword in call.keywords)]), None)


def change_of_writer(case: Inspection) -> Order | None:
    """The graph is called under two writers, and opens none itself."""
    if any(last_word(getattr(call.node, "func", None)) == "as_default" for call in case.walk.of(facts.Call)):
        return None
    calls = case.runs.about(None)
    for call in calls.steps:
        writer = _writer_around(call)
        if writer is None or any(map(_writer_around, call.trail[1:])):
            continue
        write, renewals = Step(call.module, writer), case.runs.renewals(call.scope, call)
        for earlier in calls.within(call.scope):
            is_later = flow.is_among(
                call.module, call.node, flow.after(call.module, [earlier.node], renewals)
            )
            if (
                is_later
                and _is_alike(earlier, call)
                and _is_another(call.module, _writer_around(earlier), writer)
            ):
                return Order(write, Witness.of((call.module, writer), call, earlier), earlier)
    return None


def _writer_around(call: Step) -> ast.expr | None:
    for outer in call.module.enclosing(call.node):
        for item in getattr(outer, "items", ()):
            match item.context_expr:
                case ast.Call(ast.Attribute(writer, "as_default")):
                    return writer
    return None


def _is_alike(a: Step, b: Step) -> bool:
    """A flag or a name among the arguments gives each call a trace of its own."""

    def literals(step: Step) -> list[object]:
        call = step.module.parent(step.node)
        given = [*getattr(call, "args", ()), *(keyword.value for keyword in getattr(call, "keywords", ()))]
        return [node.value for node in given if isinstance(node, ast.Constant)]

    return a.carrier == b.carrier and a.below == b.below and literals(a) == literals(b)


def _is_another(module: Module, first: ast.expr | None, second: ast.expr) -> bool:
    if first is not second:
        return first is not None and ast.dump(first) != ast.dump(second)
    loops = [outer for outer in module.enclosing(second) if isinstance(outer, Loop)]
    return bool(loops) and not flow.reads(second).isdisjoint(flow.binds(loops[-1]))
