"""A call without a model, as a trial trace showed it."""

from __future__ import annotations

from dataclasses import replace

from tfmigrate.analysis.interpreter import operators, values
from tfmigrate.analysis.interpreter.library import ops
from tfmigrate.analysis.interpreter.library.call import LibraryCall, follow_callbacks
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.semantics import models

_USUAL_OPS = 4


def result(call: LibraryCall) -> Value | None:
    """None unless the call has no model, and was found fit for a graph."""
    seen = call.w.observations.traced(call.w.module, call.node) if call.model.is_worst_case else None
    if seen and call.observed and call.observed.holds(values.TENSORS, Kind.OBJECT):
        call.w.work(call.node, _USUAL_OPS)
    if seen is None or seen["traced"] is None or not _has_one_callee(call):
        return None
    traced = seen["traced"]
    call = replace(call, model=models.of_trace(traced["gives"], traced["draws"]))
    _consume(call)
    call.apply_functions(values.TENSOR, staged=True)
    with call.w.guarded(call.node, staged=True, repeats=True):
        follow_callbacks(call.w, call.node)
    if traced["gives"] == "answer":
        return call.record(call.python_result(values.UNKNOWN))
    leaves = [leaf for value in (call.receiver, *call.given) if value for leaf in value.leaves()]
    is_dynamic = traced["has_open_shape"] or any(leaf.dynamic for leaf in leaves)
    if traced["gives"] == "tensors":
        return call.record(ops.shaped_as_seen(call, values.of(Kind.TENSOR, dynamic=is_dynamic)))
    held = operators.tensor_from(call.given)
    return call.record(call.python_result(values.of(Kind.OBJECT)).but(item=held, dynamic=is_dynamic))


def _has_one_callee(call: LibraryCall) -> bool:
    """Analysis may know of others than the one that the workload showed."""
    if call.receiver:
        return not call.receiver.may_be(Kind.UNKNOWN) and len(call.receiver.refs) <= 1
    callee = getattr(call.node, "func", call.node)
    seen = call.w.observed(callee)
    return call.w.project.resolve(call.w.module, callee) == call.name or bool(seen and call.name in seen.refs)


def _consume(call: LibraryCall) -> None:
    """Only what was a tensor in the trace may be one in the graph."""
    for key, value in call.arguments.each():
        for leaf in value.leaves():
            role = "data" if leaf.only(values.TENSORS) else "python"
            call.w.use(call.source(key), leaf.but(origins=leaf.origins | value.origins), role)
