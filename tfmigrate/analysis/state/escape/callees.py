"""What a call may run: the project's functions, a library's, or code that analysis cannot name."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import Function
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.state.escape.path import SAME, SHARE, Move, key_of
from tfmigrate.analysis.state.escape.trail import Trail
from tfmigrate.semantics import models
from tfmigrate.semantics.model import RECEIVER, UNKNOWN, Key, Model

_CONTAINERS = (Kind.LIST, Kind.DICT, Kind.SET, Kind.ARRAY)
_NEVER_CALLED = frozenset({Kind.LIST, Kind.TUPLE, Kind.NONE})  # what the same name may hold at other times
_NOT_LIBRARY = (Kind.UNKNOWN, Kind.OBJECT, Kind.CLASS, Kind.FUNCTION)

# The models say what a result may hold. For the commonest calls, these say exactly where.
_COPIES = frozenset({
    "builtins.list", "builtins.tuple", "builtins.set", "builtins.frozenset", "builtins.sorted", "builtins.reversed",
    "builtins.iter", "copy.copy", "collections.deque", "itertools.chain", "itertools.cycle", "itertools.islice",
    "tqdm.tqdm", "tqdm.auto.tqdm", "random.sample", "dataclasses.asdict", "dataclasses.astuple", ".copy", ".values",
})  # fmt: skip
RECORDS = frozenset({
    "builtins.dict", "collections.OrderedDict", "types.SimpleNamespace", "argparse.Namespace", "dataclasses.replace",
})  # fmt: skip
_LOOKUPS = frozenset({".get", ".pop", ".setdefault", ".__getitem__", "builtins.getattr", "operator.getitem"})
_PICKS = frozenset({"builtins.next", "random.choice", ".popleft"})
_SETTERS = frozenset({"builtins.setattr", "builtins.delattr", "operator.setitem", "operator.delitem"})
_SETTING_METHODS = frozenset({".__setitem__", ".__setattr__", ".setdefault"})


@dataclass(frozen=True)
class LibraryCall:
    """`name` is dotted, or `.name` for a method."""

    name: str
    model: Model
    node: ast.Call

    def operands(self) -> Iterator[tuple[Key, ast.expr, bool]]:
        """Each with its key, and whether it stands behind `*` or `**`."""
        if self.name.startswith(".") and isinstance(self.node.func, ast.Attribute):
            yield RECEIVER, self.node.func.value, False
        for index, argument in enumerate(self.node.args):
            if isinstance(argument, ast.Starred):
                yield index, argument.value, True
            else:
                yield index, argument, False
        for keyword in self.node.keywords:
            yield keyword.arg or "**", keyword.value, keyword.arg is None

    @property
    def subject(self) -> Key:
        return RECEIVER if self.name.startswith(".") else 0

    def named_key(self) -> int | str | None:
        """The one item or attribute that the call gets or sets."""
        if self.name not in _LOOKUPS | _SETTERS | _SETTING_METHODS:
            return None
        arguments = self.node.args if self.subject == RECEIVER else self.node.args[1:]
        key = key_of(arguments[0]) if arguments else None
        return key if isinstance(key, str) else None

    def route(self, key: Key) -> tuple[Move, ...] | None:
        """From an operand to the result, where that is known exactly."""
        name, is_subject = self.name, key == self.subject
        if name in _LOOKUPS:
            return (("take", self.named_key()),) if is_subject else SAME
        if name in _PICKS:
            return (("take", None),) if is_subject else SAME
        if name in _COPIES and (isinstance(key, int) or is_subject):
            return SHARE
        if name in RECORDS or name == "<record>":
            return self._field(key)
        if name in ("builtins.enumerate", ".items") and is_subject:
            return (("take", None), ("wrap", 1), ("wrap", None))
        if name == "builtins.zip" and isinstance(key, int):
            is_exact = not any(isinstance(argument, ast.Starred) for argument in self.node.args)
            return (("take", None), ("wrap", key if is_exact else None), ("wrap", None))
        return SAME if name == "builtins.vars" else None

    def _field(self, key: Key) -> tuple[Move, ...] | None:
        if isinstance(key, str):
            return (("wrap", None if key == "**" else key),)
        if self.name == "<record>":
            return (("wrap", None),)
        is_pairs = isinstance(self.node.args[key], ast.Call | ast.List | ast.ListComp | ast.GeneratorExp)
        return None if is_pairs else SHARE


@dataclass
class Callees:
    functions: list[Scope] = field(default_factory=list)
    namesakes: list[Scope] = field(default_factory=list)  # methods that only their name suggests
    library: list[LibraryCall] = field(default_factory=list)


def of(trail: Trail, module: Module, call: ast.Call) -> Callees:
    found = _of(trail, module, call)
    seen = trail.analysis.observations.traced(module, call)
    if seen and seen["traced"]:
        model = models.of_trace(seen["traced"]["gives"], seen["traced"]["draws"])
        found.library = [
            replace(own, model=model) if own.model.is_worst_case else own for own in found.library
        ]
    return found


def _of(trail: Trail, module: Module, call: ast.Call) -> Callees:
    found, name = Callees(), trail.project.resolve(module, call.func)
    if name:
        _add_named(trail, found, name, call)
        return found
    callee = trail.value(module, call.func)
    if isinstance(call.func, ast.Attribute) and (callee.receiver or callee.only(Kind.UNKNOWN)):
        _add_method(trail, found, module, call, call.func)
    elif is_of_keras(callee):
        found.library.append(LibraryCall("()", Model("op"), call))
        found.functions += _members(trail, callee, "call") + _members(trail, callee, "__call__")
    else:
        for ref in sorted(callee.refs) if not callee.may_be(Kind.OBJECT) else ():
            _add_named(trail, found, ref, call)
        found.functions += _members(trail, callee, "__call__") if callee.may_be(Kind.OBJECT) else []
        if not callee.only(Kind.CLASS, Kind.LIBRARY) and not _is_one_function(module, call.func, found):
            # A variable can hold another function than those that the workload showed.
            found.library.append(LibraryCall("()", UNKNOWN, call))
    return found


def _is_one_function(module: Module, callee: ast.expr, found: Callees) -> bool:
    """A name that is bound once, to a new object of the project's or to a function wrapped as it stands."""
    owner = module.scope_of(callee).lookup(callee.id) if isinstance(callee, ast.Name) else None
    if owner is None or not found.functions:
        return False
    bindings = owner.bindings[getattr(callee, "id", "")]
    source = getattr(module.parent(bindings[0]), "value", None)
    return len(bindings) == 1 and isinstance(source, ast.Call) and len(found.functions) == 1


