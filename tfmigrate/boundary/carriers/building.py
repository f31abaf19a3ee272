"""Keras 3 runs a layer's `call` once more to build it, with its draws and effects. A first call has to keep them."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.boundary import slices
from tfmigrate.boundary.carriers import parameters
from tfmigrate.boundary.outward import Outward
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.slices import Stuck
from tfmigrate.boundary.spans import Frame, Span
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.refusal import Refusal


def test_for_built(span: Span, draft: Draft, repeated: Sequence[Piece]) -> str:
    """Of the outermost layers whose first call would run one of the pieces twice. Raises `Stuck`."""
    twice = [frame for frame in parameters.layers(span, repeated) if may_run_twice(span, frame)]
    tests = []
    for frame in (frame for frame in twice if not set(frame.chain[:-1]) & set(twice)):
        assert frame.caller and isinstance(frame.call, ast.Call)
        inside = [piece for piece in repeated if frame in parameters.way(piece)]
        _require_same_pass(span, frame, inside)
        try:
            layers = slices.every(span, Outward(span, draft), frame.caller, frame.call.func)
        except Refusal as refusal:
            raise Stuck(inside[0], refusal) from None
        item, _, loops = layers[1:-1].partition(" for ")
        tests.append(f"all({item}.built for {loops})" if layers.startswith("[") else f"{layers}.built")
    return " and ".join(dict.fromkeys(tests))


def _require_same_pass(span: Span, frame: Frame, inside: Sequence[Piece]) -> None:
    """The pass that builds ends where Python first asks for a tensor's value. It would go on past a `tf.cond`."""
    assert frame.call
    tests = (
        fact
        for fact in span.at(frame.call)
        if isinstance(fact, facts.Branch) or (isinstance(fact, facts.Iteration) and fact.is_staged)
    )
    if (test := next(tests, None)) is None:
        return
    for piece in sorted(inside, key=lambda piece: span.position(piece.facts[0])):
        takes_a_value = any(getattr(fact, "effect", "") == "leave" for fact in piece.facts)
        if takes_a_value and not piece.is_staged:
            return
        if piece.state.writes and (piece.is_staged or span.may_precede(test, piece.facts)):
            reason = "Keras builds this layer by running it as far as {code}, and would then run more of its Python."
            raise Stuck(piece, Refusal(test.module, getattr(test.node, "test", test.node), reason))


def may_run_twice(span: Span, frame: Frame) -> bool:
    """It does if it holds layers and has no `build`."""
    analysis, project = span.scene.region.analysis, span.scene.project
    if analysis.observations.has_keras_2_layer:
        return False
    callee = span.scene.value(getattr(frame.call, "func", span.statements[0]))
    for cls in project.classes(callee.refs):
        family = [base for base in project.bases(cls) if isinstance(base, Scope)]
        stored = {
            node.attr
            for base in family
            for node in base.module.index.stored_attributes
            if base.module.scope_of(node).host.owner_class is base
        }
        held = (analysis.value_of_attribute(cls.module, callee, name) for name in stored)
        if not project.method(cls, "build") and "built" not in stored:
            if any(value.holds(values.KERAS, Kind.UNKNOWN) for value in held):
                return True
    return False
