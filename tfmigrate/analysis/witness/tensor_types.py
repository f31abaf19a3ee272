"""A tensor's dtype and rank as the code fixes them, by a conversion, an annotation or the specs of an export."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.interpret import Analysis, argument_for
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, definitions, graphs, lifetime, ranks
from tfmigrate.analysis.state.graphs import Graph
from tfmigrate.analysis.witness import exports

_MAX_DEPTH = 12
_CONVERSIONS = ("constant", "convert_to_tensor", "cast", "zeros", "ones")
_NUMBERS = ("int", "float", "bool")
_SEQUENCES = ("list", "List", "Sequence")


@dataclass(frozen=True)
class TensorType:
    dtype: str
    rank: int
    is_exported: bool = False


def of(analysis: Analysis, module: Module, node: ast.expr) -> TensorType | None:
    """Every source of the value gives it this type. Where an export does, so may a source that merely ran with it."""
    return _agreed(list(_Search(analysis).sources(module, node, _MAX_DEPTH)))


def of_parameter(analysis: Analysis, function: Scope, parameter: ast.arg) -> TensorType | None:
    return _agreed(list(_Search(analysis).of_parameter(function, parameter, _MAX_DEPTH)))


def _agreed(found: list[TensorType | bool]) -> TensorType | None:
    fixed = [own for own in found if isinstance(own, TensorType)]
    is_exported = any(own.is_exported for own in fixed)
    if len({(own.dtype, own.rank) for own in fixed}) != 1:
        return None
    if not all(isinstance(own, TensorType) or (own and is_exported) for own in found):
        return None
    return replace(fixed[0], is_exported=is_exported)


class _Search:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._project = analysis, analysis.project

    def sources(self, module: Module, node: ast.AST | None, depth: int) -> Iterator[TensorType | bool]:
        """For one that fixes no type, whether it ran."""
        if node is None or not depth:
            yield False
        elif parameter := _parameter(module, node):
            yield from self.of_parameter(*parameter, depth - 1)
        elif (earlier := definitions.of(self._analysis, module, node)) is not None:
            yield from (own for source in earlier for own in self.sources(*source, depth - 1))
        else:
            yield self._spelled(module, node, depth - 1) or bool(
                self._analysis.observations.times_run(module, node)
            )

    def of_parameter(self, function: Scope, parameter: ast.arg, depth: int) -> Iterator[TensorType | bool]:
        own = graphs.of_function(self._project, function) or self._of_lambda(function)
        if specs := [found for graph in own for found in exports.specs_of(self._analysis, graph)]:
            place = [name for name in function.parameters if name.arg != function.receiver].index(parameter)
            for module, given in specs:
                yield (place < len(given) and self._of_spec(module, given[place])) or False
            if any(graph.has_signature for graph in own):
                return  # it converts or refuses whatever it is given
        found = callers.of(self._analysis, function)
        if not specs and (not found.are_known or lifetime.is_public(self._analysis, function)):
            yield False
        for module, use in found.called:
            call = callers.call_of(module, use)
            yield from self.sources(module, call and argument_for(function, parameter, call), depth)

    def _of_lambda(self, function: Scope) -> list[Graph]:
        module = function.module
        match function.node, module.parent(function.node):
            case ast.Lambda(), ast.Call(maker) as call if self._name(module, maker) == "function":
                return [Graph(function, module, call, sources=((module, maker),))]
        return []

    def _of_spec(self, module: Module, node: ast.expr) -> TensorType | None:
        match definitions.makers(self._analysis, module, node):
            case [(home, ast.Call() as spec)] if self._name(home, spec.func) == "TensorSpec":
                given = dict(zip(("shape", "dtype"), spec.args, strict=False)) | _keywords(spec)
                dtype = self._name(home, given["dtype"]) if "dtype" in given else "float32"
                rank = ranks.length(given.get("shape"))
                return TensorType(dtype, rank, is_exported=True) if dtype and rank is not None else None
        return None

    def _spelled(self, module: Module, node: ast.AST, depth: int) -> TensorType | None:
        match node:
            case ast.Call(function, [first, *rest]) if self._name(module, function) in _CONVERSIONS:
                dtype = [*rest, _keywords(node).get("dtype")][0]
                if dtype is None or len(rest) + len(node.keywords) > 1:
                    return None
                rank = ranks.of(self._analysis, module, node)
                if rank is None and last_word(function) not in ("zeros", "ones"):
                    rank = self._nesting(module, first, depth)
                name = self._name(module, dtype)
                return TensorType(name, rank) if name and rank is not None else None
            case ast.Call(function, [first, *_]) if self._name(module, function) == "expand_dims":
                return self._with_axes(module, first, 1, depth)
            case ast.Subscript(holder, index):
                parts = index.elts if isinstance(index, ast.Tuple) else [index]
                words = [self._name(module, own) or ast.unparse(own) for own in parts]
                added = sum(word in ("None", "newaxis") for word in words)
                kept = sum(isinstance(own, ast.Slice) for own in parts) + words.count("...")
                return self._with_axes(module, holder, added, depth) if added + kept == len(parts) else None
        return None

    def _with_axes(self, module: Module, node: ast.expr, added: int, depth: int) -> TensorType | None:
        match list(dict.fromkeys(self.sources(module, node, depth))):
            case [TensorType() as inner]:
                return replace(inner, rank=inner.rank + added)
        return None

    def _nesting(self, module: Module, node: ast.AST | None, depth: int) -> int | None:
        """Of Python's lists. An annotation counts for one level, since an empty list of lists has no second."""
        if not isinstance(node, ast.expr) or not depth:
            return None
        if self._analysis.value_of(module, node).only(values.NUMBERS):
            return 0
        if parameter := _parameter(module, node):
            match parameter[1].annotation:
                case ast.Subscript(sequence, ast.Name(word)) if word in _NUMBERS:
                    return 1 if last_word(sequence) in _SEQUENCES else None
        match node:
            case ast.List(items) | ast.Tuple(items) if items:
                inner = {self._nesting(module, item, depth - 1) for item in items}
                return None if len(inner) > 1 or (own := inner.pop()) is None else own + 1
            case ast.ListComp(item):
                return 1 if self._nesting(module, item, depth - 1) == 0 else None
        sources = definitions.of(self._analysis, module, node) or ()
        found = {self._nesting(*source, depth - 1) for source in sources}
        return found.pop() if len(found) == 1 else None

    def _name(self, module: Module, node: ast.expr) -> str:
        """One of TensorFlow's own top names."""
        package, _, name = (self._project.resolve(module, node) or "").partition(".")
        return name if package == "tensorflow" and "." not in name else ""


def _parameter(module: Module, node: ast.AST) -> tuple[Scope, ast.arg] | None:
    """That a name can only stand for."""
    if not isinstance(node, ast.Name) or (owner := module.scope_of(node).lookup(node.id)) is None:
        return None
    bindings = owner.bindings[node.id]
    if len(bindings) > 1 and owner is module.scope_of(node) and node.id not in flow.shared(module, owner):
        bindings = flow.reaching(module, node, bindings)
    match bindings:
        case [ast.arg() as parameter] if parameter.arg != owner.receiver:
            return owner, parameter
    return None


def _keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {str(keyword.arg): keyword.value for keyword in call.keywords}
