"""Each `tf.function` object has its own traces, so one that is made for a single call is traced for that call."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.witness import throwaway
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.rules.base import Bug, Rule


def bugs(case: Inspection) -> Iterator[Bug]:
    graph = case.graph
    if graph.module.is_test or not throwaway.is_for_one_call(case.analysis, graph):
        return
    witness = throwaway.made_again(case.runs)
    if witness is None:
        return
    module, node = witness.site
    scope = graph.module.scope_of(graph.written).host
    fact = facts.Syntax(graph.written, scope, graph.module.statement(graph.written), (), (), False, False)
    message = (
        f"It is made anew for each call, so each is traced again, which costs more than running it eagerly. "
        f"{module.place(node)} repeats that."
    )
    yield Bug(fact, message, witness=None if _may_need_its_own_trace(case) else witness)


def _may_need_its_own_trace(case: Inspection) -> bool:
    """A loop in the graph can repay one trace, and a local that it closes over may be another model each time."""
    function = case.graph.function
    if any(isinstance(loop.node, ast.For | ast.While) for loop in case.walk.of(facts.Iteration)):
        return True
    host = case.graph.module.scope_of(case.graph.written).host
    used = flow.reads(function.node if case.graph.is_decorated else case.graph.written)
    return host.kind == "function" and bool(used & host.bindings.keys() - {host.receiver, function.name})


RULE = Rule(
    name="function-per-call",
    summary="A tf.function that is made on each call is traced on each call",
    reason="Traces belong to the `tf.function` object. One that is made inside a function or a loop, and called once, "
    "pays for tracing every time and never reuses it. The code around it becomes the graph instead.",
    advice="Make the tf.function once, outside the function or the loop.",
    example="""
        def step(x):
            @tf.function
            def score(x):
                return tf.reduce_sum(tf.tanh(x * 2.0))

            return score(x)

        for _ in range(3):
            print(f"{step(tf.ones(3)):.4f}")
    """,
    harmless="""
        def step(rows):
            @tf.function
            def score(x):
                return tf.reduce_sum(tf.tanh(x * 2.0))

            return [score(row) for row in rows]

        for _ in range(3):
            step(tf.ones([50, 3]))
    """,
    bugs=bugs,
)
