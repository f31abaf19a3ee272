"""Give each function on the way to a piece one more parameter, and each call on that way the argument."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import callers, lifetime
from tfmigrate.boundary import outward
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.spans import Frame, Span
from tfmigrate.rewrite.code import Keyword, Part
from tfmigrate.rewrite.edit import Draft
from tfmigrate.rewrite.refusal import Refusal, refusing

_PLAIN_DECORATORS = ("staticmethod", "classmethod", "override", "with_name_scope")


def way(piece: Piece) -> list[Frame]:
    return list(dict.fromkeys(frame for last in piece.frames for frame in last.chain))


def functions(span: Span, piece: Piece) -> list[Scope]:
    """With every override that one of the calls may reach."""
    return list(dict.fromkeys(function for frame in way(piece) for function in _targets(span, frame)))


def can_be_added(span: Span, piece: Piece) -> bool:
    return not isinstance(refusing(functions)(span, piece), Refusal)


def _targets(span: Span, frame: Frame) -> list[Scope]:
    assert frame.caller and frame.call
    module, call = frame.caller.function.module, frame.call
    found = outward.targets(span, module, call) if isinstance(call, ast.Call) else []
    if frame.function not in found:
        raise Refusal(module, call, f"A library stands between {{code}} and {frame.function.qualname}.")
    for function in found:
        is_plain = sum(map(function.has_decorator, _PLAIN_DECORATORS)) == len(function.decorators)
        if not isinstance(function.node, ast.FunctionDef) or not is_plain:
            raise Refusal(function.module, function.node, f"{function.qualname} cannot be given a parameter.")
    return found


def has_other_callers(span: Span, piece: Piece) -> bool:
    """They pass nothing, and so the piece has to stay where it is for them."""
    analysis, calls = span.scene.region.analysis, {frame.call for frame in way(piece)}
    for function in dict.fromkeys(frame.function for frame in way(piece)):
        found = callers.of(analysis, function)
        if not found.are_known or lifetime.is_public(analysis, function):
            return True
        if any(module.parent(node) not in calls for module, node in found.called):
            return True
    return len(functions(span, piece)) > len({frame.function for frame in way(piece)})


def layers(span: Span, pieces: Iterable[Piece]) -> Iterator[Frame]:
    """The frames that Keras enters."""
    for frame in dict.fromkeys(frame for piece in pieces for frame in way(piece)):
        callee = span.scene.value(getattr(frame.call, "func", span.statements[0]))
        if frame.function.name == "call" and callee.may_be(Kind.LAYER):
            yield frame


def add(draft: Draft, span: Span, piece: Piece, name: str, default: Part | None, argument: Part) -> None:
    """`argument` is what the region's own calls pass."""
    for function in functions(span, piece):
        assert isinstance(function.node, ast.FunctionDef)
        if all(parameter.arg != name for parameter in function.parameters):
            parameter = name if default is None else Keyword(name, default)
            draft.in_module(function.module).add_parameter(function.node, parameter)
    for frame in way(piece):
        assert frame.caller and isinstance(frame.call, ast.Call)
        if all(keyword.arg != name for keyword in frame.call.keywords):
            given = name if frame.caller.caller else argument
            draft.in_module(frame.caller.function.module).add_argument(frame.call, Keyword(name, given))
