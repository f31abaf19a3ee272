"""Follow an object through a call: into a function's parameters, or by the model of a library's."""

from __future__ import annotations

import ast
from dataclasses import replace

from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers
from tfmigrate.analysis.state.escape import callees, variables
from tfmigrate.analysis.state.escape.callees import LibraryCall
from tfmigrate.analysis.state.escape.path import SHARE, Path, key_of
from tfmigrate.analysis.state.escape.trail import Trail
from tfmigrate.semantics import models
from tfmigrate.semantics.model import RECEIVER, Key

_GIVE_THEMSELVES = ("__enter__", "__iter__", "__new__")
_PARSERS = (".parse_args", ".parse_known_args")
_MERGES = (".update", ".extend", ".extendleft")


def into_call(trail: Trail, module: Module, call: ast.Call, operand: ast.AST, path: Path) -> None:
    """`operand` is an argument of the call, or its receiver."""
    found = callees.of(trail, module, call)
    for function in (*found.functions, *found.namesakes):
        known = path if function in found.functions else path.guessed()
        for match in callers.matches(trail.analysis, function, module, call.func):
            if match.argument is operand:
                _into_parameter(trail, function, match, known)
    for library in found.library:
        for key, given, is_unpacked in library.operands():
            if given is not operand:
                continue
            item = trail.taken(path, None) if is_unpacked else path
            if item:
                _into_library(trail, module, library, key, given, item)


def _into_parameter(trail: Trail, function: Scope, match: callers.Match, path: Path) -> None:
    item = trail.taken(path, None if match.is_packed else match.parameter.arg) if match.is_unpacked else path
    if item:
        given = item.wrapped(None) if match.is_packed else item
        variables.into_variable(trail, function, match.parameter.arg, given)


def _into_library(
    trail: Trail, module: Module, call: LibraryCall, key: Key, given: ast.expr, path: Path
) -> None:
    model = call.model
    if call.name == "super":
        _into_base(trail, module, call, path)
        return
    if not model.is_known:
        _into_unknown(trail, module, call, key, given, path)
        return
    if model.may_write(key):
        # A model that writes every argument says that it may, and not that it does.
        is_named = key in model.writes and not model.may_write("any other argument")
        if is_named:
            _written(trail, module, call, given, path)
        else:
            trail.escape(module, call.node, given, path, is_lasting=False)
    _into_other_operands(trail, module, call, key, path)
    _into_functions(trail, module, call, given, path)
    for result in _results(trail, module, call, key, given, path):
        trail.follow("onward", module, call.node, result)


def _written(trail: Trail, module: Module, call: LibraryCall, given: ast.expr, path: Path) -> None:
    keywords = [keyword.arg for keyword in call.node.keywords]
    is_by_keyword = call.name == ".update" and not call.node.args
    for key in keywords if is_by_keyword else [call.named_key()]:
        trail.write(module, call.node, given, path, key)
    if not path.is_object and not path.seeks:
        return
    # What is put into the object becomes a part of it.
    for key, other, _ in call.operands():
        if other is given:
            continue
        if _is_merged(call, key):
            trail.follow("back", module, other, trail.moved(path, SHARE, is_back=True))
        elif call.model.may_store(key):
            trail.follow("back", module, other, trail.taken(path, call.named_key(), is_back=True))


def _is_merged(call: LibraryCall, key: Key) -> bool:
    return call.name in _MERGES and isinstance(key, int)


def _into_other_operands(trail: Trail, module: Module, call: LibraryCall, key: Key, path: Path) -> None:
    if _is_merged(call, key):
        held = trail.moved(path, SHARE)
    elif call.model.may_store(key):
        held = path.wrapped(call.named_key())
    else:
        return
    for other_key, other, _ in call.operands():
        if other_key != key and call.model.may_write(other_key):
            trail.put_into(module, other, held)


def _into_functions(trail: Trail, module: Module, call: LibraryCall, given: ast.expr, path: Path) -> None:
    """A library may hand one of its arguments, or an item of it, to another that is a function."""
    if call.model.effect in ("op", "draw", "print", "mutate") or call.name.startswith("builtins.is"):
        return
    for key, other, _ in call.operands():
        if other is given or key == RECEIVER or isinstance(other, ast.Constant):
            continue
        value = trail.value(module, other)
        for ref in sorted(value.refs) if value.may_be(Kind.FUNCTION, Kind.LIBRARY) else ():
            function = trail.project.scope(ref)
            if function:
                for parameter in function.parameters[1 if function.receiver else 0 :]:
                    variables.into_variable(trail, function, parameter.arg, path.vague())
            elif models.of_function(ref).may_write(0):
                trail.escape(module, call.node, given, path, is_lasting=True)


