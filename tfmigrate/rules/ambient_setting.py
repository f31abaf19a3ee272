"""A graph keeps what its trace read from a library: the environment, a flag, a default of Keras's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.state import ambient
from tfmigrate.analysis.state.answers import Site
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness import order, summaries
from tfmigrate.analysis.witness.inspection import Inspection
from tfmigrate.analysis.witness.steps import Step
from tfmigrate.boundary.cores import Key
from tfmigrate.rewrite.code import code
from tfmigrate.rules.base import Bug, Hazard, Repair, Rule
from tfmigrate.semantics.model import Ambient

_KEYS = {
    Ambient.EPSILON: Key("epsilon", code("tf.keras.backend.epsilon()"), ""),
    Ambient.FLOAT_TYPE: Key("float_type", code("tf.keras.backend.floatx()"), ""),
    Ambient.DATA_FORMAT: Key("data_format", code("tf.keras.backend.image_data_format()"), ""),
}
_OF_SUMMARIES = "Return the value and write the summary in the caller, or pass the step and the writer in."


def find(scene: Scene) -> Iterator[Hazard]:
    region = scene.region
    for fact in () if region.analysis.is_survey else scene.walk.facts:
        if isinstance(fact, facts.Lookup):
            if site := ambient.changer_of_name(region, fact.name, fact.module.parent(fact.node)):
                yield _hazard(fact, site, None)
        elif isinstance(fact, facts.Call) and fact.model.traces:
            for state in sorted(fact.model.reads):
                if site := ambient.changer(region, state, fact):
                    yield _hazard(fact, site, _repair(scene, fact, state))


def _hazard(fact: facts.Fact, site: Site, repair: Repair | None) -> Hazard:
    module, node = site
    message = f"{fact.code} would keep what it read at trace time, but {module.place(node)} may change that."
    is_python = not isinstance(fact, facts.Call) or fact.effect == "pure"
    return Hazard(fact, message, repair, unsteady=True, moves=is_python and repair is None)


def _repair(scene: Scene, call: facts.Call, state: Ambient) -> Repair | None:
    if call.effect == "pure" and not call.via:
        return None  # the shell reads it, and passes it in
    # `tf.keras` need not be the Keras that was set.
    if state in _KEYS and not scene.project.mentioning(scene.module, "tf_keras"):
        return _KEYS[state]
    return None


def bugs(case: Inspection) -> Iterator[Bug]:
    for call in case.walk.of(facts.Call):
        if not summaries.is_written_by(call):
            continue
        if found := summaries.change_of_step(case, call):
            yield replace(Bug.frozen(call, found, "the default step that it had"), advice=_OF_SUMMARIES)
        if found := summaries.change_of_writer(case):
            yield replace(Bug.frozen(call, found, "the default writer that it had"), advice=_OF_SUMMARIES)
    for lookup in (fact for fact in case.walk.of(facts.Lookup) if fact.name.startswith("os.environ")):
        sites = ambient.writes_to(
            case.analysis.project, lookup.module, lookup.name, lookup.module.parent(lookup.node)
        )
        if found := order.between_runs(case.runs, None, [Step(*site) for site in sites]):
            yield Bug.frozen(lookup, found)


RULE = Rule(
    name="ambient-setting",
    summary="The environment and a library's settings are read only once",
    reason="Tracing reads `os.environ`, a library's flags, and Keras's epsilon, float type and seed just once. Where the "
    "project changes one later, Python reads it on each call and passes it in.",
    advice="Read the setting in the caller, and pass it as an argument.",
    example="""
        import os

        def step(x):
            return tf.reduce_max(tf.nn.softmax(x / float(os.environ["TEMPERATURE"])))

        for temperature in ("2.0", "0.5"):
            os.environ["TEMPERATURE"] = temperature
            print(f"{step(tf.constant([1.0, 2.0])):.4f}")
    """,
    harmless="""
        import os

        os.environ["TEMPERATURE"] = "2.0"

        def step(x):
            return tf.reduce_max(tf.nn.softmax(x / float(os.environ["TEMPERATURE"])))

        for turn in range(2):
            os.environ["TURN"] = str(turn)
            step(tf.constant([1.0, 2.0]))
    """,
    find=find,
    bugs=bugs,
)
