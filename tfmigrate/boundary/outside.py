"""Write what a graph, or a function that it calls, works out for itself, so that its caller can ask it first."""

from __future__ import annotations

import ast
from functools import reduce

from tfmigrate.analysis.interpreter import facts
from tfmigrate.analysis.interpreter.signatures import argument_for
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import lifetime, presence
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.boundary.cores import Core
from tfmigrate.rewrite import code as templates
from tfmigrate.rewrite import loops
from tfmigrate.rewrite.code import Part, Text, Verbatim, code

_COMPARISONS = {
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Is: "is",
    ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in",
}  # fmt: skip


class _Unnamed(Exception):
    """The caller has no expression for it."""


def lenient(scene: Scene, path: str) -> Part | None:
    """An expression of the analysis's, which gives None where it is not built yet, or the region's tests skip it."""
    gaps = [*presence.gaps(scene, path), *presence.unbuilt(scene, path)]
    if not gaps:
        return templates.path(path)
    first = min(gaps, key=lambda read: len(read.value.path or ""))
    holder = first.holder and first.holder.path
    if not holder or "[" in path.removeprefix(holder):
        return None
    found = templates.path(holder)
    for name in path.removeprefix(f"{holder}.").split("."):
        found = code("getattr({holder}, {name}, None)", holder=found, name=Text(name))
    return found


def expression(scene: Scene, core: Core, fact: facts.Fact, node: ast.expr) -> Part | None:
    """Of a node in the same function as the fact."""
    try:
        return _Writer(scene, core, fact).written(node)
    except _Unnamed:
        return None


def conditions(scene: Scene, core: Core, fact: facts.Fact) -> list[Part] | None:
    """What the Python tests inside the graph have to give for a fact to come about, outermost first."""
    writer, around = _Writer(scene, core, fact), set(scene.module.enclosing(core.statements[0]))
    inner = (guard for guard in fact.guards if guard.node not in around and not guard.staged)
    try:
        return [
            writer.side(guard.node)
            for guard in inner
            if isinstance(guard.node, ast.If | ast.IfExp | ast.BoolOp)
        ]
    except _Unnamed:
        return None


def all_of(parts: list[Part]) -> Part:
    return reduce(lambda left, right: code("{left} and {right}", left=left, right=right), parts)


class _Writer:
    def __init__(self, scene: Scene, core: Core, fact: facts.Fact) -> None:
        self._scene, self._core, self._fact = scene, core, fact

    def side(self, choice: ast.AST) -> Part:
        if not isinstance(choice, ast.If | ast.IfExp):
            raise _Unnamed
        test, places = self.written(choice.test), {*self._fact.via, self._fact.node}
        body, orelse = (
            [side] if isinstance(side, ast.expr) else side for side in (choice.body, choice.orelse)
        )
        in_body, in_else = (any(places.intersection(ast.walk(n)) for n in side) for side in (body, orelse))
        if isinstance(choice, ast.If) and not in_body and not in_else:  # it comes after a jump
            in_body, in_else = flow.leaves(choice.orelse), flow.leaves(choice.body)
        if in_body == in_else:
            raise _Unnamed
        return test if in_body else code("not {test}", test=test)

    def written(self, node: ast.expr) -> Part:
        path = self._scene.value(node).path
        if path and isinstance(node, ast.Name | ast.Attribute | ast.Subscript):
            if loops.root_of(path) not in self._core.rebound_before:
                return templates.path(path)
        match node:
            case ast.Constant(value):
                return Text(value) if isinstance(value, str) else Verbatim(repr(value))
            case ast.Name():
                return self._name(node)
            case ast.Attribute(holder, "shape"):
                return templates.attribute(self.written(holder), "shape")
            case ast.Subscript(holder, key):
                return code("{holder}[{key}]", holder=self.written(holder), key=self.written(key))
            case ast.UnaryOp(ast.Not(), operand):
                return code("not {operand}", operand=self.written(operand))
            case ast.Compare(left, [operator], [right]) if type(operator) in _COMPARISONS:
                pattern = f"{{left}} {_COMPARISONS[type(operator)]} {{right}}"
                return code(pattern, left=self.written(left), right=self.written(right))
            case ast.BoolOp(operator, operands):
                pattern = "{left} and {right}" if isinstance(operator, ast.And) else "{left} or {right}"
                return reduce(lambda a, b: code(pattern, left=a, right=b), map(self.written, operands))
            case ast.IfExp(test, body, orelse):
                holes = {"test": self.written(test), "a": self.written(body), "b": self.written(orelse)}
                return code("{a} if {test} else {b}", **holes)
        raise _Unnamed

    def _name(self, node: ast.Name) -> Part:
        """An input of the graph, a name that is set once, or a parameter of a function that the graph calls itself."""
        scene, fact = self._scene, self._fact
        if node.id not in flow.binds(*self._core.statements):
            if any(node in given.nodes for given in self._core.inputs):
                return node.id
        module = fact.module if node in fact.module.index.homes else scene.module
        owner = module.scope_of(node).lookup(node.id) if node in module.index.homes else None
        match owner.bindings[node.id] if owner and owner.kind == "function" else []:
            case [ast.arg() as parameter] if owner and isinstance(call := fact.anchor, ast.Call):
                is_called_here = any(
                    e.node is call and e.function is owner for e in scene.walk.of(facts.Enter)
                )
                if is_called_here and (given := argument_for(owner, parameter, call)):
                    return self.written(given)
            case [target] if owner is not scene.region.scope and (value := lifetime.assigned(module, target)):
                return self.written(value)
        raise _Unnamed
