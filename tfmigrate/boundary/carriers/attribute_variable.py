"""Keep an attribute's changing number in a `tf.Variable`, and leave all Python code with a plain number.

The variable has 64 bits, as Python's number has, and is cast where it meets a tensor.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Use
from tfmigrate.analysis.state import exposure, graphs
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.analysis.witness import routes
from tfmigrate.rewrite.code import code, library
from tfmigrate.rewrite.edit import Draft, Edit

_UPDATES: dict[type[ast.operator], str] = {
    ast.Add: "{variable}.assign_add({value})",
    ast.Sub: "{variable}.assign_sub({value})",
    ast.Mult: "{variable}.assign({variable} * {value})",
    ast.Div: "{variable}.assign({variable} / {value})",
}


def for_read(scene: Scene, read: facts.Read) -> Edit | None:
    """Not where the project saves its objects, which would then save and restore the number too."""
    site = scene.changer(read)
    is_written_inside = any(
        getattr(write.node, "attr", None) == last_word(read.node) for write in scene.walk.of(facts.Write)
    )
    if site is None or is_written_inside or exposure.is_state_saved(scene.region):
        return None
    edit = to_variable([scene], *site)
    return edit and replace(edit, serves=read.anchor, retypes=last_word(read.node))


def to_variable(scenes: Sequence[Scene], module: Module, write: ast.AST) -> Edit | None:
    """`scenes` are the graphs that use the attribute, and `write` is one store to it."""
    if not isinstance(write, ast.Attribute):
        return None
    analysis = scenes[0].region.analysis
    uses = _uses(scenes, module, write.attr)
    stores = [use for use in uses if not isinstance(use[1].ctx, ast.Load)]
    given = {use: _value_given(*use) for use in stores}
    starts = [use for use in stores if use[0].scope_of(use[1]).name == "__init__"]
    if (module, write) not in uses or len(starts) != 1 or not all(given.values()):
        return None
    numbers = values.join_all(analysis.value_of(use[0], value) for use, value in given.items() if value)
    if not numbers.only(Kind.INT, Kind.FLOAT):
        return None
    is_divided = any(isinstance(getattr(m.parent(node), "op", None), ast.Div) for m, node in stores)
    dtype = "int64" if numbers.only(Kind.INT) and not is_divided else "float64"

    draft = Draft(starts[0][0])
    first = given[starts[0]]
    assert first
    draft.wrap(first, "tf.Variable({inner}, dtype={dtype}, trainable=False)", dtype=library(dtype))
    if not all(_assign(draft.in_module(other), node) for other, node in stores if (other, node) != starts[0]):
        return None
    traced = {node for scene in scenes for node in scene.walk.values}
    for other, node in (use for use in uses if use not in stores and use[1] not in traced):
        draft.in_module(other).wrap(node, "int({inner})" if dtype == "int64" else "float({inner})")
    reads = {node for _, node in uses if node in traced}
    if not all(_fit(draft, scene, use, dtype) for scene in scenes for use in scene.uses_of(reads)):
        return None
    return draft.edit(f"made `{write.attr}` a tf.Variable")


def _uses(scenes: Sequence[Scene], module: Module, name: str) -> list[tuple[Module, ast.Attribute]]:
    """None, if some use of the name may or may not be of the class that the graph reads it from."""
    analysis = scenes[0].region.analysis
    project = analysis.project
    accesses = (
        fact for scene in scenes for fact in scene.walk.facts if getattr(fact.node, "attr", "") == name
    )
    holders = [holder for fact in accesses if (holder := getattr(fact, "holder", None))]
    classes = project.classes(ref for holder in holders for ref in holder.refs)
    is_named_in_text = any(f"{quote}{name}{quote}" in other.text and _reflects(other)
                           for other in project.mentioning(module, name) for quote in "'\"")  # fmt: skip
    found = []
    for other, node in () if is_named_in_text else project.attributes(module, name):
        if any(routes.is_member(analysis, other, node, cls) for cls in classes):
            found.append((other, node))
        elif not _is_of_another(analysis, (other, node.value)):
            return []
    return found


def _reflects(module: Module) -> bool:
    return any(module.mentions(word) for word in ("getattr", "setattr", "__dict__", "vars"))


def _is_of_another(analysis: Analysis, holder: Use) -> bool:
    value = analysis.value_of(*holder)
    return bool(value.refs) and not value.may_be(Kind.UNKNOWN)


def _value_given(module: Module, target: ast.expr) -> ast.expr | None:
    match parent := module.parent(target):
        case ast.Assign([_], value) | ast.AugAssign(_, _, value) | ast.AnnAssign(_, _, value):
            return value
        case ast.Tuple(targets) if isinstance(statement := module.parent(parent), ast.Assign):
            items = getattr(statement.value, "elts", ())
            return dict(zip(targets, items, strict=True)).get(target) if len(items) == len(targets) else None
    return None


def _assign(draft: Draft, target: ast.Attribute) -> bool:
    match statement := draft.module.parent(target):
        case ast.Assign(_, value):
            pattern = "{variable}.assign({value})"
        case ast.AugAssign(_, operator, value) if type(operator) in _UPDATES:
            pattern = _UPDATES[type(operator)]
        case _:
            return False
    draft.replace(statement, code(pattern, variable=target, value=value))
    return True


def _fit(draft: Draft, scene: Scene, use: facts.Use, dtype: str) -> bool:
    """Whether this use of the number can take a tensor."""
    draft, analysis = draft.in_module(use.module), scene.region.analysis
    if use.role == "arithmetic":
        is_divided = isinstance(getattr(use.module.parent(use.node), "op", None), ast.Div)
        return dtype == "float64" or is_divided or not (use.partner and use.partner.may_be(Kind.FLOAT))
    if use.role == "python" and (operands := _of_same_operator(use)):
        kinds = (Kind.INT, Kind.FLOAT) if dtype == "float64" else (Kind.INT,)
        return all(analysis.value_of(use.module, operand).only(*kinds) for operand in operands)
    if use.role == "test":
        return _has_autograph(draft, scene, use)
    if use.role not in ("operand", "data"):
        return False
    wanted = use.partner.dtype if use.partner else None
    default = "int32" if use.role == "data" and use.value.only(Kind.INT) else "float32"
    draft.wrap(use.node, "tf.cast({inner}, {dtype})", dtype=library(wanted or default))
    return True


def _of_same_operator(use: facts.Use) -> list[ast.expr]:
    """The operands, if the use is in an operator that means for a tensor what it does for a number."""
    match use.module.parent(use.node):
        case ast.BinOp(left, ast.Mod() | ast.FloorDiv(), right):
            return [left, right]
        case ast.Compare(
            left, [ast.Eq() | ast.NotEq() | ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [right]
        ):
            return [left, right]
    return []


def _has_autograph(draft: Draft, scene: Scene, use: facts.Use) -> bool:
    """Keras 3 traces without AutoGraph, so a branch on a tensor needs a `tf.function` of its own."""
    function = use.scope.host
    if not isinstance(function.node, ast.FunctionDef):
        return False
    if graphs.of_function(scene.project, function):
        return True
    is_told_the_mode = function.name == "call" and any(own.arg == "training" for own in function.parameters)
    if not is_told_the_mode and _hands_down_the_mode(scene, use):
        return False
    draft.decorate(function.node, code("tf.function"))
    return True


def _hands_down_the_mode(scene: Scene, use: facts.Use) -> bool:
    """A layer that is called without `training` takes it from the layer around it, unseen by `tf.function`.

    Adding that parameter is no cure, since `fit` then passes a mode that it did not pass before.
    """
    calls = [
        call for call in scene.walk.of(facts.Call) if call.receiver and call.receiver.may_be(values.KERAS)
    ]
    is_in_a_layer = scene.region.scope.name == "call" or any(call.node in use.via for call in calls)
    inner = (call for call in calls if call.via[: len(use.via)] == use.via)
    return is_in_a_layer and any(call.name == "()" and "training" not in call.keywords for call in inner)
