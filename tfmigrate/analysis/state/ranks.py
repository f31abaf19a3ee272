"""A tensor's rank by construction: whichever caller it comes from, and not merely in the run that was seen."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state import definitions
from tfmigrate.semantics import catalog

_MAX_DEPTH = 12
_CONVERSIONS = (
    "tensorflow.constant", "tensorflow.convert_to_tensor", "tensorflow.Variable", "tensorflow.cast", "numpy.asarray",
    "numpy.array",
)  # fmt: skip
# The position at which each takes the shape of its result.
_MAKERS = {
    **dict.fromkeys(
        ("tensorflow.zeros", "tensorflow.ones", "tensorflow.fill", "numpy.zeros", "numpy.ones"), 0
    ),
    **dict.fromkeys(("tensorflow.random.normal", "tensorflow.random.uniform", "numpy.random.random"), 0),
    "tensorflow.reshape": 1,
}
_RANGES = ("tensorflow.range", "numpy.arange")
_ALONG_AN_AXIS = ("softmax", "log_softmax", "l2_normalize", "cumsum")
_GENERATOR_METHODS = ("random", "standard_normal")  # they take the size first
_SIZED_DRAWS = (*_GENERATOR_METHODS, "normal", "uniform", "integers", "randint")


def of(analysis: Analysis, module: Module, node: ast.expr) -> int | None:
    return _Search(analysis).of(module, node, _MAX_DEPTH)


class _Search:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._known: dict[ast.AST, int | None] = {}

    def of(self, module: Module, node: ast.AST | None, depth: int) -> int | None:
        if node is None or not depth:
            return None
        if node not in self._known:
            self._known[node] = None  # a value that is computed from itself
            self._known[node] = self._find(module, node, depth - 1)
        return self._known[node]

    def _find(self, module: Module, node: ast.AST, depth: int) -> int | None:
        if (sources := definitions.of(self._analysis, module, node)) is not None:
            return _one(self.of(*source, depth) for source in sources)
        match node:
            case ast.Constant(int() | float()):
                return 0
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div() | ast.MatMult(), right):
                first, second = (self._of_operand(module, side, depth) for side in (left, right))
                return None if first is None or second is None else max(first, second)
            case ast.Subscript(whole, ast.Slice()) if self._is_an_array(module, whole):
                return self.of(module, whole, depth)
            case ast.Call() if _is_spelled_out(node):
                return self._of_call(module, node, depth)
        return None

    def _of_operand(self, module: Module, node: ast.expr, depth: int) -> int | None:
        is_number = self._analysis.value_of(module, node).only(values.NUMBERS)
        return 0 if is_number else self.of(module, node, depth)

    def _is_an_array(self, module: Module, node: ast.expr) -> bool:
        return self._analysis.value_of(module, node).only(values.TENSORS, Kind.ARRAY)

    def _of_shape(self, module: Module, shape: ast.expr | None) -> int | None:
        is_a_count = shape is not None and self._analysis.value_of(module, shape).only(Kind.INT)
        return 1 if is_a_count else length(shape)

    def _of_call(self, module: Module, node: ast.Call, depth: int) -> int | None:
        project = self._analysis.project
        name, keywords = project.resolve(module, node.func) or "", {k.arg: k.value for k in node.keywords}
        if name in _MAKERS:
            return self._of_shape(module, [*node.args[_MAKERS[name] :], keywords.get("shape")][0])
        if name in _RANGES:
            return 1
        if name in ("numpy.random.rand", "numpy.random.randn"):
            return len(node.args) or None
        if name.startswith("tensorflow.") and last_word(node.func) in _ALONG_AN_AXIS:
            return self.of(module, next(iter(node.args), None), depth)
        is_elementwise = name.startswith("tensorflow.") and last_word(node.func) in catalog.ELEMENTWISE
        if (name in _CONVERSIONS or is_elementwise) and len(node.args) <= 2 and keywords.keys() <= {"dtype"}:
            return self.of(module, next(iter(node.args), None), depth)
        if not isinstance(node.func, ast.Attribute):
            return None
        word, holder = node.func.attr, self._analysis.value_of(module, node.func.value)
        if word == "astype" and holder.only(Kind.ARRAY):
            return self.of(module, node.func.value, depth)
        if word in _SIZED_DRAWS and (name.startswith("numpy.random.") or holder.only(Kind.RNG)):
            first = node.args[:1] if word in _GENERATOR_METHODS else node.args[2:3]
            return self._of_shape(module, [*first, keywords.get("size")][0])
        return None


def _is_spelled_out(call: ast.Call) -> bool:
    return all(keyword.arg for keyword in call.keywords) and length(ast.Tuple(call.args)) is not None


def length(shape: ast.expr | None) -> int | None:
    if not isinstance(shape, ast.List | ast.Tuple) or any(
        isinstance(size, ast.Starred) for size in shape.elts
    ):
        return None
    return len(shape.elts)


def _one(ranks: Iterable[int | None]) -> int | None:
    found = set(ranks)
    return found.pop() if len(found) == 1 else None
