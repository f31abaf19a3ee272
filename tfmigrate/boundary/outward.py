"""Write code of any callee in the region's own names, so that the region can run it before or after its graph."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Collection, Iterable

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.signatures import argument_for, default_of, is_starred
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import is_mangled, last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import lifetime
from tfmigrate.boundary import stages
from tfmigrate.boundary.spans import Frame, Span
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.refusal import Refusal

_ATOMS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List)
_IMPORTABLE = sys.stdlib_module_names | {"numpy", "tensorflow"}
_ONLY_INSIDE = "{code} exists only inside the graph."


class Outward:
    """`draft` takes the imports that the code needs. With `is_late`, the span has already run."""

    def __init__(self, span: Span, draft: Draft, taken: Collection[str] = (), is_late: bool = False) -> None:
        self._span, self._scene, self._draft, self._is_late = span, span.scene, draft, is_late
        self._region = span.root.function
        self.taken = set(taken)
        self.names: set[str] = set()  # the region's own that the code reads
        self.globals: set[str] = set()  # those that it sets
        self._locals: dict[tuple[Frame, str], str] = {}
        self._bindings: set[tuple[Frame, ast.AST]] = set()
        self._received: dict[tuple[Scope, str, bool], str] = {}
        self._present: dict[tuple[Frame, str], str] = {}

    def library(self, name: str) -> str:
        return self._draft.in_module(self._scene.module).spelling(self._span.statements[0], name)

    def fresh(self, *ideas: str) -> str:
        name = naming.free(self._scene, [self._region], ideas, self.taken)
        self.taken.add(name)
        return name

    def bind(self, frame: Frame, nodes: Iterable[ast.AST], keeps_names: bool = False) -> None:
        """The names that this code binds are to be the region's own from here on."""
        for name, binding in flow.bindings(*nodes):
            if name in frame.function.declared:
                continue
            if (frame, name) not in self._locals:
                is_kept = keeps_names or (name == "_" and "_" not in flow.reads(self._region.node))
                self._locals[frame, name] = name if is_kept else self._local_for(frame, name)
            self._bindings.add((frame, binding))

    def _local_for(self, frame: Frame, name: str) -> str:
        """Two calls of one function can share it, since the second sets it anew."""
        same = (
            local
            for (other, own), local in self._locals.items()
            if (other.function, own) == (frame.function, name)
        )
        return next(same, None) or self.fresh(name, f"each_{name}", f"inner_{name}")

    def local(self, frame: Frame, name: str) -> str:
        return self._locals[frame, name]

    def receive(self, frame: Frame, node: ast.Name, keeps_name: bool) -> str:
        """The name of a tensor that the graph has returned, until it is forgotten."""
        key = (frame.function, node.id, keeps_name)
        if key not in self._received:
            self._received[key] = node.id if keeps_name else self.fresh(node.id, f"recorded_{node.id}")
        self._present[frame, node.id] = self._received[key]
        return self._received[key]

    def forget(self, frame: Frame, names: Iterable[str]) -> None:
        for name in names:
            del self._present[frame, name]

    def value(self, node: ast.expr, frame: Frame) -> str:
        """Of an expression that stays where it is, and so is computed twice."""
        for fact in self._span.during(node):
            if isinstance(fact, facts.Work | facts.Call | facts.Write) and not _is_repeatable(fact):
                raise Refusal(frame.function.module, node, _ONLY_INSIDE)
        return self.value_once(node, frame)

    def value_once(self, node: ast.expr, frame: Frame) -> str:
        text = self.text(node, frame)
        return f"({text})" if "\n" in text and not isinstance(node, _ATOMS) else text

    def text(self, node: ast.AST, frame: Frame) -> str:
        module = frame.function.module
        _require_movable(module, node, self._region.owner_class is frame.function.owner_class)
        start, end = module.span(node)
        text = module.text[start:end]
        inner = {
            own for part in ast.walk(node) if part in module.index.opened_by for own in _own(module, part)
        }
        names = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
        for name in sorted(names, key=module.span, reverse=True):
            new = self._name(name, frame, node)
            first, last = (offset - start for offset in module.span(name))
            if new == name.id:
                continue
            is_shown = re.match(r"\s*=[^=]", text[last:]) and isinstance(
                module.parent(name), ast.FormattedValue
            )
            if text[first:last] != name.id or is_shown or inner & set(re.findall(r"\w+", new)):
                raise Refusal(module, name, "{code} would need another name outside its function.")
            text = text[:first] + new + text[last:]
        first_line, *others = re.sub(r"^elif\b", "if", text).split("\n")
        indent = len(re.split(r"\S", module.lines[getattr(node, "lineno", 1) - 1])[0])
        return "\n".join([first_line, *(re.sub(rf"^\s{{0,{indent}}}", "", line) for line in others)])

    def _name(self, node: ast.Name, frame: Frame, within: ast.AST) -> str:
        function, module = frame.function, frame.function.module
        owner = module.scope_of(node).lookup(node.id)
        if owner and owner is not function and module.contains(within, owner.node):
            return node.id
        if owner is function and (frame, node.id) in self._present:
            return self._present[frame, node.id]
        if owner and owner.kind == "comprehension" and (frame, node.id) in self._locals:
            return self.local(frame, node.id)
        if owner is not function and not (owner and owner.kind == "comprehension"):
            return self._outer(module, node, owner)
        if isinstance(node.ctx, ast.Load):
            return self.reached(node, frame, flow.reaching(module, node, function.bindings.get(node.id, [])))
        return self.local(frame, node.id)

    def reached(self, node: ast.Name, frame: Frame, bindings: list[ast.AST]) -> str:
        """The value that one of these bindings gives a name."""
        function, module = frame.function, frame.function.module
        others = [binding for binding in bindings if (frame, binding) not in self._bindings]
        if bindings and (not others or (len(others) < len(bindings) and (frame, node.id) in self._locals)):
            return self.local(frame, node.id)
        if frame.caller is None and bindings and not any(map(self._span.holds, others)):
            return self._own(module, node)
        match others:
            case [ast.arg() as parameter] if frame.caller and not is_starred(function, parameter):
                return self._given(frame, frame.caller, parameter)
            case [target] if isinstance(module.parent(target), ast.Assign):
                if given := lifetime.assigned(module, target):
                    return self._substitute(given, frame)
        raise Refusal(module, node, _ONLY_INSIDE)

    def _own(self, module: Module, node: ast.Name) -> str:
        rebound = flow.binds(*self._span.statements) - set(self._locals.values())
        if self._is_late and node.id in rebound:
            raise Refusal(module, node, "{code} has another value once the graph has run.")
        self.names.add(node.id)
        return node.id

    def _outer(self, module: Module, node: ast.Name, owner: Scope | None) -> str:
        if self._region.lookup(node.id) is owner:
            if not isinstance(node.ctx, ast.Load) and owner is not self._region:
                if owner is not self._region.module.scope:
                    raise Refusal(module, node, "{code} belongs to an enclosing function.")
                self.globals |= {node.id} - self._region.declared.keys()
            if owner is self._region and node.id in flow.binds(*self._span.statements):
                raise Refusal(module, node, _ONLY_INSIDE)
            self.names.add(node.id)
            return node.id
        dotted = self._scene.project.resolve(module, node) or ""
        if dotted and self._scene.project.resolve_name(self._region, node.id) == dotted:
            return node.id
        package, dot, rest = dotted.partition(".")
        if "::" in dotted or package not in _IMPORTABLE or package == "builtins":
            raise Refusal(module, node, f"{{code}} cannot be named in {self._scene.region.name}.")
        return self.library(package) + dot + rest

    def _given(self, frame: Frame, caller: Frame, parameter: ast.arg) -> str:
        function, call, module = frame.function, frame.call, caller.function.module
        if not isinstance(call, ast.Call) or function not in targets(self._span, module, call):
            raise Refusal(module, call or function.node, f"{{code}} does not call {function.name} itself.")
        if parameter.arg == function.receiver:
            holder = call.func.value if isinstance(call.func, ast.Attribute) else None
            if holder is None or last_word(call.func) != function.name:
                return self._substitute(call.func, caller)
            is_super = isinstance(holder, ast.Call) and last_word(holder.func) == "super"
            if is_super and caller.function.parameters:
                return self._of_receiver(caller)
            return self._substitute(holder, caller)
        if given := argument_for(function, parameter, call):
            return self._substitute(given, caller)
        is_spread = any(isinstance(own, ast.Starred) for own in call.args) or not all(
            k.arg for k in call.keywords
        )
        is_from_keras = function.name == "call" and parameter.arg.endswith(("training", "mask"))
        default = default_of(function, parameter)
        if is_spread or is_from_keras or not isinstance(default, ast.Constant):
            raise Refusal(module, call, f"{{code}} does not show what `{parameter.arg}` is.")
        return repr(default.value)

    def _of_receiver(self, frame: Frame) -> str:
        receiver = frame.function.parameters[0]
        return self._given(frame, frame.caller, receiver) if frame.caller else receiver.arg

    def _substitute(self, node: ast.expr, frame: Frame) -> str:
        value = self._scene.value(node)
        is_new = value.fresh and value.may_be(values.MUTABLE, Kind.OBJECT, Kind.ITERATOR)
        if is_new and not isinstance(node, ast.Name):
            raise Refusal(frame.function.module, node, _ONLY_INSIDE)
        text = self.value(node, frame)
        return text if isinstance(node, (*_ATOMS, ast.Constant)) else f"({text})"


