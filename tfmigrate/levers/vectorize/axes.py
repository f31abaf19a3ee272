"""Read a loop's header as an axis: rows of tensors, indices, or pairs of indices."""

from __future__ import annotations

import ast

from tfmigrate.analysis.interpreter import values
from tfmigrate.analysis.interpreter.values import Kind
from tfmigrate.analysis.program import flow
from tfmigrate.analysis.state import counting, spelling
from tfmigrate.levers.vectorize.batching import Axis, Batch, Unsuitable
from tfmigrate.rewrite.code import Part, assign, code, signature

_NO_PAIRS = "The two loops do not count over a square, a rectangle or a triangle."


def bind(axis: Axis, target: ast.expr, over: ast.expr) -> None:
    """Set the axis up for `for target in over`."""
    name = axis.scene.project.resolve(axis.module, over.func) if isinstance(over, ast.Call) else None
    match name, target, over:
        case "builtins.range", ast.Name(index), _ if count := counting.of_range(
            axis.scene, axis.module, over
        ):
            _bind_range(axis, index, count.bounds)
        case "builtins.enumerate", ast.Tuple([ast.Name(index), item]), ast.Call(_, [items, *rest], keywords):
            bind(axis, item, items)
            axis.indices[index] = _counting(axis.count, [*rest, *(keyword.value for keyword in keywords)])
        case "builtins.zip", ast.Tuple(parts), ast.Call(_, tensors, []) if len(parts) == len(tensors):
            _bind_zip(axis, parts, tensors)
        case _:
            axis.rows[_row_name(axis, target, over)] = Batch(over, over)
            axis.count = code("len({rows})", rows=over)


def _bind_range(axis: Axis, index: str, bounds: list[ast.expr]) -> None:
    for value in map(axis.scene.value, bounds):
        if not value.only(Kind.INT) or value.staged or value.dynamic:
            raise Unsuitable("Its count is known only when the graph runs.")
    axis.indices[index] = code("np.arange({bounds})", bounds=bounds)
    match [spelling.meaning(axis.module, bound) for bound in bounds]:
        case [
            ast.Call(ast.Name("len"), [rows]) | ast.Subscript(ast.Attribute(rows, "shape"), ast.Constant(0))
        ]:
            axis.count, axis.whole = bounds[0], (index, signature(rows))
        case _:
            axis.count = code("len(range({bounds}))", bounds=bounds)


def _counting(count: Part, start: list[ast.expr]) -> Part:
    if start:
        return code("np.arange({start}, {count} + {start})", start=start[0], count=count)
    return code("np.arange({count})", count=count)


def _bind_zip(axis: Axis, parts: list[ast.expr], tensors: list[ast.expr]) -> None:
    rows = [_row_name(axis, part, tensor) for part, tensor in zip(parts, tensors, strict=True)]
    axis.count = axis.name("count")
    lengths = [code("len({rows})", rows=tensor) for tensor in tensors]
    axis.setup.append(code("{count} = min({lengths})", count=axis.count, lengths=lengths))
    for row, tensor in zip(rows, tensors, strict=True):
        axis.rows[row] = Batch(code("{rows}[:{count}]", rows=tensor, count=axis.count), tensor)


def _row_name(axis: Axis, target: ast.expr, tensor: ast.expr) -> str:
    value = axis.scene.value(tensor)
    has_call = any(isinstance(part, ast.Call) for part in ast.walk(tensor))
    if not isinstance(target, ast.Name) or has_call or not value.only(values.TENSORS) or value.dynamic:
        raise Unsuitable("{code} is not a named tensor of a known shape.", tensor)
    return target.id


def bind_pairs(axis: Axis, outer: ast.For, inner: ast.For) -> None:
    """Two nested index loops, as the list of their pairs in the same order."""
    (i, outer_bounds), (j, inner_bounds) = _counted(axis, outer), _counted(axis, inner)
    if len(outer_bounds) != 1 or inner.orelse:
        raise Unsuitable(_NO_PAIRS)
    axis.setup.append(assign([i, j], _pairs(i, outer_bounds[0], inner_bounds)))
    axis.indices.update({i: i, j: j})
    axis.count = code("len({indices})", indices=i)


def _counted(axis: Axis, loop: ast.For) -> tuple[str, list[ast.expr]]:
    count = counting.of_range(axis.scene, axis.module, loop.iter)
    if isinstance(loop.target, ast.Name) and count and not count.is_of_tensors:
        if not axis.scene.value(loop.iter).dynamic:
            return loop.target.id, count.bounds
    raise Unsuitable(_NO_PAIRS)


def _pairs(i: str, count: ast.expr, bounds: list[ast.expr]) -> Part:
    offset = _offset_from(i, bounds[0])
    if len(bounds) == 2 and offset is not None and signature(bounds[1]) == signature(count):
        return code("np.triu_indices({count}, 1)" if offset else "np.triu_indices({count})", count=count)
    if len(bounds) == 1 and offset is not None:
        return code("np.tril_indices({count})" if offset else "np.tril_indices({count}, -1)", count=count)
    if len(bounds) == 1 and i not in flow.reads(bounds[0]):
        return code("np.indices(({rows}, {columns})).reshape(2, -1)", rows=count, columns=bounds[0])
    raise Unsuitable(_NO_PAIRS)


def _offset_from(index: str, node: ast.expr) -> int | None:
    """0 for the index itself, and 1 for the next."""
    match node:
        case ast.Name(name) if name == index:
            return 0
        case ast.BinOp(ast.Name(name), ast.Add(), ast.Constant(1)) | ast.BinOp(
            ast.Constant(1), ast.Add(), ast.Name(name)
        ) if name == index:
            return 1
    return None
