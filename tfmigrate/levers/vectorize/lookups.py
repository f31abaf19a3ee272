"""The items of a tensor that a loop takes by its indices, all at once."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import nonnegative, ranks
from tfmigrate.levers.vectorize import meanings, numbers
from tfmigrate.levers.vectorize.meanings import Index, Names
from tfmigrate.levers.vectorize.shapes import Batch, Rank
from tfmigrate.levers.vectorize.sheet import Sheet, Unsuitable
from tfmigrate.levers.vectorize.turns import Turns, size_of
from tfmigrate.rewrite.code import Part, Text, code
from tfmigrate.semantics import catalog


def rank_of(sheet: Sheet, tensor: ast.expr) -> Rank:
    known = ranks.of(sheet.scene.region.analysis, sheet.module, tensor)
    return Rank(0, tensor) if known is None else Rank(known)


def gather(sheet: Sheet, tensor: Part, indices: Part, has_gradient: bool) -> Part:
    # The gradient of a gather is sparse, where the loop's was dense. A slice makes it dense again.
    pattern = (
        "tf.gather({tensor}[:], {at})" if sheet.is_taped and has_gradient else "tf.gather({tensor}, {at})"
    )
    return code(pattern, tensor=tensor, at=indices)


def rows(turns: Turns, tensor: ast.expr, index: Index) -> Batch:
    """Those that a loop goes over."""
    sheet, level = turns.sheet, turns.level(index)
    rank = rank_of(sheet, tensor).shifted(-1)
    if turns.is_one_range and sheet.value(tensor).only(values.TENSORS):
        is_whole = level.limit.is_(size_of(tensor), 0)
        return Batch(tensor if is_whole else code("{rows}[:{count}]", rows=tensor, count=turns.count), rank)
    at = turns.array(index)
    if sheet.scene.setting.aim.compiled and not turns.stays_below(index, size_of(tensor)):
        at = _checked(code("len({tensor})", tensor=tensor), at)
    return Batch(gather(sheet, tensor, at, _has_gradient(sheet, tensor)), rank)


def parts(sheet: Sheet, node: ast.expr, names: Names) -> tuple[ast.expr, list[ast.expr]] | None:
    """The tensor and the indices of `x[i]`, `x[i, j]`, `x[i][j]` or `x[:, i]`."""
    if not isinstance(node, ast.Subscript):
        return None
    given = list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
    while len(given) > 1 and _is_all(given[-1]):
        given.pop()
    counted = given[1:] if len(given) == 2 and _is_all(given[0]) else given
    if not all(_is_an_index(sheet, index, names) for index in counted):
        return None
    if meanings.varies(node.value, names):
        inner = parts(sheet, node.value, names)
        is_chain = inner and counted is given and not _is_all(inner[1][0])
        return (inner[0], [*inner[1], *given]) if inner and is_chain else None
    return (node.value, given) if any(meanings.varies(index, names) for index in counted) else None


def items(turns: Turns, tensor: ast.expr, given: list[ast.expr], names: Names) -> Batch:
    sheet, value = turns.sheet, turns.sheet.value(tensor)
    is_list_of_ints = value.only(Kind.LIST, Kind.TUPLE) and bool(value.item and value.item.only(Kind.INT))
    if flow.reads(tensor) & names.keys() or not (value.only(values.TENSORS, Kind.ARRAY) or is_list_of_ints):
        raise Unsuitable("{code} is not a tensor, whose rows could be gathered.", tensor)
    rank, has_gradient = rank_of(sheet, tensor), _has_gradient(sheet, tensor)
    rank = Rank(1) if is_list_of_ints else rank
    match given:
        case [ast.Name(name)] if isinstance(index := names[name], Index) and _takes_all(turns, tensor, index):
            return rows(turns, tensor, index)
        case [only]:
            return Batch(
                gather(sheet, tensor, _at(turns, tensor, 0, only, names), has_gradient), rank.shifted(-1)
            )
        case [first, second] if _is_all(first):
            turned = code("tf.einsum({axes}, {tensor})", axes=Text("ab...->ba..."), tensor=tensor)
            return Batch(gather(sheet, turned, _at(turns, tensor, 1, second, names), False), rank.shifted(-1))
    at = [_at(turns, tensor, axis, index, names) for axis, index in enumerate(given)]
    if not all(meanings.varies(index, names) for index in given):
        stacked = code("np.stack(np.broadcast_arrays({at}), 1)", at=at)
    else:
        stacked = code("np.stack([{at}], 1)", at=at)
    return Batch(code("tf.gather_nd({tensor}, {at})", tensor=tensor, at=stacked), rank.shifted(-len(given)))


def _takes_all(turns: Turns, tensor: ast.expr, index: Index) -> bool:
    level = turns.level(index)
    return turns.is_one_range and level.is_plain and level.limit.is_(size_of(tensor), 0)


def _at(turns: Turns, tensor: ast.expr, axis: int, index: ast.expr, names: Names) -> Part:
    sheet, at = turns.sheet, turns.numbers.of(index, names)
    own = names.get(index.id) if isinstance(index, ast.Name) else None
    is_in_range = not axis and isinstance(own, Index) and turns.stays_below(own, size_of(tensor))
    needs_no_check = not sheet.scene.setting.aim.compiled and nonnegative.never_negative(
        sheet.scene, sheet.module, index
    )
    if is_in_range or needs_no_check:
        return at
    return _checked(code("{x}.shape[{axis}]" if axis else "len({x})", x=tensor, axis=axis), at)


def _checked(size: Part, indices: Part) -> Part:
    """NumPy counts a negative index from the end, which `tf.gather` does not, and checks it, which XLA does not."""
    return code("np.arange({size})[{indices}]", size=size, indices=indices)


def _is_an_index(sheet: Sheet, node: ast.expr, names: Names) -> bool:
    is_known = numbers.is_static(sheet, node, names) or not (
        meanings.varies(node, names) or sheet.value(node).staged
    )
    return is_known and numbers.is_whole(sheet, node, names)


def _is_all(node: ast.expr) -> bool:
    return isinstance(node, ast.Slice) and not (node.lower or node.upper or node.step)


def _has_gradient(sheet: Sheet, tensor: ast.expr) -> bool:
    return may_have_a_gradient(sheet, tensor) and sheet.value(tensor).only(values.TENSORS)


def may_have_a_gradient(sheet: Sheet, node: ast.AST) -> bool:
    value = sheet.value(node)
    is_whole = bool(value.dtypes) and not any(
        own in catalog.FLOATS or "complex" in own for own in value.dtypes
    )
    return not value.only(values.NUMBERS, Kind.ARRAY, Kind.DTYPE) and not is_whole
