"""Where the value of an expression goes next. What is not named here only reads it."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter import signatures, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state import callers, lifetime
from tfmigrate.analysis.state.escape import callees, passing, variables
from tfmigrate.analysis.state.escape.path import SAME, SHARE, Key, Move, Path, key_of
from tfmigrate.analysis.state.escape.trail import ATOMS, Trail
from tfmigrate.semantics import models
from tfmigrate.semantics.model import RECEIVER

ARRAY_VIEWS = ("T", "mT", "flat", "real", "imag", "data", "base")
JOINS = ast.Add | ast.Mult | ast.BitOr


def onward(trail: Trail, module: Module, node: ast.AST, path: Path) -> None:
    parent = module.parent(node)
    match parent:
        case ast.Attribute():
            _attribute(trail, module, parent, path)
        case ast.Subscript() if parent.value is node:
            _item(trail, module, parent, path)
        case ast.Call() if parent.func is node:
            _called(trail, module, parent, path)
        case ast.Call():
            passing.into_call(trail, module, parent, node, path)
        case ast.keyword() | ast.Starred() if isinstance(call := module.parent(parent), ast.Call):
            passing.into_call(trail, module, call, node, path)
        case ast.AugAssign():
            _augmented(trail, module, parent, node, path)
        case ast.Return() | ast.Lambda() | ast.Yield():
            passing.out_of_function(trail, module, node, path)
        case ast.YieldFrom():
            if item := trail.taken(path, None):
                passing.out_of_function(trail, module, node, item)
        case ast.arguments():
            _default(trail, module, parent, node, path)
        case ast.expr():
            if route := route_to(trail, module, node, parent):
                trail.follow("onward", module, route[0], trail.moved(path, route[1]))
    for target, given in _targets(trail, module, node, parent, path):
        trail.follow("bind", module, target, given)


def route_to(
    trail: Trail, module: Module, node: ast.AST, parent: ast.expr
) -> tuple[ast.AST, tuple[Move, ...]] | None:
    """The larger expression that is, or holds, the value of `node`."""
    match parent:
        case ast.Tuple(parts):
            is_exact = not any(isinstance(part, ast.Starred) for part in parts)
            index = next(index for index, part in enumerate(parts) if part is node)
            return parent, (("wrap", index if is_exact else None),)
        case ast.List() | ast.Set() | ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            return parent, (("wrap", None),)
        case ast.Dict(keys, parts):
            for key, part in zip(keys, parts, strict=True):
                if part is node:
                    return parent, (("wrap", key_of(key)),) if key else SHARE
        case ast.Starred():
            return module.parent(parent) or parent, SHARE
        case ast.IfExp(test) if test is not node:
            return parent, SAME
        case ast.BoolOp() | ast.NamedExpr() | ast.Await():
            return parent, SAME
        case ast.BinOp(_, operator) if isinstance(operator, JOINS):
            if not trail.value(module, parent).only(ATOMS, Kind.ARRAY):
                return parent, SHARE
    return None


def _targets(
    trail: Trail, module: Module, node: ast.AST, parent: ast.AST | None, path: Path
) -> list[tuple[ast.AST, Path | None]]:
    match parent:
        case ast.Assign(targets, value) if value is node:
            return [(target, path) for target in targets]
        case ast.AnnAssign(target=target, value=given) | ast.NamedExpr(target, given) if given is node:
            return [(target, path)]
        case ast.For(target, source) | ast.AsyncFor(target, source) | ast.comprehension(target, source):
            if source is node and not trail.value(module, node).only(Kind.DICT):
                return [(target, trail.taken(path, None))]
        case ast.withitem(_, ast.expr() as target):
            return [(target, path)]
        case ast.Match(_, cases):
            captures = [inner for case in cases for inner in ast.walk(case.pattern)]
            return [(capture, path.vague()) for capture in captures if getattr(capture, "name", None)]
    return []


def bind(trail: Trail, module: Module, target: ast.AST, path: Path) -> None:
    """An assignment's target is given the value."""
    if variable := variables.owner_of(trail.project, module, target):
        variables.into_variable(trail, *variable, path)
        return
    match target:
        case ast.Tuple(parts) | ast.List(parts):
            is_exact = not any(isinstance(part, ast.Starred) for part in parts)
            for index, part in enumerate(parts):
                trail.follow("bind", module, part, trail.taken(path, index if is_exact else None))
        case ast.Starred(inner):
            trail.follow("bind", module, inner, path.wrapped(None))
        case ast.Subscript(container, index):
            if not trail.value(module, container).only(Kind.ARRAY) and _may_be_stored(
                trail, module, target, path
            ):
                is_spliced = isinstance(index, ast.Slice)
                held = (
                    trail.moved(path, SHARE) if is_spliced else path.wrapped(item_key(trail, module, target))
                )
                trail.put_into(module, container, held)
        case ast.Attribute(holder, name) if _may_be_stored(trail, module, target, path):
            value = trail.value(module, holder)
            variables.into_attribute(trail, module, value, name, replace(path, seeks=False))
            if not value.only(values.KERAS):
                trail.put_into(module, holder, path.in_attribute(name))
        case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
            variables.into_variable(trail, module.scope_of(target).lookup(name) or module.scope, name, path)


