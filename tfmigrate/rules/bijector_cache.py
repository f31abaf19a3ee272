"""A bijector remembers the input behind each tensor that it gave. One that crosses a graph's edge is another tensor."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import call_of
from tfmigrate.analysis.state import provenance
from tfmigrate.analysis.state.provenance import Source
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core
from tfmigrate.rules.base import Hazard, Rule

_FORWARD = ("forward", "__call__", "sample", "experimental_sample_and_log_prob")
_DENSITIES = "log_prob prob unnormalized_log_prob cdf log_cdf survival_function log_survival_function"
# The methods that look into the cache, each with those whose results it finds there.
_FINDS = {
    **dict.fromkeys(("inverse", "inverse_log_det_jacobian", *_DENSITIES.split()), _FORWARD),
    **dict.fromkeys(("forward", "forward_log_det_jacobian"), ("inverse",)),
}
# A distribution whose name starts so may be made with a bijector, or hold one that is.
_HOLDERS = ("Transformed", "Independent", "Sample", "Mixture", "Joint", "Blockwise", "Batch", "Masked")

_Pair = tuple[ast.Call, Source]
_PAIRS: WeakKeyDictionary[Analysis, dict[Module, list[_Pair]]] = WeakKeyDictionary()


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    analysis = scene.region.analysis
    known = _PAIRS.setdefault(analysis, {})
    if scene.module not in known:
        known[scene.module] = list(_round_trips(analysis, scene.module))
    for lookup, source in known[scene.module]:
        if _stays_inside(scene, core, source):
            continue
        start, end = source.module, source.route[0][0]
        message = (
            f"`{end.brief(lookup)}` finds the input of `{start.brief(source.node)}` ({start.place(source.node)}) "
            "in the bijector's cache. With a graph's edge between them, it would have to compute it."
        )
        calls = scene.found(facts.Call, core.statements)
        yield from (Hazard(call, message) for call in calls if call.node in (lookup, source.node))


def _round_trips(analysis: Analysis, module: Module) -> Iterator[_Pair]:
    """Each call that may be given a tensor which a bijector gave, going the other way."""
    project = analysis.project
    if not project.mentioning(module, "bijectors") and not project.mentioning(
        module, "TransformedDistribution"
    ):
        return
    for word, makers in _FINDS.items():
        for home, method in project.attributes(module, word):
            call = call_of(home, method)
            if call is None or _cached_by(analysis, home, call) is None:
                continue
            for given in [*call.args, *(keyword.value for keyword in call.keywords)][:1]:
                for source in provenance.sources(analysis, home, given, in_containers=True):
                    if _cached_by(analysis, source.module, source.node) in makers:
                        yield call, source


def _cached_by(analysis: Analysis, module: Module, call: ast.AST) -> str | None:
    """The name of the method that is called, if it may be a bijector's or reach one."""
    if not isinstance(call, ast.Call):
        return None
    if "bijector" in _families(analysis, analysis.value_of(module, call.func).refs):
        return "__call__"
    if not isinstance(call.func, ast.Attribute):
        return None
    holder, word = analysis.value_of(module, call.func.value), call.func.attr
    has_bijector = not _families(analysis, holder.refs).isdisjoint({"bijector", "holder"})
    return word if has_bijector or holder.may_be(Kind.UNKNOWN) else None


def _families(analysis: Analysis, refs: frozenset[str]) -> set[str]:
    project = analysis.project
    bases = [base for cls in project.classes(refs) for base in project.bases(cls) if isinstance(base, str)]
    found = set()
    for name in (*refs, *bases):
        if name.startswith("tensorflow_probability."):
            is_bijector = ".bijectors." in name
            is_holder = name.rpartition(".")[2].lstrip("_").startswith(_HOLDERS)
            found.add("bijector" if is_bijector else "holder" if is_holder else "plain")
    return found


def _stays_inside(scene: Scene, core: Core, source: Source) -> bool:
    """The tensor is made and used within one call of the graph."""
    entered = {fact.function.node for fact in scene.found(facts.Enter, core.statements)}
    inside = {*core.statements, *entered}
    return all(
        not isinstance(node, ast.Attribute) and not inside.isdisjoint((node, *module.ancestors(node)))
        for module, node in source.route
    )


_POLICY = """
        import tensorflow_probability as tfp

        squash = tfp.bijectors.Tanh()

        def step({given}):
            {first}return tf.reduce_sum(tf.square(squash.inverse(action)) * 0.5)

        for size in (1.0, 20.0):
            print(f"{{step({argument}):.1f}}")
"""
_MADE_INSIDE = _POLICY.format(
    given="raw", first=f"action = squash.forward(raw)\n{' ' * 12}", argument="tf.fill([2], size)"
)
RULE = Rule(
    name="bijector-cache",
    summary="A bijector's cache does not reach across a graph's edge",
    reason="Given a tensor that it made, a bijector of TensorFlow Probability looks its input up, and so does the "
    "`log_prob` of a transformed distribution. A tensor that has entered or left a graph is another one, so the inverse "
    "is computed: where `tanh` has saturated, it is infinite.",
    advice="Make the value and invert it in one function, or pass on the value from before the bijector.",
    example=_POLICY.format(given="action", first="", argument="squash.forward(tf.fill([2], size))"),
    by_hand=_MADE_INSIDE.replace("        def step", "        @tf.function\n        def step"),
    harmless=_MADE_INSIDE,
    at_boundary=at_boundary,
)
