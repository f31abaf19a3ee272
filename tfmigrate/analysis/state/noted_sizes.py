"""Attributes in which a method notes a size for its own use: `self.length = x.shape[1]`.

Each trace is for one set of sizes, and every read follows the store, so a trace does all that a call did.
"""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state.scene import Scene


def holds(scene: Scene, fact: facts.Fact) -> bool:
    """It is a store or a read of such an attribute."""
    if "noted sizes" not in scene.remembered:
        stores = [write for write in scene.walk.of(facts.Write) if isinstance(write.node, ast.Attribute)]
        words = {_word(write) for write in stores if _notes_a_size(scene, write)}
        words -= {_word(write) for write in stores if not _notes_a_size(scene, write)}
        scene.remembered["noted sizes"] = {word for word in words if _is_always_set_first(scene, word)}
    return isinstance(fact.node, ast.Attribute) and _word(fact) in scene.remembered["noted sizes"]


def _word(fact: facts.Fact) -> str:
    return getattr(fact.node, "attr", "")


def _notes_a_size(scene: Scene, write: facts.Write) -> bool:
    """In a callee, so that no plan can part the store from its reads."""
    statement = write.module.statement(write.node)
    is_static = not write.value.has_tensor and not write.value.dynamic and not write.staged
    return (
        bool(write.via)
        and is_static
        and isinstance(statement, ast.Assign)
        and _is_of_shapes(scene, statement.value)
    )


def _is_of_shapes(scene: Scene, node: ast.expr) -> bool:
    match node:
        case (
            ast.Attribute(tensor, "shape")
            | ast.Call(ast.Attribute(tensor, "get_shape"), [])
            | ast.Call(ast.Name("len"), [tensor])
        ):
            return scene.value(tensor).only(values.TENSORS)
        case ast.Call(ast.Attribute(inner, "as_list"), []) | ast.Call(ast.Name("int"), [inner]):
            return _is_of_shapes(scene, inner)
        case ast.Subscript(shape, index):
            return _is_of_shapes(scene, shape) and not flow.reads(index)
        case ast.BinOp(left, _, right):
            return all(
                _is_of_shapes(scene, side) for side in (left, right) if not isinstance(side, ast.Constant)
            )
        case ast.Tuple(parts):
            return all(_is_of_shapes(scene, part) for part in parts)
    return False


def _is_always_set_first(scene: Scene, word: str) -> bool:
    uses = list(scene.project.attributes(scene.module, word))
    reads = [(module, node) for module, node in uses if isinstance(node.ctx, ast.Load)]
    stores = [(module, node) for module, node in uses if isinstance(node.ctx, ast.Store)]
    if any(isinstance(module.parent(node), ast.AugAssign) for module, node in stores):
        return False
    walked = {write.node for write in scene.walk.of(facts.Write)}
    setters = [node for module, node in stores if node in walked and _is_of_self(module, node)]
    return bool(reads) and all(_follows_one(scene, *read, setters, frozenset()) for read in reads)


def _is_of_self(module: Module, node: ast.AST) -> bool:
    receiver = module.scope_of(node).host.receiver
    return bool(receiver) and getattr(getattr(node, "value", None), "id", None) == receiver


def _follows_one(
    scene: Scene, module: Module, node: ast.AST, stores: list[ast.Attribute], seen: frozenset[Scope]
) -> bool:
    """`node` is an attribute of `self`. A store comes before it in its own method, or in each that calls that."""
    method = module.scope_of(node).host
    if not _is_of_self(module, node) or method in seen:
        return False
    own = (store for store in stores if store in module.index.homes and module.scope_of(store).host is method)
    if any(flow.dominates(module, store, node) for store in own):
        return True
    calls = scene.region.analysis.call_sites(method)
    is_helper = bool(calls) and len(calls) == len(scene.project.references(method))
    return is_helper and all(
        _follows_one(scene, home, call.func, stores, seen | {method}) for home, call in calls
    )
