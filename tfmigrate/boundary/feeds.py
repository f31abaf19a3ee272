"""The form in which a Python value enters a graph: as a tensor, or as a key that picks a trace."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfmigrate.analysis.interpreter import facts, values
from tfmigrate.analysis.interpreter.library import dtypes
from tfmigrate.analysis.interpreter.signatures import argument_for
from tfmigrate.analysis.interpreter.values import Kind, Value
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.program.module import Module
from tfmigrate.analysis.program.nodes import last_word
from tfmigrate.analysis.program.scopes import Scope
from tfmigrate.analysis.state import footprint, tapes
from tfmigrate.boundary import conversions, outward, stages
from tfmigrate.boundary.pieces import Piece
from tfmigrate.boundary.spans import Span
from tfmigrate.rewrite.refusal import Refusal
from tfmigrate.semantics import catalog

_DATA = values.NUMBERS | {Kind.ARRAY}
_KEYS = values.KERAS | {Kind.BOOL, Kind.INT, Kind.STR, Kind.NONE, Kind.FUNCTION, Kind.LIBRARY, Kind.OBJECT}


@dataclass(frozen=True)
class Form:
    """`pattern` has `{value}` and `{tf}` in it. `dtype` is None where no tensor can stand for the value."""

    pattern: str
    dtype: str | None
    value: Value
    casts: tuple[facts.Use, ...] = ()  # where it has to be given the dtype of the tensor that it meets

    def of(self, value: str, tf: str) -> str:
        return self.pattern.format(value=value, tf=tf)


def form(span: Span, piece: Piece, name: str, others: Sequence[Piece]) -> Form:
    reads = piece.outputs[name]
    value = values.join_all(map(span.scene.value, reads))
    if value.only(Kind.TENSOR):
        _require_no_gradient(span, piece)
        return Form("{value}", value.dtype if _is_new(piece) else None, value)
    if value.only(Kind.TENSOR, Kind.VARIABLE) and value.may_be(Kind.TENSOR) and _is_no_source(span, piece):
        _require_no_gradient(span, piece)
        return Form("{value}", None, value)
    is_nested = any(isinstance(piece.module.parent(read), ast.List | ast.Tuple) for read in reads)
    is_unusual = value.only(Kind.TENSOR, Kind.ARRAY) and (is_nested or value.may_be(Kind.TENSOR))
    if is_unusual and all(_goes_to_a_layer(span, piece.module, read) for read in reads):
        _require_no_gradient(span, piece)
        return Form("{value}", None, value)
    if value.only(_DATA) and all(_goes_back_to_keras(span, piece, read) for read in reads):
        own = dtypes.as_tensor(value)
        return Form("{value}", next(iter(own)) if len(own) == 1 else "float32", value)
    uses = [use for read in reads for use in _uses(span, piece.function, read)]
    roles = {use.role if use else None for use in uses} - {"shape"}
    if roles == {"test"} and not value.has_tensor:
        return _of_test(span, piece, reads, value, others)
    is_data = value.only(_DATA) or (
        value.only(Kind.LIST) and all(leaf.only(_DATA) for leaf in value.leaves())
    )
    if is_data and roles and roles <= {"operand", "data"}:
        return _of_data(span, value, [use for use in uses if use and use.role != "shape"])
    # The outcomes of several draws in one call multiply.
    is_redrawn = (
        any(getattr(fact, "effect", "") == "random" for fact in piece.facts) and not piece.runs_at_most_once
    )
    if value.only(_KEYS) and (value.only(Kind.BOOL) or not (value.varies or is_redrawn)):
        return Form("{value}", None, value)
    use = next((use for use in uses if use and use.role not in ("operand", "data")), None)
    module, node = (use.module, use.node) if use else (piece.module, reads[0])
    user = module.parent(node) or node
    raise Refusal(module, user, "{code} needs it as a Python value, and each new one would be traced again.")


def _is_new(piece: Piece) -> bool:
    """It makes its tensors of Python's data, and takes none from an object."""
    return not any(isinstance(fact, facts.Read) and fact.value.has_tensor for fact in piece.facts)


def _goes_to_a_layer(span: Span, module: Module, node: ast.AST) -> bool:
    """Keras makes a tensor of each array in a layer's first argument, just as a graph does of its own."""
    match outer := module.parent(node):
        case ast.List() | ast.Tuple():
            return _goes_to_a_layer(span, module, outer)
        case ast.Call(layer, [first, *_]) if first is node:
            callee = span.scene.value(layer)
            classes = span.scene.project.classes(callee.refs)
            return callee.only(Kind.LAYER) and not any(
                span.scene.project.member(own, "__call__") for own in classes
            )
    return False


def _goes_back_to_keras(span: Span, piece: Piece, node: ast.AST) -> bool:
    """Keras makes a tensor of its own dtype of what a metric gives, and a number of what a step logs."""
    outer = piece.module.parent(node)
    if isinstance(outer, ast.Dict) and node in outer.values:
        outer = piece.module.parent(outer)
    is_returned = span.scene.setting.aim.in_keras and piece.is_own and isinstance(outer, ast.Return)
    return is_returned and not span.scene.region.analysis.call_sites(piece.function)


def _is_no_source(span: Span, piece: Piece) -> bool:
    """To a tape, a variable that is passed is another than the same one captured. Each gradient lists others."""
    words = {
        last_word(fact.node) for fact in piece.facts if isinstance(fact, facts.Read) and fact.value.has_tensor
    }
    for call in (fact for fact in span.facts if isinstance(fact, facts.Call) and fact.name == ".gradient"):
        match call.node:
            case ast.Call(_, [_, ast.List(sources) | ast.Tuple(sources), *_]):
                if all(isinstance(own, ast.Attribute) and own.attr not in words for own in sources):
                    continue
        return False
    return not span.scene.region.under_tape


