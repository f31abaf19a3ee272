"""Probes on every read of a Python value in a function, whether as it was written or as AutoGraph rewrote it.

Each hands its value on untouched: `self.rate` becomes `reads.attribute(self, "rate", label).rate`.
"""

from __future__ import annotations

import ast
from typing import Any

from .syntax import PROBE_NAME, at

# The compiler has to see these as they are, or they are no values of the program.
_LEFT_ALONE = {"super", "__class__", "ag__", PROBE_NAME}
_ASKS_ONLY_THE_TYPE = {"isinstance", "type", "id", "callable"}
_AUTOGRAPHS_RESULT = "retval_"  # it passes through a call on its way out
_MAX_LABEL_DEPTH = 6


def instrument(tree: ast.Module) -> ast.Module:
    _Instrumenter().visit(tree)
    return tree


def _reads(method: str, *args: Any) -> ast.Call:
    reads = ast.Attribute(ast.Name(PROBE_NAME, ast.Load()), "reads", ast.Load())
    given = [arg if isinstance(arg, ast.expr) else ast.Constant(arg) for arg in args]
    return ast.Call(ast.Attribute(reads, method, ast.Load()), given, [])


def _is_autograph_call(node: ast.AST, name: str) -> bool:
    function = getattr(node, "func", None)
    if not isinstance(function, ast.Attribute) or not isinstance(function.value, ast.Name):
        return False
    return function.value.id == "ag__" and function.attr == name


def _plain(node: ast.expr) -> ast.expr:
    """AutoGraph writes `x` as `ag__.ld(x)`."""
    return node.args[0] if isinstance(node, ast.Call) and _is_autograph_call(node, "ld") else node


def _label(node: ast.expr, depth: int = 0) -> str:
    """The expression as its author would know it."""
    node = _plain(node)
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Constant):
        return repr(node.value)
    if isinstance(node, ast.Attribute) and depth < _MAX_LABEL_DEPTH:
        return f"{_label(node.value, depth + 1)}.{node.attr}"
    if isinstance(node, ast.Subscript) and depth < _MAX_LABEL_DEPTH:
        return f"{_label(node.value, depth + 1)}[{_label(node.slice, depth + 1)}]"
    return "..."


