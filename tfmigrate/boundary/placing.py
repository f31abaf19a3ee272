"""Decide for each piece whether it runs before the graph, after it, or from inside it, with all in their order."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import failures, footprint
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.slices import Stuck
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite.refusal import Refusal


class Time(Enum):
    EARLY = auto()
    LATE = auto()
    DURING = auto()


def times(span: Span, piece: Piece) -> list[Time]:
    """Those that its kind allows, the best first."""
    if span.scene.setting.aim.in_keras:
        return [Time.DURING]
    if piece.outputs:
        return [Time.EARLY, Time.DURING]
    if piece.inputs or footprint.OUTPUT in piece.state.writes:
        return [Time.LATE, Time.EARLY, Time.DURING]
    return [Time.EARLY, Time.LATE, Time.DURING]


def require_order(span: Span, placed: Mapping[Piece, Time]) -> None:
    """Raises `Stuck` for the first piece that could tell, or make others tell, that it has moved."""
    moved = {id(fact) for piece in placed for fact in piece.facts}
    graph = [fact for fact in span.facts if id(fact) not in moved]
    for piece, time in placed.items():
        try:
            _require_plain(span, piece)
            if time is Time.DURING:
                _commute_with(span, piece, graph, footprint.VARIABLES)
            else:
                _require_free(span, piece, time, placed, graph)
        except Refusal as refusal:
            raise Stuck(piece, refusal) from None


def _require_plain(span: Span, piece: Piece) -> None:
    for fact in piece.facts:
        if isinstance(fact, facts.Call) and fact.effect in ("create", "eager"):
            raise Refusal(fact.module, fact.node, "{code} has to run eagerly, just where it stands.")
    if piece.is_own:
        _require_own_names(span, piece)


def _require_own_names(span: Span, piece: Piece) -> None:
    """In the region's own code a piece keeps its names, so nothing else in the span may count on them."""
    others = flow.bindings(*span.statements)
    own = set(piece.nodes)
    shared = {name for name, binding in others if binding not in own} & piece.bound
    live = flow.live_after(piece.module, span.statements[-1])
    needed = flow.needs(span.statements)
    for name in sorted(piece.outputs.keys() & (live | needed) | shared & (live | needed)):
        if (
            not all(span.scene.value(read).only(Kind.TENSOR) for read in piece.outputs.get(name, ()))
            or name in needed
        ):
            raise piece.refusal(f"`{name}` is needed both in the graph and as a Python value around it.")


def _require_free(
    span: Span, piece: Piece, time: Time, placed: Mapping[Piece, Time], graph: Sequence[facts.Fact]
) -> None:
    region = span.scene.region
    passes = span.may_precede if time is Time.EARLY else span.may_follow
    if piece.is_staged and (piece.state.writes or not piece.outputs):
        raise piece.refusal("A tensor decides whether it runs.")
    for check in filter(failures.is_check, piece.facts):
        if failures.is_survived(region, check):
            raise Refusal(
                check.module, check.node, "Other code can run after {code}, and would see that it came late."
            )
    if time is Time.EARLY and _has_gradient(piece):
        raise piece.refusal("A gradient may pass through what it computes.")
    if time is Time.LATE:
        _require_results(span, piece, placed)
    for other, other_time in placed.items():
        is_passed = other_time is not time and (
            passes(other.facts[0], piece.facts) or passes(other.facts[-1], piece.facts)
        )
        if is_passed and not piece.state.commutes(other.state):
            raise other.refusal("It has to keep its order with {code}.")
    passed = [fact for fact in graph if passes(fact, piece.facts)]
    _commute_with(span, piece, passed, *footprint.OF_GRAPHS)
    if piece.state.writes and failures.handled(region) and any(isinstance(f, facts.Work) for f in passed):
        raise piece.refusal("A caller handles errors, and would see it happen on the wrong side of one.")


def _has_gradient(piece: Piece) -> bool:
    return footprint.VARIABLES in piece.state.reads and any(
        isinstance(fact, facts.Work) for fact in piece.facts
    )


def _require_results(span: Span, piece: Piece, placed: Mapping[Piece, Time]) -> None:
    """Its tensors come back as the graph's results."""
    if jump := next((jump for statement in span.statements for jump in flow.jumps(statement)), None):
        raise Refusal(span.scene.module, jump, "{code} leaves no place for it after the graph.")
    for node in piece.inputs.values():
        value = span.scene.value(node)
        if value.holds(Kind.VIEW, Kind.SET) or not all(
            leaf.only(Kind.TENSOR, Kind.NONE) for leaf in value.leaves()
        ):
            raise Refusal(
                piece.module, node, "{code} may hold more than tensors, which a graph cannot return."
            )
    from_inside = {
        read
        for own, time in placed.items()
        if time is Time.DURING
        for r in own.outputs.values()
        for read in r
    }
    for guard in piece.guards:
        if from_inside.intersection(ast.walk(getattr(guard.node, "test", guard.node))):
            raise piece.refusal("A tensor decides whether it runs.")
    if span.scene.region.under_tape and any(
        span.scene.value(n).holds(values.TENSORS) for n in piece.inputs.values()
    ):
        raise piece.refusal("A tape outside the graph could not see between its results.")


def _commute_with(span: Span, piece: Piece, graph: Sequence[facts.Fact], *resources: str) -> None:
    own = piece.state.only(resources)
    if not own.reads and not own.writes:
        return
    for fact in graph:
        if not own.commutes(footprint.in_python(span.scene, [fact]).only(resources)):
            raise Refusal(fact.module, fact.node, "It has to keep its order with {code}.")
