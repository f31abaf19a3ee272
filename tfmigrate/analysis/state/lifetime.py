"""Whether a name means one object for the whole life of the program, or an object that has just been made."""

from __future__ import annotations

import ast
from pathlib import PurePosixPath

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.signatures import argument_for
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Comprehension, Loop
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers
from tfmigrate.semantics import models
from tfmigrate.semantics.model import Model

_MAKERS = ("builtins.dict", "argparse.Namespace", "types.SimpleNamespace", "collections.defaultdict")
_LITERALS = ast.List | ast.Dict | ast.Set | ast.Constant | ast.BinOp | Comprehension


def is_one_object(analysis: Analysis, module: Module, node: ast.AST) -> bool:
    sources = _sources(analysis, module, node)
    return sources is not None and len(sources) == 1


def is_public(analysis: Analysis, function: Scope) -> bool:
    """It is called from outside its package, so the callers in the project are only a sample of its callers."""
    folders = reversed(PurePosixPath(function.module.path).parents)
    package = next((f for f in folders if (f / "__init__.py").as_posix() in analysis.project.modules), None)
    if package is None or function.kind != "function":
        return False
    paths = (PurePosixPath(caller.path) for caller, _ in analysis.call_sites(function))
    return not all(path.is_relative_to(package) for path in paths)


def _sources(analysis: Analysis, module: Module, node: ast.AST) -> set[ast.AST] | None:
    """The bindings that make the object, each of which runs once; None if there is no telling."""
    found: set[ast.AST] = set()
    pending: list[tuple[Module, ast.AST | None]] = [(module, node)]
    seen: set[ast.AST] = set()
    while pending:
        module, name = pending.pop()
        owner = module.scope_of(name).lookup(name.id) if isinstance(name, ast.Name) else None
        if owner is None or not isinstance(name, ast.Name) or len(owner.bindings[name.id]) != 1:
            return None
        (binding,) = owner.bindings[name.id]
        if binding in seen:
            continue
        seen.add(binding)
        if not isinstance(binding, ast.arg):
            if not _runs_once(analysis, owner.module, binding):
                return None
            found.add(binding)
        elif callers.of(analysis, owner).passed:
            return None
        else:
            pending += [(m, argument_for(owner, binding, call)) for m, call in analysis.call_sites(owner)]
    return found


def _runs_once(analysis: Analysis, module: Module, node: ast.AST) -> bool:
    seen: set[Scope] = set()
    while not any(isinstance(outer, Loop | Comprehension) for outer in module.enclosing(node)):
        scope = module.scope_of(node).host
        if scope.kind != "function":
            return True
        found = callers.of(analysis, scope)
        if scope in seen or not found.are_known or len(found.called) != 1:
            return False
        seen.add(scope)
        module, node = found.called[0]
    return False


def is_constructor(analysis: Analysis, method: Scope) -> bool:
    """It runs once on each object, before anything else can use it. Keras sees to that for `build`."""
    if method.name in callers.CONSTRUCTORS:
        return True
    if method.name != "build" or not method.receiver:
        return False
    return analysis.value_of_parameter(method, method.parameters[0]).may_be(values.KERAS)


def fresh_bindings(analysis: Analysis, module: Module, name: ast.Name) -> list[ast.AST]:
    """The bindings that a read can see, if each gives it a new object in this run of the scope; else none."""
    return _fresh_bindings(analysis, module, name, frozenset())


def _fresh_bindings(
    analysis: Analysis, module: Module, name: ast.Name, seen: frozenset[Scope]
) -> list[ast.AST]:
    scope = module.scope_of(name).host
    if module.scope_of(name).lookup(name.id) is not scope:
        return []
    bindings = flow.reaching(module, name, scope.bindings[name.id])
    for binding in bindings:
        if module.scope_of(binding) is not scope or not _is_fresh(
            analysis, module, assigned(module, binding), seen
        ):
            return []
    return bindings


def assigned(module: Module, target: ast.AST) -> ast.expr | None:
    """The expression that an assignment gives to one of its targets."""
    parent = module.parent(target)
    if isinstance(parent, ast.Assign | ast.AnnAssign):
        return parent.value
    if isinstance(parent, ast.Tuple):
        whole = assigned(module, parent)
        if isinstance(whole, ast.Tuple) and len(whole.elts) == len(parent.elts):
            return next(value for part, value in zip(parent.elts, whole.elts, strict=True) if part is target)
    return None


def _is_fresh(analysis: Analysis, module: Module, node: ast.expr | None, seen: frozenset[Scope]) -> bool:
    if not isinstance(node, ast.Call):
        return isinstance(node, _LITERALS)
    name = analysis.project.resolve(module, node.func) or ""
    scope = analysis.project.scope(name)
    if scope is None:
        model = as_called(models.of_function(name), node)
        makes_state = model.effect == "create" or name in _MAKERS or name == "copy.deepcopy"
        return makes_state or (model.is_known and not model.aliases - {"out"} and not _may_pick(name))
    if scope.kind == "class":
        return "__new__" not in scope.bindings
    if scope in seen or scope.decorators or flow.suspends(scope.node):
        return False
    results = [jump for statement in scope.body for jump in flow.jumps(statement)]
    return bool(results) and all(
        _returns_fresh(analysis, scope, result, seen | {scope}) for result in results
    )


def as_called(model: Model, call: ast.Call) -> Model:
    """The model for the arguments that a call spells out."""
    if is_unpacking(call):
        return model
    keywords = (keyword for keyword in call.keywords if not _asks_for_a_copy(keyword))
    return model.given([*range(len(call.args)), *(str(keyword.arg) for keyword in keywords)])


def is_unpacking(call: ast.Call) -> bool:
    return any(isinstance(node, ast.Starred) for node in call.args) or not all(k.arg for k in call.keywords)


def _asks_for_a_copy(keyword: ast.keyword) -> bool:
    return keyword.arg == "copy" and isinstance(keyword.value, ast.Constant) and keyword.value.value is True


def _may_pick(name: str) -> bool:
    """Its result may be an item of an argument."""
    model = models.of_function(name)
    is_copy = name in ("builtins.list", "builtins.set", "copy.copy") or model.returns is Kind.LIST
    return bool(model.shares_items) and not is_copy


def _returns_fresh(analysis: Analysis, function: Scope, result: ast.stmt, seen: frozenset[Scope]) -> bool:
    value = getattr(result, "value", None)
    if isinstance(value, ast.Name):
        return bool(_fresh_bindings(analysis, function.module, value, seen))
    return _is_fresh(analysis, function.module, value, seen)


def owning_name(analysis: Analysis, module: Module, node: ast.AST) -> ast.Name | None:
    """The name of the object, or of one that made it for itself: `self`, for `self.rows` after `self.rows = []`."""
    match node:
        case ast.Name():
            return node
        case ast.Call(ast.Name("vars"), [holder]) | ast.Attribute(holder, "__dict__"):
            return owning_name(analysis, module, holder)
        case ast.Attribute(ast.Name() as holder, name):
            stores = [n for n in module.index.attributes[name] if isinstance(n.ctx, ast.Store)]
            sources = [assigned(module, store) for store in stores]
            if sources and all(_is_fresh(analysis, module, source, frozenset()) for source in sources):
                return holder
    return None