def _own(module: Module, node: ast.AST) -> Iterable[str]:
    return module.index.opened_by[node].bindings


def _is_repeatable(fact: facts.Fact) -> bool:
    if isinstance(fact, facts.Call):
        return fact.effect == "pure" or stages.is_conversion(fact) or fact.name == "tensorflow.shape"
    return isinstance(fact.node, ast.Call) and last_word(fact.node.func) == "shape"


def _require_movable(module: Module, node: ast.AST, is_same_class: bool) -> None:
    for part in ast.walk(node):
        word = last_word(part)
        if not is_same_class and (word == "super" or is_mangled(word)):
            raise Refusal(module, part, "{code} means something else outside its class.")
        if isinstance(part, ast.Constant | ast.JoinedStr) and re.search("'''|\"\"\"", module.text_of(part)):
            raise Refusal(module, part, "A string of several lines would change if it were indented anew.")
        if isinstance(part, ast.FunctionDef | ast.ClassDef | ast.alias | ast.ExceptHandler) and part.name:
            raise Refusal(module, part, "{code} binds a name that would have to move with it.")


def targets(span: Span, module: Module, call: ast.Call) -> list[Scope]:
    """The functions that take this call's arguments as it spells them. None, if it may reach anything else."""
    project, callee = span.scene.project, span.scene.value(call.func)
    scopes = [project.scope(ref) for ref in sorted(callee.refs)]
    found: list[Scope | None] = []
    for scope in scopes:
        if scope and scope.kind == "class" and callee.only(Kind.OBJECT, Kind.LAYER):
            is_layer = callee.only(Kind.LAYER)
            found.append(
                project.method(scope, "__call__") or (project.method(scope, "call") if is_layer else None)
            )
        elif (
            scope and callee.only(Kind.FUNCTION) and not callee.method and scope.name == last_word(call.func)
        ):
            is_unbound = bool(scope.receiver and callee.receiver and callee.receiver.only(Kind.CLASS))
            found.append(None if is_unbound else scope)
        else:
            found.append(None)
    return [] if None in found else list(dict.fromkeys(filter(None, found)))
