"""Whether the project changes, between two runs of a region, some state that a library holds."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.project import Project, call_of
from tfmigrate.analysis.state import patches
from tfmigrate.analysis.state.answers import Answer, Site
from tfmigrate.analysis.state.region import Region
from tfmigrate.semantics import catalog, models
from tfmigrate.semantics.model import Ambient

_ENVIRONMENT = "os.environ"
# These change a mapping, or an attribute, for as long as a test or a `with` block lasts.
_PATCHERS = ("unittest.mock.patch.dict", "unittest.mock.patch.object", "builtins.setattr")
# The rule on seeds knows better what to do about this.
_NOT_ASKED = (Ambient.GLOBAL_SEED,)


def changer(region: Region, state: Ambient, call: facts.Call) -> Site | None:
    if state in _NOT_ASKED or (state is Ambient.KERAS_SEED and has_own_seed(call)):
        return None
    if state is Ambient.ENVIRONMENT:
        return changer_of_name(region, _ENVIRONMENT, call.node)
    return _first_late(region, region.project.calls_to(region.module, *models.setters(state)))


def has_own_seed(call: facts.Call) -> bool:
    """Without one, `keras.random` draws from a global generator, which it makes on first use."""
    seeds = [value for key, value in call.by_key.items() if key in call.model.seed]
    return any(not seed.may_be(Kind.NONE) for seed in seeds)


def changer_of_name(region: Region, name: str, reader: ast.AST | None) -> Site | None:
    """`name` is dotted. `reader` is the expression that looks into it, which may name a key."""
    return _first_late(region, writes_to(region.project, region.module, name, reader))


def writes_to(project: Project, home: Module, name: str, reader: ast.AST | None) -> list[Site]:
    sites = [site for site in _writes(project, home, name) if _may_concern(site, _key(reader))]
    if name == _ENVIRONMENT:
        sites += project.calls_to(home, *models.setters(Ambient.ENVIRONMENT))
    return sites


def _first_late(region: Region, sites: Iterable[Site]) -> Site | None:
    return next((site for site in sites if region.timing.between_runs(*site) is not Answer.STEADY), None)


def _key(node: ast.AST | None) -> object:
    match node:
        case ast.Subscript(_, ast.Constant(key)) | ast.Call(_, [ast.Constant(key), *_]):
            return key
    return None


def _may_concern(site: Site, key: object) -> bool:
    written = _key(site[1]) if isinstance(site[1], ast.Subscript) else None
    return key is None or written is None or written == key


def _writes(project: Project, home: Module, name: str) -> Iterator[Site]:
    holder, _, word = name.rpartition(".")
    for module in project.mentioning(home, word):
        for node in (*module.index.attributes.get(word, ()), *module.index.names.get(word, ())):
            if project.resolve(module, node) == name and (write := _write_through(module, node)):
                yield module, write
    if patches.is_flag(name):
        yield from patches.of_flags(project, home, None if word == "FLAGS" else word)
    for module, call in project.calls_to(home, *_PATCHERS):
        if call.args and project.resolve(module, call.args[0]) in (name, holder):
            yield module, call


def _write_through(module: Module, node: ast.expr) -> ast.AST | None:
    """A store to it or to a part of it, or a call of one of its methods that changes it."""
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return None  # only the project's own name for it
    while isinstance(getattr(node, "ctx", None), ast.Load):
        parent = module.parent(node)
        if not isinstance(parent, ast.Attribute | ast.Subscript) or parent.value is not node:
            return None
        if getattr(parent, "attr", "") in catalog.MUTATING_METHODS:
            return call_of(module, parent)
        node = parent
    return node
