"""`tf.function` tells one object from another by its hash, and takes a dict apart."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.state import keys
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary import trees
from tfmigrate.boundary.cores import Core
from tfmigrate.rules.base import Hazard, Rule


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in core.inputs:
        message = f"`{given.name}` is an object that a tf.function cannot take as an argument."
        if given.nodes and trees.is_passed_by_fields(scene, given.value):
            yield Hazard(scene.fact_at(given.nodes[0]), message, trees.by_fields(scene, given.name))
        elif keys.is_unfit(scene.project, given.value):
            yield from (
                Hazard(scene.fact_at(node), message, trees.by_fields(scene, given.name))
                for node in given.nodes
            )


_TRAINER = """
        from dataclasses import dataclass

        {decorator}
        class Settings:
            rate: float = 0.5

        def step(x, settings):
            return tf.reduce_sum(tf.tanh(x * settings.rate))

        for _ in range(3):
            print(f"{{step(tf.ones(3), Settings()):.4f}}")
"""
RULE = Rule(
    name="unhashable-argument",
    summary="Dataclasses and namespaces cannot be arguments",
    reason="`tf.function` tells objects apart by their hash, which a dataclass, an `argparse.Namespace` and a class with "
    "`__eq__` do not have. Python reads the attributes that the graph needs, and passes those. Where callees read them too, "
    "as of a batch that is new on each call, any nest of them passes by its leaves, and the graph makes it again.",
    advice="Pass the attributes, or use a NamedTuple.",
    example=_TRAINER.format(decorator="@dataclass"),
    harmless=_TRAINER.format(decorator="@dataclass(eq=False)"),
    at_boundary=at_boundary,
)
