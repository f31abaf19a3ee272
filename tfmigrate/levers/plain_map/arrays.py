"""Write a function of NumPy arrays as one of tensors, with the dtypes that NumPy gave each value."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.rewrite.code import Part, code, library, swapped
from tfmigrate.rewrite.edit import Edit
from tfmigrate.rewrite.refusal import Refusal, refusing
from tfmigrate.rules.leaves_tensorflow import twins
from tfmigrate.semantics import catalog

_STEPWISE = ("floor", "ceil", "sign")


@refusing
def as_tensors(scene: Scene) -> Edit:
    calls = list(scene.walk.of(facts.Call))
    if other := next((own for own in calls if own.via or own.effect != "pure"), None):
        raise Refusal(other.module, other.node, "{code} is not plain NumPy of this function's own.")
    if not calls:
        raise Refusal(scene.module, scene.region.node, "It makes no call of NumPy.")
    function = _Function(scene, calls[0])
    for statement in scene.region.body:
        try:
            function.rewrite(statement)
        except twins.Untranslatable:
            raise Refusal(scene.module, statement, "{code} has no twin in TensorFlow.") from None
    return function.draft.edit(f"wrote {scene.region.name} in TensorFlow")


class _Function(twins.Translator):
    """Every array that comes from a parameter becomes a tensor."""

    def __init__(self, scene: Scene, call: facts.Call) -> None:
        super().__init__(scene, call)
        self._names = {parameter.arg for parameter in scene.region.scope.parameters}
        self._names.discard(scene.region.scope.receiver or "")
        self._computed: dict[str, ast.expr] = {}  # the names that no longer hold what the dataset gave

    def rewrite(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], value) if self._names & flow.reads(value):
                self._replace(value)
                self._names.add(name)
                self._computed[name] = value
            case ast.Assign([ast.Name(name)], value) if name not in self._names:
                if not self._scene.value(value).only(values.NUMBERS, Kind.ARRAY):
                    raise twins.Untranslatable
            case ast.Return(ast.expr() as value):
                for result in value.elts if isinstance(value, ast.Tuple) else [value]:
                    self._replace(result)
            case _:
                raise twins.Untranslatable

    def _replace(self, value: ast.expr) -> None:
        parts = (
            own for own in ast.walk(value) if isinstance(own, ast.expr) and self._names & flow.reads(own)
        )
        self._tainted |= {own for own in parts if self._scene.value(own).only(Kind.ARRAY)}
        if value not in self._tainted:
            raise twins.Untranslatable
        if (new := self._written(value, self._dtype(value))) is not value:
            self.draft.replace(value, new)

    def _written(self, node: ast.expr, dtype: str) -> Part:
        if node not in self._tainted and self._names & flow.reads(node):
            raise twins.Untranslatable
        return super()._written(node, dtype)

    def _as_tensor(self, node: ast.expr) -> Part:
        if self._turns_on_rounding(node) or self._is_shifted(self._shifted(node)):
            raise twins.Untranslatable
        match node:
            case ast.Subscript(holder, index) if self._is_basic(index):
                return swapped(node, {holder: self._written(holder, self._dtype(holder))}.get)
            case ast.BinOp(left, ast.Pow(), ast.Constant(2)):
                return code("tf.square({x})", x=self._written(left, self._dtype(node)))
            case ast.Call(ast.Attribute(holder) as method) if last_word(method) == "astype":
                # The cast stays even where the run needed none, since other data may.
                subject = self._written(holder, self._dtype(holder))
                return code("tf.cast({x}, {dtype})", x=subject, dtype=library(self._dtype(node)))
        return super()._as_tensor(node)

    def _turns_on_rounding(self, node: ast.expr) -> bool:
        """A graph may round a float in its last place otherwise, which a threshold would make a whole step."""
        is_stepwise = isinstance(node, ast.Call) and last_word(node.func) in _STEPWISE
        if not is_stepwise and self._dtype(node) in catalog.FLOATS:
            return False
        inner = (own for own in ast.walk(node) if own is not node and own in self._tainted)
        rounded = (own for own in inner if not isinstance(own, ast.Name) or own.id in self._computed)
        return any(isinstance(own, ast.expr) and self._dtype(own) in catalog.FLOATS for own in rounded)

    def _shifted(self, node: ast.expr | None) -> ast.expr | None:
        """The array to which this adds a constant. The graph optimiser would join two such constants first."""
        match node:
            case ast.BinOp(left, ast.Add() | ast.Sub(), right) if (left in self._tainted) != (
                right in self._tainted
            ):
                return left if left in self._tainted else right
        return None

    def _is_shifted(self, node: ast.expr | None) -> bool:
        return self._shifted(self._computed.get(node.id) if isinstance(node, ast.Name) else node) is not None

    def _is_basic(self, index: ast.expr) -> bool:
        """Slices, numbers and new axes mean the same to a tensor."""
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        return not self._names & flow.reads(index) and all(
            isinstance(own, ast.Slice | ast.Constant) or self._scene.value(own).only(Kind.INT, Kind.NONE)
            for own in parts
        )
