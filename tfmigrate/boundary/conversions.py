"""How to hand a graph a tensor in place of a Python value."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Convert, Core, Input
from tfmigrate.rewrite import loops, naming
from tfmigrate.rewrite.code import Part, attribute, code, library, path
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.semantics import catalog

_EACH = {
    Kind.DICT: "{{key}: tf.constant({item}, {dtype}) for {key}, {item} in {value}.items()}",
    Kind.LIST: "[tf.constant({item}, {dtype}) for {item} in {value}]",
}


def uses(scene: Scene, core: Core, given: Input) -> list[facts.Use]:
    """A value that the shell computed is known by the places that read it, and not by its own sources."""
    return [use for use in scene.uses_of(given.nodes, core.statements) if use.role != "shape"]


def as_tensor(scene: Scene, core: Core, given: Input) -> Convert | Edit | None:
    """The conversion that TensorFlow would have made itself, if it is the same at every use.

    Otherwise a number enters as a float64, which is what Python computes in, and an edit casts it at each use.
    """
    value = given.value
    if _is_table_of_floats(value):
        return _of_numbers(scene, core, given, _uses_of_items(scene, core, given))
    consumed = uses(scene, core, given)
    if value.only(values.NUMBERS) and (repair := _of_numbers(scene, core, given, consumed)):
        return repair
    if value.may_be(Kind.NONE, Kind.STR, Kind.DICT, Kind.OBJECT, values.VARIABLES):
        return None
    if any(use.value.kinds - value.kinds for use in consumed):
        return None
    function = library("constant" if value.only(values.NUMBERS) else "convert_to_tensor")
    roles = {use.role for use in consumed}
    if roles == {"data"} and not value.may_be(values.CONTAINERS):
        return Convert(given.name, code("{function}({value})", function=function))
    dtype = _dtype(scene, core, consumed, given.name) if roles == {"operand"} else None
    if dtype is None:
        return None
    return Convert(given.name, code("{function}({value}, {dtype})", function=function, dtype=dtype))


def _is_table_of_floats(value: Value) -> bool:
    item = value.item or values.NOTHING
    return (
        (value.only(Kind.DICT) or value.only(Kind.LIST))
        and item.only(values.NUMBERS)
        and item.may_be(Kind.FLOAT)
    )


def _uses_of_items(scene: Scene, core: Core, given: Input) -> list[facts.Use]:
    """Empty if the container is used as a whole, by anything but a loop or a lookup."""
    found = []
    for use in uses(scene, core, given):
        if use.value.only(values.NUMBERS):
            found.append(use)
        elif use.role in ("operand", "data", "format") and use.value.holds(Kind.FLOAT):
            return []
    return found


def _of_numbers(scene: Scene, core: Core, given: Input, consumed: list[facts.Use]) -> Convert | Edit | None:
    operands = [use for use in consumed if use.role == "operand"]
    sums = [use for use in consumed if use.role == "arithmetic"]
    if not operands or len(operands) + len(sums) < len(consumed):
        return None
    if not all(use.value.only(values.NUMBERS) and not use.value.staged for use in consumed):
        return None
    uncast = [use for use in operands if not _is_cast(use)]
    if not uncast:
        return _converted(scene, given, library("float64"))
    if not sums and (dtype := _dtype(scene, core, operands, given.name)):
        return _converted(scene, given, dtype)
    # The shell can do the region's own arithmetic, which leaves its code as it was.
    is_in_reach = bool(sums) and not any(use.via for use in sums) and given.value.only(values.NUMBERS)
    return None if is_in_reach else _cast_numbers(scene, uncast)


def _converted(scene: Scene, given: Input, dtype: Part) -> Convert:
    if given.value.only(values.NUMBERS):
        return Convert(given.name, code("tf.constant({value}, {dtype})", dtype=dtype))
    key, item = (naming.variable(scene, given.nodes[0], *ideas) for ideas in (("key", "k"), ("number", "v")))
    return Convert(given.name, code(_EACH[min(given.value.kinds)], key=key, item=item, dtype=dtype))


def _is_cast(use: facts.Use) -> bool:
    parent = use.module.parent(use.node)
    return isinstance(parent, ast.Call) and getattr(parent.func, "attr", "") == "cast"


def _cast_numbers(scene: Scene, operands: list[facts.Use]) -> Edit | None:
    are_floats = all(use.partner and use.partner.dtypes <= catalog.FLOATS for use in operands)
    return casts(scene, operands, "cast a changing number where it meets a tensor") if are_floats else None


def casts(scene: Scene, operands: list[facts.Use], label: str) -> Edit | None:
    """Do by hand what an op does for a Python value, and not for a tensor: give it the other operand's dtype."""
    if not all(dtype_at(scene, use) for use in operands):
        return None
    return cast(scene, Draft(scene.module), operands).edit(label, serves=operands[0].anchor)


def cast(scene: Scene, draft: Draft, operands: list[facts.Use]) -> Draft:
    for use in {use.node: use for use in operands}.values():
        dtype = dtype_at(scene, use)
        assert dtype
        draft.in_module(use.module).wrap(use.node, "tf.cast({inner}, {dtype})", dtype=dtype)
    return draft


def dtype_at(scene: Scene, use: facts.Use) -> Part | None:
    """None for a Python float that may meet whole numbers: an op refuses it there, and a cast would round it."""
    if use.value.may_be(Kind.FLOAT) and use.partner and not use.partner.dtypes <= catalog.FLOATS:
        if not all("complex" in dtype for dtype in use.partner.dtypes - catalog.FLOATS):
            return None
    for other in ast.iter_child_nodes(use.module.parent(use.node) or use.node):
        is_plain = all(isinstance(part, ast.Name | ast.Attribute | ast.Load) for part in ast.walk(other))
        if is_plain and other is not use.node and scene.value(other).may_be(values.TENSORS):
            if not scene.value(other).may_be(values.NUMBERS):
                return attribute(path(ast.unparse(other)), "dtype")
    return library(use.partner.dtype) if use.partner and use.partner.dtype else None


def _dtype(scene: Scene, core: Core, operands: list[facts.Use], avoid: str) -> Part | None:
    """A dtype that follows the data where the code allows it, and else the one that was seen."""
    partners = [use.partner for use in operands if use.partner]
    likes = {partner.like for partner in partners}
    # With no run to go by, TensorFlow's default is the best guess.
    guess = "float32" if not scene.is_observed and scene.region.analysis.may_guess else None
    seen = {partner.dtype or guess for partner in partners}
    like = min((like for like in likes if like and _is_at_hand(scene, core, like, avoid)), default=None)
    only_seen = next(iter(seen)) if len(seen) == 1 else None
    if like and (len(likes) == 1 or only_seen):
        return attribute(path(like), "dtype")
    return library(only_seen) if only_seen else None


def _is_at_hand(scene: Scene, core: Core, expression: str, avoid: str) -> bool:
    arrays = {given.name for given in core.inputs if given.value.may_be(Kind.ARRAY)}
    return loops.root_of(expression) not in core.rebound_before | arrays | {avoid}


def python_reads(scene: Scene, core: Core, given: Input) -> list[facts.Fact]:
    """What has to stay in Python if an input cannot be passed: each read that is more than an operand, or else all."""
    consumed = [use for use in uses(scene, core, given) if use.role not in ("operand", "data")]
    nodes = [n for n in given.nodes if any(use.node is n or n in use.value.origins for use in consumed)]
    return [scene.fact_at(node) for node in nodes or given.nodes]
