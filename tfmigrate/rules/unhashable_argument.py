"""`tf.function` tells one object from another by its hash, and takes a dict apart."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Scope, last_word
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.cores import Core
from tfmigrate.rules.base import Hazard, Rule

_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")


def at_boundary(scene: Scene, core: Core) -> Iterator[Hazard]:
    for given in core.inputs:
        if any(is_unfit(scene.project, leaf) for leaf in (given.value, *given.value.leaves())):
            message = f"`{given.name}` is an object that a tf.function cannot take as an argument."
            yield from (Hazard(scene.fact_at(node), message) for node in given.nodes)


def is_unfit(project: Project, value: Value) -> bool:
    if not value.may_be(Kind.OBJECT, Kind.DICT):
        return False
    if not value.refs.isdisjoint(_NAMESPACES):
        return True
    return any(_is_unfit_class(project, cls, value) for cls in project.classes(value.refs))


def _is_unfit_class(project: Project, cls: Scope, value: Value) -> bool:
    if value.may_be(Kind.DICT):
        return True  # the graph would get a copy, made by calling the class
    for base in project.bases(cls):
        if isinstance(base, str):
            if base in _NAMESPACES:
                return True
        elif "__hash__" in base.bindings:
            return False
        elif "__eq__" in base.bindings or any(map(_compares_by_fields, base.decorators)):
            return True
    return False


def _compares_by_fields(decorator: ast.expr) -> bool:
    """A frozen dataclass has a hash only while its fields do, and 1 and 1.0 in a field would share a trace."""
    if last_word(getattr(decorator, "func", decorator)) != "dataclass":
        return False
    keywords = getattr(decorator, "keywords", ())
    return not any(
        keyword.arg == "eq" and getattr(keyword.value, "value", True) is False for keyword in keywords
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
    "`__eq__` do not have. Python reads the attributes that the graph needs, and passes those.",
    advice="Pass the attributes, or use a NamedTuple.",
    example=_TRAINER.format(decorator="@dataclass"),
    harmless=_TRAINER.format(decorator="@dataclass(eq=False)"),
    at_boundary=at_boundary,
)