def _results(
    trail: Trail, module: Module, call: LibraryCall, key: Key, given: ast.expr, path: Path
) -> list[Path | None]:
    if call.name == ".keys" or (path.is_object and is_copied_array(trail, module, call, given)):
        return []
    route = call.route(key)
    if route is not None:
        return [trail.moved(path, route)]
    if not call.model.may_share_items(key):
        return []
    if call.model.may_alias(key) and is_view(trail, module, call, given):
        return [path]
    if call.model.may_alias(key):
        return [path.vague()]
    item = trail.taken(path, None)
    return [item.guessed(), item.wrapped(None)] if item else []


def is_copied_array(trail: Trail, module: Module, call: LibraryCall, given: ast.expr) -> bool:
    """NumPy copies the numbers out of a list, and an array's copy shares nothing with it."""
    value = trail.value(module, given)
    if call.model.returns is Kind.ARRAY and value.only(Kind.LIST, Kind.TUPLE):
        return not isinstance(module.parent(given), ast.Starred)
    return call.name in (".copy", "copy.copy") and value.only(Kind.ARRAY)


def is_view(trail: Trail, module: Module, call: LibraryCall, given: ast.expr) -> bool:
    return all(trail.value(module, node).only(Kind.ARRAY) for node in (given, call.node))


def _into_unknown(
    trail: Trail, module: Module, call: LibraryCall, key: Key, given: ast.expr, path: Path
) -> None:
    """It may change the object at once, and keep it: in its result, in its receiver or, having neither, for good."""
    if trail.is_shallow:
        _holder_into_unknown(trail, module, call, key, given, path)
        return
    is_function = not call.name.startswith((".", "("))
    is_dropped = isinstance(module.parent(call.node), ast.Expr)
    is_array = trail.value(module, given).only(Kind.ARRAY)  # a library works on one there and then
    is_lasting = is_function and is_dropped and not is_array and not path.is_vague
    trail.escape(module, call.node, given, path, is_lasting)
    if is_lasting or not trail.may_matter(module, given, path):
        return
    trail.follow("onward", module, call.node, path.vague())
    _into_functions(trail, module, call, given, path)
    if key != RECEIVER and isinstance(call.node.func, ast.Attribute) and call.name.startswith("."):
        trail.put_into(module, call.node.func.value, path.vague())


def _holder_into_unknown(
    trail: Trail, module: Module, call: LibraryCall, key: Key, given: ast.expr, path: Path
) -> None:
    """The project's own functions set attributes by name or with `setattr`, and those are sought anyway."""
    if call.name == "()" or (key == RECEIVER and trail.is_own_object(module, given)):
        trail.lose(module, call.node, given, path)
        return
    is_lasting = key != RECEIVER and call.name not in _PARSERS
    trail.escape(module, call.node, given, path, is_lasting)
    for name in map(key_of, call.node.args) if key != RECEIVER else ():
        if isinstance(name, str):  # as in `patch.object(options, "rate", 0.0)`
            trail.write(module, call.node, given, path.guessed(), name)


def _into_base(trail: Trail, module: Module, call: LibraryCall, path: Path) -> None:
    """A library's `__init__` may keep its arguments in the new object."""
    method = module.scope_of(call.node).host
    if method.receiver and not trail.is_shallow:
        variables.into_variable(trail, method, method.receiver, replace(path.wrapped(None), seeks=False))


def out_of_function(trail: Trail, module: Module, result: ast.AST, path: Path) -> None:
    """`result` is returned or yielded."""
    function = module.scope_of(result).host
    if function.name in _GIVE_THEMSELVES and getattr(result, "id", None) == function.receiver:
        return
    if not trail.analysis.can_seek(module, function.name) or not trail.may_matter(module, result, path):
        return
    if not trail.is_new("result", function, path):
        return
    found = callers.of(trail.analysis, function)
    if flow.suspends(function.node):
        path = path.vague() if function.decorators else path.wrapped(None)
    for other, node in found.called:
        trail.follow(
            "onward", other, node if callers.is_property(function) else other.parent(node) or node, path
        )
    for other, node in found.passed:
        trail.follow("onward", other, node, path.vague())
        if not _is_library_argument(trail, other, node):
            trail.lose(other, node, node, path)
    if callers.is_hook(function):
        trail.lose(module, result, result, path)


def _is_library_argument(trail: Trail, module: Module, node: ast.AST) -> bool:
    parent = module.parent(node)
    call = module.parent(parent) if isinstance(parent, ast.keyword) else parent
    name = trail.project.resolve(module, call.func) if isinstance(call, ast.Call) else None
    return name is not None and "::" not in name
