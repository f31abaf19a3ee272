"""Whether a whole number is sure not to be negative. Python counts such an index from the end, and ops do not."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.state.scene import Scene

_KEEP_THE_SIGN = ast.Add | ast.Mult | ast.FloorDiv | ast.LShift | ast.RShift | ast.Pow


def never_negative(scene: Scene, module: Module, node: ast.expr) -> bool:
    """By construction, and not merely in the run that was seen."""
    return _Signs(scene, module).holds(node)


class _Signs:
    def __init__(self, scene: Scene, module: Module) -> None:
        self._scene, self._module = scene, module
        self._followed: set[ast.AST] = set()

    def holds(self, node: ast.expr) -> bool:
        value = self._scene.value(node)
        if type(value.constant) is int:
            return value.constant >= 0
        match node:
            case ast.Constant(int(number)):
                return number >= 0
            case ast.BinOp(_, ast.Mod(), right):
                return self.holds(right)
            case ast.BinOp(left, operator, right) if isinstance(operator, _KEEP_THE_SIGN):
                return self.holds(left) and self.holds(right)
            case ast.Subscript(sizes):
                return self._are_sizes(sizes)
            case ast.Call(function, arguments, []):
                return self._of_call(self._name_of(function), arguments)
            case ast.Name(name):
                owner = self._module.scope_of(node).lookup(name)
                return owner is not None and all(map(self._of_binding, owner.bindings[name]))
        return False

    def _name_of(self, function: ast.expr) -> str:
        return self._scene.project.resolve(self._module, function) or ""

    def _are_sizes(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Call):
            return self._name_of(node.func) == "tensorflow.shape"
        return self._scene.value(node).only(Kind.SHAPE) or getattr(node, "attr", "") == "shape"

    def _of_call(self, name: str, arguments: list[ast.expr]) -> bool:
        if name in ("builtins.max", "tensorflow.maximum") and len(arguments) > 1:
            return any(map(self.holds, arguments))
        if name in ("builtins.min", "tensorflow.minimum") and len(arguments) > 1:
            return all(map(self.holds, arguments))
        return name in (
            "builtins.len",
            "builtins.abs",
            "tensorflow.size",
            "tensorflow.argmax",
            "tensorflow.argmin",
        )

    def _of_binding(self, target: ast.AST) -> bool:
        if target in self._followed:
            return True  # a value that depends on itself is as the others make it
        self._followed.add(target)
        parent = self._module.parent(target)
        match parent:
            case ast.Assign(_, value) | ast.AugAssign(_, ast.Add() | ast.Mult(), value):
                return self.holds(value)
            case ast.For(iter=over) | ast.comprehension(iter=over):
                return self._of_items(over)
            case ast.Tuple(parts):
                return self._of_part(parent, parts.index(target))  # type: ignore[arg-type]
        return False

    def _of_items(self, over: ast.expr) -> bool:
        if not isinstance(over, ast.Call) or over.keywords:
            return False
        name = self._name_of(over.func)
        if name == "builtins.reversed":
            return self._of_items(over.args[0])
        if name not in ("builtins.range", "tensorflow.range"):
            return False
        match over.args:
            case [_]:
                return True
            case [_, limit, ast.UnaryOp(ast.USub(), ast.Constant())]:
                return self._scene.value(limit).constant == -1 or self.holds(limit)
            case [start, _, *stride]:
                return all(map(self.holds, (start, *stride)))
        return False

    def _of_part(self, target: ast.Tuple, index: int) -> bool:
        match self._module.parent(target):
            case ast.Assign(_, ast.Tuple(parts)) if len(parts) == len(target.elts):
                return self.holds(parts[index])
            case ast.Assign(_, value):
                return self._are_sizes(value)
            case ast.For(iter=ast.Call() as call) | ast.comprehension(iter=ast.Call() as call):
                starts = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
                return (
                    index == 0
                    and self._name_of(call.func) == "builtins.enumerate"
                    and all(map(self.holds, starts))
                )
        return False