def _may_be_stored(trail: Trail, module: Module, target: ast.AST, path: Path) -> bool:
    source = lifetime.assigned(module, target)
    return source is None or trail.may_matter(module, source, path)


def item_key(trail: Trail, module: Module, node: ast.Subscript) -> Key:
    """A position stays with its item only in a tuple."""
    key = key_of(node.slice)
    return key if isinstance(key, str) or trail.value(module, node.value).only(Kind.TUPLE) else None


def item_route(trail: Trail, module: Module, node: ast.Subscript) -> tuple[Move, ...] | None:
    """From a container to what a subscript gives; None for a copy."""
    container = trail.value(module, node.value)
    indices = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if container.only(Kind.ARRAY):
        chosen = [trail.value(module, index) for index in indices if not isinstance(index, ast.Slice)]
        is_copy = any(value.only(Kind.LIST, Kind.ARRAY) and 0 not in value.ranks for value in chosen)
        if is_copy:
            return None
    elif isinstance(node.slice, ast.Slice) and container.only(Kind.LIST, Kind.TUPLE):
        return SHARE
    is_sliced = any(isinstance(index, ast.Slice) for index in indices)
    return SAME if is_sliced else (("take", item_key(trail, module, node)),)


def _item(trail: Trail, module: Module, node: ast.Subscript, path: Path) -> None:
    if variables.is_read(module, node):
        route = item_route(trail, module, node)
        if route is not None:
            trail.follow("onward", module, node, trail.moved(path, route))
    if not isinstance(node.ctx, ast.Load):
        _stored(trail, module, node, item_key(trail, module, node), path)


def _stored(trail: Trail, module: Module, node: ast.Subscript | ast.Attribute, key: Key, path: Path) -> None:
    trail.write(module, node, node.value, path, key)
    if isinstance(node.ctx, ast.Store) and not trail.value(module, node.value).only(Kind.ARRAY):
        # What is put into the object becomes a part of it.
        if part := trail.taken(path, key, is_back=True):
            trail.follow("source", module, node, part)


def _attribute(trail: Trail, module: Module, node: ast.Attribute, path: Path) -> None:
    if call := callers.call_of(module, node):
        passing.into_call(trail, module, call, node.value, path)
        return
    is_contents = (
        trail.is_shallow or path.outer or path.inner or trail.value(module, node.value).may_be(Kind.ARRAY)
    )
    if is_contents and not isinstance(node.ctx, ast.Load):
        _stored(trail, module, node, node.attr, path)
    if not variables.is_read(module, node):
        return
    if node.attr == "__dict__" or (
        node.attr in ARRAY_VIEWS and trail.value(module, node.value).may_be(Kind.ARRAY)
    ):
        trail.follow("onward", module, node, path)
    elif _bound_method(trail, module, node, path):
        trail.follow("onward", module, node, path.vague())
    elif path.outer or path.inner or path.is_vague:
        trail.follow("onward", module, node, trail.taken(path, node.attr))


def _bound_method(trail: Trail, module: Module, node: ast.Attribute, path: Path) -> bool:
    """A container's method that is kept under a name can be called at any time."""
    kinds = trail.value(module, node.value).kinds
    if not kinds or not kinds <= values.MUTABLE:
        return False
    if not any(hasattr(builtin, node.attr) for builtin in (list, dict, set)):
        return False
    if any(models.of_method(kind, node.attr).may_write(RECEIVER) for kind in kinds) and path.is_object:
        trail.escape(module, node, node.value, path, is_lasting=True)
    return True


def _called(trail: Trail, module: Module, call: ast.Call, path: Path) -> None:
    """What is vague may be a function that was given the object, or one that returns it."""
    if not path.is_vague:
        return
    trail.follow("onward", module, call, path)
    callee = trail.value(module, call.func)
    if not any("::" in ref for ref in callee.refs) and not callee.method and not callees.is_of_keras(callee):
        trail.escape(module, call, call.func, path, is_lasting=False)


def _augmented(trail: Trail, module: Module, statement: ast.AugAssign, node: ast.AST, path: Path) -> None:
    """`+=` changes a list, a set, a dict or an array in place, and replaces anything else."""
    before = trail.value(module, statement.target)
    is_container = not before.only(ATOMS, Kind.ARRAY)
    if node is statement.value:
        if is_container:
            trail.put_into(module, statement.target, trail.moved(path, SHARE))
        return
    if not trail.may_matter(module, node, path):
        return
    is_sure = before.only(values.MUTABLE) and (not path.is_part or bool(before.ranks) or is_container)
    trail.write(module, node, node, path if is_sure else path.guessed())
    if is_container:
        trail.follow("back", module, statement.value, trail.moved(path, SHARE, is_back=True))


def _default(trail: Trail, module: Module, arguments: ast.arguments, node: ast.AST, path: Path) -> None:
    function = module.index.opened_by[module.parent(arguments) or arguments]
    for parameter in function.parameters:
        if signatures.default_of(function, parameter) is node:
            variables.into_variable(trail, function, parameter.arg, path)
