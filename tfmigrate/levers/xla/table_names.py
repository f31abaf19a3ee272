"""Write an expression of a callee in the region's own names, so that the region can compute it before the call."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.signatures import argument_for
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word, position
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import lifetime
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite import order
from tfmigrate.rewrite.code import Part, Text, attribute, code


class Unnamed(Exception):
    """The region has no expression for the value."""


@dataclass(frozen=True)
class _Frame:
    function: Scope
    call: ast.Call | None = None
    caller: _Frame | None = None


class Outward:
    """For a fact that comes about whenever its anchor runs. `names` and `nodes` collect what it took from the region."""

    def __init__(self, scene: Scene, fact: facts.Fact) -> None:
        self._scene = scene
        self.names: set[str] = set()
        self.nodes: list[ast.expr] = []
        self._frame = _Frame(scene.region.scope)
        if scene.module.scope_of(fact.anchor) is not scene.region.scope:
            raise Unnamed
        happenings = scene.within(fact.anchor)
        if any(isinstance(other, facts.Write) for other in happenings):
            raise Unnamed
        entered = [other for other in happenings if isinstance(other, facts.Enter)]
        for depth, call in enumerate(fact.via):
            callees = {e.function for e in entered if e.node is call and e.via == fact.via[:depth]}
            inner = (*fact.via, fact.node)[depth + 1]
            callee = callees.pop() if len(callees) == 1 else None
            if not isinstance(call, ast.Call) or callee is None or not _always_runs(callee, inner):
                raise Unnamed
            self._frame = _Frame(callee, call, self._frame)

    def named(self, node: ast.expr) -> Part:
        return self._named(*self._source(node, self._frame))

    def count_of_range(self, node: ast.expr) -> Part | None:
        """`n`, for `tf.range(n)` with or without more axes."""
        return self._count(node, self._frame)

    def _count(self, node: ast.expr, frame: _Frame) -> Part | None:
        node, frame = self._source(node, frame)
        match node:
            case ast.Subscript(whole, index) if _only_adds_axes(index):
                return self._count(whole, frame)
            case ast.Call(function, given, keywords) if self._resolved(function, frame) == "tensorflow.range":
                names = ["limit"] if len(given) == 1 and not keywords else ["start", "limit", "delta"]
                bounds = dict(zip(names, given, strict=False)) | {str(k.arg): k.value for k in keywords}
                limit = bounds.pop("limit", None)
                rest = {name: flow.whole_number(bound) for name, bound in bounds.items()}
                if limit and rest.items() <= {"start": 0, "delta": 1}.items():
                    return self._named(*self._source(limit, frame))
        return None

    def _source(self, node: ast.expr, frame: _Frame) -> tuple[ast.expr, _Frame]:
        """What a callee's name was given or assigned."""
        function, module = frame.function, frame.function.module
        if not isinstance(node, ast.Name) or not frame.call or not frame.caller:
            return node, frame
        if function.lookup(node.id) is not function:
            return node, frame
        match flow.reaching(module, node, function.bindings[node.id]):
            case [ast.arg(name)] if name == function.receiver:
                return self._source(_receiver(function, frame.call), frame.caller)
            case [ast.arg() as parameter] if given := argument_for(function, parameter, frame.call):
                return self._source(given, frame.caller)
            case [target] if isinstance(module.parent(target), ast.Assign):
                if value := lifetime.assigned(module, target):
                    return self._source(value, frame)
        raise Unnamed

    def _named(self, node: ast.expr, frame: _Frame) -> Part:
        def inner(part: ast.expr) -> Part:
            return self._named(*self._source(part, frame))

        if frame.caller is None:
            return self._own(node)
        match node:
            case ast.Name(name) if frame.function.lookup(name) is self._scene.region.scope.lookup(name):
                self.names.add(name)
                return name
            case ast.Attribute(holder, name):
                return attribute(inner(holder), name)
            case ast.Subscript(holder, ast.Constant(str(key))):
                return code("{holder}[{key}]", holder=inner(holder), key=Text(key))
            case ast.Subscript(holder, index) if (number := flow.whole_number(index)) is not None:
                return code("{holder}[{number}]", holder=inner(holder), number=number)
            case ast.Call(function, [tensor], []) if self._resolved(function, frame) == "tensorflow.shape":
                return code("tf.shape({tensor})", tensor=inner(tensor))
        raise Unnamed

    def _own(self, node: ast.expr) -> Part:
        """It will be computed once more, so it has to be a plain lookup."""
        calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
        resolve, module = self._scene.project.resolve, self._scene.module
        if any(resolve(module, call.func) != "tensorflow.shape" for call in calls):
            raise Unnamed
        if any(self._scene.found(facts.Enter, [node])) or flow.binds(node):
            raise Unnamed
        self.names |= flow.reads(node)
        self.nodes.append(node)
        return node

    def _resolved(self, function: ast.expr, frame: _Frame) -> str | None:
        return self._scene.project.resolve(frame.function.module, function)


def _always_runs(function: Scope, node: ast.AST) -> bool:
    """And the function's parameters are what its call spells out."""
    module = function.module
    if not isinstance(function.node, ast.FunctionDef) or function.decorators:
        return False
    if module.scope_of(node) is not function or module.statement(node) not in function.body:
        return False
    statement = module.statement(node)
    earlier = (other for other in function.body if position(other) < position(statement))
    return not order.is_conditional(module, node, statement) and not any(map(flow.jumps, earlier))


def _receiver(method: Scope, call: ast.Call) -> ast.expr:
    match call.func:
        case ast.Attribute(holder, name) if name == method.name:
            return holder
        case instance if method.name in ("call", "__call__"):
            return instance
    raise Unnamed


def _only_adds_axes(index: ast.expr) -> bool:
    for part in index.elts if isinstance(index, ast.Tuple) else [index]:
        match part:
            case ast.Constant(None) | ast.Slice(None, None, None):
                continue
        if last_word(part) != "newaxis":
            return False
    return True
