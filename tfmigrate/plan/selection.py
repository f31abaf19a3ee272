"""Which regions are worth planning, and which plans can be tried in one run."""

from __future__ import annotations

import ast
import posixpath
from collections.abc import Iterable, Iterator
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.interpret import Analysis, looks_hot
from tfmigrate.analysis.interpreter.observed import loop_key
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Loop, is_mangled
from tfmigrate.analysis.program.project import Project
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import graphs
from tfmigrate.analysis.state.region import KerasSteps, Region, RegionKey
from tfmigrate.plan import hazards
from tfmigrate.semantics import catalog

# With no run to show what is hot, only this much work is worth a mention.
LEAST_WEIGHT = 3
_RUN_BY = {
    "train_step": ("fit", "train_on_batch"),
    "test_step": ("fit", "evaluate", "test_on_batch"),
    "predict_step": ("predict", "predict_on_batch"),
}


def can_be_region(region: Region) -> bool:
    return not why_no_region(region)


def why_no_region(region: Region) -> str:
    """Why it never gets a graph of its own. Empty if it can."""
    scope, node = region.scope, region.scope.node
    if hazards.is_ignored(region):
        return "It is marked `# tfmigrate: ignore`."
    if region.module.is_test:
        return "It is in a test, and tests are left as they are."
    if isinstance(region, KerasSteps):
        return "Keras makes their graph."
    if scope.kind == "class":
        return "It runs once, when its class is defined."
    if _is_keras_hook(region):
        return "Keras calls it, so it goes into the graph of the code that uses its object."
    if region.loop:
        return ""
    if isinstance(node, ast.Lambda):
        match region.module.parent(node):
            case ast.Assign([ast.Name()]):
                return ""
        return "It is a lambda without a name."
    if not isinstance(node, ast.FunctionDef) or flow.suspends(node):
        return "It is a generator or a coroutine, which AutoGraph does not convert."
    if not region.body:
        return "It does nothing."
    is_special = scope.name.startswith("__") and not is_mangled(scope.name) and scope.name != "__call__"
    if is_special or _has_own_gradient(scope):
        return "Special methods and custom gradients go into the graph of their caller."
    return ""


def _has_own_gradient(function: Scope) -> bool:
    return any(scope.has_decorator("custom_gradient") for scope in (function, function.parent) if scope)


def _is_keras_hook(region: Region) -> bool:
    cls = region.scope.owner_class
    if cls is None or region.scope.name not in catalog.KERAS_HOOKS:
        return False
    if _is_called_only_by_hand(region):
        return False
    bases = [base for base in region.project.bases(cls) if isinstance(base, str)]
    if bases and region.scope.name in ("call", "build"):
        return True
    return any(base.startswith("keras.") or catalog.kind_made_by(base) in values.KERAS for base in bases)


def _is_called_only_by_hand(region: Region) -> bool:
    """A model's step that the project calls itself, with no call of the methods in which Keras would."""
    drivers, project = _RUN_BY.get(region.scope.name), region.project
    if drivers is None:
        return False
    modules = [module for module in project.related(region.module) if project.parses(module)]
    used = {word for module in modules for word in module.index.attributes}
    return region.scope.name in used and used.isdisjoint(drivers)


def using_tensorflow(project: Project, paths: Iterable[str]) -> Iterator[Module]:
    for module in (project.modules[path] for path in paths):
        may_import = "tensorflow" in module.text or module.may_look_up("tf")
        if may_import and project.parses(module) and any(map(_imports_tensorflow, module.index.imports)):
            yield module


def _imports_tensorflow(statement: ast.Import | ast.ImportFrom) -> bool:
    names = [getattr(statement, "module", None) or "", *(alias.name for alias in statement.names)]
    return any(part in ("tensorflow", "tf") for name in names for part in name.split("."))


def hot_regions(analysis: Analysis, targets: Iterable[str]) -> list[Region]:
    """Those that ran eager ops, the costliest first. An outer one comes before what it calls."""
    paths = set(targets)
    found = []
    for key, activity in analysis.observations.activity.items():
        ref = key if isinstance(key, str) else key[0]
        if activity.ops and activity.runs and ref.partition("::")[0] in paths:
            region = Region.find(analysis, key)
            if region and can_be_region(region):
                found.append(region)
    return sorted(found, key=lambda region: (-region.activity.ops, -region.activity.seconds))


def reach(region: Region) -> set[RegionKey]:
    """The functions and loops that can run while a region does."""
    walk = region.walk
    found: set[RegionKey] = {
        *region.activity.called_back,
        *(enter.function.ref for enter in walk.of(facts.Enter)),
    }
    return found | {
        loop_key(loop.module, loop.node) for loop in walk.of(facts.Iteration) if isinstance(loop.node, Loop)
    }


def functions_with_ops(analysis: Analysis, module: Module, least: int = 2) -> Iterator[Scope]:
    """Those that call TensorFlow themselves, judged without walking them."""
    counts: dict[Scope, int] = {}
    for node in module.index.homes:
        if type(node) is ast.Call and type(node.func) in (ast.Attribute, ast.Name):
            name = analysis.project.resolve(module, node.func)
            if name and name.startswith("tensorflow.") and catalog.effect_of(name) in ("op", "draw"):
                scope = module.scope_of(node).host
                is_tape = catalog.kind_made_by(name) is Kind.TAPE
                counts[scope] = counts.get(scope, 0) + (least if is_tape else 1)
    return (scope for scope, count in counts.items() if count >= least)


def unobserved_regions(analysis: Analysis, targets: list[str]) -> Iterator[Region]:
    """Those that look worth converting, with no run to go by."""
    in_graphs = graphs.only_in_graphs(analysis, targets)
    for module in using_tensorflow(analysis.project, targets):
        for scope in functions_with_ops(analysis, module):
            if scope.ref not in in_graphs and not (
                analysis.is_survey and _is_a_library_helper(analysis, scope)
            ):
                yield from filter(can_be_region, parts(Region(analysis, scope)))


def _is_a_library_helper(analysis: Analysis, scope: Scope) -> bool:
    """A package is full of functions on tensors. Only those that train, or that some loop calls, are worth listing."""
    module = scope.module
    is_in_a_package = (
        posixpath.join(posixpath.dirname(module.path), "__init__.py") in analysis.project.modules
    )
    if not is_in_a_package or scope.kind != "function" or looks_hot(scope, scope.body):
        return False
    calls = analysis.call_sites(scope)
    return not any(isinstance(outer, Loop) for other, call in calls for outer in other.enclosing(call))


def parts(whole: Region) -> list[Region]:
    """A function that drives a training loop is converted through that loop."""
    scope = whole.scope
    loops = [node for statement in scope.body for node in flow.walk_own(statement) if isinstance(node, Loop)]
    if scope.kind == "function":
        loops = [loop for loop in loops if _opens_a_tape(whole.project, whole.module, loop)]
        if not loops and (scope.parameters or scope.name != "main"):
            return [whole]
    return [replace(whole, loop=loop) for loop in loops]


def _opens_a_tape(project: Project, module: Module, loop: Loop) -> bool:
    managers = [item.context_expr for s in loop.body if isinstance(s, ast.With) for item in s.items]
    called = [project.resolve(module, manager.func) for manager in managers if isinstance(manager, ast.Call)]
    return any(name and name.endswith(".GradientTape") for name in called)
