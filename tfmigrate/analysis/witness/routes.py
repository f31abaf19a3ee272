"""The calls that do run a function. `analysis.state.callers` has all those that may."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.project import Project, Use, call_of
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers

_MAX_HANDLES = 60
_MAX_FILES = 30  # a name that is in more says too little of who is called
_FOUND: WeakKeyDictionary[Analysis, dict[Scope, Routes]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Routes:
    named: tuple[Use, ...] = ()  # the function's own name, where it is called
    of_instances: tuple[Use, ...] = ()  # an object that is called, for `__call__` and a layer's `call`
    handed_on: tuple[Use, ...] = ()  # a variable or an attribute that holds the function

    def __bool__(self) -> bool:
        return bool(self.named or self.of_instances or self.handed_on)


def to(analysis: Analysis, function: Scope) -> Routes:
    known = _FOUND.setdefault(analysis, {})
    if function not in known:
        known[function] = Routes()  # for a function that returns itself
        known[function] = _find(analysis, function)
    return known[function]


def _find(analysis: Analysis, function: Scope) -> Routes:
    cls = function.owner_class
    if cls and function.has_decorator("setter"):
        stores = analysis.project.attributes(function.module, function.name, maybe_stored=True)
        own = [use for use in stores if isinstance(use[1].ctx, ast.Store) and is_member(analysis, *use, cls)]
        return Routes(tuple(own))
    is_sought = analysis.project.is_rare(function.module, function.called_as, _MAX_FILES)
    found = callers.of(analysis, function) if is_sought else callers.Callers()
    if function.name in callers.CONSTRUCTORS:
        return Routes(tuple(found.called))
    named = [use for use in found.called if _means(analysis, *use, function)]
    passed = [use for use in found.passed if _means(analysis, *use, function)]
    handed_on = [call for use in passed for call in calls_of(analysis, *use)]
    is_run_by_instances = cls and function.name in ("__call__", "call")
    instances = _calls_of_instances(analysis, cls) if cls and is_run_by_instances else []
    return Routes(tuple(named), tuple(instances), tuple(handed_on))


def _means(analysis: Analysis, module: Module, node: ast.expr, function: Scope) -> bool:
    cls = function.owner_class
    return not cls or is_member(analysis, module, node, cls) and not _is_hidden(analysis, module, node, cls)


def _is_hidden(analysis: Analysis, module: Module, node: ast.expr, cls: Scope) -> bool:
    """In each class that the holder may have, an override comes before the method of `cls`."""
    assert isinstance(node, ast.Attribute)
    project = analysis.project
    if start := project.class_of_super(module, node.value):
        holders = [base for base in project.bases(start)[1:] if isinstance(base, Scope)][:1]
    elif own := receiver_class(module, node.value):
        holders = [own]
    else:
        holders = project.classes(analysis.value_of(module, node.value).refs)
    members = [project.member(holder, node.attr) for holder in holders]
    return bool(members) and all(member and cls in project.bases(member[0])[1:] for member in members)


def _calls_of_instances(analysis: Analysis, cls: Scope) -> list[Use]:
    project = analysis.project
    found: list[Use] = []
    for made in (cls, *project.subclasses(cls)):
        for module, node in callers.of_class(project, made).called:
            if call := call_of(module, node):
                found += calls_of(analysis, module, call)
    for method in callers.methods_of(project, [cls]):
        found += [use for use in project.global_uses(method, method.receiver or "") if call_of(*use)]
    return found


def is_member(analysis: Analysis, module: Module, node: ast.expr, cls: Scope) -> bool:
    """Whether `holder.name` is that of an instance of this class."""
    if not isinstance(node, ast.Attribute):
        return False
    project = analysis.project
    if own := receiver_class(module, node.value):
        return are_related(project, own, cls)
    holder = analysis.value_of(module, node.value)
    if project.classes(holder.refs):
        return analysis.may_be_instance(holder, cls)
    return _may_be_anything(holder) and _is_only_in(project, cls, node.attr)


def receiver_class(module: Module, node: ast.expr) -> Scope | None:
    """The class of `self`, or of `super()`."""
    scope = module.scope_of(node).host
    match node:
        case ast.Call(ast.Name("super")):
            return scope.owner_class
        case ast.Name(name) if (owner := scope.lookup(name)) and owner.receiver == name:
            return owner.owner_class
    return None


def are_related(project: Project, a: Scope, b: Scope) -> bool:
    return a in project.bases(b) or b in project.bases(a)


def _may_be_anything(value: Value) -> bool:
    """Keras hands an object back as one of its own kinds, with the class forgotten."""
    return not value.kinds or value.may_be(Kind.UNKNOWN) or not value.refs and value.may_be(Kind.LAYER)


def _is_only_in(project: Project, cls: Scope, name: str) -> bool:
    """No other family of classes has a member of this name."""
    for module in project.mentioning(cls.module, name):
        owners = [scope for scope in module.index.scopes.values() if name in scope.bindings]
        stores = [node for node in module.index.attributes.get(name, ()) if isinstance(node.ctx, ast.Store)]
        owners += filter(None, (receiver_class(module, node.value) for node in stores))
        if any(owner.kind == "class" and not are_related(project, owner, cls) for owner in owners):
            return False
    return True


def calls_of(analysis: Analysis, module: Module, node: ast.expr) -> list[Use]:
    """Where the value of an expression is called, under the names that it is plainly given."""
    return [use for use in handles(analysis, module, node) if is_called(*use)]


def is_called(module: Module, node: ast.expr) -> bool:
    match module.parent(node):
        case ast.Call(function) if function is node:
            return True
        case ast.Call(ast.Attribute(_, "run"), [first, *_]):  # by a distribution strategy
            return first is node
    return False


def handles(analysis: Analysis, module: Module, node: ast.expr) -> list[Use]:
    """The expression, and the others that its value goes to."""
    found = [(module, node)]
    for use in found:
        if len(found) < _MAX_HANDLES:
            found += [onward for onward in dict.fromkeys(_onward(analysis, *use)) if onward not in found]
    return found


def _onward(analysis: Analysis, module: Module, node: ast.expr) -> Iterator[Use]:
    match parent := module.parent(node):
        case ast.IfExp(test) if test is not node:
            yield module, parent
        case ast.Assign(targets):
            for target in targets:
                yield from _loads(analysis, module, target)
        case ast.AnnAssign(target, _, value) if value is node:
            yield from _loads(analysis, module, target)
        case ast.Return():
            function = module.scope_of(node).host
            for other, callee in to(analysis, function).named:
                yield other, callee if callers.is_property(function) else call_of(other, callee) or callee
        case ast.Tuple(parts) if isinstance(module.parent(parent), ast.Return):
            for other, result in _onward(analysis, module, parent):
                match other.parent(result):
                    case ast.Assign([ast.Tuple(targets)]) if len(targets) == len(parts):
                        yield from _loads(analysis, other, targets[parts.index(node)])
        case ast.Call(function) if function is not node:
            yield from _as_parameter(analysis, module, parent, node)
        case ast.keyword() if isinstance(call := module.parent(parent), ast.Call):
            yield from _as_parameter(analysis, module, call, node)


def _loads(analysis: Analysis, module: Module, target: ast.AST) -> Iterator[Use]:
    project = analysis.project
    if isinstance(target, ast.Attribute) and (cls := receiver_class(module, target.value)):
        uses = (use for use in project.attributes(module, target.attr) if isinstance(use[1].ctx, ast.Load))
        yield from (use for use in uses if is_member(analysis, *use, cls))
    elif isinstance(target, ast.Name) and (owner := module.scope_of(target).lookup(target.id)):
        yield from _loads_of_variable(project, owner, target.id, target)


def _loads_of_variable(project: Project, owner: Scope, name: str, binding: ast.AST) -> Iterator[Use]:
    for scope, spelling in [(owner, name), *project.copies(owner, name)]:
        for module, use in project.global_uses(scope, spelling):
            if isinstance(getattr(use, "ctx", None), ast.Load) and _can_see(module, use, owner, binding):
                yield module, use


def _can_see(module: Module, use: ast.expr, owner: Scope, binding: ast.AST) -> bool:
    if not isinstance(use, ast.Name) or module.scope_of(use) is not owner:
        return True
    return binding in flow.reaching(module, use, owner.bindings[use.id])


def _as_parameter(analysis: Analysis, module: Module, call: ast.Call, node: ast.expr) -> Iterator[Use]:
    project = analysis.project
    callee = project.scope(project.resolve(module, call.func) or "")
    cls = receiver_class(module, call.func.value) if isinstance(call.func, ast.Attribute) else None
    if cls:
        callee = project.method(cls, last_word(call.func))
    elif callee and callee.kind == "class":
        callee = project.method(callee, "__init__")
    if callee is None or callee.kind != "function":
        return
    for match in callers.matches(analysis, callee, module, call.func):
        if match.argument is node and not match.is_packed and not match.is_unpacked:
            yield from _loads_of_variable(project, callee, match.parameter.arg, match.parameter)
