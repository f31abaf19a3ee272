"""Code that did not run may hand a function something that no graph can take."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core, Input
from tfmigrate.rewrite.code import Part, code
from tfmigrate.rewrite.edit import EagerWhen
from tfmigrate.rules.base import Hazard, Rule
from tfmigrate.semantics import catalog

_CLASSES = {Kind.TENSOR: "tf.Tensor", Kind.VARIABLE: "tf.Variable", Kind.ARRAY: "np.ndarray"}
_NEED_A_VALUE = ("test", "format", "iterate", "python")


def find(scene: Scene) -> Iterator[Hazard]:
    """With no run. A setting that comes from outside the project is taken for no tensor."""
    for use in () if scene.region.analysis.may_guess else scene.walk.of(facts.Use):
        if use.role in _NEED_A_VALUE and use.value.may_be(Kind.UNKNOWN) and not use.value.external:
            yield Hazard(
                use, f"Only a run would show whether {use.code} is a tensor, whose value a graph lacks."
            )
        elif _is_looped_over(use) and _may_be_several(use.value):
            yield Hazard(use, f"Only a run would show whether {use.code} is one tensor or several.")


def _is_looped_over(use: facts.Use) -> bool:
    return use.role == "iterate" or getattr(use.module.parent(use.node), "iter", None) is use.node


def _may_be_several(value: values.Value) -> bool:
    """What a model gives is taken for a tensor, and nothing more is known of it."""
    return value.guessed or (value.only(Kind.TENSOR) and not (value.producer or value.dtypes or value.ranks))


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in (given for given in core.inputs if given.nodes):
        fact = scene.fact_at(given.nodes[0])
        if not scene.region.analysis.may_guess and given.value.holds(Kind.UNKNOWN):
            message = (
                f"Only a run would show what `{given.name}` is, and a graph treats each type in its own way."
            )
            yield from (Hazard(scene.fact_at(scene.home(node)), message) for node in given.nodes)
        elif any(catalog.SYMBOLIC in leaf.forms for leaf in given.value.leaves()):
            message = (
                f"`{given.name}` may come from `keras.Input`, and a graph cannot take a symbolic tensor."
            )
            yield Hazard(
                fact, message, _eager_for_others(given, "A symbolic Keras tensor cannot enter a graph.")
            )
        elif given.value.doubtful and given.value.only(values.TENSORS):
            message = f"Code that did not run may give `{given.name}` something other than a tensor."
            yield Hazard(
                fact, message, _eager_for_others(given, "A graph would treat other values differently.")
            )


def _eager_for_others(given: Input, reason: str) -> EagerWhen | None:
    if not given.value.only(*_CLASSES):
        return None
    classes: list[Part] = [code(name) for kind, name in _CLASSES.items() if given.value.may_be(kind)]
    pattern = (
        "not isinstance({name}, {classes})" if len(classes) == 1 else "not isinstance({name}, ({classes},))"
    )
    return EagerWhen(code(pattern, name=given.name, classes=classes), reason)


_BLOCK = """
        tf.keras.utils.set_random_seed(0)
        dense = tf.keras.layers.Dense(3)

        def step(x):
            return x + dense(x)

        print(step(tf.ones([1, 3])).shape)
"""
RULE = Rule(
    name="unseen-argument",
    summary="A caller that did not run may pass what no graph can take",
    reason="A graph cannot take the symbolic tensor that `keras.Input` gives. Where some caller may pass one, or passes "
    "a value that neither analysis nor the workload showed, any call with something other than a tensor runs eagerly. "
    "Under `--no-verify`, code stays in Python where it rests on a type that analysis does not show.",
    advice="Convert with a workload that reaches every caller, or make the function a Keras layer.",
    example=_BLOCK + "        print(step(tf.keras.Input([3])).shape)\n",
    harmless=_BLOCK,
    find=find,
    at_boundary=at_boundary,
)