class _Instrumenter(ast.NodeTransformer):
    """`visit` takes an expression whose value is used as a whole, and `_passed_on` one that is only looked into or kept."""

    def __init__(self) -> None:
        self._assigned: list[set[str]] = []  # for each function around the node at hand

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        parameters = [arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)]
        self._assigned.append({*parameters, *_stored_by(node)})
        lead = 1 if ast.get_docstring(node, clean=False) is not None else 0
        body = [self.visit(statement) for statement in node.body[lead:]]
        self._assigned.pop()
        if parameters and body:
            received = _reads("received", *(ast.Name(name, ast.Load()) for name in parameters))
            body.insert(0, at(ast.Expr(received), body[0]))
        node.body[lead:] = body
        return node

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        parameters = [arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)]
        self._assigned.append(set(parameters))
        node.body = self._passed_on(node.body)
        self._assigned.pop()
        if parameters:
            received = _reads("received", *(ast.Name(name, ast.Load()) for name in parameters))
            node.body = ast.BoolOp(ast.Or(), [received, node.body])
        return node

    def _kept(self, node: ast.AST) -> ast.AST:
        return node

    visit_MatchValue = visit_MatchClass = visit_MatchMapping = _kept

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_unpacked = isinstance(node.targets[0], (ast.Tuple, ast.List))
        if is_unpacked and not isinstance(node.value, ast.Tuple):
            node.value = self.visit(node.value)
        else:
            node.value = self._passed_on(node.value)
        node.targets = [self.visit(target) for target in node.targets]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self._passed_on(node.value)
        node.target = self.visit(node.target)
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = node.value and self._passed_on(node.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        operator, right = node.ops[0], node.comparators[0]
        if not self._assigned or len(node.ops) > 1:
            return self.generic_visit(node)
        if isinstance(operator, (ast.Is, ast.IsNot)):
            node.left, node.comparators = self._passed_on(node.left), [self._passed_on(right)]
            return node
        if isinstance(operator, (ast.In, ast.NotIn)):
            node.left = _reads("sought", self.visit(node.left))
            node.comparators = [_reads("searched", _label(right), self._passed_on(right))]
            return node
        return self.generic_visit(node)

    def _used_whole(self, node: ast.expr) -> ast.AST:
        if not self._assigned:
            return self.generic_visit(node)
        is_loaded = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if not is_loaded:
            return self._target(node)
        if isinstance(node, ast.Name) and (node.id in _LEFT_ALONE or node.id.startswith(_AUTOGRAPHS_RESULT)):
            return node
        label = _label(node)
        return ast.copy_location(_reads("whole", self._passed_on(node), label), node)

    visit_Name = visit_Attribute = visit_Subscript = visit_Call = _used_whole

    def _target(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Attribute):
            node.value = _reads("written", self._passed_on(node.value), node.attr)
        elif isinstance(node, ast.Subscript):
            node.value = _reads("holder", self._passed_on(node.value))
            node.slice = _reads("written_key", self.visit(node.slice))
        return node

    def _passed_on(self, node: ast.expr) -> ast.expr:
        if not self._assigned:
            return self.visit(node)  # type: ignore[no-any-return]
        if isinstance(node, ast.Name):
            return self._name(node)
        if isinstance(node, ast.Attribute):
            return self._attribute(node)
        if isinstance(node, ast.Subscript):
            label = _label(node)
            node.value = _reads("holder", self._passed_on(node.value))
            node.slice = _reads("key", self.visit(node.slice), label)
            return node
        if isinstance(node, ast.Tuple):
            node.elts = [self._passed_on(element) for element in node.elts]
            return node
        if isinstance(node, ast.Call):
            return self._call(node)
        return self.visit(node)  # type: ignore[no-any-return]

    def _name(self, node: ast.Name) -> ast.expr:
        if node.id in _LEFT_ALONE or node.id in self._assigned[-1]:
            return node
        return ast.copy_location(_reads("name", node, node.id), node)

    def _attribute(self, node: ast.Attribute) -> ast.expr:
        if isinstance(node.value, ast.Name) and node.value.id in _LEFT_ALONE:
            return node
        label = _label(node.value)
        node.value = _reads("attribute", self._passed_on(node.value), node.attr, label)
        return node

    def _call(self, node: ast.Call) -> ast.expr:
        if _is_autograph_call(node, "ld"):
            node.args[0] = self._passed_on(node.args[0])
        elif _is_autograph_call(node, "converted_call") and isinstance(node.args[1], ast.Tuple):
            node.args[0], node.args[1].elts = self._applied(node.args[0], node.args[1].elts)
            node.args[2] = self.visit(node.args[2])
        else:
            node.func, node.args = self._applied(node.func, node.args)
            node.keywords = [self.visit(keyword) for keyword in node.keywords]
        return node

    def _applied(self, function: ast.expr, args: list[ast.expr]) -> tuple[ast.expr, list[ast.expr]]:
        """A few builtins read only a part of what they are given."""
        if not args or any(isinstance(arg, ast.Starred) for arg in args):
            return self.visit(function), [self.visit(arg) for arg in args]
        name, label = getattr(_plain(function), "id", None), _label(args[0])
        if name in _ASKS_ONLY_THE_TYPE:
            return function, [self._passed_on(arg) for arg in args]
        if name == "len":
            return function, [_reads("sized", self._passed_on(args[0]), label), *args[1:]]
        if name in ("getattr", "hasattr") and len(args) > 1:
            holder = _reads("holder", self._passed_on(args[0]))
            named = _reads("attribute_name", self.visit(args[1]), label)
            return function, [holder, named, *map(self._passed_on, args[2:])]
        if isinstance(function, ast.Attribute) and function.attr == "get":
            label = f"{_label(function.value)}[{label}]"
            function.value = _reads("holder", self._passed_on(function.value))
            return function, [_reads("key", self.visit(args[0]), label), *map(self._passed_on, args[1:])]
        return self.visit(function), [self.visit(arg) for arg in args]


def _stored_by(function: ast.AST) -> set[str]:
    """The names that a function assigns itself: what it reads under those, it has put there."""
    stored, waiting = set(), list(ast.iter_child_nodes(function))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            stored.add(node.id)
        elif not isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.comprehension)):
            waiting += ast.iter_child_nodes(node)
    return stored
