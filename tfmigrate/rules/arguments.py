"""Shared by the rules about arguments: how to hand a graph a tensor in place of a Python value."""

from __future__ import annotations

from collections.abc import Iterator

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import loops
from tfmigrate.rewrite.code import Part, attribute, library, path
from tfmigrate.rewrite.cores import Convert, Core, Input
from tfmigrate.rules.base import Hazard


def uses(scene: Scene, core: Core, given: Input) -> list[facts.Use]:
    """A value that the shell computed is known by the places that read it, and not by its own sources."""
    return [use for use in scene.uses_of(given.nodes, core.statements) if use.role != "shape"]


def as_tensor(scene: Scene, core: Core, given: Input) -> Convert | None:
    """The conversion that TensorFlow would have made itself, if it is the same at every use."""
    consumed, value = uses(scene, core, given), given.value
    roles = {use.role for use in consumed}
    if value.may_be(Kind.NONE, Kind.STR, Kind.DICT, Kind.OBJECT) or any(
        use.value.kinds - value.kinds for use in consumed
    ):
        return None
    function = library("constant" if value.only(values.NUMBERS) else "convert_to_tensor")
    if roles == {"data"} and not value.may_be(values.CONTAINERS, values.VARIABLES):
        return Convert(given.name, function)
    if roles != {"operand"} or value.may_be(values.VARIABLES):
        return None
    partners = [use.partner for use in consumed if use.partner]
    dtype = _dtype(scene, core, partners, given.name)
    return Convert(given.name, function, (dtype,)) if dtype else None


def _dtype(scene: Scene, core: Core, partners: list[Value], avoid: str) -> Part | None:
    """A dtype that follows the data where the code allows it, and else the one that was seen."""
    likes = {partner.like for partner in partners}
    # With no run to go by, TensorFlow's default is the best guess.
    seen = {partner.dtype or (None if scene.is_observed else "float32") for partner in partners}
    like = min((like for like in likes if like and _is_at_hand(scene, core, like, avoid)), default=None)
    only_seen = next(iter(seen)) if len(seen) == 1 else None
    if like and (len(likes) == 1 or only_seen):
        return attribute(path(like), "dtype")
    return library(only_seen) if only_seen else None


def _is_at_hand(scene: Scene, core: Core, expression: str, avoid: str) -> bool:
    arrays = {given.name for given in core.inputs if given.value.may_be(Kind.ARRAY)}
    return loops.root_of(expression) not in core.rebound_before | arrays | {avoid}


def moved_out(scene: Scene, core: Core, given: Input, message: str) -> Iterator[Hazard]:
    """Leave each read that is more than an operand to Python; if they all are, every one."""
    consumed = [use for use in uses(scene, core, given) if use.role not in ("operand", "data")]
    nodes = [n for n in given.nodes if any(use.node is n or n in use.value.origins for use in consumed)]
    for node in nodes or given.nodes:
        yield Hazard(scene.fact_at(node), message)
