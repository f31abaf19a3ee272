"""The forms in which an argument can carry a piece, and the names that each needs."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from enum import Enum, auto

from tfmigrate.boundary.carriers import parameters
from tfmigrate.boundary.feeds import Form
from tfmigrate.boundary.outward import Outward
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.slices import Stuck
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite import naming


class Way(Enum):
    VALUE = auto()  # one value serves the whole call
    SEQUENCE = auto()  # the graph takes one after another
    RECORD = auto()  # the graph hands tensors to a function
    FLAG = auto()  # nothing crosses, and the callee only has to leave it out
    DIRECT = auto()  # it uses the region's own names as they are


@dataclass
class Carrier:
    piece: Piece
    way: Way
    forms: dict[str, Form]
    parameter: str = ""  # in the callees
    holder: str = ""  # in the region: the value, or the list
    is_kept: bool = False  # the piece also stays where it is, for calls that pass nothing
    is_invariant: bool = False
    wrapper: ast.If | None = None  # that an earlier plan put around it


def of_wrapper(wrapper: ast.If) -> Way:
    match wrapper.test, wrapper.orelse:
        case ast.Name(), _:
            return Way.FLAG
        case _, [ast.Expr()]:
            return Way.RECORD
        case _, [ast.Assign(_, ast.Call())]:
            return Way.SEQUENCE
    return Way.VALUE


def name(span: Span, names: Outward, carrier: Carrier) -> None:
    """Choose its holder and its parameter."""
    piece, word = carrier.piece, carrier.piece.word
    scopes = [span.root.function, *parameters.functions(span, piece)]

    def free(*ideas: str) -> str:
        chosen = naming.free(span.scene, scopes, ideas, names.taken)
        names.taken.add(chosen)
        return chosen

    if carrier.parameter:
        holder = carrier.parameter.removeprefix("record_")
        carrier.holder = names.fresh(naming.plural(holder) if carrier.way is Way.RECORD else holder)
        for function in scopes[1:]:
            if carrier.parameter in function.bindings.keys() - {own.arg for own in function.parameters}:
                raise Stuck(
                    piece,
                    piece.refusal(f"`{carrier.parameter}` means something else in {function.name}."),
                )
    elif carrier.way is Way.VALUE:
        others = [scope for scope in scopes if scope is not piece.function]
        is_only_here = set(piece.function.bindings[word]) <= set(piece.nodes)
        is_free = naming.free(span.scene, others, [word], names.taken) == word
        carrier.holder = word if is_only_here and is_free else free(f"current_{word}", f"given_{word}")
        names.taken.add(carrier.holder)
    elif carrier.way is Way.SEQUENCE:
        carrier.holder = free(naming.plural(word), f"{word}_values")
    elif carrier.way is Way.RECORD:
        is_input = word in piece.inputs
        carrier.holder = names.fresh(*[naming.plural(word)] * is_input, f"{word}_values", f"{word}_tensors")
        carrier.parameter = free(f"record_{word}", f"keep_{word}")
    elif carrier.way is Way.FLAG:
        carrier.parameter = free(*["verbose"] * (word == "log"), f"update_{word}", f"updates_{word}")
    carrier.parameter = carrier.parameter or carrier.holder