def _require_no_gradient(span: Span, piece: Piece) -> None:
    """Ops that leave the tape are not recorded, and an argument is another tensor to it."""
    is_computed = any(isinstance(fact, facts.Work) for fact in piece.facts)
    uses = [fact for fact in piece.facts if isinstance(fact, facts.Use) and fact.role in ("operand", "data")]
    takes_tensors = any(
        use.value.has_tensor and not use.value.from_shape and not _is_measured(use) for use in uses
    )
    is_watched = any(tapes.watched(span.scene, span.statements)) and not _is_new(piece)
    if is_watched or (is_computed and takes_tensors):
        raise piece.refusal("A gradient may pass through its result.")


def _is_measured(use: facts.Use) -> bool:
    user = use.module.parent(use.node)
    return getattr(getattr(user, "func", None), "attr", "") in catalog.SHAPE_OPS


def _uses(span: Span, function: Scope, read: ast.Name) -> Iterator[facts.Use | None]:
    """Also in the functions that it is passed to. None stands for one that cannot be followed."""
    module = function.module
    own: list[facts.Use | None] = [fact for fact in span.at(read) if isinstance(fact, facts.Use)]
    call = module.parent(read)
    call = module.parent(call) if isinstance(call, ast.keyword) else call
    callees = outward.targets(span, module, call) if isinstance(call, ast.Call) else []
    if not callees or not isinstance(call, ast.Call):
        yield from own or [None]
        return
    for callee in callees:
        given = [
            parameter for parameter in callee.parameters if argument_for(callee, parameter, call) is read
        ]
        yield from () if given else [None]
        for parameter in given:
            for inner in _reads_of(callee.module, callee, parameter):
                yield from _uses(span, callee, inner) if inner in span.scene.walk.values else ()


def _reads_of(module: Module, function: Scope, parameter: ast.arg) -> Iterator[ast.Name]:
    for node in module.index.names.get(parameter.arg, ()):
        is_read = isinstance(node.ctx, ast.Load) or isinstance(module.parent(node), ast.AugAssign)
        if is_read and module.scope_of(node).lookup(node.id) is function:
            if parameter in flow.reaching(module, node, function.bindings[node.id]):
                yield node


def _of_test(span: Span, piece: Piece, reads: list[ast.Name], value: Value, others: Sequence[Piece]) -> Form:
    """Each outcome of a key costs a trace, so draws that are made many times a call become tensors."""
    pattern = "{value}" if value.only(Kind.BOOL) and not piece.state.writes else "bool({value})"
    choices = [piece.module.parent(read) for read in reads]
    can_be_staged = all(_can_be_staged(span, choice, others) for choice in choices)
    if can_be_staged and piece.state.writes and not piece.runs_at_most_once:
        pattern = "{tf}.constant(" + pattern + ")"
    return Form(pattern, "bool" if can_be_staged else None, values.of(Kind.BOOL))


def _can_be_staged(span: Span, choice: ast.AST | None, pieces: Sequence[Piece]) -> bool:
    """A variable on the side that is not taken would get a gradient of zeros, where it had None."""
    if not isinstance(choice, ast.If | ast.IfExp) or (isinstance(choice, ast.If) and flow.jumps(choice)):
        return False
    inside = span.during(choice)
    own = footprint.of_facts(span.scene, inside)
    is_taped = any(fact.taped for fact in inside) or span.scene.region.under_tape
    has_python = any(guard.node is choice for piece in pieces for guard in piece.guards)
    return not has_python and not (is_taped and footprint.VARIABLES in own.reads | own.writes)


def _of_data(span: Span, value: Value, uses: list[facts.Use]) -> Form:
    """The conversion that TensorFlow would have made itself."""
    own = dtypes.as_tensor(value)
    natural = next(iter(own)) if len(own) == 1 else None
    wanted = {use.partner.dtype if use.partner else natural for use in uses}
    if value.only(Kind.ARRAY) and natural and wanted == {natural} and value.ranks and 0 not in value.ranks:
        return Form("{value}", natural, value)
    if all(use.role == "data" for use in uses):
        return Form("{tf}.constant({value})", natural, value)
    if len(wanted) == 1 and (dtype := wanted.pop()):
        return Form("{tf}.constant({value}, {tf}." + dtype + ")", dtype, value)
    operands = tuple(use for use in uses if use.role == "operand")
    if len(operands) < len(uses) or not all(conversions.dtype_at(span.scene, use) for use in operands):
        raise Refusal(uses[0].module, uses[0].node, "The dtype that {code} takes is not known.")
    widest = "int64" if own and own.isdisjoint(catalog.FLOATS) else "float64"
    return Form("{tf}.constant({value}, {tf}." + widest + ")", widest, value, operands)


def is_harmless(piece: Piece) -> bool:
    """It cannot fail where the loop around it makes no turn."""
    for fact in piece.facts:
        match fact, fact.node:
            case facts.Operation(operator="Div" | "FloorDiv" | "Mod", operands=[_, divisor]), _:
                if not divisor.is_constant:
                    return False
            case facts.Operation(operator="Subscript"), ast.Subscript(_, key):
                if not isinstance(getattr(key, "value", None), str):
                    return False
            case facts.Call(), _ if not (fact.name in catalog.TOTAL_ON_NUMBERS or stages.is_conversion(fact)):
                return False
            case facts.Call(name="builtins.min" | "builtins.max", args=[_]), _:
                return False
    return True
