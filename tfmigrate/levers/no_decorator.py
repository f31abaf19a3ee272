"""Take `@tf.function` off a function of so few ops that calling a graph may cost more than it saves."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.state.region import Region
from tfmigrate.levers.base import Examples, Lever
from tfmigrate.rewrite import undecorate
from tfmigrate.rewrite.plans import Needs, Plan
from tfmigrate.rewrite.revision import Revision

_SLIGHT = 8  # ops
# A project that uses one of these may need the function to be a graph.
_NEED_GRAPHS = ("saved_model", "export", "distribute", "lite", "get_concrete_function", "mixed_precision")


def for_graph(region: Region, graph: Graph) -> Plan | None:
    if graph.written not in region.scope.decorators or graph.options:
        return None
    if _may_be_needed(region) or not _is_slight(region) or not _meets_only_tensors(region):
        return None
    edit = undecorate.to_plain_def(region)
    assert edit
    return Plan(
        region,
        Revision(region).after([edit]).region.project,
        labels=("took the decorator off",),
        levers=frozenset({LEVER.name}),
        pulled=frozenset({LEVER.name}),
        needs=LEVER.needs,
        coverage=1.0,
    )


def _may_be_needed(region: Region) -> bool:
    project = region.project
    for word in _NEED_GRAPHS:
        for module in project.mentioning(region.module, word):
            if word in module.index.attributes or word in module.index.names:
                return True
    return False


def _is_slight(region: Region) -> bool:
    walk = region.walk
    if walk.weight() > _SLIGHT or any(fact.guards for fact in walk.facts):
        return False
    return all(call.effect == "op" and not call.receiver for call in walk.of(facts.Call))


def _meets_only_tensors(region: Region) -> bool:
    """A graph converts what it is given and what it returns, and a plain function does not."""
    analysis, function = region.analysis, region.scope
    calls = analysis.call_sites(function)
    if not calls or len(calls) != len(region.project.references(function)):
        return False
    given = [analysis.value_of_parameter(function, parameter) for parameter in function.parameters]
    returns = (fact for fact in region.walk.of(facts.Syntax) if isinstance(fact.node, ast.Return))
    results = [fact.value for fact in returns if fact.value]
    # Before the run, a value that is not known may yet turn out to be a tensor.
    kinds = (Kind.TENSOR,) if analysis.observations else (Kind.TENSOR, Kind.UNKNOWN)
    return all(value.only(*kinds) for value in (*given, *results) if value.kinds)


_GRAPH = """
    @tf.function
    def step(a, b):
        return tf.maximum(a, b)

    for i in range(5):
        print(f"{{step(tf.constant(2.0), {second}):.1f}}")
"""
LEVER = Lever(
    name="no decorator",
    summary="Times an existing `tf.function` of a few plain ops without it, unless the project exports or distributes",
    examples=Examples(
        fires=(_GRAPH.format(second="tf.constant(float(i))"),), quiet=(_GRAPH.format(second="3.0"),)
    ),
    rank=90,
    needs=Needs(is_plain_python=True),
    for_graph=for_graph,
)
