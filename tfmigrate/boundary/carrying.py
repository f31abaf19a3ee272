"""Move all the Python out of a span, each piece by the plainest carrier that keeps what it does."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.facts import Fact
from tfmigrate.analysis.state import footprint
from tfmigrate.boundary import pieces, placing
from tfmigrate.boundary.carriers import arguments, callbacks
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.placing import Time
from tfmigrate.boundary.slices import Stuck
from tfmigrate.boundary.spans import Span
from tfmigrate.boundary.stages import Stages
from tfmigrate.rewrite import naming
from tfmigrate.rewrite.code import assign
from tfmigrate.rewrite.edit import Draft, Edit
from tfmigrate.rewrite.refusal import Refusal


def stages_of(span: Span, seeds: Sequence[Fact], unsteady: Collection[ast.AST]) -> Stages:
    """A read that the graph could have kept joins the Python too, if some of that changes what it reads."""
    scene, region = span.scene, span.scene.region
    reads = [fact for fact in span.facts if fact.node in unsteady or _is_of_an_argument(span, fact)]
    while True:
        stages = Stages(span, seeds)
        written = footprint.in_python(scene, span.during(*stages.statements)).writes - footprint.ANY
        spoiled = [
            read
            for read in reads
            if not stages.covers(read) and written & footprint.in_python(scene, [read]).reads
        ]
        spoiled = [read for read in spoiled if read not in seeds]
        if not spoiled or region.analysis.is_survey:
            return stages
        seeds = [*seeds, *spoiled]


def _is_of_an_argument(span: Span, fact: Fact) -> bool:
    is_own = isinstance(fact, facts.Read) and fact.owner is span.root.function
    return is_own and isinstance(fact, facts.Read) and fact.value.may_be(values.MUTABLE)


def preparation(stages: Stages) -> Edit | None:
    """An edit after which the span has to be looked at again."""
    return stages.isolation() or _result_named(stages)


def _result_named(stages: Stages) -> Edit | None:
    """A drain needs a place between the work of a last `return` and the return itself."""
    scene, last = stages.span.scene, stages.span.statements[-1]
    has_drain = any(not piece.outputs for piece in pieces.of(stages))
    if (
        not has_drain
        or not isinstance(last, ast.Return)
        or not last.value
        or isinstance(last.value, ast.Name)
    ):
        return None
    name = naming.variable(scene, last.value)
    return Draft(scene.module).before(last, assign(name, last.value)).replace(last.value, name).edit()


def carried(stages: Stages, may_call_back: bool) -> Edit:
    """Raises `Stuck` for a piece that has no carrier, with the reason why the plainest does not suit it."""
    options = {
        piece: [
            time for time in placing.times(stages.span, piece) if may_call_back or time is not Time.DURING
        ]
        for piece in pieces.of(stages)
    }
    if timeless := next((piece for piece, own in options.items() if not own), None):
        raise Stuck(timeless, timeless.refusal("It could only run as a callback."))
    reasons: dict[Piece, Refusal] = {}
    while True:
        placed = {piece: own[0] for piece, own in options.items()}
        try:
            edit = _written(stages.span, placed)
            break
        except Stuck as stuck:
            is_last = options[stuck.piece].pop(0) is Time.DURING
            reasons.setdefault(stuck.piece, stuck.refusal)
            if not options[stuck.piece]:
                raise Stuck(stuck.piece, stuck.refusal if is_last else reasons[stuck.piece]) from None
    try:
        return (
            _written(stages.span, joined)
            if len(joined := dict(_joined(stages, placed))) < len(placed)
            else edit
        )
    except Stuck:
        return edit


def _joined(stages: Stages, placed: Mapping[Piece, Time]) -> Iterator[tuple[Piece, Time]]:
    """Neighbours that run at the same time need only one carrier, unless both are feeds."""
    runs: list[list[Piece]] = []
    for piece, time in placed.items():
        block = piece.module.block(piece.statements[0])
        earlier = block[: block.index(piece.statements[0])][-1:]
        run = next(
            (run for run in runs if [run[-1].statements[-1]] == earlier and placed[run[-1]] is time), None
        )
        if run and not (piece.outputs and any(other.outputs for other in run)):
            run.append(piece)
        else:
            runs.append([piece])
    for run in runs:
        statements = [statement for piece in run for statement in piece.statements]
        yield (pieces.made(stages, statements) if run[1:] else run[0]), placed[run[0]]


def _written(span: Span, placed: Mapping[Piece, Time]) -> Edit:
    placing.require_order(span, placed)
    draft, promised = Draft(span.scene.module), dict(span.scene.promised)
    called_back = [piece for piece, time in placed.items() if time is Time.DURING]
    try:
        gated = {
            piece: callbacks.gate_around(piece)
            for piece in called_back
            if callbacks.needs_a_gate(span, piece)
        }
        result = arguments.carry(draft, span, placed, gated)
        for piece in called_back:
            try:
                callbacks.carry(draft, span, piece, list(placed), result.gates.get(piece))
            except Refusal as refusal:
                raise Stuck(piece, refusal) from None
    finally:
        span.scene.promised = promised
    heaviest = max(span.statements, key=span.weight)
    edit = draft.edit(_label(placed), _cost(called_back), serves=heaviest)
    return replace(edit, in_python=tuple(result.in_python), eager_when=tuple(result.eager_when))


def _label(placed: Mapping[Piece, Time]) -> str:
    verbs = {
        Time.EARLY: "moved {} before the graph",
        Time.LATE: "moved {} after it",
        Time.DURING: "called back for {}",
    }
    if Time.EARLY not in placed.values():
        verbs[Time.LATE] = "moved {} after the graph"
    groups = {time: dict.fromkeys(f"`{p.word}`" for p, own in placed.items() if own is time) for time in Time}
    return "; ".join(verbs[time].format(", ".join(words)) for time, words in groups.items() if words)


def _cost(called_back: Sequence[Piece]) -> str:
    if not called_back:
        return ""
    places = ", ".join(dict.fromkeys(str(piece.module.place(piece.statements[0])) for piece in called_back))
    return f"The graph calls back into Python at {places}, so it cannot be exported or compiled with XLA."
