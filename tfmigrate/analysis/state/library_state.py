"""Whether the project can change, between two runs of a region, what a call without a model read as it was traced."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import mutation
from tfmigrate.analysis.state.answers import Answer, Site
from tfmigrate.analysis.state.region import Region
from tfmigrate.semantics import catalog, models
from tfmigrate.worker.observation import CallTraced

_BY_NAME = ("builtins.setattr", "builtins.vars")


def changer(region: Region, traced: CallTraced) -> Site | None:
    """It goes by the names of classes, fields and packages, since analysis cannot follow a library's objects."""
    if not (traced["classes"] or traced["packages"]):
        return None
    for module in filter(region.project.parses, region.project.related(region.module)):
        for node in _possible_writes(region, module, traced):
            if region.timing.between_runs(module, node) is not Answer.STEADY:
                return module, node
        for given in _given_to_constructors(module, traced):
            value = region.analysis.value_of(module, given)
            if site := mutation.of_contents(region, module, given, value).site:
                return site
    return None


def _possible_writes(region: Region, module: Module, traced: CallTraced) -> Iterator[ast.AST]:
    for node in module.index.homes:
        match node:
            case ast.Attribute(holder, _, ast.Store() | ast.Del()) | ast.Subscript(
                holder, _, ast.Store() | ast.Del()
            ):
                is_unread = isinstance(node, ast.Attribute) and not _may_be_read(region, module, node, traced)
                if not is_unread and _leads_into(region, module, holder, traced):
                    yield node
            case ast.Call() if _may_write(region, module, node, traced):
                yield node


def _may_be_read(region: Region, module: Module, store: ast.Attribute, traced: CallTraced) -> bool:
    """A constructor's own object is not yet the one that was read."""
    host = module.scope_of(store).host
    if getattr(store.value, "id", "") != host.receiver:
        return True
    return host.name not in ("__init__", "build") and store.attr.lstrip("_") in traced["fields"]


def _may_write(region: Region, module: Module, call: ast.Call, traced: CallTraced) -> bool:
    seen = region.analysis.observations.traced(module, call)
    if seen and seen["traced"]:
        return False
    name = region.project.resolve(module, call.func) or ""
    if name and "::" not in name:
        if name not in _BY_NAME and models.of_function(name, region.project.declared).is_known:
            return False
        is_of_package = name.partition(".")[0] in traced["packages"]
        given = (*call.args, *(keyword.value for keyword in call.keywords))
        return is_of_package or any(_is_held(region.analysis.value_of(module, own), traced) for own in given)
    method = call.func if isinstance(call.func, ast.Attribute) else None
    holder = method.value if method else call.func
    if name or not _leads_into(region, module, holder, traced):
        return False
    word, value = method.attr if method else "__call__", region.analysis.value_of(module, holder)
    if any(region.project.member(cls, word) for cls in region.project.classes(value.refs)):
        return False  # its stores are found where they stand
    is_known = any(models.of_method(kind, word).is_known for kind in value.kinds)
    return word in catalog.MUTATING_METHODS or not is_known


def _leads_into(region: Region, module: Module, node: ast.expr, traced: CallTraced) -> bool:
    """It is one of the objects, a part of one, or something of the package's own."""
    if _is_held(region.analysis.value_of(module, node), traced):
        return True
    if (region.project.resolve(module, node) or "").partition(".")[0] in traced["packages"]:
        return True
    return isinstance(node, ast.Attribute | ast.Subscript) and _leads_into(region, module, node.value, traced)


def _is_held(value: Value, traced: CallTraced) -> bool:
    classes = {ref.replace("::", ".").rpartition(".")[2] for ref in value.refs}
    return not classes.isdisjoint(traced["classes"]) and not value.only(Kind.FUNCTION)


def _given_to_constructors(module: Module, traced: CallTraced) -> Iterator[ast.expr]:
    """An object may have kept a list or an array that the project goes on changing."""
    for node in module.index.homes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
            if last_word(node.func) in traced["classes"]:
                given = (*node.args, *(keyword.value for keyword in node.keywords))
                yield from (own for own in given if isinstance(own, ast.Name | ast.Attribute | ast.Subscript))
