"""Find the last statements of a model's `call` in which each position of a sequence is computed on its own."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Scope
from tfmigrate.analysis.state import layers
from tfmigrate.analysis.state.scene import Scene
from tfmigrate.semantics import catalog

_NEUTRAL = frozenset({"name", "dtype", "use_bias", "kernel_initializer", "bias_initializer"})
# For each layer, its settings by position, and the others with which it still keeps positions apart and draws nothing.
_LAYERS = {
    "Dense": (("units", "activation"), {"kernel_regularizer", "bias_regularizer"}),
    "Activation": (("activation",), set()),
    "ReLU": ((), set()),
    "LayerNormalization": ((), {"epsilon", "center", "scale"}),
    "MultiHeadAttention": (("num_heads", "key_dim", "value_dim"), set()),
}
_ALONG_THE_LAST_AXIS = ("softmax", "log_softmax")
_MASKING = ("mask_zero", "Masking", "compute_mask", "_keras_mask")
_SEQUENCES = frozenset({3})  # batch, position, feature


class _Mixes(Exception):
    """One position's result may depend on another's."""


@dataclass
class Tail:
    """From `start` on, the result at a position needs only that position of `name`, and all of it for `attentions`.

    `reads` are the other reads of `name`, up to where it is assigned again.
    """

    start: ast.stmt
    name: str
    reads: list[ast.Name] = field(default_factory=list)
    attentions: list[ast.Call] = field(default_factory=list)


def tail_of(scene: Scene, call: facts.Call, method: Scope) -> Tail | None:
    """The longest, if it has a layer in it."""
    body = [statement for statement in method.body if not flow.is_inert(statement)]
    inside = [fact for fact in scene.during(call) if fact.via == (*call.via, call.node)]
    for index, start in enumerate(body):
        for name in sorted(flow.needs(body[index:]) & method.bindings.keys() - {method.receiver}):
            reader = _Reader(scene, method, inside, Tail(start, name))
            try:
                reader.read(body[index:])
            except _Mixes:
                continue
            if reader.has_layer:
                return reader.tail
        if flow.jumps(start):
            break  # what it returns would have every position
    return None


class _Reader:
    def __init__(self, scene: Scene, method: Scope, inside: list[facts.Fact], tail: Tail) -> None:
        self._scene, self._method, self._inside = scene, method, inside
        self._narrowed: set[str] = set()
        self.tail, self.has_layer = tail, False

    def read(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value) if self._method.lookup(name) is self._method:
                    self._follow(value)
                    self._narrowed.add(name)
                case ast.Return(ast.expr() as value):
                    self._follow(value)
                    return
                case _:
                    break
        raise _Mixes

    def _follow(self, node: ast.expr) -> None:
        match node:
            case ast.Name(name) if name in self._narrowed:
                pass
            case ast.Name() if self._is_whole(node):
                self.tail.reads.append(node)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() | ast.Div(), right):
                for operand in [side for side in (left, right) if not self._is_number(side)] or [left]:
                    self._follow(operand)
            case ast.Call(_, [first, *_]):
                self._follow_call(node)
                self._follow(first)
            case _:
                raise _Mixes

    def _is_whole(self, node: ast.expr) -> bool:
        return getattr(node, "id", "") == self.tail.name and self.tail.name not in self._narrowed

    def _is_apart(self, node: ast.expr) -> bool:
        return flow.reads(node).isdisjoint({self.tail.name, *self._narrowed})

    def _is_number(self, node: ast.expr) -> bool:
        value = self._scene.region.analysis.value_of(self._method.module, node)
        return value.only(values.NUMBERS) and self._is_apart(node)

    def _follow_call(self, node: ast.Call) -> None:
        calls = [fact for fact in self._inside if isinstance(fact, facts.Call) and fact.node is node]
        if not calls or not all(call.args and _is_sequence(call.args[0]) for call in calls):
            raise _Mixes
        for call in calls:
            if call.name == "()" and call.receiver:
                self._follow_layer(node, call.receiver)
            elif not self._is_op_by_position(node, call):
                raise _Mixes

    def _is_op_by_position(self, node: ast.Call, call: facts.Call) -> bool:
        word = call.name.rpartition(".")[2] if call.name.startswith("tensorflow.") else ""
        if word == "matmul" and len(call.args) == 2 and call.keywords.keys() <= {"transpose_b"}:
            self.has_layer = True  # a head that shares the embedding's table
            return call.args[1].ranks == {2} and self._is_apart(node.args[1])
        return word in (*catalog.ELEMENTWISE, *_ALONG_THE_LAST_AXIS) and len(call.arguments) == 1

    def _follow_layer(self, node: ast.Call, layer: Value) -> None:
        self.has_layer = True
        kind = next((kind for kind in _LAYERS if layers.is_only(layer, kind)), None)
        if kind is None or not self._is_made_plainly(node.func, kind):
            raise _Mixes
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        training = keywords.pop("training", None)
        if training and not self._is_apart(training):
            raise _Mixes
        if kind == "MultiHeadAttention":
            self._follow_attention(node, keywords)
        elif keywords or len(node.args) != 1:
            raise _Mixes

    def _follow_attention(self, node: ast.Call, keywords: dict[str | None, ast.expr]) -> None:
        causal = keywords.pop("use_causal_mask", None)
        if (causal and not isinstance(causal, ast.Constant)) or not keywords.keys() <= {"value", "key"}:
            raise _Mixes
        if not all(map(self._is_whole, [*node.args[1:], *keywords.values()])):
            raise _Mixes
        # Keras carries a mask on the tensor, and a slice would lose it.
        if any(self._scene.project.mentioning(self._method.module, word) for word in _MASKING):
            raise _Mixes
        self.tail.attentions.append(node)

    def _is_made_plainly(self, layer: ast.expr, kind: str) -> bool:
        by_position, others = _LAYERS[kind]
        makers = layers.makers(self._scene.region.analysis, self._method.module, layer)
        for module, maker in makers:
            given = dict(zip(by_position, maker.args, strict=False))
            given |= {keyword.arg or "": keyword.value for keyword in maker.keywords}
            if len(maker.args) > len(by_position) or any(isinstance(a, ast.Starred) for a in maker.args):
                return False
            if not given.keys() <= {*by_position, *others, *_NEUTRAL}:
                return False
            activation = given.get("activation")
            if activation and not self._scene.region.analysis.value_of(module, activation).only(
                Kind.STR, Kind.NONE
            ):
                return False
        return bool(makers)


def _is_sequence(value: Value) -> bool:
    return value.only(Kind.TENSOR) and not value.forms and value.ranks == _SEQUENCES