def _add_named(trail: Trail, found: Callees, name: str, call: ast.Call) -> None:
    scope = trail.project.scope(name)
    if scope is None:
        found.library.append(LibraryCall(name, lifetime.as_called(_of_function(trail, name), call), call))
    elif scope.kind == "function":
        found.functions.append(scope)
    elif scope.kind == "class":
        constructors = _members(trail, values.of(Kind.CLASS, refs=frozenset({name})), "__init__")
        found.functions += constructors
        if not constructors:
            found.library.append(LibraryCall("<record>", Model("pure"), call))


def _of_function(trail: Trail, name: str) -> Model:
    if name in RECORDS or name == "builtins.vars":
        return Model("pure")
    return models.of_function(name, trail.project.declared)


def _add_method(trail: Trail, found: Callees, module: Module, call: ast.Call, callee: ast.Attribute) -> None:
    holder, name = trail.value(module, callee.value), callee.attr
    found.functions += _members(trail, holder, name)
    is_ours = any("::" in ref for ref in holder.refs)
    is_open = is_ours or not holder.kinds or holder.only(Kind.NONE) or holder.may_be(*_NOT_LIBRARY)
    is_exact = name.startswith("__") or _is_super(callee.value)
    if is_open and not is_exact and not trail.wants_proof:
        found.namesakes += [
            method for method in _methods_named(trail, module, name) if method not in found.functions
        ]
    if found.functions and not holder.may_be(Kind.UNKNOWN):
        return
    if _is_super(callee.value) and name == "__init__":
        found.library.append(LibraryCall("super", Model("pure"), call))
        return
    known = [model for model in _method_models(trail, holder, name, is_open) if model.is_known]
    found.library += [LibraryCall(f".{name}", model, call) for model in dict.fromkeys(known or [UNKNOWN])]


def _method_models(trail: Trail, holder: Value, name: str, is_open: bool) -> list[Model]:
    """An object of no known kind that has a container's method is taken for that container."""
    kinds = sorted(holder.kinds - {Kind.NONE})
    classes = sorted(holder.refs) or [""]
    found = [models.of_method(kind, name, cls, trail.project.declared) for kind in kinds for cls in classes]
    if is_open:
        for kind in (*_CONTAINERS, Kind.STR):
            if models.of_method(kind, name) != models.of_method(kind, "<no such method>"):
                found.append(models.of_method(kind, name))
    return found


def _is_super(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == "super"


def _members(trail: Trail, holder: Value, name: str) -> list[Scope]:
    members = [trail.project.member(cls, name) for cls in trail.project.classes(holder.refs)]
    found = [
        cls.module.index.opened_by[node] for cls, node in filter(None, members) if isinstance(node, Function)
    ]
    return list(dict.fromkeys(found))


def _methods_named(trail: Trail, module: Module, name: str) -> Iterator[Scope]:
    for other in trail.project.mentioning(module, name):
        for scope in other.index.scopes.values():
            if scope.name == name and scope.owner_class:
                yield scope


def is_of_keras(callee: Value) -> bool:
    return callee.may_be(values.KERAS) and callee.only(values.KERAS, _NEVER_CALLED)
